"""Operators that move elements to places known from the shapes alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from satura.ir import dims
from satura.ir.conditions import Relation, assume
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import Array
from satura.ir.graph import Op, Trait
from satura.ir.types import (
    Ints,
    TensorType,
    agreed,
    require,
    require_at_most,
    require_axis,
    require_broadcast,
    require_same_dtype,
)


@dataclass(frozen=True)
class Reshape(Op):
    """Every dimension is spelled out: 0 is an empty axis, and there is no -1."""

    shape: Shape

    traits = Trait.VIEW | Trait.REINDEXING | Trait.REARRANGING

    def infer(self, x: TensorType) -> TensorType:
        negative = any(isinstance(dim, int) and dim < 0 for dim in self.shape)
        result = x.with_shape(self.shape)
        if negative or x.elements != result.elements:
            reason = f"{x} cannot be reshaped to {result}"
            require(not negative, reason)
            assume(x.elements, Relation.EQUAL, result.elements, reason)
        return result

    def evaluate(self, x: Array) -> Array:
        return x.reshape(cast(Ints, self.shape))


@dataclass(frozen=True)
class Transpose(Op):
    """Axis i of the result is axis perm[i] of the operand."""

    perm: Ints

    traits = Trait.VIEW | Trait.REINDEXING | Trait.REARRANGING

    def infer(self, x: TensorType) -> TensorType:
        require(
            sorted(self.perm) == list(range(x.rank)), f"{self.perm} does not permute {x.rank} axes"
        )
        return x.with_shape(tuple(x.shape[axis] for axis in self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)


@dataclass(frozen=True)
class Broadcast(Op):
    """Repeats axes of extent 1; the rank stays."""

    shape: Shape

    traits = Trait.VIEW | Trait.REINDEXING | Trait.REARRANGING

    def infer(self, x: TensorType) -> TensorType:
        require_broadcast(x.shape, self.shape)
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, cast(Ints, self.shape))


@dataclass(frozen=True)
class Slice(Op):
    """The `size` elements start, start + step, ... of one axis, all of them in range."""

    axis: int
    start: Dim
    size: Dim
    step: int

    traits = Trait.VIEW | Trait.REINDEXING | Trait.SELECTING

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        require(self.step != 0 and not dims.at_least(-1, self.size), "bad step or size")
        some = dims.minimum(self.size, 1)  # an empty slice may start anywhere
        ends = self.start, self.start + (self.size - 1) * self.step
        lowest, highest = ends if self.step > 0 else ends[::-1]
        for low, high in (0, lowest), (highest + 1, x.shape[self.axis]):
            if not dims.at_least(high, low):
                require_at_most(low * some, high * some, f"the slice leaves axis {self.axis}")
        return x.with_dim(self.axis, self.size)

    def evaluate(self, x: Array) -> Array:
        before = (slice(None),) * self.axis
        return x[(*before, slice(self.start, None, self.step))][(*before, slice(self.size))]


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    traits = Trait.VIEW

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_same_dtype(a, b)
        require_axis(self.axis, a)
        require(a.rank == b.rank, f"ranks {a.rank} and {b.rank} must be equal")
        pairs = enumerate(zip(a.shape, b.shape))
        return a.with_shape(tuple(m + n if i == self.axis else agreed(m, n) for i, (m, n) in pairs))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.concatenate((a, b), self.axis)


@dataclass(frozen=True)
class Pad(Op):
    """Surrounds `x` with a rank-0 `value`. Amounts are never negative: a crop is a Slice."""

    #: Only the graphs that kernels build for themselves have symbols here.
    before: Shape
    after: Shape

    traits = Trait.VIEW

    def infer(self, x: TensorType, value: TensorType) -> TensorType:
        require_same_dtype(x, value)
        require(value.rank == 0, "the padding value must be a scalar")
        require(len(self.before) == len(self.after) == x.rank, "one amount per axis and side")
        for amount in self.before + self.after:
            require_at_most(0, amount, "padding must not be negative")
        return x.with_shape(
            tuple(n + lo + hi for n, lo, hi in zip(x.shape, self.before, self.after))
        )

    def evaluate(self, x: Array, value: Array) -> Array:
        sides = list(zip(x.shape, cast(Ints, self.before), cast(Ints, self.after)))
        result = np.full([n + lo + hi for n, lo, hi in sides], value, x.dtype)
        result[tuple(slice(lo, lo + n) for n, lo, _ in sides)] = x
        return result
