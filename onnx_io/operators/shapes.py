"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

import functools

from satura.ir import build, dims
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.elements import Element
from satura.onnx_io.operators.idioms import fixed_shape
from satura.onnx_io.registry import converter


@converter("Identity", takes_any_type=True)
def identity(ctx: Context) -> list[Node | None]:
    return [ctx.optional(0)]


@converter("Shape")
def shape(ctx: Context) -> Node:
    ctx.scope.state.extents.update(ctx.input(0).shape)
    return build.dims_tensor(ctx.input(0).shape[ctx.attribute("start") : ctx.attribute("end")])


@converter("Size")
def size(ctx: Context) -> Node:
    return build.scalar(dims.product(ctx.input(0).shape), DType.I64)


@converter("Reshape")
def reshape(ctx: Context) -> Node:
    x = ctx.input(0)
    given = list(ctx.attribute("shape")) if ctx.opset < 5 else ctx.elements(ctx.input(1))
    # What a 0 stands for on each axis.
    copies = [*(() if ctx.attribute("allowzero") else x.shape), *[0] * len(given)]
    if not ctx.attribute("allowzero"):
        require(0 not in given[x.rank :], "a 0 in its shape copies an axis that does not exist")
    target = [_with_copy(dim, copy, x, -1 in given) for dim, copy in zip(given, copies)]
    return build.reshape(x, _decided(ctx, target, x.tensor.elements))


def _with_copy(dim: Element, copy: Dim, x: Node, has_rest: bool) -> Element:
    """`dim`, or `copy` where that is 0. `has_rest` says whether the target holds a -1."""
    if isinstance(dim, Node):
        return dim if copy == 0 else build.where(build.equal(dim, 0), copy, dim)
    if isinstance(dim, int):
        return dim or copy
    if dim not in x.shape:
        require_at_most(0, dim, "a size is negative")
    if dims.at_least(dim, 1) or dims.vanishes_with(copy, dim):
        return dim
    # Where the count of elements shows that `x` must be empty for a copy to fit, the exact extent
    # is not worth its length, which every later shape would carry.
    total = x.tensor.elements
    is_own = dims.symbols(dim) <= dims.symbols(total)
    if dims.vanishes_with(total, dim) or (is_own and not has_rest):
        reason = f"dimension {dim} is 0, which Reshape would read as a copy of {copy}"
        require_at_most(dims.minimum(copy, 1), dim, reason)
        return dim
    return dim + copy * dims.maximum(1 - dim, 0)


def _decided(ctx: Context, target: list[Element], total: Dim) -> list[Dim]:
    """`target` with a dimension for each element that data decides, any of which may be -1."""
    unknown = [x for x in target if isinstance(x, Node)]
    if not unknown or -1 in target:
        return [ctx.size(x) if isinstance(x, Node) else x for x in target]
    known = dims.product(x for x in target if not isinstance(x, Node))
    product = functools.reduce(build.mul, unknown, build.scalar(known, DType.I64))
    rest = build.div(total, build.maximum(build.sub(0, product), 1))

    def extent(x: Node) -> Dim:
        size = ctx.size(build.where(build.equal(x, -1), rest, x))
        if len(unknown) > 1 or not dims.at_least(known, 1):
            return size
        agreed(size, total // known)  # only one value fits
        return total // known

    return [extent(x) if isinstance(x, Node) else x for x in target]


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
    fixed_shape(dim for dim in x.shape if not dims.is_never_one(dim))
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
