"""Exact products of bytes on CPUs whose instruction for them sums pairs in 16 bits, and saturates.

Weights are split into a dense part and a sparse remainder. In the dense part, the weights of one
sign that meet in an int16 add up to 128 at most, so no bytes can overflow it. They are two from
each of `run` steps. What exceeds that is left to the remainder, which costs extra steps.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir.dims import ceil_div
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op
from satura.ir.ops.native.packed import PanelConv, Panels, unpacked
from satura.ir.ops.windows import Window
from satura.ir.types import TensorType, require

#: 255 times this fits an int16.
_MOST = 128
#: A remainder has room for a multiple of this share of the steps, so that layers share kernels.
TABLE_UNIT = 1 / 24


def _excess(matrices: Array, run: int) -> Array:
    """What to take from int8 [groups, K, N]. It comes from the largest weights, so from few."""
    groups, _, columns = matrices.shape
    lanes = matrices.reshape(groups, -1, run, 2, 2, columns)  # an int16 sums axes 2 and 4
    excess = np.zeros(lanes.shape, np.int8)
    for sign, part in (1, np.maximum(lanes, 0)), (-1, np.minimum(lanes, 0)):
        totals = sign * part.sum(axis=(2, 4), dtype=np.int16)
        group, trip, half, column = over = np.nonzero(totals > _MOST)
        place = group, trip, slice(None), half, slice(None), column
        sizes = sign * part[place].reshape(-1, 2 * run).astype(np.int16)
        order = np.argsort(-sizes, axis=1, kind="stable")
        ranked = np.take_along_axis(sizes, order, 1)
        left = (totals[over] - _MOST)[:, None] - (ranked.cumsum(axis=1) - ranked)
        np.put_along_axis(sizes, order, np.clip(left, 0, ranked), 1)
        excess[place] += (sign * sizes).astype(np.int8).reshape(-1, run, 2)
    return excess.reshape(matrices.shape)


def remainder_table(matrices: Array, run: int, lanes: int) -> Array:
    """int32: where the entries of each vector of columns start, their end, and then the entries.

    An entry is the number of a step, and a word of four weights for each lane.
    """
    excess = _excess(matrices, run)
    panels = Panels(lanes).evaluate(excess)
    panels = panels.reshape(-1, *panels.shape[2:])
    steps = excess.reshape(len(excess), -1, 4, excess.shape[-1]).any(axis=2)
    is_used = np.logical_or.reduceat(steps, range(0, steps.shape[-1], lanes), axis=2)
    vector, step = np.nonzero(is_used.swapaxes(1, 2).reshape(len(panels), -1))
    # A pair of the remainder may itself be too much, and then takes two entries.
    words = panels[vector, step]
    rest = _excess(words.swapaxes(1, 2), 1).swapaxes(1, 2) if len(words) else words
    both = np.stack([words - rest, rest], axis=1)
    entry, layer = np.nonzero(both.any(axis=(2, 3)))
    weights = np.ascontiguousarray(both[entry, layer]).view(np.int32).reshape(-1, lanes)
    starts = np.searchsorted(vector[entry], range(len(panels) + 1))
    return np.concatenate([starts, np.column_stack([step[entry], weights])], None).astype(np.int32)


@dataclass(frozen=True)
class DensePart(Op):
    """Of int8 [groups, K, N]."""

    run: int

    def infer(self, matrices: TensorType) -> TensorType:
        is_whole = self.run > 0 and matrices.rank == 3 and matrices.extent(1) % (4 * self.run) == 0
        require(matrices.dtype is DType.I8 and is_whole, f"{matrices} has no such runs")
        return matrices

    def evaluate(self, matrices: Array) -> Array:
        return matrices - _excess(matrices, self.run)


@dataclass(frozen=True)
class SplitConv(Op):
    """`PanelConv` of bytes, given `Panels` of the `DensePart` and the `remainder_table`.

    The table may end in entries that no vector owns.
    """

    window: Window
    groups: int
    channels: int
    run: int
    lanes: int

    def infer(self, x: TensorType, panels: TensorType, remainder: TensorType) -> TensorType:
        require(x.extent(-1) // self.groups % (4 * self.run) == 0, "a run would span two pixels")
        is_table = remainder.dtype is DType.I32 and remainder.rank == 1
        require(x.dtype is DType.U8 and is_table, f"{remainder} is no remainder for {x}")
        return self._whole.infer(x, panels)

    def evaluate(self, x: Array, panels: Array, remainder: Array) -> Array:
        steps, columns = panels.shape[2], self.channels // self.groups
        starts, entries = np.split(remainder, [self.groups * self.vectors + 1])
        entries = entries.reshape(-1, 1 + self.lanes)[: starts[-1]]
        owners = np.repeat(range(len(starts) - 1), np.diff(starts))
        weights = np.ascontiguousarray(entries[:, 1:]).view(np.int8).reshape(-1, self.lanes, 4)
        rest = np.zeros((self.groups, self.vectors, steps, self.lanes, 4), np.int8)
        np.add.at(rest, (*np.divmod(owners, self.vectors), entries[:, 0]), weights)
        matrices = unpacked(panels, 4 * steps, columns) + unpacked(rest, 4 * steps, columns)
        return self._whole.evaluate(x, Panels(columns).evaluate(matrices))

    @property
    def vectors(self) -> int:
        """Of one group's columns."""
        return ceil_div(self.channels // self.groups, self.lanes)

    @property
    def _whole(self) -> PanelConv:
        return PanelConv(self.window, self.groups, self.channels)
