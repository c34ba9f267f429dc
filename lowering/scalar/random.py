"""Random numbers as a hash of their position, so that threads and lanes share no state."""

from __future__ import annotations

from satura.ir.draws import GAMMA, ROUNDS, SIGNIFICANT_BITS
from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import add, apply, convert, mul, splat
from satura.ir.loops.syntax import Expr, Fn


def uniform(b: Builder, entropy: Expr, counter: Expr) -> Expr:
    """Float32 draws from [0, 1): for each lane of the integer `counter`, that draw of the stream
    which the uint64 scalar `entropy` names.
    """
    seed = splat(add(_mix(b, mul(entropy, GAMMA)), GAMMA), counter.type.lanes)
    bits = _mix(b, add(seed, mul(convert(counter, DType.U64), GAMMA)))
    top = convert(apply(Fn.SHR, bits, 64 - SIGNIFICANT_BITS), DType.I32)
    return mul(convert(top, DType.F32), 2.0**-SIGNIFICANT_BITS)


def _mix(b: Builder, x: Expr) -> Expr:
    for shift, multiplier in ROUNDS:
        x = b.let(x)
        x = mul(apply(Fn.XOR, x, apply(Fn.SHR, x, shift)), multiplier)
    return x
