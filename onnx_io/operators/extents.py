"""Shapes and amounts that are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims, folding, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import UnaryFn
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.elements import Element


def conformed(x: Node, shape: Sequence[Dim], role: str) -> Node:
    """`x`, which must have `shape`, with its extents named as they are there.

    Two names for one extent would make every later operator broadcast between them at run time.
    """
    fits = x.rank == len(shape) and not any(map(dims.differ, x.shape, shape))
    require(fits, f"{role} must have shape {list(shape)}, not {x.type}")
    return build.reshape(x, [agreed(want, have) for want, have in zip(shape, x.shape)])


def with_extent(x: Node, axis: int, extent: Dim) -> Node:
    """Like `conformed`, for one axis."""
    axis = build.axis_of(axis, x.rank)
    common = agreed(extent, x.shape[axis])
    return x if common == x.shape[axis] else build.reshape(x, x.tensor.with_dim(axis, common).shape)


def listed(node: Node, count: Dim, role: str) -> Node:
    """An operand that must hold `count` numbers, as a vector of that length."""
    require(not dims.differ(dims.product(node.shape), count), f"there must be {count} {role}")
    return build.reshape(node, [count])


def count_of(ctx: Context, node: Node, role: str) -> Dim:
    """One number that must not be negative, as a dimension."""
    require(not dims.differ(dims.product(node.shape), 1), f"{role} must be one number")
    count = as_dim(node)
    count = ctx.size(node) if count is None else count
    require_at_most(0, count, f"{role} must not be negative")
    return count


def as_dim(node: Node) -> Dim | None:
    """The one number of `node`, if it is whole and follows from constants and dimensions."""
    if not node.dtype.is_float:
        known = folding.known_dims(node)
        return None if known is None else known.item()
    match node.op:
        case ops.Const(value) if float(value.item()).is_integer():
            return int(value.item())
        case ops.Reshape():
            return as_dim(node.inputs[0])
        case ops.Cast(DType.F32 | DType.F64) if not node.inputs[0].dtype.is_float:
            return as_dim(node.inputs[0])
    return None


def as_tensor(element: Element) -> Node:
    return element if isinstance(element, Node) else build.scalar(element, DType.I64)


def steps_within(distance: Node, step: Node) -> Node:
    """How many steps of either sign start within an int64 distance. A step of 0 gives -1."""
    if as_dim(step) in (1, -1):
        return build.maximum(distance, 0)
    further = build.unary(UnaryFn.ABS, build.div(build.sub(distance, 1), step))
    count = build.where(build.less(0, distance), build.add(further, 1), 0)
    return build.where(build.equal(step, 0), -1, count)


def padded(x: Node, before: Shape, after: Shape, value: build.Operand = 0) -> Node:
    """`build.pad` for amounts that may be symbolic. None is negative."""
    x = build.pad(x, map(_number, before), map(_number, after), value)
    filling = build.reshape(value, ()) if isinstance(value, Node) else build.scalar(value, x.dtype)
    for axis, amounts in enumerate(zip(before, after)):
        if all(isinstance(n, int) for n in amounts):
            continue
        front, back = (
            build.broadcast_to(filling, x.tensor.with_dim(axis, n - _number(n)).shape)
            for n in amounts
        )
        x = build.concat([front, x, back], axis)
    return x


def lengthened(x: Node, axis: int, amount: Dim, value: build.Operand = 0) -> Node:
    """`x` with `amount` more elements at the end of one axis."""
    axis = build.axis_of(axis, x.rank)
    after = tuple(amount if i == axis else 0 for i in range(x.rank))
    return padded(x, (0,) * x.rank, after, value)


def _number(amount: Dim) -> int:
    return amount if isinstance(amount, int) else 0
