"""Functions that are one instruction on some CPUs, with an equal form for all the others."""

from __future__ import annotations

from satura.codegen.ssa import Function
from satura.codegen.values import I32, Value, constant, vector
from satura.ir.dtypes import DType
from satura.ir.target import Target

_CURRENT_ROUNDING = constant(I32, 4)


def fma(f: Function, a: Value, b: Value, c: Value, features: frozenset[str]) -> Value:
    if a.type.element == "double" or not features.isdisjoint({"fma", "neon"}):
        return f.intrinsic("fma", a.type, a, b, c)
    # The product is exact in float64. Rounding the sum twice changes about one result in 2^29,
    # by one unit, whereas LLVM would call the C library for every lane.
    x, y, z = (f.cast("fpext", value, a.type.of("double")) for value in (a, b, c))
    return f.cast("fptrunc", f.binary("fadd", f.binary("fmul", x, y), z), a.type)


def scale(f: Function, x: Value, power: Value, target: Target, is_near: bool) -> Value:
    lanes = x.type.lanes
    if lanes in (4, 8, 16) and {"avx512f", "avx512vl"} <= target.features:
        every_lane = constant(vector(f"i{max(lanes, 8)}", 1), -1)
        rounding = [_CURRENT_ROUNDING] if lanes == 16 else []
        name = f"x86.avx512.mask.scalef.ps.{32 * lanes}"
        return f.intrinsic(name, x.type, x, power, x, every_lane, *rounding)
    if is_near:  # adding 2**23 leaves a whole number in the lowest bits
        exponent = f.bitcast(f.binary("fadd", power, 2.0**23 + 127), "i32")
        return f.binary("fmul", x, f.bitcast(f.binary("shl", exponent, 23), "float"))
    # Two factors, since one cannot reach the subnormals or infinity. Their biases add to 254.
    whole = f.cast("fptosi", power, x.type.of("i32"))
    biased = f.binary("add", f.pure(whole.type, f"freeze {whole}"), 254)
    half = f.binary("lshr", biased, 1)
    for exponent in half, f.binary("sub", biased, half):
        x = f.binary("fmul", x, f.bitcast(f.binary("shl", exponent, 23), "float"))
    return x


def saturate(f: Function, x: Value, dtype: DType, features: frozenset[str]) -> Value:
    (least, greatest), whole = dtype.limits, x.type.of("i32")
    x = f.select(f.binary("fcmp ogt", x, greatest), constant(x.type, greatest), x)
    if x.type.lanes in (8, 16) and "avx" in features and "avx512f" not in features:
        # It makes NaN and huge numbers the least int32, and the packing instructions clamp.
        parts = (f.shuffle(x, x, range(first, first + 8)) for first in range(0, x.type.lanes, 8))
        halves = [f.intrinsic("x86.avx.cvt.ps2dq.256", vector("i32", 8), part) for part in parts]
        rounded = f.shuffle(halves[0], halves[-1], range(x.type.lanes))
        for name, bound in ("smax", least), ("smin", greatest):
            rounded = f.intrinsic(name, whole, rounded, constant(whole, bound))
    else:
        x = f.select(f.binary("fcmp ogt", x, least), x, constant(x.type, least))
        rounded = f.intrinsic("lrint", whole, x)
    return f.cast("trunc", rounded, x.type.of(f"i{8 * dtype.bytes}"))


def lookup(f: Function, table: Value, codes: Value, features: frozenset[str]) -> Value:
    lanes, type = codes.type.lanes, codes.type.of("float")
    if lanes == 16 and "avx512f" in features:
        return f.intrinsic("x86.avx512.permvar.sf.512", type, table, codes)
    if lanes == 8 and "avx2" in features:
        halves = (f.shuffle(table, table, range(first, first + 8)) for first in (8, 0))
        high, low = (f.intrinsic("x86.avx2.permps", type, half, codes) for half in halves)
        return f.select(f.binary("icmp slt", f.binary("shl", codes, 28), 0), high, low)
    codes = f.binary("and", codes, 15)
    if lanes == 4 and "neon" in features:
        places = f.bitcast(f.binary("add", f.binary("mul", codes, 0x04040404), 0x03020100), "i8")
        parts = (f.bitcast(f.shuffle(table, table, range(i, i + 4)), "i8") for i in range(0, 16, 4))
        return f.bitcast(f.intrinsic("aarch64.neon.tbl4", places.type, *parts, places), "float")
    picks = (f"extractelement {table}, {f.lane(codes, lane)}" for lane in range(lanes))
    return f.from_lanes([f.pure(vector("float", 1), pick) for pick in picks])
