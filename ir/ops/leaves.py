"""Operators with no operand: inputs, constants and generated values."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node, Op, Trait
from satura.ir.types import Ints, TensorType, Type, require

_HASH_SAMPLES = 64


@dataclass(frozen=True)
class Input(Op):
    label: str
    type: Type

    foldable = False

    def infer(self) -> Type:
        return self.type


@dataclass(frozen=True, eq=False)
class Const(Op):
    """A known tensor, never written to. Constants with the same bits are the same operator."""

    value: Array

    def infer(self) -> TensorType:
        return TensorType(DType.of(self.value.dtype), self.value.shape)

    def evaluate(self) -> Array:
        return self.value

    @cached_property
    def _hash(self) -> int:
        # A sample keeps this cheap for weights; equality reads the rest only on a match.
        step = max(1, self.value.size // _HASH_SAMPLES) | 1
        return hash((self.value.dtype, self.value.shape, self.value.flat[::step].tobytes()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Const):
            return False
        a, b = self.value, other.value
        if a is b or (a.dtype, a.shape) != (b.dtype, b.shape):
            return a is b
        if a.size <= _HASH_SAMPLES:
            return a.tobytes() == b.tobytes()
        return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


@dataclass(frozen=True)
class Folded(Op):
    """A constant expression that extraction chose to compute ahead of time."""

    expression: Node

    def infer(self) -> Type:
        return self.expression.type


@dataclass(frozen=True, eq=False)
class Fill(Op):
    """A tensor with one value throughout, which is how a rule writes a literal."""

    value: float
    dtype: DType
    shape: Shape

    traits = Trait.GENERATING

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.broadcast_to(np.array(self.value).astype(self.dtype.numpy), self.infer().extents)

    def _key(self) -> Hashable:
        # By its text, -0.0 is not 0.0 and NaN is NaN.
        by_text = self.value == 0 or self.value != self.value
        return str(float(self.value)) if by_text else self.value, self.dtype, self.shape

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fill) and self._key() == other._key()


@dataclass(frozen=True)
class Dims(Op):
    """An int64 tensor of shape `extents` that holds dimensions: a result of shape arithmetic."""

    values: Shape
    extents: Ints

    traits = Trait.GENERATING

    def infer(self) -> TensorType:
        count = len(self.values)
        require(count == math.prod(self.extents), f"{count} values do not fill {self.extents}")
        return TensorType(DType.I64, self.extents)

    def evaluate(self) -> Array:
        return np.array(self.values, np.int64).reshape(self.extents)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, ..., size - 1 as int64."""

    size: Dim

    traits = Trait.GENERATING

    def infer(self) -> TensorType:
        return TensorType(DType.I64, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(self.infer().size)


@dataclass(frozen=True)
class Random(Op):
    """Fresh float32 draws from [0, 1) on every run. `identity` keeps two such nodes apart."""

    identity: int
    shape: Shape

    foldable = False

    traits = Trait.GENERATING

    def infer(self) -> TensorType:
        return TensorType(DType.F32, self.shape)

    def evaluate(self) -> Array:
        return np.random.default_rng().random(self.infer().extents, np.float32)


def constant(value: ArrayLike, dtype: DType | None = None) -> Node:
    return Const(np.asarray(value, dtype.numpy if dtype else None))()
