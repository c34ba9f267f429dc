"""Random operators, as functions of uniform draws. Each run draws anew, whatever `seed` says."""

from __future__ import annotations

import math

from satura.ir import build, ops
from satura.ir.dims import Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.idioms import require_rank
from satura.onnx_io.registry import converter

_LIMITS = "`seed` is ignored"


def _uniform(ctx: Context, shape: Shape, dtype: DType) -> Node:
    return build.cast(ops.Random(ctx.identity(), shape)(), dtype.arithmetic)


def _shape_and_type(ctx: Context) -> tuple[Shape, DType]:
    if like := ctx.optional(0):
        shape, dtype = like.shape, ctx.dtype_attribute("dtype", like.dtype)
    else:
        shape, dtype = ctx.attribute("shape"), ctx.dtype_attribute("dtype")
        require(all(size >= 0 for size in shape), f"{list(shape)} is not a shape")
    require(dtype.is_float, f"cannot draw values of type {dtype}")
    return shape, dtype


@converter("RandomUniform", "RandomUniformLike", limits=_LIMITS)
def random_uniform(ctx: Context) -> Node:
    shape, dtype = _shape_and_type(ctx)
    low, high = ctx.attribute("low"), ctx.attribute("high")
    return build.cast(build.add(build.mul(_uniform(ctx, shape, dtype), high - low), low), dtype)


@converter("RandomNormal", "RandomNormalLike", limits=_LIMITS)
def random_normal(ctx: Context) -> Node:
    """The Box-Muller transform. 1 - u is never 0, so its logarithm is finite."""
    shape, dtype = _shape_and_type(ctx)
    logarithm = build.unary(UnaryFn.LOG, build.sub(1, _uniform(ctx, shape, dtype)))
    radius = build.unary(UnaryFn.SQRT, build.unary(UnaryFn.ABS, build.mul(logarithm, 2)))
    angle = build.mul(_uniform(ctx, shape, dtype), 2 * math.pi)
    normal = build.mul(radius, build.unary(UnaryFn.COS, angle))
    value = build.add(build.mul(normal, ctx.attribute("scale")), ctx.attribute("mean"))
    return build.cast(value, dtype)


@converter("Bernoulli", limits=_LIMITS)
def bernoulli(ctx: Context) -> Node:
    chance = ctx.input(0)
    hits = build.less(_uniform(ctx, chance.shape, chance.dtype), widened(chance))
    return build.cast(hits, ctx.dtype_attribute("dtype", chance.dtype))


@converter("Multinomial", limits=_LIMITS)
def multinomial(ctx: Context) -> Node:
    """A sample is the number of classes whose cumulative chance a uniform draw reaches."""
    logits = widened(require_rank(ctx.input(0), "the input", 2))
    samples = ctx.attribute("sample_size")
    require(samples >= 0, "sample_size is negative")
    require_at_most(1, logits.shape[1], "there is nothing to sample")
    sums = ops.Cumulative(Combine.SUM, 1)(ops.Softmax(1)(logits))
    bounds = build.div(sums, build.slice_axis(sums, 1, logits.shape[1] - 1, 1))
    draws = _uniform(ctx, (logits.shape[0], samples, 1), logits.dtype)
    reached = build.less_or_equal(build.unsqueeze(bounds, [1]), draws)
    return build.reduce(Combine.SUM, build.cast(reached, ctx.dtype_attribute("dtype")), [2], False)
