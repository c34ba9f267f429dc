"""Operators that rank or accumulate the elements of one axis."""

from __future__ import annotations

import math
from collections.abc import Callable

from satura.ir import build, dims, ops
from satura.ir.dims import Dim
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.extents import count_of, lengthened
from satura.onnx_io.operators.idioms import flipped, padded_axis
from satura.onnx_io.operators.positions import arg_extreme, as_rows, take_along
from satura.onnx_io.registry import converter

#: TopK sorts a whole axis unless runs of this length would shorten the sort.
_SHORTEST_RUN = 4
#: The length of a run where k or the axis is not known. The best is the root of their ratio.
_USUAL_RUN = 16


@converter("ArgMax", "ArgMin")
def arg_max_or_min(ctx: Context) -> Node:
    x = ctx.input(0)
    axis = build.axis_of(ctx.attribute("axis"), x.rank)
    others = dims.product(n for i, n in enumerate(x.shape) if i != axis)
    require_at_most(dims.minimum(others, 1), x.shape[axis], f"axis {axis} of {x.type} is empty")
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
    k = ctx.attribute("k") if ctx.opset < 10 else count_of(ctx, ctx.input(1), "k")
    largest, size = bool(ctx.attribute("largest", 1)), x.shape[axis]
    for low, high in (0, k), (k, size):
        require_at_most(low, high, f"k is {k}, but axis {axis} has {size} elements")
    if k == 1 and largest:
        indices = arg_extreme(Combine.GREATEST, x, axis)
    else:
        indices = build.move_axis(_best(build.move_axis(x, axis, -1), k, largest), -1, axis)
    return [take_along(x, indices, axis), indices]


def _best(x: Node, k: Dim, largest: bool) -> Node:
    """The positions of the first k of the last axis in sorted order."""
    size = x.shape[-1]
    if isinstance(size, int) and isinstance(k, int):
        if 0 < k * _SHORTEST_RUN**2 <= size:
            return _best_of_runs(x, k, math.isqrt(size // k), largest, _best)
    elif k not in (0, size) and not dims.at_least(_USUAL_RUN**2, size):
        return _best_of_runs(x, k, _USUAL_RUN, largest, _sorted)
    return _sorted(x, k, largest)


def _sorted(x: Node, k: Dim, largest: bool) -> Node:
    return build.slice_axis(build.apply(ops.ArgSort(largest), x), -1, 0, k)


def _best_of_runs(
    x: Node, k: Dim, run: int, largest: bool, best: Callable[[Node, Dim, bool], Node]
) -> Node:
    """The best k elements lie in the k runs with the best extremes, so only those are sorted."""
    combine, batch = Combine.GREATEST if largest else Combine.LEAST, x.shape[:-1]
    worst = math.nan if x.dtype.is_float and not largest else combine.identity(x.dtype)
    x = lengthened(x, -1, -x.shape[-1] % run, worst)
    runs = build.reshape(x, (*batch, x.shape[-1] // run, run))
    needed = dims.minimum(k, runs.shape[-2])
    if x.dtype.is_float and not largest:  # NaN sorts last, but would win the reduction
        runs = build.where(build.unary(UnaryFn.IS_NAN, runs), math.inf, runs)
    chosen = best(build.reduce(combine, runs, [-1], keepdims=False), needed, largest)
    # In their original order, so that ties still go to the earlier element.
    chosen = take_along(chosen, build.apply(ops.ArgSort(descending=False), chosen), -1)
    starts = build.unsqueeze(build.mul(chosen, run), [-1])
    places = build.reshape(build.add(starts, build.iota(run)), (*batch, needed * run))
    return take_along(places, best(take_along(x, places, -1), k, largest), -1)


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
