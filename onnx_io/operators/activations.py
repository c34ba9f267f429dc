"""Activation functions that are not a primitive by themselves, and Dropout."""

from __future__ import annotations

import functools
from collections.abc import Callable

import ml_dtypes

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import real
from satura.onnx_io.registry import converter

Formula = Callable[[Context, Node], Node]


def activation(op_type: str) -> Callable[[Formula], Formula]:
    """Registers a formula of the first input, which is rounded to its type once, at the end."""

    def register(formula: Formula) -> Formula:
        @converter(op_type)
        @functools.wraps(formula)
        def convert(ctx: Context) -> Node:
            return build.cast(formula(ctx, real(ctx.input(0))), ctx.input(0).dtype)

        return formula

    return register


@converter("Clip")
def clip(ctx: Context) -> Node:
    x = ctx.input(0)
    for index, name, sign, bounded in (1, "min", -1, build.maximum), (2, "max", 1, build.minimum):
        if ctx.opset < 11 and ctx.attribute(name) is not None:
            x = bounded(x, ctx.attribute(name))
        elif bound := ctx.optional(index):
            x = bounded(x, build.reshape(bound, ()))
        elif x.dtype.is_float:  # a missing bound still stops an infinity
            x = bounded(x, sign * float(ml_dtypes.finfo(x.dtype.numpy).max))
    return x


@converter("Gelu")
def gelu(ctx: Context) -> Node:
    approximate = ctx.attribute("approximate")
    require(approximate in ("none", "tanh"), f"there is no approximation {approximate!r}")
    return build.unary(UnaryFn.GELU if approximate == "none" else UnaryFn.GELU_TANH, ctx.input(0))


@converter("PRelu")
def prelu(ctx: Context) -> Node:
    x, slope = ctx.input(0), ctx.input(1)
    if ctx.opset < 7 and slope.rank == 1 and x.rank > 1:
        slope = build.along(slope, 1, x.rank)
    return build.where(build.less(x, 0), build.mul(x, slope), x)


@activation("LeakyRelu")
def leaky_relu(ctx: Context, x: Node) -> Node:
    return build.where(build.less(x, 0), build.mul(x, ctx.attribute("alpha")), x)


@activation("ThresholdedRelu")
def thresholded_relu(ctx: Context, x: Node) -> Node:
    return build.where(build.less(ctx.attribute("alpha"), x), x, 0)


@activation("HardSigmoid")
def hard_sigmoid(ctx: Context, x: Node) -> Node:
    return build.clip(build.add(build.mul(x, ctx.attribute("alpha")), ctx.attribute("beta")), 0, 1)


@activation("Elu")
def elu(ctx: Context, x: Node) -> Node:
    return _exponential_unit(x, x, ctx.attribute("alpha"))


@activation("Selu")
def selu(ctx: Context, x: Node) -> Node:
    return build.mul(_exponential_unit(x, x, ctx.attribute("alpha")), ctx.attribute("gamma"))


@activation("Celu")
def celu(ctx: Context, x: Node) -> Node:
    alpha = ctx.attribute("alpha")
    return _exponential_unit(x, build.div(x, alpha), alpha)


def _exponential_unit(x: Node, exponent: Node, alpha: float) -> Node:
    below = build.mul(build.sub(build.unary(UnaryFn.EXP, exponent), 1), alpha)
    return build.where(build.less(x, 0), below, x)


@activation("Softsign")
def softsign(ctx: Context, x: Node) -> Node:
    return build.div(x, build.add(build.unary(UnaryFn.ABS, x), 1))


@activation("Mish")
def mish(ctx: Context, x: Node) -> Node:
    return build.mul(x, build.unary(UnaryFn.TANH, build.unary(UnaryFn.SOFTPLUS, x)))


@activation("Swish")
def swish(ctx: Context, x: Node) -> Node:
    alpha = ctx.attribute("alpha")
    return build.mul(x, build.unary(UnaryFn.SIGMOID, x if alpha == 1 else build.mul(x, alpha)))


@activation("Shrink")
def shrink(ctx: Context, x: Node) -> Node:
    bias, threshold = ctx.attribute("bias"), ctx.attribute("lambd")
    above = build.where(build.less(threshold, x), build.sub(x, bias), 0)
    return build.where(build.less(x, -threshold), build.add(x, bias), above)


@converter("Dropout")
def dropout(ctx: Context) -> list[Node]:
    x, ratio, training = ctx.input(0), ctx.optional(1), ctx.optional(2)
    mask_type = DType.BOOL if ctx.opset >= 10 else x.dtype
    if training is None or (training.is_constant and not ctx.number(training)):
        return [x, build.full(x.shape, 1, mask_type)]
    asked = build.cast(ratio, DType.F32) if ratio else build.scalar(0.5, DType.F32)
    dropped = build.reshape(build.where(training, asked, 0), ())
    mask = build.less_or_equal(dropped, ops.Random(ctx.identity(), x.shape)())
    scaled = build.div(x, build.cast(build.sub(1, dropped), x.dtype))
    return [build.mul(scaled, build.cast(mask, x.dtype)), mask]
