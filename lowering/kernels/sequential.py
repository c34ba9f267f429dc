"""Kernels in which each step depends on the one before: running totals, scatters and sorts."""

from __future__ import annotations

import math

from satura.ir import dims, ops
from satura.ir.dims import Dim, ceil_div
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Op
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import LARGEST, Index, flatten, minimum
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.target import Target
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.maps import build_map
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import combine, lanes_below, literal, vectors

_SORT_CYCLES_PER_STEP = 12


def _build_cumulative(b: KernelBuilder, node: Node, op: ops.Cumulative, epilogue: Epilogue) -> None:
    out = epilogue.destination.buffer
    extents, dtype = node.shape, node.dtype.arithmetic
    shape = dims.product(extents[: op.axis]), extents[op.axis], dims.product(extents[op.axis + 1 :])
    x, lanes = ops.Reshape(shape)(node.inputs[0]), b.lanes if shape[2] != 1 else 1
    with parallel_items(
        b, (shape[0], ceil_div(shape[2], lanes)), 4 * b.typical(shape[1]), x.tensor.elements
    ) as (
        outer,
        vector,
    ):
        inner = vector * lanes + Index.lane(lanes)
        mask = lanes_below(b, inner, shape[2], lanes)
        total = b.local("total", literal(op.combine.identity(dtype), dtype, lanes))[0]
        with b.loop("i", shape[1]) as i:
            value = Reader(b, lanes, mask).widened(x, (outer, i, inner))
            b.assign(total, combine(b, op.combine, total, value))
            b.write(out, flatten((outer, i, inner), shape), ex.convert(total, node.dtype), mask)


def _build_scatter(b: KernelBuilder, node: Node, op: ops.Scatter, epilogue: Epilogue) -> None:
    out = epilogue.destination.buffer
    data, indices, updates = node.inputs
    rows, columns = data.shape
    lanes = b.lanes if columns != 1 else 1
    build_map(b, data, out)
    with b.loop("update", indices.shape[0]) as update:
        reader = Reader(b, 1)
        row = b.index(reader.wrapped(reader.value(indices, (update,)), rows), 0, rows - 1)
        for column, mask, _ in vectors(b, columns, lanes):
            old = b.let(ex.read(out, row * columns + column, lanes, mask))
            new = Reader(b, lanes, mask).value(updates, (update, column))
            b.write(out, row * columns + column, combine(b, op.combine, old, new), mask)


def build_store_row(b: KernelBuilder, value: Node, row: Node, out: Buffer) -> None:
    """out[row] = value, and nothing else of `out` changes: how a loop stacks its results."""
    size = value.tensor.elements
    reader = Reader(b, 1)
    at = b.index(reader.wrapped(reader.value(row, ()), out.extents[0]), 0, out.extents[0] - 1)
    for column, mask, _ in vectors(b, size, b.lanes):
        flat = Reader(b, b.lanes, mask).value(ops.Reshape((size,))(value), (column,))
        b.write(out, at * size + column, flat, mask)


def _build_argsort(b: KernelBuilder, node: Node, op: ops.ArgSort, epilogue: Epilogue) -> None:
    """A bottom-up merge sort of positions, between the two halves of a scratch buffer."""
    out = epilogue.destination.buffer
    *outer, length = node.shape
    each = 10 * b.typical(length) * max((b.typical(length) - 1).bit_length(), 1)
    with parallel_items(b, outer, each, node.tensor.elements) as row:
        rounds, last = _bit_length(b, length - 1), ex.count(length - 1)
        keys = b.scratch("keys", node.inputs[0].dtype.arithmetic, (length,))
        order = b.scratch("order", DType.I64, (2, length))
        with b.loop("i", length) as i:
            b.write(keys, i, Reader(b, 1).widened(node.inputs[0], (*row, i)))
            b.write(order, i, ex.position(i))
        with b.loop("round", rounds) as round:
            size = b.let(ex.apply(Fn.SHL, 1, ex.position(round)), "size")
            pairs = ex.div(ex.add(ex.mul(size, 2), last), ex.mul(size, 2))
            with b.loop("pair", b.index(pairs, 1, length)) as pair:
                start = b.index(ex.mul(ex.position(2 * pair), size), 0, length - 1)
                run = b.index(size, 1, length)
                bounds = start, minimum(start + run, length), minimum(start + 2 * run, length)
                _merge(b, op, keys, order, round % 2, *bounds)
        with b.loop("i", length) as i:
            b.write(
                out,
                flatten((*row, i), node.shape),
                ex.read(order, rounds % 2 * length + i),
            )


