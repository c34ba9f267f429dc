"""The integer functions that machine instructions leave undefined for some operands."""

from __future__ import annotations

from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import apply, convert, div, equal, less, mul, select, unequal
from satura.ir.loops.syntax import Expr, Fn, Literal


def divide(b: Builder, x: Expr, y: Expr) -> Expr:
    quotient = select(equal(y, 0), 0, div(x, _safe_divisor(y)))
    if not x.type.dtype.is_signed:
        return quotient
    return select(equal(y, -1), apply(Fn.NEG, x), quotient)


def remainder(b: Builder, x: Expr, y: Expr) -> Expr:
    return apply(Fn.REM, x, _safe_divisor(y))


def _safe_divisor(y: Expr) -> Expr:
    """1 in place of the divisors that can trap. It leaves the remainder that they should: 0."""
    traps = equal(y, 0)
    if y.type.dtype.is_signed:
        traps = apply(Fn.OR, traps, equal(y, -1))
    return select(traps, 1, y)


def power(b: Builder, x: Expr, y: Expr) -> Expr:
    """By repeated squaring. A negative exponent leaves 0, unless the base is 1 or -1."""
    product, base = b.local("product", Literal(1, x.type)), b.local("base", x)
    bits = b.local("bits", y)
    steps = int(y.value).bit_length() if isinstance(y, Literal) and y.value >= 0 else _width(x)
    with b.loop("bit", steps):
        is_set = unequal(apply(Fn.AND, bits[0], 1), 0)
        b.assign(product[0], select(is_set, mul(product[0], base[0]), product[0]))
        b.assign(base[0], mul(base[0], base[0]))
        b.assign(bits[0], apply(Fn.SHR, bits[0], 1))
    if not x.type.dtype.is_signed:
        return b.let(product[0])
    vanishes = apply(Fn.AND, less(y, 0), unequal(apply(Fn.ABS, x), 1))
    return b.let(select(vanishes, 0, product[0]))


def shift_left(b: Builder, x: Expr, y: Expr) -> Expr:
    return _shift(Fn.SHL, x, y, Literal(0, x.type))


def shift_right(b: Builder, x: Expr, y: Expr) -> Expr:
    sign = apply(Fn.SHR, x, _width(x) - 1) if x.type.dtype.is_signed else Literal(0, x.type)
    return _shift(Fn.SHR, x, y, sign)


def _shift(fn: Fn, x: Expr, count: Expr, emptied: Expr) -> Expr:
    width = _width(x)
    in_range = less(convert(count, DType(f"u{width}")), width)
    return select(in_range, apply(fn, x, apply(Fn.AND, count, width - 1)), emptied)


def _width(x: Expr) -> int:
    return 8 * x.type.dtype.bytes
