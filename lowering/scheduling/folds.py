"""A row of elements that are folded together, as in a reduction, a softmax or a norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from satura.ir import dims
from satura.ir.dims import Dim, Shape, round_up
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.ops import Combine
from satura.ir.types import Ints
from satura.lowering import scalar
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.vectors import (
    Coordinates,
    Merge,
    across_lanes,
    combine,
    literal,
    nest,
    vectors,
)

#: Independent accumulators, enough to hide an addition's latency.
_ACCUMULATORS = 4


def trip_size(lanes: int) -> int:
    return _ACCUMULATORS * lanes


@dataclass(frozen=True)
class Element:
    """A vector of a row."""

    position: Coordinates
    mask: Expr | None
    #: Its place in a scratch copy of the row.
    offset: Index
    accumulator: Index


@dataclass(frozen=True)
class Row:
    """The elements that are folded together.

    If the last axis is among `axes`, the lanes run along the row. Otherwise each lane has a row
    of its own, and `start` and `mask` say which.
    """

    b: KernelBuilder
    extents: Shape
    axes: Ints
    start: Coordinates
    mask: Expr | None = None
    #: Elements of the last axis from here on may be left out, in units of `trip_size`.
    limit: Index | None = None

    @staticmethod
    def flat(b: KernelBuilder, length: Dim, limit: Index | None = None) -> Row:
        """All of a tensor with one axis."""
        return Row(b, (length,), (0,), (Index(),), limit=limit)

    @property
    def length(self) -> Dim:
        return dims.product(self.extents[axis] for axis in self.axes)

    @property
    def is_horizontal(self) -> bool:
        return len(self.extents) - 1 in self.axes

    def elements(self) -> Iterator[Element]:
        lanes, outer = self.b.lanes, self._outer_extents()
        with nest(self.b, "r", outer) as steps:
            position = self.start
            for axis, step in zip(self.axes, steps):
                position = positions.replaced(position, axis, step)
            base = flatten(steps, outer) * self._pitch()
            if not self.is_horizontal:
                yield Element(position, self.mask, base + Index.lane(lanes), Index())
                return
            for at, mask, slot in vectors(
                self.b, self.extents[-1], lanes, _ACCUMULATORS, self.limit
            ):
                yield Element(positions.replaced(position, -1, at), mask, base + at, slot)

    def fold(
        self,
        how: Combine,
        dtype: DType,
        term: Callable[[Element], Expr],
        step: Merge | None = None,
        merge: Merge | None = None,
    ) -> Expr:
        """The combination of every element's term, in each lane.

        `step` may stand in for `how` to take in a term, and `merge` to join two partial results.
        """
        b, count = self.b, _ACCUMULATORS if self.is_horizontal else 1
        totals = b.local("total", literal(how.identity(dtype), dtype, b.lanes), count)
        for element in self.elements():
            total, value = totals[element.accumulator], b.let(term(element))
            updated = combine(b, step or how, total, value)
            b.assign(total, ex.select(element.mask, updated, total) if element.mask else updated)
        result: Expr = totals[0]
        for slot in range(1, min(count, Index.of(self.extents[-1]).high // b.lanes)):
            result = b.let(combine(b, merge or how, result, totals[slot]))
        return across_lanes(b, merge or how, result) if self.is_horizontal else b.let(result)

    def following(self, position: Coordinates) -> Coordinates:
        """The same element of the next row, which may lie outside the tensor."""
        kept = [axis for axis, n in enumerate(self.extents) if axis not in self.axes and n != 1]
        if not kept:
            return position
        step = self.b.lanes if kept[-1] == len(self.extents) - 1 else 1
        return positions.replaced(position, kept[-1], position[kept[-1]] + step)

    def scratch(self, dtype: DType) -> Buffer:
        return self.b.scratch("row", dtype, (*self._outer_extents(), self._pitch()))

    def _outer_extents(self) -> list[Dim]:
        return [self.extents[axis] for axis in self.axes if axis != len(self.extents) - 1]

    def _pitch(self) -> Dim:
        lanes = self.b.lanes
        return round_up(self.extents[-1], lanes) if self.is_horizontal else lanes


def softmax_shift(row: Row, dtype: DType, term: Callable[[Element], Expr]) -> Expr:
    """The greatest term. A NaN need not reach it, as it reaches the sum by its own exponential."""
    return row.fold(Combine.GREATEST, dtype, term, ex.larger, ex.larger)


def exponentiate(row: Row, copy: Buffer, base: Index, shift: Expr) -> Expr:
    """Replaces each x in `copy` by exp(x - shift), and gives their sum."""
    b = row.b

    def power(e: Element) -> Expr:
        shifted = b.let(ex.sub(ex.read(copy, base + e.offset, b.lanes), shift))
        value = b.let(scalar.exp_nonpositive(b, shifted))
        b.write(copy, base + e.offset, value)
        return value

    return row.fold(Combine.SUM, copy.dtype, power)
