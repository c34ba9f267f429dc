"""Kernels that fold along axes: reductions, softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from satura.ir import ops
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
    first_lane,
    lanes_below,
)

#: Cycles per vector, with the passes over a row in L1.
CYCLES = {ops.Reduce: 1, ops.RMSNorm: 3, ops.LayerNorm: 4, ops.Softmax: 10}
#: Cycles per row to fold across the lanes and to divide.
_ROW_CYCLES = 30

Folding = ops.Reduce | ops.Softmax | ops.LayerNorm | ops.RMSNorm


def _build_reduce(b: KernelBuilder, node: Node, op: ops.Reduce, epilogue: Epilogue) -> None:
    x, dtype = node.inputs[0], node.dtype.arithmetic
    with _rows(b, op, x.tensor) as row:
        total = row.fold(op.combine, dtype, lambda e: _read(b, x, e, x.shape))
        if op.combine is Combine.MEAN:
            count = ex.count(row.length, b.lanes, dtype)
            total = b.let(scalar.binary(b, ops.BinaryFn.DIV, total, count))
        epilogue.put(row.start, first_lane(total) if row.is_horizontal else total, row.mask)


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
