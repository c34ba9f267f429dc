"""Winograd's minimal filtering for 3x3 convolutions: a tile of 2 or 4 outputs on each axis."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op
from satura.ir.ops.native.channels_last import ChannelsLastConv, exact_convolution
from satura.ir.ops.native.packed import require_panels, unpacked
from satura.ir.ops.windows import Window
from satura.ir.types import Ints, TensorType, require

# Besides 0 and infinity, each point is used with both signs. For F(4, 3), 5/8 and 3/2 give about a
# third of the rounding error of the textbook 1 and 2.
POINTS = {2: (Fraction(1),), 4: (Fraction(5, 8), Fraction(3, 2))}
#: For integers the points are 1 and 2, and this clears the fractions of the filters' transform.
WHOLE_SCALES = {2: 2, 4: 24}
#: The last point leaves this part of it to the outputs' transform, and so fits an int16.
_DEFERRED = {2: 1, 4: 8}


@dataclass(frozen=True)
class Transforms:
    """output = outputs @ ((filters @ taps) * (inputs @ patch)), along one axis."""

    inputs: Array
    filters: Array
    outputs: Array


@functools.cache
def transforms(tile: int, is_whole: bool = False) -> Transforms:
    """The Toom-Cook matrices, for the points 0, p, -p, ..., infinity in this order.

    Those of whole numbers give `WHOLE_SCALES` times the result.
    """
    chosen = range(1, tile // 2 + 1) if is_whole else POINTS[tile]
    points = [0.0, *(sign * float(p) for p in chosen for sign in (1, -1))]
    others = [[q for q in points if q != p] for p in points]

    def evaluation(terms: int) -> Array:
        return np.array([*([p**i for i in range(terms)] for p in points), np.eye(terms)[-1]])

    basis = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [np.prod([p - q for q in roots]) for p, roots in zip(points, others)] + [1]
    filters, outputs = evaluation(3) / np.array(scales)[:, None], evaluation(tile).T
    if is_whole:
        filters = np.rint(filters * WHOLE_SCALES[tile])
        deferred = _DEFERRED[tile]
        filters[-1], outputs[:, -1] = filters[-1] / deferred, outputs[:, -1] * deferred
    return Transforms(np.array(basis), filters, outputs)


@functools.cache
def _filter_transform(tile: Ints, is_whole: bool = False) -> Array:
    require(len(tile) == 2 and POINTS.keys() >= set(tile), f"there is no tile of {tile}")
    return np.kron(*(transforms(side, is_whole).filters for side in tile))


def whole_scale(tile: Ints) -> tuple[int, int]:
    """The factor by which integer sums come out too large: an odd number, and a power of two."""
    scale = math.prod(WHOLE_SCALES[side] for side in tile)
    shift = (scale & -scale).bit_length() - 1
    return scale >> shift, shift


def is_exact(w: Array, tile: Ints) -> bool:
    """Whether int16 holds the points of these filters, and int32 the scaled sums of any bytes."""
    sizes = np.abs(w.astype(np.int32)).reshape(len(w), -1)
    fits = sizes.max() * np.abs(_filter_transform(tile, True)).sum(axis=1).max() < 2**15
    return bool(fits and 255 * int(sizes.sum(axis=1).max()) << whole_scale(tile)[1] < 2**31)


@dataclass(frozen=True)
class WinogradFilters(Op):
    """Conv weights [M, C, 3, 3] as one matrix per point of the patch: [points, C, M]."""

    tile: Ints

    def infer(self, w: TensorType) -> TensorType:
        require(w.shape[2:] == (3, 3), f"{w} does not hold 3x3 filters")
        return w.with_shape((len(_filter_transform(self.tile)), w.shape[1], w.shape[0]))

    def evaluate(self, w: Array) -> Array:
        taps = w.transpose(2, 3, 1, 0).reshape(9, -1).astype(np.float64)
        points = _filter_transform(self.tile, w.dtype.kind == "i") @ taps
        return points.reshape(-1, w.shape[1], w.shape[0])


@dataclass(frozen=True)
class WinogradConv(Op):
    """A convolution to this many channels.

    It takes `Panels` of each group's `WinogradFilters` in turn, `Panels` of the `FilterMatrix`, and
    each input channel's size in the filters. The transforms give all outputs of a tile the error of
    its whole patch. So the kernel filters a group's patch directly if a window holds much less than
    its share of it.
    """

    window: Window
    tile: Ints
    channels: int

    def infer(
        self, x: TensorType, panels: TensorType, taps: TensorType, sizes: TensorType
    ) -> TensorType:
        dense = self.window.strides == self.window.dilations == (1, 1)
        require(dense and self.window.kernel == (3, 3), "the window must be a dense 3x3")
        groups = taps.extent(0)
        require(groups > 0 and x.extent(-1) % groups == self.channels % groups == 0, "bad groups")
        inner, outer = x.extent(-1) // groups, self.channels // groups
        require_panels(panels, (groups * len(_filter_transform(self.tile)),), inner, outer)
        require(max(*self.window.before, *self.window.after) < 3, "a window may be all padding")
        require_panels(taps, (groups,), 9 * inner, outer)
        require(taps.shape[-2] == panels.shape[-2], "the panels must have one width")
        require(sizes.shape == x.shape[-1:], f"{sizes} does not fit {x}")
        w = panels.with_shape((self.channels, inner, 3, 3))
        return ChannelsLastConv(self.window, groups).infer(x, w)

    def evaluate(self, x: Array, panels: Array, taps: Array, sizes: Array) -> Array:
        groups = len(taps)
        inner, outer = len(sizes) // groups, self.channels // groups
        w = unpacked(taps, 9 * inner, outer).reshape(groups, 3, 3, inner, outer)
        w = w.transpose(0, 4, 3, 1, 2).reshape(self.channels, inner, 3, 3)
        return ChannelsLastConv(self.window, groups).evaluate(x, w)


@dataclass(frozen=True)
class ByteWinogradConv(Op):
    """An ungrouped `ByteConv` to this many channels, given `Panels` of int16 `WinogradFilters`.

    It is exact where `is_exact` says so. Sums may wrap on the way, since that changes no low bit.
    """

    window: Window
    tile: Ints
    channels: int

    def infer(self, x: TensorType, zero: TensorType, panels: TensorType) -> TensorType:
        dense = self.window.strides == self.window.dilations == (1, 1)
        require(dense and self.window.kernel == (3, 3), "the window must be a dense 3x3")
        require(x.dtype is DType.U8 and zero == x.with_shape(()), f"{x} and {zero} are no bytes")
        require(panels.dtype is DType.I16, f"{panels} does not hold int16")
        require_panels(panels, (len(_filter_transform(self.tile)),), x.extent(-1), self.channels)
        wide = TensorType(DType.I32, x.shape)
        w = wide.with_shape((self.channels, x.shape[-1], 3, 3))
        return ChannelsLastConv(self.window, 1).infer(wide, w)

    def evaluate(self, x: Array, zero: Array, panels: Array) -> Array:
        points = unpacked(panels, x.shape[-1], self.channels).reshape(len(panels), -1)
        taps = np.rint(np.linalg.pinv(_filter_transform(self.tile, True)) @ points)
        w = taps.reshape(3, 3, x.shape[-1], self.channels).transpose(3, 2, 0, 1)
        return exact_convolution(self.window, 1, x.astype(np.int16) - zero, w)
