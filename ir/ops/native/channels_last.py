"""Window operators over [batch, *spatial, channels], which only native code has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.graph import Op
from satura.ir.ops.reductions import Combine
from satura.ir.ops.windows import Conv, ConvTranspose, Pool, Window
from satura.ir.types import TensorType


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
class ChannelsLastPool(Op):
    combine: Combine
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        return channels_last(Pool(self.combine, self.window).infer(channels_first(x)))

    def evaluate(self, x: Array) -> Array:
        return np.moveaxis(Pool(self.combine, self.window).evaluate(np.moveaxis(x, -1, 1)), 1, -1)
