"""One expression for each elementwise function and element type, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import (
    add,
    apply,
    convert,
    div,
    fma,
    larger,
    less,
    mul,
    select,
    smaller,
    unequal,
)
from satura.ir.loops.syntax import (
    Apply,
    Assign,
    Block,
    Expr,
    Fn,
    For,
    Let,
    Literal,
    Local,
    MathCall,
    Name,
    VectorType,
)
from satura.ir.ops.elementwise import BinaryFn, UnaryFn
from satura.lowering.scalar import exponentials, integers, logarithm, trigonometry
from satura.lowering.scalar.floats import library

_UNARY_INSTRUCTIONS = {
    UnaryFn.NEG: Fn.NEG,
    UnaryFn.ABS: Fn.ABS,
    UnaryFn.NOT: Fn.NOT,
    UnaryFn.FLOOR: Fn.FLOOR,
    UnaryFn.CEIL: Fn.CEIL,
    UnaryFn.ROUND: Fn.ROUND,
    UnaryFn.SQRT: Fn.SQRT,
}
_BINARY_INSTRUCTIONS = {
    BinaryFn.ADD: Fn.ADD,
    BinaryFn.SUB: Fn.SUB,
    BinaryFn.MUL: Fn.MUL,
    BinaryFn.DIV: Fn.DIV,
    BinaryFn.REM: Fn.REM,
    BinaryFn.MAX: Fn.MAX,
    BinaryFn.MIN: Fn.MIN,
    BinaryFn.AND: Fn.AND,
    BinaryFn.OR: Fn.OR,
    BinaryFn.XOR: Fn.XOR,
    BinaryFn.EQUAL: Fn.EQ,
    BinaryFn.LESS: Fn.LT,
    BinaryFn.LESS_OR_EQUAL: Fn.LE,
}
_FLOAT32: dict[UnaryFn, Callable[[Builder, Expr], Expr]] = {
    UnaryFn.EXP: exponentials.exp,
    UnaryFn.ERF: exponentials.erf,
    UnaryFn.TANH: exponentials.tanh,
    UnaryFn.GELU: exponentials.gelu,
    UnaryFn.LOG: logarithm.log,
    UnaryFn.SIN: trigonometry.sin,
    UnaryFn.COS: trigonometry.cos,
}
_INTEGER: dict[BinaryFn, Callable[[Builder, Expr, Expr], Expr]] = {
    BinaryFn.DIV: integers.divide,
    BinaryFn.REM: integers.remainder,
    BinaryFn.POW: integers.power,
    BinaryFn.SHIFT_LEFT: integers.shift_left,
    BinaryFn.SHIFT_RIGHT: integers.shift_right,
}

#: In simple vector instructions. The last two run one lane at a time.
_DIVISION_COST, _INTEGER_DIVISION_COST, _LIBRARY_COST = 8, 200, 1500


def unary(b: Builder, fn: UnaryFn, x: Expr) -> Expr:
    return _narrowed(_unary(b, fn, _widened(b, x)), x.type.dtype)


def binary(b: Builder, fn: BinaryFn, x: Expr, y: Expr) -> Expr:
    return _narrowed(_binary(b, fn, _widened(b, x), _widened(b, y)), x.type.dtype)


def saturated(b: Builder, x: Expr, dtype: DType, is_whole: bool) -> Expr:
    """The integer of `dtype` that `x` saturates to, as a float."""
    (least, greatest), x = dtype.limits, b.let(x)
    clamped = smaller(select(less(least, x), x, least), greatest)
    rounded = clamped if is_whole else apply(Fn.ROUND, clamped)
    return add(rounded, 0) if least else rounded  # no integer is a negative zero


def _widened(b: Builder, x: Expr) -> Expr:
    return b.let(convert(x, x.type.dtype.arithmetic))


def _narrowed(result: Expr, dtype: DType) -> Expr:
    return result if result.type.dtype is DType.BOOL else convert(result, dtype)


def _unary(b: Builder, fn: UnaryFn, x: Expr) -> Expr:
    if fn in _UNARY_INSTRUCTIONS:
        return apply(_UNARY_INSTRUCTIONS[fn], x)
    if fn in _FLOAT32 and x.type.dtype is DType.F32:
        return _FLOAT32[fn](b, x)
    match fn:
        case UnaryFn.RELU:
            return larger(x, 0)
        case UnaryFn.SIGN if x.type.dtype.is_float:
            return select(less(0, x), 1, select(less(x, 0), -1, add(x, 0)))
        case UnaryFn.SIGN:
            return smaller(larger(x, -1) if x.type.dtype.is_signed else x, 1)
        case UnaryFn.RECIPROCAL:
            return div(1, x)
        case UnaryFn.IS_NAN:
            return unequal(x, x)
        case UnaryFn.SIGMOID:
            return exponentials.sigmoid(b, x)
        case UnaryFn.SOFTPLUS:
            return exponentials.softplus(b, x)
        case UnaryFn.SILU:
            return mul(x, exponentials.sigmoid(b, x))
        case UnaryFn.GELU:
            return mul(mul(x, 0.5), library("erfc", mul(x, -math.sqrt(0.5))))
        case UnaryFn.GELU_TANH:
            slope = math.sqrt(8 / math.pi)
            inner = b.let(mul(x, fma(mul(x, x), slope * 0.044715, slope)))
            return mul(x, exponentials.sigmoid(b, inner))
        case UnaryFn.HARD_SWISH:
            return mul(x, smaller(larger(fma(x, 1 / 6, 0.5), 0), 1))
    return library(fn.lower(), x)


def _binary(b: Builder, fn: BinaryFn, x: Expr, y: Expr) -> Expr:
    dtype = x.type.dtype
    if fn in _INTEGER and dtype.is_integer:
        return _INTEGER[fn](b, x, y)
    match fn:
        case BinaryFn.MAX | BinaryFn.MIN if dtype.is_float:
            return _extreme(_BINARY_INSTRUCTIONS[fn], x, y)
        case BinaryFn.POW:
            return library("pow", x, y)
        case BinaryFn.MOD:
            return _modulo(b, x, y)
    return apply(_BINARY_INSTRUCTIONS[fn], x, y)


def _extreme(fn: Fn, x: Expr, y: Expr) -> Expr:
    """The instruction passes on only its first operand's NaN, which is enough beside a number."""
    for other, bound in (x, y), (y, x):
        if isinstance(bound, Literal) and not math.isnan(bound.value):
            return apply(fn, other, bound)
    return select(unequal(y, y), y, apply(fn, x, y))


