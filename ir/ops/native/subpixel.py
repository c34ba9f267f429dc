"""A transposed convolution as ordinary ones, one for each position within a stride."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.graph import Op
from satura.ir.ops.native.channels_last import ChannelsLastConvTranspose
from satura.ir.ops.native.packed import require_panels, unpacked
from satura.ir.ops.windows import Window
from satura.ir.types import Ints, TensorType, require


def phase_kernel(window: Window) -> Ints:
    """The taps per axis that can reach one output position."""
    require(set(window.dilations) == {1}, "a dilated window has no phases")
    return tuple(math.ceil(k / s) for k, s in zip(window.kernel, window.strides))


def _places(window: Window) -> list[tuple[int, int, Ints]]:
    """(phase, tap of that phase, tap of the window). Taps run backwards, as in any adjoint."""
    kernel = phase_kernel(window)
    return [
        (
            int(np.ravel_multi_index(np.mod(tap, window.strides), window.strides)),
            math.prod(kernel)
            - 1
            - int(np.ravel_multi_index(np.floor_divide(tap, window.strides), kernel)),
            tap,
        )
        for tap in np.ndindex(window.kernel)
    ]


@dataclass(frozen=True)
class PhaseMatrix(Op):
    """ConvTranspose weights [C, M, *kernel] as [phases, taps * C, M], zero where no tap is."""

    window: Window

    def infer(self, w: TensorType) -> TensorType:
        require(w.shape[2:] == self.window.kernel, f"{w} does not fit the window")
        depth = math.prod(phase_kernel(self.window)) * w.extents[0]
        return w.with_shape((math.prod(self.window.strides), depth, w.shape[1]))

    def evaluate(self, w: Array) -> Array:
        counts = math.prod(self.window.strides), math.prod(phase_kernel(self.window))
        result = np.zeros((*counts, *w.shape[:2]), w.dtype)
        for phase, slot, tap in _places(self.window):
            result[phase, slot] = np.moveaxis(w, (0, 1), (-2, -1))[tap]
        return result.reshape(counts[0], -1, w.shape[1])


@dataclass(frozen=True)
class PhaseConv(Op):
    """An ungrouped transposed convolution to `channels`, given `Panels` of its `PhaseMatrix`."""

    window: Window
    channels: int

    def infer(self, x: TensorType, panels: TensorType) -> TensorType:
        w = panels.with_shape((x.shape[-1], self.channels, *self.window.kernel))
        phases, depth, _ = PhaseMatrix(self.window).infer(w).extents
        require_panels(panels, (phases,), depth, self.channels)
        return ChannelsLastConvTranspose(self.window, 1).infer(x, w)

    def evaluate(self, x: Array, panels: Array) -> Array:
        inner, taps = x.shape[-1], math.prod(phase_kernel(self.window))
        matrix = unpacked(panels, taps * inner, self.channels).reshape(
            -1, taps, inner, self.channels
        )
        w = np.stack([matrix[phase, slot] for phase, slot, _ in _places(self.window)], -1)
        return ChannelsLastConvTranspose(self.window, 1).evaluate(
            x, w.reshape(*w.shape[:2], *self.window.kernel)
        )
