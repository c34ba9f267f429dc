"""Arithmetic, logic, comparisons and casts."""

from __future__ import annotations

import functools
import math

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.registry import converter

_UNARY = {"BitwiseNot": UnaryFn.NOT} | {
    name: UnaryFn(name)
    for name in (
        *("Abs", "Neg", "Sign", "Not", "Floor", "Ceil", "Round", "IsNaN", "Relu", "HardSwish"),
        *("Sqrt", "Reciprocal", "Exp", "Log", "Sigmoid", "Softplus"),
        *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
        *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    )
}
_BINARY = {
    **{name: BinaryFn(name) for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{name: BinaryFn(name) for name in ("Equal", "Less", "LessOrEqual")},
    **{f"Bitwise{name}": BinaryFn(name) for name in ("And", "Or", "Xor")},
}
_MIRRORED = {"Greater": BinaryFn.LESS, "GreaterOrEqual": BinaryFn.LESS_OR_EQUAL}
_VARIADIC = {"Sum": BinaryFn.ADD, "Max": BinaryFn.MAX, "Min": BinaryFn.MIN}


def widened(x: Node) -> Node:
    """`x` in the type in which a formula of several steps is computed."""
    return build.cast(x, x.dtype.arithmetic)


def real(x: Node) -> Node:
    """Like `widened`, but integers become floats too."""
    return widened(x) if x.dtype.is_float else build.cast(x, DType.F64)


def polynomial(x: Node, *coefficients: float) -> Node:
    """By Horner's rule, from the highest power down."""
    value = build.scalar(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        value = build.add(build.mul(value, x), coefficient)
    return value


@converter(*_UNARY)
def unary(ctx: Context) -> Node:
    return build.unary(_UNARY[ctx.op_type], ctx.input(0))


@converter("Erf")
def erf(ctx: Context) -> Node:
    x = ctx.input(0)
    return build.cast(build.unary(UnaryFn.ERF, x if x.dtype.is_float else real(x)), x.dtype)


@converter("Expm1")
def expm1(ctx: Context) -> Node:
    # Near 0, exp(x) - 1 = 2t / (1 - t) with t = tanh(x / 2), which does not cancel.
    x = widened(ctx.input(0))
    t = build.unary(UnaryFn.TANH, build.mul(x, 0.5))
    near = build.div(build.mul(t, 2), build.sub(1, t))
    far = build.sub(build.unary(UnaryFn.EXP, x), 1)
    return build.cast(build.where(_is_near_zero(x), near, far), ctx.input(0).dtype)


@converter("Log1p")
def log1p(ctx: Context) -> Node:
    return build.cast(log_of_one_plus(widened(ctx.input(0))), ctx.input(0).dtype)


def log_of_one_plus(x: Node) -> Node:
    # Near 0, log(1 + x) = 2 atanh(x / (2 + x)), which keeps the low bits of x.
    near = build.mul(build.unary(UnaryFn.ATANH, build.div(x, build.add(x, 2))), 2)
    far = build.unary(UnaryFn.LOG, build.add(x, 1))
    return build.where(_is_near_zero(x), near, far)


def _is_near_zero(x: Node) -> Node:
    return build.less(build.unary(UnaryFn.ABS, x), 0.5)


@converter("IsInf")
def is_inf(ctx: Context) -> Node:
    x = ctx.input(0)
    negative, positive = ctx.attribute("detect_negative"), ctx.attribute("detect_positive")
    if negative and positive:
        return build.equal(build.unary(UnaryFn.ABS, x), math.inf)
    if negative or positive:
        return build.equal(x, math.inf if positive else -math.inf)
    return build.full(x.shape, False, DType.BOOL)


@converter(*_BINARY)
def binary(ctx: Context) -> Node:
    return build.binary(_BINARY[ctx.op_type], *_pair(ctx))


@converter(*_MIRRORED)
def greater(ctx: Context) -> Node:
    a, b = _pair(ctx)
    return build.binary(_MIRRORED[ctx.op_type], b, a)


def _pair(ctx: Context) -> tuple[Node, Node]:
    """The two operands. Before opset 7, an attribute says where the second one's axes start."""
    a, b = ctx.input(0), ctx.input(1)
    axis = ctx.attribute("axis") if ctx.opset < 7 and ctx.attribute("broadcast") else None
    if axis is not None:
        b = build.reshape(b, b.shape + (1,) * (a.rank - build.axis_of(axis, a.rank) - b.rank))
    return a, b


@converter("Pow")
def power(ctx: Context) -> Node:
    base, exponent = _pair(ctx)
    if base.dtype is exponent.dtype or not (base.dtype.is_float or exponent.dtype.is_float):
        common = base.dtype
    elif base.dtype.is_float and _fits_float32(ctx, exponent):
        common = base.dtype.arithmetic
    else:
        common = DType.F64
    result = build.binary(BinaryFn.POW, build.cast(base, common), build.cast(exponent, common))
    return build.cast(result, base.dtype)


def _fits_float32(ctx: Context, x: Node) -> bool:
    """Beyond 2**24 every float32 is even, and a negative base would lose its sign."""
    if x.dtype.is_float or x.dtype.bytes < 4:
        return x.dtype is not DType.F64
    return x.is_constant and bool((abs(ctx.array(x).astype(float)) <= 2**24).all())


@converter("Mod")
def mod(ctx: Context) -> Node:
    return build.binary(BinaryFn.REM if ctx.attribute("fmod") else BinaryFn.MOD, *_pair(ctx))


@converter("BitShift")
def bit_shift(ctx: Context) -> Node:
    direction = ctx.attribute("direction")
    require(direction in ("LEFT", "RIGHT"), f"direction {direction!r} is neither LEFT nor RIGHT")
    fn = BinaryFn.SHIFT_LEFT if direction == "LEFT" else BinaryFn.SHIFT_RIGHT
    return build.binary(fn, *_pair(ctx))


@converter(*_VARIADIC)
def variadic(ctx: Context) -> Node:
    return functools.reduce(functools.partial(build.binary, _VARIADIC[ctx.op_type]), ctx.operands)


@converter("Mean")
def mean(ctx: Context) -> Node:
    total = functools.reduce(build.add, map(widened, ctx.operands))
    return build.cast(build.div(total, len(ctx.operands)), ctx.input(0).dtype)


@converter("Where")
def where(ctx: Context) -> Node:
    return build.where(ctx.input(0), ctx.input(1), ctx.input(2))


@converter("Cast")
def cast(ctx: Context) -> Node:
    return build.cast(ctx.input(0), ctx.dtype_attribute("to"))


@converter("CastLike")
def cast_like(ctx: Context) -> Node:
    return build.cast(ctx.input(0), ctx.input(1).dtype)


@converter("BitCast")
def bit_cast(ctx: Context) -> Node:
    x, dtype = ctx.input(0), ctx.dtype_attribute("to")
    return x if x.dtype is dtype else build.apply(ops.Bitcast(dtype), x)
