"""Float32 sin and cos."""

from __future__ import annotations

import math

from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import (
    add,
    apply,
    convert,
    fma,
    less,
    mul,
    select,
    shuffle,
    smaller,
)
from satura.ir.loops.syntax import Expr, Fn
from satura.lowering.scalar.floats import flip_sign, library, magnitude, polynomial

#: Three float32 numbers whose sum is pi to 72 bits.
_PI = (3.1415927, -8.742278e-08, -3.430249e-15)
#: Up to here float32 finds a multiple of pi within 1.6 of the argument.
_REDUCIBLE = 2.0**17
#: (sin(r) / r - 1) / r^2 in r^2, for |r| <= 1.6: relative error 3e-11 in sin.
_SIN = (-2.3845377e-08, 2.7522924e-06, -0.0001984082, 0.008333331, -0.16666667)
#: Below this, cos rounds to 1.
_COS_FLAT = 2.0**-12


def sin(b: Builder, x: Expr) -> Expr:
    a = b.let(magnitude(x))
    turns = b.let(apply(Fn.ROUND, mul(a, 1 / math.pi)))
    near = flip_sign(_shifted_sine(b, a, turns, turns), x)
    return _unless_huge(b, near, "sin", x)


def cos(b: Builder, x: Expr) -> Expr:
    a = b.let(magnitude(x))
    turns = b.let(apply(Fn.ROUND, fma(a, 1 / math.pi, 0.5)))
    near = _shifted_sine(b, a, b.let(add(turns, -0.5)), turns)
    return _unless_huge(b, select(less(a, _COS_FLAT), 1, near), "cos", x)


def _shifted_sine(b: Builder, x: Expr, shift: Expr, flips: Expr) -> Expr:
    """(-1)^flips * sin(x - shift * pi)"""
    for part in _PI:
        x = fma(shift, -part, x)
    rest = b.let(x)
    a, square = b.let(magnitude(rest)), b.let(mul(rest, rest))
    size = smaller(fma(mul(a, square), polynomial(square, _SIN), a), 1)
    return flip_sign(flip_sign(size, rest), apply(Fn.SHL, convert(flips, DType.I32), 31))


def _unless_huge(b: Builder, near: Expr, function: str, x: Expr) -> Expr:
    """Huge arguments are rare, and need hundreds of bits of pi: the C library has them."""
    result = b.local(function, near)
    is_huge = b.let(less(_REDUCIBLE, magnitude(x)))
    with b.when(_any_lane(b, is_huge)):
        b.assign(result[0], select(is_huge, library(function, x), result[0]))
    return b.let(result[0])


def _any_lane(b: Builder, mask: Expr) -> Expr:
    while (lanes := mask.type.lanes) > 1:
        halves = range((lanes + 1) // 2), range(lanes // 2, lanes)
        mask = b.let(apply(Fn.OR, *(shuffle(mask, mask, half) for half in halves)))
    return mask
