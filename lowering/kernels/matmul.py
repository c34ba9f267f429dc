"""Matrix products, with the left operand read in place and the right one in panels."""

from __future__ import annotations

import math

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops.index import Index, flatten, unflatten
from satura.ir.loops.syntax import Expr
from satura.ir.ops.packed import dot_group
from satura.ir.target import Target
from satura.ir.types import Ints, TensorType
from satura.lowering.kernels import positions
from satura.lowering.kernels.blocking import Product, blockings, choose, parallel_tasks
from satura.lowering.kernels.context import KernelBuilder, lanes_of
from satura.lowering.kernels.epilogue import Epilogue
from satura.lowering.kernels.maps import materialize
from satura.lowering.kernels.products import Left, Output, multiply
from satura.lowering.kernels.streams import Reader, cast
from satura.lowering.kernels.vectors import Coordinates


def slowdown(target: Target, dtype: DType) -> float:
    """The time of a multiply-add of panels of this type, relative to float32."""
    if dtype is DType.BF16:
        return 1 if target.has_bf16_dot else 6
    if dtype is DType.I8:
        return 1 if target.has_byte_dot else 4
    return dtype.bytes / 4 * (1 if dtype.is_float else 2)


def describe(target: Target, panels: TensorType, result: TensorType) -> Product:
    batch, rows = _split_rows(panels, result)
    count, steps, width, group = panels.extents[-4:]
    row_bytes = steps * group * panels.dtype.bytes
    vectors = width // lanes_of(target)
    return Product(
        math.prod(batch),
        math.prod(rows),
        steps,
        count,
        vectors,
        panels.bytes,
        row_bytes,
        slowdown=slowdown(target, panels.dtype),
    )


def panels_for(target: Target, right: TensorType, result: TensorType) -> TensorType:
    """The best panels for a right operand that is packed at run time."""
    right = TensorType(_factor_type(right.dtype, result.dtype), right.shape)
    widest = 4 if target.vector_registers >= 32 and right.dtype.bytes <= 4 else 2
    options = [ops.Panels(n * lanes_of(target)).infer(right) for n in range(widest, 0, -1)]
    return min(
        options, key=lambda p: blockings(target, describe(target, p, result))[0].microseconds
    )


def build_matmul(b: KernelBuilder, node: Node, epilogue: Epilogue) -> None:
    """Packs the right operand first."""
    a, right = (cast(x, _factor_type(x.dtype, node.dtype)) for x in node.inputs)
    panels = materialize(
        b, _packed(right, panels_for(b.target, right.tensor, node.tensor)), "panels"
    )
    _build(b, node, a, panels, epilogue)


def build_panel_matmul(b: KernelBuilder, node: Node, epilogue: Epilogue) -> None:
    a, panels = node.inputs
    _build(b, node, a, panels, epilogue)


def _build(b: KernelBuilder, node: Node, a: Node, panels: Node, epilogue: Epilogue) -> None:
    group = dot_group(panels.dtype)
    if a.tensor.extents[-1] % group:
        a = materialize(b, _padded(a, (group,)), "padded")
    batch, rows = _split_rows(panels.tensor, node.tensor)
    blocking = choose(b, describe(b.target, panels.tensor, node.tensor))
    with parallel_tasks(b, blocking) as task:
        leading = unflatten(task.batch, batch)

        def place(row: Index, column: Index) -> Coordinates:
            return (*leading, *unflatten(row, rows), column)

        def read(row: Index, _: Index, step: Index) -> Expr:
            position = place(row, step * group + Index.lane(group))
            return Reader(b, group).value(a, positions.broadcast(position, a.tensor.extents))

        matrices = panels.tensor.extents[:-4]
        matrix = flatten(positions.broadcast(place(Index(), Index())[:-2], matrices), matrices)
        sums = (
            DType.I32 if node.dtype.bytes < 4 and not node.dtype.is_float else node.dtype.arithmetic
        )
        out = Output(node.tensor.extents[-1], sums, place, epilogue)
        multiply(b, blocking, task, Left(1, read), b.buffers[panels], matrix, out)


def _split_rows(panels: TensorType, result: TensorType) -> tuple[Ints, Ints]:
    """The result's leading axes: those that pick a matrix, and those that all meet the same one."""
    matrices = ((1,) * result.rank + panels.extents[:-4])[-result.rank :][2:]
    split = max((axis + 1 for axis, extent in enumerate(matrices) if extent > 1), default=0)
    return result.extents[:split], result.extents[split:-1]


def _factor_type(operand: DType, result: DType) -> DType:
    """Narrow operands widen, unless the operator itself asks for a wider sum."""
    if operand is not result or operand.bytes >= 4:
        return operand
    return DType.F32 if operand.is_float else DType.I32


def _padded(x: Node, units: Ints) -> Node:
    """`x` with its last axes extended by zeros to multiples of `units`."""
    after = (
        -extent % unit
        for extent, unit in zip(x.tensor.extents, (1,) * (x.rank - len(units)) + units)
    )
    return ops.Pad((0,) * x.rank, tuple(after))(x, ops.constant(0, x.dtype))


def _packed(matrix: Node, panels: TensorType) -> Node:
    """`Panels` of a matrix, as a stream."""
    *batch, count, steps, width, group = panels.extents
    split = ops.Reshape((*batch, steps, group, count, width))(_padded(matrix, (group, width)))
    n = len(batch)
    return ops.Transpose((*range(n), n + 2, n, n + 3, n + 1))(split)