def _bit_length(b: KernelBuilder, value: Dim) -> Index:
    if isinstance(value, int):
        return Index.of(value.bit_length())
    bits = b.local("bits", literal(0, DType.I64))[0]
    with b.loop("bit", LARGEST.bit_length()) as bit:
        is_reached = ex.at_most(ex.apply(Fn.SHL, 1, ex.position(bit)), ex.count(value))
        b.assign(bits, ex.select(is_reached, ex.position(bit + 1), bits))
    return b.index(bits, 0, LARGEST.bit_length(), "rounds")


def _merge(
    b: KernelBuilder,
    op: ops.ArgSort,
    keys: Buffer,
    order: Buffer,
    half: Index,
    start: Index,
    middle: Index,
    stop: Index,
) -> None:
    length = keys.extents[0]
    left, right = (b.local("next", ex.position(at))[0] for at in (start, middle))
    with b.loop("i", stop, start) as i:
        heads, values = [], []
        for cursor in left, right:
            at = b.index(ex.smaller(cursor, ex.count(length - 1)), 0, length - 1)
            heads.append(b.index(ex.read(order, half * length + at), 0, length - 1))
            values.append(b.let(ex.read(keys, heads[-1])))
        overtakes = _precedes(*values) if op.descending else _precedes(*reversed(values))
        left_ended = ex.at_most(ex.position(middle), left)
        takes_right = ex.apply(
            Fn.AND, ex.less(right, ex.position(stop)), ex.apply(Fn.OR, left_ended, overtakes)
        )
        takes_right = b.let(takes_right)
        b.write(
            order,
            (1 - half) * length + i,
            ex.select(takes_right, ex.position(heads[1]), ex.position(heads[0])),
        )
        b.assign(right, ex.select(takes_right, ex.add(right, 1), right))
        b.assign(left, ex.select(takes_right, left, ex.add(left, 1)))


def _precedes(a: Expr, b: Expr) -> Expr:
    """a < b, with NaN above every number."""
    if a.type.dtype is DType.BOOL:
        return ex.apply(Fn.AND, ex.apply(Fn.NOT, a), b)
    return ex.apply(Fn.OR, ex.less(a, b), ex.apply(Fn.AND, ex.equal(a, a), ex.unequal(b, b)))


def _serial_microseconds(target: Target, work: Workload[Op]) -> float:
    return parallel_microseconds(target, 2 * (work.result.size + work.operands[-1].size), 1)


def _sort_microseconds(target: Target, work: Workload[Op]) -> float:
    *rows, length = work.result.extents
    steps = work.result.size * length.bit_length()
    return parallel_microseconds(target, _SORT_CYCLES_PER_STEP * steps, math.prod(rows))


CUMULATIVE = KernelRecord(
    operators=(ops.Cumulative,),
    schedule=_build_cumulative,
    microseconds=_serial_microseconds,
    streams_weights=False,
    takes_epilogue=False,
)
SCATTER = KernelRecord(
    operators=(ops.Scatter,),
    schedule=_build_scatter,
    microseconds=_serial_microseconds,
    streams_weights=False,
    takes_epilogue=False,
)
ARGSORT = KernelRecord(
    operators=(ops.ArgSort,),
    schedule=_build_argsort,
    microseconds=_sort_microseconds,
    streams_weights=False,
    takes_epilogue=False,
)
