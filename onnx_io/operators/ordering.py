"""Operators that rank or accumulate the elements of one axis."""

from __future__ import annotations

from satura.ir import build, dims, ops
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.idioms import flipped, padded_axis
from satura.onnx_io.operators.positions import arg_extreme, as_rows, take_along
from satura.onnx_io.registry import converter


@converter("ArgMax", "ArgMin")
def arg_max_or_min(ctx: Context) -> Node:
    x = ctx.input(0)
    axis = build.axis_of(ctx.attribute("axis"), x.rank)
    require(x.shape[axis] != 0, f"axis {axis} of {x.type} is empty")
    combine = Combine.GREATEST if ctx.op_type == "ArgMax" else Combine.LEAST
    place = arg_extreme(combine, x, axis, last=ctx.attribute("select_last_index", 0))
    return place if ctx.attribute("keepdims") else build.squeeze(place, [axis])


@converter("Hardmax")
def hardmax(ctx: Context) -> Node:
    x = ctx.input(0)
    rows, axis = x, build.axis_of(ctx.attribute("axis"), x.rank)
    if ctx.opset < 13:  # the axes from `axis` on count as one
        rows, axis = as_rows(x, axis), 1
    places = build.iota(rows.shape[axis], axis, rows.rank)
    hot = build.equal(places, arg_extreme(Combine.GREATEST, rows, axis))
    return build.reshape(build.cast(hot, x.dtype), x.shape)


@converter("TopK")
def top_k(ctx: Context) -> list[Node]:
    x = ctx.input(0)
    axis = build.axis_of(ctx.attribute("axis"), x.rank)
    counts = (ctx.attribute("k"),) if ctx.opset < 10 else ctx.dims(ctx.input(1))
    require(len(counts) == 1, "k must be one number")
    (k,), largest = counts, bool(ctx.attribute("largest", 1))
    fits = not dims.at_least(-1, k) and not dims.at_least(k, x.shape[axis] + 1)
    require(fits, f"k is {k}, but axis {axis} has {x.shape[axis]} elements")
    if k == 1 and largest:
        indices = arg_extreme(Combine.GREATEST, x, axis)
    else:
        order = build.apply(ops.ArgSort(largest), build.move_axis(x, axis, -1))
        indices = build.move_axis(build.slice_axis(order, -1, 0, k), -1, axis)
    return [take_along(x, indices, axis), indices]


@converter("CumSum", "CumProd")
def cumulative(ctx: Context) -> Node:
    x = ctx.input(0)
    axis, reverse = build.axis_of(ctx.number(ctx.input(1)), x.rank), ctx.attribute("reverse")
    combine = Combine.SUM if ctx.op_type == "CumSum" else Combine.PRODUCT
    if reverse:
        x = flipped(x, axis)
    if ctx.attribute("exclusive"):
        shifted = padded_axis(x, axis, 1, 0, combine.identity(x.dtype))
        x = build.slice_axis(shifted, axis, 0, x.shape[axis])
    result = build.apply(ops.Cumulative(combine, axis), x)
    return flipped(result, axis) if reverse else result