def _modulo(b: Builder, x: Expr, y: Expr) -> Expr:
    rest = b.let(_binary(b, BinaryFn.REM, x, y))
    is_negative = b.let(less(y, 0))
    adjusted = select(apply(Fn.XOR, less(rest, 0), is_negative), add(rest, y), rest)
    zero = select(is_negative, -0.0, Literal(0, x.type))
    return select(unequal(rest, 0), adjusted, zero)


@cache
def instructions(fn: UnaryFn | BinaryFn, dtype: DType) -> int:
    """About how many simple vector instructions `fn` costs, for one vector."""
    b, x = Builder(), Name("x", VectorType(dtype))
    b.let(unary(b, fn, x) if isinstance(fn, UnaryFn) else binary(b, fn, x, x))
    return _block_cost(b.finish("sample").body)


def _block_cost(block: Block) -> int:
    """Branches count for nothing, since they guard rare cases."""
    total = 0
    for statement in block:
        match statement:
            case Let(value=value) | Assign(value=value) | Local(initial=value):
                total += _cost(value)
            case For(stop=stop, body=body):
                total += stop.high * _block_cost(body)
    return total


def _cost(expr: Expr) -> int:
    if not isinstance(expr, Apply | MathCall):
        return 0
    is_float = expr.type.dtype.is_float
    if isinstance(expr, MathCall) or (expr.fn is Fn.REM and is_float):
        own = _LIBRARY_COST
    elif expr.fn in (Fn.DIV, Fn.REM, Fn.SQRT):
        own = _DIVISION_COST if is_float else _INTEGER_DIVISION_COST
    else:
        own = int(expr.fn is not Fn.BITCAST)
    return own + sum(map(_cost, expr.operands))
