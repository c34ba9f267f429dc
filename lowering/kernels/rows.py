"""Kernels that fold along axes: reductions, softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import Ints, TensorType
from satura.lowering import scalar
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.streams import Reader, prefetch
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    across_lanes,
    combine,
    first_lane,
    lanes_below,
    literal,
    nest,
    vectors,
)

#: Independent accumulators, enough to hide an addition's latency.
_ACCUMULATORS = 4
#: Cycles per vector, with the passes over a row in L1.
CYCLES = {ops.Reduce: 1, ops.RMSNorm: 3, ops.LayerNorm: 4, ops.Softmax: 10}
#: Cycles per row to fold across the lanes and to divide.
_ROW_CYCLES = 30

Folding = ops.Reduce | ops.Softmax | ops.LayerNorm | ops.RMSNorm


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
    extents: Ints
    axes: Ints
    start: Coordinates
    mask: Expr | None = None
    #: Elements of the last axis from here on may be left out, in units of `trip_size`.
    limit: Index | None = None

    @property
    def length(self) -> int:
        return math.prod(self.extents[axis] for axis in self.axes)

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
        step: Callable[[Expr, Expr], Expr] | None = None,
    ) -> Expr:
        """The combination of every element's term, in each lane. `step` may stand in for `how`."""
        b, count = self.b, _ACCUMULATORS if self.is_horizontal else 1
        totals = b.local("total", literal(how.identity(dtype), dtype, b.lanes), count)
        for element in self.elements():
            total, value = totals[element.accumulator], b.let(term(element))
            updated = step(total, value) if step else combine(b, how, total, value)
            b.assign(total, ex.select(element.mask, updated, total) if element.mask else updated)
        result: Expr = totals[0]
        for slot in range(1, min(count, self.extents[-1] // b.lanes)):
            result = b.let(combine(b, how, result, totals[slot]))
        return across_lanes(b, how, result) if self.is_horizontal else b.let(result)

    def following(self, position: Coordinates) -> Coordinates:
        """The same element of the next row, which may lie outside the tensor."""
        kept = [axis for axis, n in enumerate(self.extents) if axis not in self.axes and n > 1]
        if not kept:
            return position
        step = self.b.lanes if kept[-1] == len(self.extents) - 1 else 1
        return positions.replaced(position, kept[-1], position[kept[-1]] + step)

    def scratch(self, dtype: DType) -> Buffer:
        return self.b.scratch("row", dtype, (*self._outer_extents(), self._pitch()))

    def _outer_extents(self) -> list[int]:
        return [self.extents[axis] for axis in self.axes if axis != len(self.extents) - 1]

    def _pitch(self) -> int:
        lanes = self.b.lanes
        return math.ceil(self.extents[-1] / lanes) * lanes if self.is_horizontal else lanes


def _build_reduce(b: KernelBuilder, node: Node, op: ops.Reduce, epilogue: Epilogue) -> None:
    x, dtype = node.inputs[0], node.dtype.arithmetic
    with _rows(b, op, x.tensor) as row:
        total = row.fold(op.combine, dtype, lambda e: _read(b, x, e))
        if op.combine is Combine.MEAN:
            count = literal(row.length, dtype, b.lanes)
            total = b.let(scalar.binary(b, ops.BinaryFn.DIV, total, count))
        epilogue.put(row.start, first_lane(total) if row.is_horizontal else total, row.mask)


def _build_softmax(b: KernelBuilder, node: Node, op: ops.Softmax, epilogue: Epilogue) -> None:
    with _rows(b, op, node.tensor) as row:
        copy = row.scratch(node.dtype.arithmetic)
        total = exponentiate(row, copy, Index(), _keeping(row, node.inputs[0], copy, epilogue))
        factor = b.let(ex.div(1, total))
        for e in row.elements():
            epilogue.put(e.position, ex.mul(ex.read(copy, e.offset, b.lanes), factor), e.mask)


def exponentiate(row: Row, copy: Buffer, base: Index, keep: Callable[[Element], Expr]) -> Expr:
    """Leaves exp(x - max x) in `copy`, where `keep` puts each x, and gives their sum."""
    b = row.b
    # A NaN need not reach the maximum: it reaches the sum through its own exponential.
    greatest = row.fold(Combine.GREATEST, copy.dtype, keep, ex.larger)

    def power(e: Element) -> Expr:
        shifted = b.let(ex.sub(ex.read(copy, base + e.offset, b.lanes), greatest))
        value = b.let(scalar.exp_nonpositive(b, shifted))
        b.write(copy, base + e.offset, value)
        return value

    return row.fold(Combine.SUM, copy.dtype, power)


def _build_norm(
    b: KernelBuilder, node: Node, op: ops.LayerNorm | ops.RMSNorm, epilogue: Epilogue
) -> None:
    x, scale, *bias = node.inputs
    dtype = node.dtype.arithmetic

    def add_square(total: Expr, value: Expr) -> Expr:
        return ex.fma(value, value, total)

    with _rows(b, op, x.tensor) as row:
        copy = row.scratch(dtype)
        first = _keeping(row, x, copy, epilogue)
        mean = b.let(ex.div(row.fold(Combine.SUM, dtype, first), row.length)) if bias else None

        def centred(e: Element) -> Expr:
            value = ex.read(copy, e.offset, b.lanes)
            return ex.sub(value, mean) if mean else value

        squares = row.fold(Combine.SUM, dtype, centred if bias else first, add_square)
        deviation = ex.apply(Fn.SQRT, ex.add(ex.div(squares, row.length), op.epsilon))
        factor = b.let(ex.div(1, deviation))
        for e in row.elements():
            normal, gain = ex.mul(centred(e), factor), _read(b, scale, e)
            value = ex.fma(normal, gain, _read(b, bias[0], e)) if bias else ex.mul(normal, gain)
            epilogue.put(e.position, value, e.mask)


def _cycles(target: Target, op: Folding, x: TensorType) -> tuple[float, int]:
    """The cycles of all rows, and how many rows there are to share out."""
    lanes, rows = lanes_of(target), math.prod(_row_counts(target, op, x))
    vectors = math.prod(x.extents[:-1]) * math.ceil(x.extents[-1] / lanes)
    return CYCLES[type(op)] * vectors + _ROW_CYCLES * rows, rows


def _axes(op: Folding, rank: int) -> Ints:
    if isinstance(op, ops.Reduce):
        return op.axes
    return (op.axis,) if isinstance(op, ops.Softmax) else tuple(range(op.axis, rank))


def _row_counts(target: Target, op: Folding, x: TensorType) -> list[int]:
    counts = [1 if axis in _axes(op, x.rank) else extent for axis, extent in enumerate(x.extents)]
    return [*counts[:-1], math.ceil(counts[-1] / lanes_of(target))]


@contextmanager
def _rows(b: KernelBuilder, op: Folding, x: TensorType) -> Iterator[Row]:
    extents, axes = x.extents, _axes(op, x.rank)
    total, rows = _cycles(b.target, op, x)
    with parallel_items(b, _row_counts(b.target, op, x), total / rows) as start:
        if len(extents) - 1 in axes:
            yield Row(b, extents, axes, start)
        else:
            last = start[-1] * b.lanes + Index.lane(b.lanes)
            mask = lanes_below(b, last, extents[-1], b.lanes)
            yield Row(b, extents, axes, positions.replaced(start, -1, last), mask)


def _read(b: KernelBuilder, x: Node, e: Element) -> Expr:
    return Reader(b, b.lanes, e.mask).widened(x, positions.broadcast(e.position, x.tensor.extents))


def _keeping(row: Row, x: Node, copy: Buffer, epilogue: Epilogue) -> Callable[[Element], Expr]:
    """Reads `x` and keeps it, so that later passes do not compute its stream again."""

    def keep(e: Element) -> Expr:
        # The passes in between touch no new memory, so they can hide the wait for the next row's.
        following = row.following(e.position)
        prefetch(row.b, x, following)
        epilogue.prefetch(following)
        value = _read(row.b, x, e)
        row.b.write(copy, e.offset, value)
        return value

    return keep


def _microseconds(target: Target, work: Workload[Folding]) -> float:
    return parallel_microseconds(target, *_cycles(target, work.op, work.operands[0]))


REDUCE = KernelRecord(
    operators=(ops.Reduce,),
    schedule=_build_reduce,
    microseconds=_microseconds,
    streams_weights=False,
)
SOFTMAX = KernelRecord(
    operators=(ops.Softmax,),
    schedule=_build_softmax,
    microseconds=_microseconds,
    streams_weights=False,
)
NORM = KernelRecord(
    operators=(ops.LayerNorm, ops.RMSNorm),
    schedule=_build_norm,
    microseconds=_microseconds,
    streams_weights=False,
)
