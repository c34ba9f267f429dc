"""The Reduce operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from satura.ir import build, dims
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import real, widened
from satura.onnx_io.registry import converter

_COMBINES = {
    "ReduceSum": Combine.SUM,
    "ReduceMean": Combine.MEAN,
    "ReduceProd": Combine.PRODUCT,
    "ReduceMax": Combine.GREATEST,
    "ReduceMin": Combine.LEAST,
}


def _axes(ctx: Context) -> Sequence[int]:
    given = ctx.optional(1)
    axes = () if given and given.shape == (0,) else ctx.ints_argument("axes", 1)
    return axes or (() if ctx.attribute("noop_with_empty_axes") else range(ctx.input(0).rank))


def _finished(ctx: Context, reduced: Node) -> Node:
    reduced = build.cast(reduced, ctx.input(0).dtype)
    return reduced if ctx.attribute("keepdims") else build.squeeze(reduced, _axes(ctx))


def _sum(ctx: Context, x: Node) -> Node:
    return build.reduce(Combine.SUM, x, _axes(ctx))


@converter(*_COMBINES)
def reduce(ctx: Context) -> Node:
    x, axes = ctx.input(0), _axes(ctx)
    reduced = build.reduce(_COMBINES[ctx.op_type], x, axes)
    count = dims.product(x.shape[axis] for axis in axes)
    # The standard leaves the mean of nothing open, and ONNX Runtime gives 0.
    if (
        ctx.op_type == "ReduceMean"
        and not dims.at_least(count, 1)
        and not ctx.scope.state.departs()
    ):
        reduced = build.where(build.equal(build.scalar(count, DType.I64), 0), 0, reduced)
    return _finished(ctx, reduced)


@converter("ReduceL1")
def reduce_l1(ctx: Context) -> Node:
    return _finished(ctx, _sum(ctx, build.unary(UnaryFn.ABS, ctx.input(0))))


@converter("ReduceSumSquare")
def reduce_sum_square(ctx: Context) -> Node:
    x = widened(ctx.input(0))
    return _finished(ctx, _sum(ctx, build.mul(x, x)))


@converter("ReduceL2")
def reduce_l2(ctx: Context) -> Node:
    x = real(ctx.input(0))
    return _finished(ctx, build.unary(UnaryFn.SQRT, _sum(ctx, build.mul(x, x))))


@converter("ReduceLogSum")
def reduce_log_sum(ctx: Context) -> Node:
    return _finished(ctx, build.unary(UnaryFn.LOG, _sum(ctx, real(ctx.input(0)))))


@converter("ReduceLogSumExp")
def reduce_log_sum_exp(ctx: Context) -> Node:
    x = real(ctx.input(0))
    greatest = build.reduce(Combine.GREATEST, x, _axes(ctx))
    # Subtracting an infinite maximum would make NaN.
    shift = build.where(build.less(build.unary(UnaryFn.ABS, greatest), math.inf), greatest, 0)
    total = _sum(ctx, build.unary(UnaryFn.EXP, build.sub(x, shift)))
    return _finished(ctx, build.add(build.unary(UnaryFn.LOG, total), shift))
