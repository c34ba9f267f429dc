"""Float32 exp, and the activations that are built on it. Arguments are names or literals."""

from __future__ import annotations

import math

import numpy as np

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
    sub,
)
from satura.ir.loops.syntax import Expr, Fn
from satura.lowering.scalar.floats import (
    flip_sign,
    library,
    magnitude,
    negative_magnitude,
    polynomial,
)

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = math.log(2) - _LN2_HIGH

#: Below the first, exp rounds to zero; below the second it is close to subnormal; above the third
#: it is infinite.
_EXP_ZERO, _EXP_TINY, _EXP_INFINITE = -104.0, -87.0, 89.0

#: exp(r) for |r| <= ln(2)/2, and 2^r for |r| <= 1/2: relative error 9e-8.
_EXP = (0.008290283, 0.041898098, 0.16667637, 0.49999148, 0.9999997, 1.0)
_EXP2 = (0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0)
#: (exp(r) - 1 - r) / r^2 for |r| <= ln(2)/2: relative error 1e-8 in exp(r) - 1.
_EXPM1 = (0.0013946481, 0.008366602, 0.04166628, 0.16666543, 0.5)
#: log(1 + f) / f for 0 <= f <= 1: relative error 6e-8.
_LOG1P = (
    *(0.005232688, -0.029505214, 0.07822591, -0.13663243, 0.19106005),
    *(-0.24842982, 0.33319098, -0.49999493, 0.99999994),
)
#: erf(x) / x in x^2, for |x| <= 1: relative error 4e-8.
_ERF_NEAR = (-0.0005660156, 0.0049247895, -0.026717708, 0.112804115, -0.37612355, 1.1283791)
#: log2(erfc(a)) for 1 <= a <= 4, from where erf rounds to 1: error 2e-8 in erf.
_LOG2_ERFC = (-0.001659436, 0.021318313, -0.12786628, -0.94423616, -1.6121173, -0.0038560191)
#: log2 of the normal distribution's tail beyond a, for 0 <= a <= 13: error 1.5e-7 in GELU.
_LOG2_TAIL = (3.0153795e-05, -0.0007360804, 0.007948632, -0.053174183, -0.4589704, -1.151132, -1.0)
_TAIL_END = 13.0
#: From here on, tanh rounds to 1.
_TANH_END = 10.0


def exp(b: Builder, x: Expr) -> Expr:
    return _exp(b, smaller(larger(x, _EXP_ZERO), _EXP_INFINITE))


def exp_nonpositive(b: Builder, x: Expr) -> Expr:
    """exp(x) for x <= 0 or NaN, as softmax needs it: exactly 0 far below, and never subnormal.

    Its relative error grows with |x| to 4e-6, much as does that of the subtraction before it.
    """
    dtype = x.type.dtype
    if dtype is DType.F64:
        return library("exp", x)
    x = b.let(convert(x, DType.F32))
    return convert(select(less(x, _EXP_TINY), 0, _exp2(b, mul(x, _LOG2_E))), dtype)


def sigmoid(b: Builder, x: Expr) -> Expr:
    """Either precision. The exponential never overflows, so the left tail is right to its end."""
    small = _exp_of_negative_magnitude(b, x)
    return div(select(less(x, 0), small, 1), add(small, 1))


def softplus(b: Builder, x: Expr) -> Expr:
    """Either precision."""
    small = _exp_of_negative_magnitude(b, x)
    if x.type.dtype is DType.F64:
        return add(library("log1p", small), larger(x, 0))
    return fma(small, polynomial(small, _LOG1P), larger(x, 0))


def tanh(b: Builder, x: Expr) -> Expr:
    """t / (t + 2) for t = exp(2|x|) - 1, which loses nothing near zero."""
    doubled = b.let(mul(smaller(magnitude(x), _TANH_END), 2))
    whole = b.let(apply(Fn.ROUND, mul(doubled, _LOG2_E)))
    rest = b.let(fma(whole, -_LN2_HIGH, doubled))
    power = b.let(apply(Fn.SCALE_NEAR, 1, whole))
    t = b.let(fma(fma(mul(rest, rest), polynomial(rest, _EXPM1), rest), power, sub(power, 1)))
    return flip_sign(div(t, add(t, 2)), x)


def erf(b: Builder, x: Expr) -> Expr:
    a = b.let(smaller(magnitude(x), 4))
    near = mul(a, polynomial(b.let(mul(a, a)), _ERF_NEAR))
    far = sub(1, _exp2(b, polynomial(a, _LOG2_ERFC)))
    return flip_sign(select(less(a, 1), near, far), x)


def gelu(b: Builder, x: Expr) -> Expr:
    """With the tail's logarithm as a polynomial, this needs neither a division nor two cases."""
    a = b.let(magnitude(x))
    tail = b.let(select(less(a, _TAIL_END), _exp2(b, polynomial(a, _LOG2_TAIL)), 0))
    return mul(x, select(less(0, x), sub(1, tail), tail))


def _exp_of_negative_magnitude(b: Builder, x: Expr) -> Expr:
    if x.type.dtype is DType.F64:
        return b.let(library("exp", negative_magnitude(x)))
    return b.let(_exp(b, larger(negative_magnitude(x), _EXP_ZERO)))


def _exp(b: Builder, clamped: Expr) -> Expr:
    x = b.let(clamped)
    whole = b.let(apply(Fn.ROUND, mul(x, _LOG2_E)))
    rest = b.let(fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x)))
    return apply(Fn.SCALE, polynomial(rest, _EXP), whole)


def _exp2(b: Builder, power: Expr) -> Expr:
    """Any value may result where `power` is beyond the range of `Fn.SCALE_NEAR`."""
    x = b.let(power)
    whole = b.let(apply(Fn.ROUND, x))
    return apply(Fn.SCALE_NEAR, polynomial(b.let(sub(x, whole)), _EXP2), whole)
