"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

from satura.ir import build, dims
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.registry import converter


@converter("Identity", takes_any_type=True)
def identity(ctx: Context) -> list[Node | None]:
    return [ctx.optional(0)]


@converter("Shape")
def shape(ctx: Context) -> Node:
    return build.dims_tensor(ctx.input(0).shape[ctx.attribute("start") : ctx.attribute("end")])


@converter("Size")
def size(ctx: Context) -> Node:
    return build.scalar(dims.product(ctx.input(0).shape), DType.I64)


@converter("Reshape")
def reshape(ctx: Context) -> Node:
    x = ctx.input(0)
    target = ctx.attribute("shape") if ctx.opset < 5 else ctx.dims(ctx.input(1))
    if not ctx.attribute("allowzero"):
        require(0 not in target[x.rank :], "a 0 in its shape copies an axis that does not exist")
        target = tuple(x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(target))
    return build.reshape(x, target)


@converter("Flatten")
def flatten(ctx: Context) -> Node:
    x, axis = ctx.input(0), ctx.attribute("axis")
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range")
    return build.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@converter("Squeeze")
def squeeze(ctx: Context) -> Node:
    x, axes = ctx.input(0), ctx.ints_argument("axes", 1)
    if axes:
        return build.squeeze(x, axes)
    if not x.tensor.is_static:
        raise Declined("its rank depends on dimensions that are not fixed")
    return build.reshape(x, (dim for dim in x.shape if dim != 1))


@converter("Unsqueeze")
def unsqueeze(ctx: Context) -> Node:
    return build.unsqueeze(ctx.input(0), ctx.ints_argument("axes", 1) or ())


@converter("Transpose")
def transpose(ctx: Context) -> Node:
    x = ctx.input(0)
    return build.transpose(x, ctx.attribute("perm") or reversed(range(x.rank)))


@converter("Expand")
def expand(ctx: Context) -> Node:
    x = ctx.input(0)
    return build.broadcast_to(x, build.common_shape(x.shape, ctx.shape(ctx.input(1))))


@converter("Tile")
def tile(ctx: Context) -> Node:
    if ctx.opset < 6:
        raise Declined("Tile is supported from opset 6")
    x, repeats = ctx.input(0), ctx.shape(ctx.input(1))
    require(len(repeats) == x.rank, "it needs one count for each axis")
    # Each repeated axis gets a new one before it, to broadcast along.
    spaced: list[dims.Dim] = []
    repeated: list[dims.Dim] = []
    for dim, count in zip(x.shape, repeats):
        is_split = dim != 1 and count != 1
        spaced += [1, dim] if is_split else [dim]
        repeated += [count, dim] if is_split else [count * dim]
    tiles = build.broadcast_to(build.reshape(x, spaced), repeated)
    return build.reshape(tiles, (dim * count for dim, count in zip(x.shape, repeats)))
