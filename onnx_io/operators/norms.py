"""Softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Op
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import log_of_one_plus, widened
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature

_GREATEST_FLOAT16 = 65504
NORM_ATTRIBUTES = {"axis": int, "epsilon": float, "stash_type": int}


def _softmax_axes(ctx: Context) -> range:
    """Before opset 13, the axis and every later one are normalized together."""
    rank = ctx.input(0).rank
    axis = build.axis_of(ctx.attribute("axis"), rank)
    return range(axis, rank if ctx.opset < 13 else axis + 1)


@converter("Softmax")
def softmax(ctx: Context) -> Node:
    return softmax_over(ctx.input(0), _softmax_axes(ctx))


def softmax_over(x: Node, axes: range) -> Node:
    """Several axes must be the last ones."""
    if len(axes) == 1:
        return softmax_along(x, axes[0])
    rows = build.reshape(x, (*x.shape[: axes[0]], dims.product(x.shape[axes[0] :])))
    return build.reshape(softmax_along(rows, axes[0]), x.shape)


def softmax_along(x: Node, axis: int) -> Node:
    """float16 rounds after each step, as the standard defines it, unless the sum could overflow."""
    if x.dtype is not DType.F16 or not dims.at_least(_GREATEST_FLOAT16, x.shape[axis]):
        return build.apply(ops.Softmax(axis), x)
    powers = build.unary(UnaryFn.EXP, build.sub(x, build.reduce(Combine.GREATEST, x, [axis])))
    return build.div(powers, build.reduce(Combine.SUM, powers, [axis]))


@converter("LogSoftmax")
def log_softmax(ctx: Context) -> Node:
    x, axes = widened(ctx.input(0)), _softmax_axes(ctx)
    shifted = build.sub(x, build.reduce(Combine.GREATEST, x, axes))
    # Each maximum adds exactly 1. Summed apart, they do not swallow the small terms.
    is_peak = build.equal(shifted, 0)
    peaks = build.reduce(Combine.SUM, build.cast(is_peak, x.dtype), axes)
    rest = build.reduce(
        Combine.SUM, build.where(is_peak, 0, build.unary(UnaryFn.EXP, shifted)), axes
    )
    logarithm = log_of_one_plus(build.add(build.sub(peaks, 1), rest))
    return build.cast(build.sub(shifted, logarithm), ctx.input(0).dtype)


@converter(
    "LayerNormalization",
    limits="Also before opset 17, as ONNX Runtime defines it",
    signature=Signature("X:T Scale:V B:V?", 3, NORM_ATTRIBUTES),
)
def layer_normalization(ctx: Context) -> list[Node]:
    x, epsilon = ctx.input(0), ctx.attribute("epsilon", 1e-5)
    axis = build.axis_of(ctx.attribute("axis", -1), x.rank)
    scale = build.with_rank(ctx.input(1), x.rank)
    bias = build.with_rank(ctx.optional(2) or ops.Fill(0.0, scale.dtype, scale.shape)(), x.rank)
    result = _normalized(ops.LayerNorm(axis, epsilon), x, scale, bias)
    if ctx.output_count == 1:
        return [result]
    stash = ctx.dtype_attribute("stash_type", DType.F32)
    return [result, *(build.cast(value, stash) for value in statistics(x, axis, epsilon))]


@converter("RMSNormalization")
def rms_normalization(ctx: Context) -> Node:
    x, scale = build.aligned(ctx.input(0), ctx.input(1))
    axis = build.axis_of(ctx.attribute("axis", -1), x.rank)
    return _normalized(ops.RMSNorm(axis, ctx.attribute("epsilon", 1e-5)), x, scale)


def _normalized(op: Op, x: Node, *parameters: Node) -> Node:
    """The result has the type of the parameters, which need not be that of `x`."""
    dtype = parameters[0].dtype
    if x.dtype is dtype:
        return build.apply(op, x, *parameters)
    common = DType.F64 if DType.F64 in (x.dtype, dtype) else DType.F32
    return build.cast(build.apply(op, *(build.cast(y, common) for y in (x, *parameters))), dtype)


def statistics(x: Node, axis: int, epsilon: float, centred: bool = True) -> tuple[Node, Node]:
    """What a norm over `axis` and all later ones subtracts, and what it then multiplies by."""
    x, axes = widened(x), range(build.axis_of(axis, x.rank), x.rank)
    if centred:
        mean, variance = _moments(x, axes)
    else:
        variance = build.reduce(Combine.MEAN, build.mul(x, x), axes)
        mean = build.full(variance.shape, 0, x.dtype)
    return mean, build.unary(UnaryFn.RECIPROCAL, _deviation(variance, epsilon))


@converter("BatchNormalization", limits="Training outputs from opset 14")
def batch_normalization(ctx: Context) -> list[Node]:
    x = widened(ctx.input(0))
    gain, bias, mean, variance = (_per_channel(operand, x) for operand in ctx.operands[1:])
    running = []
    if ctx.attribute("training_mode"):
        momentum = ctx.attribute("momentum")
        moments = _moments(x, [axis for axis in range(x.rank) if axis != 1])
        for given, old, new in zip(ctx.operands[3:], (mean, variance), moments):
            blend = build.add(build.mul(old, momentum), build.mul(new, 1 - momentum))
            running.append(build.cast(build.reshape(blend, given.shape), given.dtype))
        mean, variance = moments
    elif any(ctx.proto.output[1:]):
        raise Declined("its training outputs are supported from opset 14")
    scale = build.div(gain, _deviation(variance, ctx.attribute("epsilon")))
    result = build.add(build.mul(x, scale), build.sub(bias, build.mul(mean, scale)))
    return [build.cast(result, ctx.input(0).dtype), *running]


@converter("InstanceNormalization")
def instance_normalization(ctx: Context) -> Node:
    x = widened(ctx.input(0))
    require(x.rank >= 3, "its input needs a spatial axis")
    scale, bias = _per_channel(ctx.input(1), x), _per_channel(ctx.input(2), x)
    result = build.apply(ops.LayerNorm(2, ctx.attribute("epsilon")), x, scale, bias)
    return build.cast(result, ctx.input(0).dtype)


@converter("GroupNormalization")
def group_normalization(ctx: Context) -> Node:
    x, groups = widened(ctx.input(0)), ctx.attribute("num_groups")
    grouped = build.reshape(
        x, (x.shape[0], groups, x.shape[1] // groups, dims.product(x.shape[2:]))
    )
    # Opset 18 has one scale and bias for each group, and later ones have one for each channel.
    scale, bias = (
        build.reshape(build.cast(operand, x.dtype), (1, groups, -1, 1))
        for operand in ctx.operands[1:]
    )
    result = build.apply(ops.LayerNorm(2, ctx.attribute("epsilon")), grouped, scale, bias)
    return build.cast(build.reshape(result, x.shape), ctx.input(0).dtype)


@converter("MeanVarianceNormalization")
def mean_variance_normalization(ctx: Context) -> Node:
    x = widened(ctx.input(0))
    mean, variance = _moments(x, ctx.attribute("axes"))
    deviation = build.add(build.unary(UnaryFn.SQRT, variance), ctx.attribute("epsilon", 1e-9))
    return build.cast(build.div(build.sub(x, mean), deviation), ctx.input(0).dtype)


@converter("LpNormalization")
def lp_normalization(ctx: Context) -> Node:
    x, axes, p = widened(ctx.input(0)), [ctx.attribute("axis")], ctx.attribute("p")
    require(p in (1, 2), "p must be 1 or 2")
    if p == 1:
        norm = build.reduce(Combine.SUM, build.unary(UnaryFn.ABS, x), axes)
    else:
        norm = build.unary(UnaryFn.SQRT, build.reduce(Combine.SUM, build.mul(x, x), axes))
    return build.cast(build.where(build.equal(norm, 0), 0, build.div(x, norm)), ctx.input(0).dtype)


def _per_channel(operand: Node, x: Node) -> Node:
    """`operand` with the type and rank of `x`, and with its axes from the channel axis on."""
    trailing = x.rank - 1 - operand.rank
    shape = (1, *operand.shape, *(1,) * trailing) if trailing >= 0 else operand.shape
    return build.reshape(build.cast(operand, x.dtype), shape)


def _moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    mean = build.reduce(Combine.MEAN, x, axes)
    centred = build.sub(x, mean)
    return mean, build.reduce(Combine.MEAN, build.mul(centred, centred), axes)


def _deviation(variance: Node, epsilon: float) -> Node:
    return build.unary(UnaryFn.SQRT, build.add(variance, epsilon))
