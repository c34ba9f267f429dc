"""Shapes and amounts that are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from satura.ir import build, dims, folding, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node, Trait, postorder
from satura.ir.ops import UnaryFn
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context

#: Lists of sizes, scales and pads have at most two entries for each axis.
_LONGEST_LIST = 64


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


def entries(ctx: Context, node: Node, count: int, role: str) -> list[Node]:
    """The `count` numbers of a list as scalars. Those that no data decides come as leaves."""
    size = dims.product(node.shape)
    require(not dims.differ(size, count), f"there must be {count} {role}")
    if node.is_constant or node in ctx.scope.state.known:
        return [build.constant(value) for value in ctx.array(node).flat]
    flat = build.reshape(node, [count])
    return [
        entry or build.reshape(build.slice_axis(flat, 0, index, 1), ())
        for index, entry in enumerate(_known_entries(ctx, flat).flat)
    ]


def _known_entries(ctx: Context, root: Node) -> Array:
    """Exporters join constants and computed numbers into one list, and then rearrange that."""

    def is_short(x: Node) -> bool:
        return x.tensor.is_static and x.tensor.size <= _LONGEST_LIST

    def sources(x: Node) -> Sequence[Node]:
        is_view = x.op.has(Trait.VIEW) and isinstance(getattr(x.op, "start", 0), int)
        is_traced = (is_view or isinstance(x.op, ops.Cast)) and not folding.is_known(x)
        return x.inputs if is_traced and all(map(is_short, x.inputs)) else ()

    found: dict[Node, Array] = {}
    for x in postorder([root], sources):
        values: list[Node | None]
        if x.is_constant:
            values = [build.constant(value) for value in ctx.array(x).flat]
        elif (known := folding.known_dims(x)) is not None:
            values = [build.scalar(dim, x.dtype) for dim in known.flat]
        elif not sources(x):
            values = [None] * x.tensor.size
        elif isinstance(x.op, ops.Cast):
            values = [entry and build.cast(entry, x.dtype) for entry in found[x.inputs[0]].flat]
        else:
            values = list(x.op.evaluate(*(found[operand] for operand in x.inputs)).flat)
        found[x] = np.array(values, object).reshape(x.tensor.extents)
    return found[root]


def as_dim(scalar: Node) -> Dim | None:
    """A scalar's value, if it is a whole number that follows from constants and dimensions."""
    if not scalar.dtype.is_float:
        known = folding.known_dims(scalar)
        return None if known is None else known.item()
    match scalar.op:
        case ops.Const(value) if float(value.item()).is_integer():
            return int(value.item())
        case ops.Reshape():
            return as_dim(scalar.inputs[0])
        case ops.Cast(DType.F32 | DType.F64) if not scalar.inputs[0].dtype.is_float:
            return as_dim(scalar.inputs[0])
    return None


def count_of(ctx: Context, scalar: Node, role: str) -> Dim:
    """A number that must not be negative, as a dimension."""
    require(not dims.differ(dims.product(scalar.shape), 1), f"{role} must be one number")
    count = as_dim(entry := entries(ctx, scalar, 1, role)[0])
    count = ctx.size(entry) if count is None else count
    require_at_most(0, count, f"{role} must not be negative")
    return count


def counts(ctx: Context, node: Node, count: int) -> Shape:
    """A list of `count` sizes."""
    return tuple(count_of(ctx, size, "a size") for size in entries(ctx, node, count, "sizes"))


def signed(ctx: Context, scalar: Node) -> Dim:
    """An integer of either sign, as a dimension."""
    if (known := as_dim(scalar)) is not None:
        return known
    above, below = (build.maximum(x, 0) for x in (scalar, build.sub(0, scalar)))
    return ctx.size(above) - ctx.size(below)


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
