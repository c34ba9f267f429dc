"""Building blocks of the float32 approximations.

Their polynomials are minimax fits, highest power first. Each states its interval and its error.
"""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir.dtypes import DType
from satura.ir.loops.expressions import apply, bitcast, convert, fma
from satura.ir.loops.syntax import Expr, Fn, Literal, MathCall, VectorType

SIGN_BIT = 1 << 31


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """By Horner's rule. `x` appears many times, so it should be a name."""
    total: Expr = Literal(coefficients[0], x.type)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def magnitude(x: Expr) -> Expr:
    return apply(Fn.ABS, x)


def negative_magnitude(x: Expr) -> Expr:
    if x.type.dtype is not DType.F32:
        return apply(Fn.NEG, magnitude(x))
    return bitcast(apply(Fn.OR, bitcast(x, DType.U32), SIGN_BIT), DType.F32)


def flip_sign(x: Expr, by: Expr) -> Expr:
    """`x`, negated where the top bit of the 32-bit value `by` is set."""
    sign = apply(Fn.AND, bitcast(by, DType.U32), SIGN_BIT)
    return bitcast(apply(Fn.XOR, bitcast(x, DType.U32), sign), DType.F32)


def library(function: str, *operands: Expr) -> Expr:
    """A function of the C library, computed in float64 one lane at a time."""
    type = operands[0].type
    wide = tuple(convert(x, DType.F64) for x in operands)
    return convert(MathCall(function, wide, VectorType(DType.F64, type.lanes)), type.dtype)
