"""Window operators over [batch, *spatial, channels], which only native code has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op
from satura.ir.ops.reductions import Combine
from satura.ir.ops.windows import Conv, ConvTranspose, Pool, Window
from satura.ir.types import TensorType, require


def channels_first(x: TensorType) -> TensorType:
    return x.with_shape((x.shape[0], x.shape[-1], *x.shape[1:-1]))


def channels_last(x: TensorType) -> TensorType:
    return x.with_shape((x.shape[0], *x.shape[2:], x.shape[1]))


class _Filtering(Op):
    """A convolution with no bias, whose weights keep their ONNX layout."""

    def original(self, w: tuple[int, ...]) -> tuple[Conv | ConvTranspose, int]:
        """The channels-first operator and its output channels, for weights of these extents."""
        raise NotImplementedError

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        op, channels = self.original(w.extents)
        return channels_last(op.infer(channels_first(x), w, w.with_shape((channels,))))

    def evaluate(self, x: Array, w: Array) -> Array:
        op, channels = self.original(w.shape)
        result = op.evaluate(np.moveaxis(x, -1, 1), w, np.zeros(channels, w.dtype))
        return np.moveaxis(result, 1, -1)


@dataclass(frozen=True)
class ChannelsLastConv(_Filtering):
    window: Window
    groups: int

    def original(self, w: tuple[int, ...]) -> tuple[Conv, int]:
        return Conv(self.window, self.groups), w[0]


@dataclass(frozen=True)
class ChannelsLastConvTranspose(_Filtering):
    window: Window
    groups: int

    def original(self, w: tuple[int, ...]) -> tuple[ConvTranspose, int]:
        return ConvTranspose(self.window, self.groups), w[1] * self.groups


@dataclass(frozen=True)
class ByteConv(Op):
    """`ChannelsLastConv` of uint8 by int8, each less its zero point, in int32.

    The image has one zero point, which is also its padding. The filters have one each.
    """

    window: Window
    groups: int

    def infer(
        self, x: TensorType, zero: TensorType, w: TensorType, offsets: TensorType
    ) -> TensorType:
        require((x.dtype, w.dtype) == (DType.U8, DType.I8), "operands must be uint8 and int8")
        fits = zero == x.with_shape(()) and offsets == w.with_shape(w.shape[:1])
        require(fits, f"{zero} and {offsets} are not the zero points of {x} and {w}")
        wide = (TensorType(DType.I32, operand.shape) for operand in (x, w))
        return ChannelsLastConv(self.window, self.groups).infer(*wide)

    def evaluate(self, x: Array, zero: Array, w: Array, offsets: Array) -> Array:
        w = w.astype(np.float64) - offsets.reshape(-1, *[1] * (w.ndim - 1))
        return exact_convolution(self.window, self.groups, x.astype(np.float64) - zero, w)


def exact_convolution(window: Window, groups: int, x: Array, w: Array) -> Array:
    """Of whole numbers. Floats hold the sums, and NumPy multiplies those far faster."""
    x, w = (operand.astype(np.float64, copy=False) for operand in (x, w))
    return ChannelsLastConv(window, groups).evaluate(x, w).astype(np.int64)


@dataclass(frozen=True)
class ChannelsLastPool(Op):
    combine: Combine
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        return channels_last(Pool(self.combine, self.window).infer(channels_first(x)))

    def evaluate(self, x: Array) -> Array:
        return np.moveaxis(Pool(self.combine, self.window).evaluate(np.moveaxis(x, -1, 1)), 1, -1)
