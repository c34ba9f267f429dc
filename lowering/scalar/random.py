"""Random numbers as a hash of their position, so that threads and lanes share no state."""

from __future__ import annotations

from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import add, apply, convert, mul, splat
from satura.ir.loops.syntax import Expr, Fn

#: SplitMix64's increment, and its rounds of shift and multiplier.
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_SIGNIFICANT_BITS = 24


def uniform(b: Builder, entropy: Expr, counter: Expr) -> Expr:
    """Float32 draws from [0, 1): for each lane of the integer `counter`, that draw of the stream
    which the uint64 scalar `entropy` names.
    """
    seed = splat(_mix(b, mul(entropy, _GAMMA)), counter.type.lanes)
    bits = _mix(b, add(seed, mul(convert(counter, DType.U64), _GAMMA)))
    top = convert(apply(Fn.SHR, bits, 64 - _SIGNIFICANT_BITS), DType.I32)
    return mul(convert(top, DType.F32), 2.0**-_SIGNIFICANT_BITS)


def _mix(b: Builder, x: Expr) -> Expr:
    for shift, multiplier in _ROUNDS:
        x = b.let(x)
        x = mul(apply(Fn.XOR, x, apply(Fn.SHR, x, shift)), multiplier)
    return x
