"""Weights laid out for a kernel, and the products that read them. Only native code has these."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from satura.ir.dims import ceil_div
from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Op
from satura.ir.ops.blocks import BlockMatMul, Levels
from satura.ir.ops.linear import ByteMatMul, product_shape
from satura.ir.ops.native.channels_last import ChannelsLastConv, exact_convolution
from satura.ir.ops.views import Pad
from satura.ir.ops.windows import Window
from satura.ir.types import Ints, TensorType, require


def dot_group(dtype: DType) -> int:
    """How many neighbours along the summed axis one dot-product instruction takes at once."""
    return {DType.BF16: 2, DType.I16: 2, DType.I8: 4, DType.U8: 4}.get(dtype, 1)


def sum_type(left: DType, right: DType) -> DType:
    """The type in which the products of two operands are summed."""
    if (left, right) in ((DType.U8, DType.I8), (DType.I8, DType.I8), (DType.I16, DType.I16)):
        return DType.I32
    if left is DType.F32 and right.arithmetic is left:
        return DType.F32
    require(left is right and left.bytes >= 2, f"no kernel multiplies {left} by {right}")
    return left.arithmetic


def _is_dotted(x: Array) -> bool:
    """Whether it holds integers whose products are summed in a wider type."""
    return x.dtype.kind in "iu" and x.itemsize < 4


@dataclass(frozen=True)
class Panels(Op):
    """[..., K, N] cut into strips of `width` columns, each contiguous and padded with zeros.

    The result is [..., N / width, K / g, width, g], where g is the type's `dot_group`.
    """

    width: int

    def infer(self, matrix: TensorType) -> TensorType:
        require(matrix.rank >= 2 and self.width > 0, "panels are cut from a matrix")
        *batch, depth, columns = matrix.shape
        group = dot_group(matrix.dtype)
        counts = ceil_div(columns, self.width), ceil_div(depth, group)
        return matrix.with_shape((*batch, *counts, self.width, group))

    def evaluate(self, matrix: Array) -> Array:
        *batch, depth, columns = matrix.shape
        group = dot_group(DType.of(matrix.dtype))
        extra = (*[0] * len(batch), -depth % group, -columns % self.width)
        if any(extra):
            matrix = Pad((0,) * matrix.ndim, extra).evaluate(matrix, np.zeros((), matrix.dtype))
        steps, panels = matrix.shape[-2] // group, matrix.shape[-1] // self.width
        split = matrix.reshape(*batch, steps, group, panels, self.width)
        return np.moveaxis(split, (-2, -3), (-4, -1))


def unpacked(panels: Array, depth: int, columns: int) -> Array:
    """The matrix that `Panels` cut."""
    *batch, count, steps, width, group = panels.shape
    matrix = np.moveaxis(panels, (-4, -1), (-2, -3)).reshape(*batch, steps * group, count * width)
    return matrix[..., :depth, :columns]


def require_panels(panels: TensorType, batch: Ints, depth: int, columns: int) -> None:
    matrix = panels.with_shape((*batch, depth, columns))
    fits = panels.rank >= 4 and Panels(panels.extents[-2]).infer(matrix) == panels
    require(fits, f"{panels} does not hold the panels of {matrix}")


@dataclass(frozen=True)
class PanelMatMul(Op):
    """a @ b, given `Panels` of b, which has this many columns. The result has the `sum_type`."""

    columns: int

    def infer(self, a: TensorType, panels: TensorType) -> TensorType:
        matrix = (*panels.extents[:-4], a.extent(-1), self.columns)
        require_panels(panels, matrix[:-2], *matrix[-2:])
        return TensorType(sum_type(a.dtype, panels.dtype), product_shape(a.shape, matrix))

    def evaluate(self, a: Array, panels: Array) -> Array:
        b = unpacked(panels, a.shape[-1], self.columns)
        return ByteMatMul().evaluate(a, b) if _is_dotted(a) else widened(a) @ widened(b)


@dataclass(frozen=True)
class FilterMatrix(Op):
    """Conv weights [M, C, *kernel] as one matrix per group: [groups, taps * C, M / groups]."""

    groups: int

    def infer(self, w: TensorType) -> TensorType:
        require(w.rank >= 3 and w.extents[0] % self.groups == 0, f"{w} has no such groups")
        return w.with_shape((self.groups, math.prod(w.extents[1:]), w.extents[0] // self.groups))

    def evaluate(self, w: Array) -> Array:
        grouped = w.reshape(self.groups, len(w) // self.groups, w.shape[1], -1)
        return grouped.transpose(0, 3, 2, 1).reshape(self.groups, -1, len(w) // self.groups)


@dataclass(frozen=True)
class PanelConv(Op):
    """`ChannelsLastConv` to this many channels, given `Panels` of its `FilterMatrix`."""

    window: Window
    groups: int
    channels: int

    def infer(self, x: TensorType, panels: TensorType) -> TensorType:
        inner = x.extent(-1) // self.groups
        require(inner % dot_group(panels.dtype) == 0, "a dot product would span two pixels")
        depth = math.prod(self.window.kernel) * inner
        require_panels(panels, (self.groups,), depth, self.channels // self.groups)
        w = x.with_shape((self.channels, inner, *self.window.kernel))
        result = ChannelsLastConv(self.window, self.groups).infer(x, w)
        return TensorType(sum_type(x.dtype, panels.dtype), result.shape)

    def evaluate(self, x: Array, panels: Array) -> Array:
        inner, taps = x.shape[-1] // self.groups, math.prod(self.window.kernel)
        matrix = unpacked(panels, taps * inner, self.channels // self.groups)
        w = matrix.reshape(self.groups, taps, inner, -1).transpose(0, 3, 2, 1)
        w = w.reshape(self.channels, inner, *self.window.kernel)
        if _is_dotted(x):
            return exact_convolution(self.window, self.groups, x, w)
        return ChannelsLastConv(self.window, self.groups).evaluate(x, w)


@dataclass(frozen=True)
class DepthwiseConv(Op):
    """`ChannelsLastConv` with one filter per channel, whose weights are [taps, channels]."""

    window: Window

    def infer(self, x: TensorType, taps: TensorType) -> TensorType:
        channels = x.extent(-1)
        require(taps.shape == (math.prod(self.window.kernel), channels), f"{taps} does not fit")
        w = taps.with_shape((channels, 1, *self.window.kernel))
        return ChannelsLastConv(self.window, channels).infer(x, w)

    def evaluate(self, x: Array, taps: Array) -> Array:
        w = taps.T.reshape(-1, 1, *self.window.kernel)
        return ChannelsLastConv(self.window, x.shape[-1]).evaluate(x, w)


@dataclass(frozen=True)
class ByteDepthwiseConv(Op):
    """`ByteConv` with one filter per channel, whose weights are centred, and int8 or int16.

    A dot product takes the taps of several lines at once. So `panels` are those of a matrix
    [lines, channels] for each tap along a line, and as wide as that.
    """

    window: Window

    def infer(self, x: TensorType, zero: TensorType, panels: TensorType) -> TensorType:
        channels, (*lines, taps) = x.extent(-1), self.window.kernel
        require(x.dtype is DType.U8 and zero == x.with_shape(()), f"{x} and {zero} are no bytes")
        require(panels.dtype in (DType.I8, DType.I16), f"{panels} has no dot product")
        require_panels(panels, (taps,), math.prod(lines), channels)
        require(panels.shape[-2] == channels, "one panel must hold all channels")
        wide = TensorType(DType.I32, x.shape)
        w = wide.with_shape((channels, 1, *self.window.kernel))
        return ChannelsLastConv(self.window, channels).infer(wide, w)

    def evaluate(self, x: Array, zero: Array, panels: Array) -> Array:
        channels, kernel = x.shape[-1], self.window.kernel
        w = unpacked(panels, math.prod(kernel[:-1]), channels).T.reshape(channels, 1, *kernel)
        return exact_convolution(self.window, channels, x.astype(np.int16) - zero, w)


@dataclass(frozen=True)
class PanelBlockMatMul(Op):
    """`BlockMatMul` to this many columns, given `Panels` of each tensor's transpose.

    A single zero point stays as it is.
    """

    bits: int
    levels: Levels
    rounds: bool
    columns: int

    def infer(self, x: TensorType, *packed: TensorType) -> TensorType:
        plain = []
        for panels in packed:
            if panels.rank > 2:
                depth = panels.extent(-3) * panels.extent(-1)
                require_panels(panels, (), depth, self.columns)
                require(panels.shape[-2] == packed[0].shape[-2], "the panels must have one width")
            plain.append(panels.with_shape((self.columns, depth)) if panels.rank > 2 else panels)
        require(packed[0].rank == packed[1].rank == 4, "codes and scales must be in panels")
        return self._plain.infer(x, *plain)

    def evaluate(self, x: Array, *packed: Array) -> Array:
        plain = (
            unpacked(p, p.shape[-3] * p.shape[-1], self.columns).T if p.ndim > 2 else p
            for p in packed
        )
        return self._plain.evaluate(x, *plain)

    @property
    def _plain(self) -> BlockMatMul:
        return BlockMatMul(self.bits, self.levels, self.rounds)
