"""Matrix products, with the left operand read in place and the right one in panels."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import TypeVar

from satura.ir import dims, ops
from satura.ir.dims import Dim, round_up
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Op
from satura.ir.loops.index import Index, flatten, unflatten
from satura.ir.loops.syntax import Expr
from satura.ir.ops.native.packed import dot_group
from satura.ir.target import Target
from satura.ir.types import Ints, TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.blocking import choose, parallel_tasks
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.maps import materialize
from satura.lowering.scheduling.products import Left, Output, multiply, tile_for
from satura.lowering.scheduling.rates import rate
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.streams import Reader, cast, padded
from satura.lowering.scheduling.tasks import parallel_microseconds
from satura.lowering.scheduling.vectors import Coordinates

D = TypeVar("D", int, Dim)


def describe(target: Target, left: DType, panels: TensorType, result: TensorType) -> Product:
    batch, rows = _split_rows(panels, result.extents)
    count, steps, width, group = panels.extents[-4:]
    return Product(
        math.prod(batch),
        math.prod(rows),
        steps,
        count,
        width // lanes_of(target),
        panels.bytes,
        steps * group * left.bytes,
        **asdict(rate(target, left, panels.dtype)),
    )


def panels_for(target: Target, right: TensorType, result: TensorType) -> TensorType:
    """The best panels for a right operand that is packed at run time."""
    right = TensorType(_factor_type(right.dtype, result.dtype), right.shape)
    widest = 4 if target.vector_registers >= 32 and right.dtype.bytes <= 4 else 2
    options = [ops.Panels(n * lanes_of(target)).infer(right) for n in range(widest, 0, -1)]
    return min(
        options, key=lambda p: best_microseconds(target, describe(target, p.dtype, p, result))
    )


def _build_packing(b: KernelBuilder, node: Node, op: Op, epilogue: Epilogue) -> None:
    """Packs the right operand first."""
    a, right = (cast(x, _factor_type(x.dtype, node.dtype)) for x in node.inputs)
    best = panels_for(b.target, *map(b.typical.type, (right.tensor, node.tensor)))
    panels = materialize(b, packed(right, best.extent(-2)), "panels")
    _build(b, node, a, panels, epilogue)


def _build_packed(b: KernelBuilder, node: Node, op: Op, epilogue: Epilogue) -> None:
    a, panels = node.inputs
    _build(b, node, a, panels, epilogue)


def _build(b: KernelBuilder, node: Node, a: Node, panels: Node, epilogue: Epilogue) -> None:
    if a.shape[-1] % dot_group(panels.dtype):
        a = materialize(b, _rounded_up(a, (dot_group(panels.dtype),)), "padded")
    kind = tile_for(b.target, a.dtype, panels.dtype, a.shape[-1])
    group = dot_group(a.dtype) * kind.span
    batch, rows = _split_rows(panels.tensor, node.shape)
    product = describe(b.target, a.dtype, *map(b.typical.type, (panels.tensor, node.tensor)))
    count, steps = panels.shape[-4:-2]
    blocking = choose(b, product, dims.product(rows), dims.product(batch), steps, count)
    with parallel_tasks(b, blocking) as task:
        leading = unflatten(task.batch, batch)

        def place(row: Index, column: Index) -> Coordinates:
            return (*leading, *unflatten(row, rows), column)

        def read(row: Index, _: Index, step: Index) -> Expr:
            position = place(row, step * group + Index.lane(group))
            return Reader(b, group).broadcast(a, position, (*node.shape[:-1], a.shape[-1]))

        matrices = panels.shape[:-4]
        first = place(Index(), Index())[:-2]
        matrix = flatten(positions.broadcast(first, matrices, node.shape[:-2]), matrices)
        sums = (
            DType.I32 if node.dtype.bytes < 4 and not node.dtype.is_float else node.dtype.arithmetic
        )
        out = Output(node.shape[-1], sums, place, epilogue)
        multiply(b, blocking, task, Left(1, read), b.buffers[panels], matrix, out, kind)


def _split_rows(panels: TensorType, result: tuple[D, ...]) -> tuple[tuple[D, ...], tuple[D, ...]]:
    """The result's leading axes: those that pick a matrix, and those that all meet the same one."""
    matrices = ((1,) * len(result) + panels.shape[:-4])[-len(result) :][2:]
    split = max((axis + 1 for axis, extent in enumerate(matrices) if extent != 1), default=0)
    return result[:split], result[split:-1]


def _factor_type(operand: DType, result: DType) -> DType:
    """Narrow operands widen, unless the operator itself asks for a wider sum."""
    if operand is not result or operand.bytes >= 4:
        return operand
    return DType.F32 if operand.is_float else DType.I32


def _rounded_up(x: Node, units: Ints) -> Node:
    """`x` with its last axes extended by zeros to multiples of `units`."""
    multiples = zip(x.shape, (1,) * (x.rank - len(units)) + units)
    return padded(x, (0,) * x.rank, [round_up(extent, unit) - extent for extent, unit in multiples])


def packed(matrix: Node, width: int) -> Node:
    """`Panels` of a matrix, as a stream."""
    group = dot_group(matrix.dtype)
    *batch, count, steps, _, _ = ops.Panels(width).infer(matrix.tensor).shape
    split = ops.Reshape((*batch, steps, group, count, width))(_rounded_up(matrix, (group, width)))
    n = len(batch)
    return ops.Transpose((*range(n), n + 2, n, n + 3, n + 1))(split)


def product_flops(work: Workload[Op]) -> Dim:
    return 2 * work.result.elements * work.operands[0].shape[-1]


def _packing_microseconds(target: Target, work: Workload[Op]) -> float:
    if work.is_empty:
        return 0.0
    right, result = work.operands[1], work.result
    packing = parallel_microseconds(target, 200 + 6 * (right.size / lanes_of(target)))
    panels = panels_for(target, right, result)
    return packing + best_microseconds(target, describe(target, panels.dtype, panels, result))


def _packed_microseconds(target: Target, work: Workload[Op]) -> float:
    a, panels = work.operands
    return best_microseconds(target, describe(target, a.dtype, panels, work.result))


MATMUL = KernelRecord(
    operators=(ops.MatMul, ops.ByteMatMul),
    schedule=_build_packing,
    microseconds=_packing_microseconds,
    flops=product_flops,
    streams_weights=False,
)
PANEL_MATMUL = KernelRecord(
    operators=(ops.PanelMatMul,),
    schedule=_build_packed,
    microseconds=_packed_microseconds,
    flops=product_flops,
    streams_weights=True,
)
