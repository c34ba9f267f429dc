"""Operators that slide a window over the spatial axes of [batch, channels, *spatial]."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from satura.ir.dims import Shape, ceil_div, minimum
from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Op, Trait
from satura.ir.ops.reductions import UFUNCS, Combine
from satura.ir.ops.views import Pad
from satura.ir.types import Ints, TensorType, agreed, require, require_at_most, require_same_dtype


@dataclass(frozen=True)
class Window:
    """Output position o reads input position o * stride + tap * dilation - before, per axis."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints

    @property
    def spans(self) -> Ints:
        """How far the window reaches on each axis."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations))

    def check(self, rank: int) -> None:
        lengths = {len(field) for field in vars(self).values()}
        require(rank > 0 and lengths == {rank}, f"the window must cover {rank} spatial axes")
        require(min(self.kernel + self.strides + self.dilations) > 0, "steps must be positive")

    def output(self, spatial: Shape) -> Shape:
        self.check(len(spatial))
        require(min(self.before + self.after) >= 0, "padding must not be negative")
        axes = zip(spatial, self.before, self.after, self.spans, self.strides)
        result = tuple((n + lo + hi - span) // stride + 1 for n, lo, hi, span, stride in axes)
        for count in result:
            require_at_most(0, count, "the window exceeds its input")
        return result

    def reach(self, spatial: Shape) -> Shape:
        """How many of each axis's taps can read a pixel. Later ones are always in the padding."""
        axes = zip(self.kernel, spatial, self.before, self.dilations)
        return tuple(minimum(k, ceil_div(n + lo, d)) for k, n, lo, d in axes)

    def within(self, spatial: Ints) -> Window:
        """Without the taps beyond `reach`, and with as many outputs."""
        kernel = tuple(max(k, 1) for k in cast(Ints, self.reach(spatial)))
        axes = zip(self.after, self.kernel, kernel, self.dilations)
        after = tuple(hi - (old - new) * d for hi, old, new, d in axes)
        return replace(self, kernel=kernel, after=after) if min(after) >= 0 else self

    def taps(self, counts: Ints) -> Iterator[tuple[Ints, tuple[slice, ...]]]:
        """Each tap, with what it reads of a padded [batch, channels, *spatial] array."""
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, counts)
            reads = (slice(t * d, t * d + n * s, s) for t, d, s, n in axes)
            yield tap, (slice(None), slice(None), *reads)

    def padded(self, x: Array, value: float) -> tuple[Array, Ints]:
        """`x` with its padding, and the spatial extents of the output."""
        pad = Pad((0, 0, *self.before), (0, 0, *self.after))
        return pad.evaluate(x, np.array(value, x.dtype)), cast(Ints, self.output(x.shape[2:]))


@dataclass(frozen=True)
class Conv(Op):
    """x[N, C, ...] with weights [M, C / groups, *kernel], plus bias[M]."""

    window: Window
    groups: int

    traits = Trait.ROW_WISE

    def infer(self, x: TensorType, w: TensorType, bias: TensorType) -> TensorType:
        _check_filter(self.window, self.groups, x, w, bias)
        agreed(x.shape[1], w.shape[1] * self.groups)
        return x.with_shape(
            (x.shape[0], agreed(w.shape[0], bias.shape[0]), *self.window.output(x.shape[2:]))
        )

    def evaluate(self, x: Array, w: Array, bias: Array) -> Array:
        x, counts = self.window.padded(widened(x), 0)
        filters = widened(w).reshape(self.groups, len(w) // self.groups, *w.shape[1:])
        grouped = (len(x), self.groups, w.shape[1], int(np.prod(counts)))
        taps, by_tap = self.window.taps(counts), np.moveaxis(filters, (0, 1, 2), (-3, -2, -1))
        total = sum(np.ascontiguousarray(by_tap[tap]) @ x[at].reshape(grouped) for tap, at in taps)
        return np.reshape(total, (len(x), len(w), *counts)) + _per_channel(bias, len(counts))


@dataclass(frozen=True)
class ConvTranspose(Op):
    """The adjoint of Conv, with weights [C, M / groups, *kernel], plus bias[M].

    The window's padding crops the result, and a negative amount extends it.
    """

    window: Window
    groups: int

    def infer(self, x: TensorType, w: TensorType, bias: TensorType) -> TensorType:
        _check_filter(self.window, self.groups, x, w, bias)
        agreed(x.shape[1], w.shape[0])
        window = self.window
        axes = zip(x.shape[2:], window.strides, window.spans, window.before, window.after)
        spatial = [(n - 1) * stride + span - lo - hi for n, stride, span, lo, hi in axes]
        for count in spatial:
            require_at_most(0, count, "the padding exceeds the result")
        return x.with_shape((x.shape[0], agreed(w.shape[1] * self.groups, bias.shape[0]), *spatial))

    def evaluate(self, x: Array, w: Array, bias: Array) -> Array:
        x, window, counts = widened(x), self.window, x.shape[2:]
        filters = widened(w).reshape(self.groups, len(w) // self.groups, *w.shape[1:])
        grouped = x.reshape(len(x), self.groups, filters.shape[1], int(np.prod(counts)))
        whole = [(n - 1) * s + span for n, s, span in zip(counts, window.strides, window.spans)]
        total = np.zeros((len(x), len(bias), *whole), x.dtype)
        by_tap = np.moveaxis(filters, (0, 1, 2), (-3, -1, -2))
        for tap, at in window.taps(counts):
            total[at] += (by_tap[tap] @ grouped).reshape(len(x), len(bias), *counts)
        crops = list(zip(window.before, window.after))
        total = np.pad(total, [(0, 0), (0, 0), *((max(-lo, 0), max(-hi, 0)) for lo, hi in crops)])
        kept = (slice(max(lo, 0), n - max(hi, 0)) for n, (lo, hi) in zip(total.shape[2:], crops))
        return total[(slice(None), slice(None), *kept)] + _per_channel(bias, len(counts))


@dataclass(frozen=True)
class Pool(Op):
    """The Sum or the Greatest of each window. Padding takes no part."""

    combine: Combine
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        require(self.combine in (Combine.SUM, Combine.GREATEST), f"cannot pool by {self.combine}")
        return x.with_shape((*x.shape[:2], *self.window.output(x.shape[2:])))

    def evaluate(self, x: Array) -> Array:
        start = self.combine.identity(DType.of(x.dtype))
        window = self.window.within(x.shape[2:])
        x, counts = window.padded(widened(x), start)
        total = np.full((*x.shape[:2], *counts), start, x.dtype)
        for _, at in window.taps(counts):
            UFUNCS[self.combine](total, x[at], out=total)
        return total


def _check_filter(
    window: Window, groups: int, x: TensorType, w: TensorType, bias: TensorType
) -> None:
    require(x.dtype is not DType.BOOL, "a convolution is not defined for bool")
    require_same_dtype(x, w, bias)
    window.check(x.rank - 2)
    require(
        w.shape[2:] == window.kernel and bias.rank == 1, f"{w} and {bias} do not fit the window"
    )
    require(groups > 0 and w.extents[0] % groups == 0, f"{w} cannot be split into {groups} groups")


def _per_channel(bias: Array, spatial_rank: int) -> Array:
    return widened(bias).reshape(len(bias), *[1] * spatial_rank)
