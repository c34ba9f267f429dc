"""Kernels that fold along axes: reductions, softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from satura.ir import dims, ops
from satura.ir.dims import Shape, ceil_div
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import Ints, TensorType
from satura.lowering import scalar
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.folds import Element, Row, exponentiate, softmax_shift
from satura.lowering.scheduling.streams import Reader, prefetch
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    combine,
    first_lane,
    lanes_below,
    literal,
    nest,
)

#: Cycles per vector, with the passes over a row in L1.
CYCLES = {ops.Reduce: 1, ops.RMSNorm: 3, ops.LayerNorm: 4, ops.Softmax: 10}
#: Cycles per row to fold across the lanes and to divide.
_ROW_CYCLES = 30
#: Vectors that are folded side by side, each in a register.
_WIDEST_STRIP = 8

Folding = ops.Reduce | ops.Softmax | ops.LayerNorm | ops.RMSNorm


def _build_reduce(b: KernelBuilder, node: Node, op: ops.Reduce, epilogue: Epilogue) -> None:
    x, dtype = node.inputs[0], node.dtype.arithmetic

    def finished(total: Expr) -> Expr:
        if op.combine is not Combine.MEAN:
            return total
        count = ex.count(dims.product(x.shape[axis] for axis in op.axes), b.lanes, dtype)
        return b.let(scalar.binary(b, ops.BinaryFn.DIV, total, count))

    if (width := _strip_vectors(b, op, x.tensor)) > 1:
        for position, total in _strips(b, op, x, width):
            epilogue.put(position, finished(total), None)
        return
    with _rows(b, op, x.tensor) as row:
        total = finished(row.fold(op.combine, dtype, lambda e: _read(b, x, e, x.shape)))
        epilogue.put(row.start, first_lane(total) if row.is_horizontal else total, row.mask)


def _strip_vectors(b: KernelBuilder, op: ops.Reduce, x: TensorType) -> int:
    """How many neighbouring vectors to fold at once, where each lane has a row of its own.

    One alone would wait for each addition, and use only a part of each cache line that it fetches.
    """
    if x.rank - 1 in op.axes or not isinstance(last := x.shape[-1], int):
        return 1
    _, rows = _cycles(b.target, op, b.typical.type(x))
    fitting = (n for n in range(_WIDEST_STRIP, 1, -1) if last % (n * b.lanes) == 0)
    return next((n for n in fitting if rows >= n * b.target.cores), 1)


def _strips(
    b: KernelBuilder, op: ops.Reduce, x: Node, width: int
) -> Iterator[tuple[Coordinates, Expr]]:
    """The place and the total of each vector."""
    *outer, vectors = _row_counts(b.target, op, x.tensor)
    cycles, rows = _cycles(b.target, op, b.typical.type(x.tensor))
    each, dtype = cycles / rows * width, x.dtype.arithmetic
    with parallel_items(b, (*outer, vectors // width), each, x.tensor.elements) as (*start, strip):

        def at(place: Sequence[Index], slot: Index) -> Coordinates:
            return *place, (strip * width + slot) * b.lanes + Index.lane(b.lanes)

        totals = b.local("total", literal(op.combine.identity(dtype), dtype, b.lanes), width)
        with nest(b, "r", [x.shape[axis] for axis in op.axes]) as steps, b.unroll("u", width) as u:
            moved = dict(zip(op.axes, steps))
            place = [moved.get(axis, fixed) for axis, fixed in enumerate(start)]
            value = Reader(b, b.lanes).widened(x, at(place, u))
            b.assign(totals[u], combine(b, op.combine, totals[u], value))
        with b.unroll("u", width) as u:
            yield at(start, u), b.let(totals[u])


def _build_softmax(b: KernelBuilder, node: Node, op: ops.Softmax, epilogue: Epilogue) -> None:
    with _rows(b, op, node.tensor) as row:
        copy = row.scratch(node.dtype.arithmetic)
        shift = softmax_shift(row, copy.dtype, _keeping(row, node.inputs[0], copy, epilogue))
        total = exponentiate(row, copy, Index(), shift)
        factor = b.let(ex.div(1, total))
        for e in row.elements():
            epilogue.put(e.position, ex.mul(ex.read(copy, e.offset, b.lanes), factor), e.mask)


def _build_norm(
    b: KernelBuilder, node: Node, op: ops.LayerNorm | ops.RMSNorm, epilogue: Epilogue
) -> None:
    x, scale, *bias = node.inputs
    dtype = node.dtype.arithmetic

    def add_square(total: Expr, value: Expr) -> Expr:
        return ex.fma(value, value, total)

    with _rows(b, op, x.tensor) as row:
        copy = row.scratch(dtype)
        first, length = _keeping(row, x, copy, epilogue), ex.count(row.length, b.lanes, dtype)
        mean = b.let(ex.div(row.fold(Combine.SUM, dtype, first), length)) if bias else None

        def centred(e: Element) -> Expr:
            value = ex.read(copy, e.offset, b.lanes)
            return ex.sub(value, mean) if mean else value

        squares = row.fold(Combine.SUM, dtype, centred if bias else first, add_square)
        deviation = ex.apply(Fn.SQRT, ex.add(ex.div(squares, length), op.epsilon))
        factor = b.let(ex.div(1, deviation))
        for e in row.elements():
            normal, gain = ex.mul(centred(e), factor), _read(b, scale, e, node.shape)
            value = (
                ex.fma(normal, gain, _read(b, bias[0], e, node.shape))
                if bias
                else ex.mul(normal, gain)
            )
            epilogue.put(e.position, value, e.mask)


def _cycles(target: Target, op: Folding, x: TensorType) -> tuple[float, int]:
    """The cycles of all rows, and how many rows there are to share out."""
    lanes, rows = lanes_of(target), x.with_shape(_row_counts(target, op, x)).size
    vectors = math.prod(x.extents[:-1]) * math.ceil(x.extents[-1] / lanes)
    return CYCLES[type(op)] * vectors + _ROW_CYCLES * rows, rows


def _axes(op: Folding, rank: int) -> Ints:
    if isinstance(op, ops.Reduce):
        return op.axes
    return (op.axis,) if isinstance(op, ops.Softmax) else tuple(range(op.axis, rank))


def _row_counts(target: Target, op: Folding, x: TensorType) -> Shape:
    counts = [1 if axis in _axes(op, x.rank) else extent for axis, extent in enumerate(x.shape)]
    return (*counts[:-1], ceil_div(counts[-1], lanes_of(target)))


@contextmanager
def _rows(b: KernelBuilder, op: Folding, x: TensorType) -> Iterator[Row]:
    extents, axes = x.shape, _axes(op, x.rank)
    total, rows = _cycles(b.target, op, b.typical.type(x))
    with parallel_items(b, _row_counts(b.target, op, x), total / rows, x.elements) as start:
        if len(extents) - 1 in axes:
            yield Row(b, extents, axes, start)
        else:
            last = start[-1] * b.lanes + Index.lane(b.lanes)
            mask = lanes_below(b, last, extents[-1], b.lanes)
            yield Row(b, extents, axes, positions.replaced(start, -1, last), mask)


def _read(b: KernelBuilder, x: Node, e: Element, shape: Shape) -> Expr:
    value = Reader(b, b.lanes, e.mask).broadcast(x, e.position, shape)
    return b.let(ex.convert(value, x.dtype.arithmetic))


def _keeping(row: Row, x: Node, copy: Buffer, epilogue: Epilogue) -> Callable[[Element], Expr]:
    """Reads `x` and keeps it, so that later passes do not compute its stream again."""

    def keep(e: Element) -> Expr:
        # The passes in between touch no new memory, so they can hide the wait for the next row's.
        following = row.following(e.position)
        prefetch(row.b, x, following)
        epilogue.prefetch(following)
        value = _read(row.b, x, e, x.shape)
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
