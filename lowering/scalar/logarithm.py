"""Float32 log."""

from __future__ import annotations

import math

import numpy as np

from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import apply, bitcast, convert, equal, fma, less, mul, select, sub
from satura.ir.loops.syntax import Expr, Fn, Literal
from satura.lowering.scalar.floats import polynomial

_FRACTION_BITS = 23
_LEAST_NORMAL = 2.0**-126
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))

#: (log(1 + f) - f) / f^2 for sqrt(1/2) <= 1 + f <= sqrt(2): relative error 3e-8 in log.
_LOG1P = (
    *(0.087348364, -0.14307518, 0.14917974, -0.16570508),
    *(0.19962072, -0.25001755, 0.3333395, -0.4999999),
)


def log(b: Builder, x: Expr) -> Expr:
    """From x = 2^exponent * (1 + f), with 1 + f as close to 1 as can be."""
    is_subnormal = b.let(less(x, _LEAST_NORMAL))
    bits = b.let(bitcast(select(is_subnormal, mul(x, 2.0**_FRACTION_BITS), x), DType.I32))
    exponent = b.let(apply(Fn.SHR, sub(bits, _SQRT_HALF_BITS), _FRACTION_BITS))
    f = b.let(sub(bitcast(sub(bits, apply(Fn.SHL, exponent, _FRACTION_BITS)), DType.F32), 1))
    whole = convert(select(is_subnormal, sub(exponent, _FRACTION_BITS), exponent), DType.F32)
    regular = fma(whole, math.log(2), fma(mul(f, f), polynomial(f, _LOG1P), f))
    at_edge = select(equal(x, 0), -math.inf, Literal(math.nan, x.type))
    return select(less(0, x), select(less(x, math.inf), regular, x), at_edge)
