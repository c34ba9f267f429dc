"""Kernels in which each step depends on the one before: running totals and scatters."""

from __future__ import annotations

from satura.ir import dims, ops
from satura.ir.dims import ceil_div
from satura.ir.graph import Node, Op
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Buffer
from satura.ir.target import Target
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.maps import build_map
from satura.lowering.scheduling.microkernel import FMA_LATENCY
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import combine, lanes_below, literal, vectors


def _build_cumulative(b: KernelBuilder, node: Node, op: ops.Cumulative, epilogue: Epilogue) -> None:
    out = epilogue.destination.buffer
    extents, dtype = node.shape, node.dtype.arithmetic
    shape = dims.product(extents[: op.axis]), extents[op.axis], dims.product(extents[op.axis + 1 :])
    x, lanes = ops.Reshape(shape)(node.inputs[0]), b.lanes if shape[2] != 1 else 1
    items, each = (shape[0], ceil_div(shape[2], lanes)), FMA_LATENCY * b.typical(shape[1])
    with parallel_items(b, items, each, x.tensor.elements) as (outer, vector):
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


def _serial_microseconds(target: Target, work: Workload[Op]) -> float:
    return parallel_microseconds(target, 2 * (work.result.size + work.operands[-1].size), 1)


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
