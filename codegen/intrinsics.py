"""Functions that are one instruction on some CPUs, with an equal form for all the others."""

from __future__ import annotations

from satura.codegen.ssa import Function
from satura.codegen.values import I32, Value, constant, vector
from satura.ir.target import Target

_CURRENT_ROUNDING = constant(I32, 4)
#: For each width in bits, the extension that has this instruction, and its intrinsic.
_PMADDWD = {
    128: ("sse4.2", "x86.sse2.pmadd.wd"),
    256: ("avx2", "x86.avx2.pmadd.wd"),
    512: ("avx512bw", "x86.avx512.pmaddw.d.512"),
}


def fma(f: Function, a: Value, b: Value, c: Value, features: frozenset[str]) -> Value:
    if a.type.element == "double" or not features.isdisjoint({"fma", "neon"}):
        return f.intrinsic("fma", a.type, a, b, c)
    # The product is exact in float64. Rounding the sum twice changes about one result in 2^29,
    # by one unit, whereas LLVM would call the C library for every lane.
    x, y, z = (f.cast("fpext", value, a.type.of("double")) for value in (a, b, c))
    return f.cast("fptrunc", f.binary("fadd", f.binary("fmul", x, y), z), a.type)


def scale(f: Function, x: Value, power: Value, target: Target) -> Value:
    lanes = x.type.lanes
    if lanes in (4, 8, 16) and {"avx512f", "avx512vl"} <= target.features:
        every_lane = constant(vector(f"i{max(lanes, 8)}", 1), -1)
        rounding = [_CURRENT_ROUNDING] if lanes == 16 else []
        name = f"x86.avx512.mask.scalef.ps.{32 * lanes}"
        return f.intrinsic(name, x.type, x, power, x, every_lane, *rounding)
    # Two factors, since one cannot reach the subnormals or infinity. Their biases add to 254.
    whole = f.cast("fptosi", power, x.type.of("i32"))
    biased = f.binary("add", f.pure(whole.type, f"freeze {whole}"), 254)
    half = f.binary("lshr", biased, 1)
    for exponent in half, f.binary("sub", biased, half):
        x = f.binary("fmul", x, f.bitcast(f.binary("shl", exponent, 23), "float"))
    return x


def dot(f: Function, total: Value, a: Value, b: Value, target: Target) -> Value:
    lanes = total.type.lanes
    if lanes > target.vector_bytes // 4 and lanes % 2 == 0:
        low, high = zip(*(_halves(f, x) for x in (total, a, b)))
        parts = (dot(f, x, y, z, target) for x, y, z in (low, high))
        return f.shuffle(next(parts), next(parts), range(lanes))
    emit = _bf16_dot if total.type.element == "float" else _byte_dot
    return emit(f, total, a, b, target.features)


def _halves(f: Function, x: Value) -> tuple[Value, Value]:
    lanes = x.type.lanes
    return f.shuffle(x, x, range(lanes // 2)), f.shuffle(x, x, range(lanes // 2, lanes))


def _has_avx512(features: frozenset[str], extension: str, bits: int) -> bool:
    return extension in features and (
        bits == 512 or (bits in (128, 256) and "avx512vl" in features)
    )


def _bf16_dot(f: Function, total: Value, a: Value, b: Value, features: frozenset[str]) -> Value:
    bits = 32 * total.type.lanes
    if _has_avx512(features, "avx512bf16", bits):
        pairs = (f.bitcast(x, "bfloat") for x in (a, b))
        return f.intrinsic(f"x86.avx512bf16.dpbf16ps.{bits}", total.type, total, *pairs)
    for opcode, operand in ("and", 0xFFFF0000), ("shl", 16):  # the instruction's order
        x, y = (f.bitcast(f.binary(opcode, f.bitcast(v, "i32"), operand), "float") for v in (a, b))
        total = fma(f, x, y, total, features)
    return total


def _byte_dot(f: Function, total: Value, a: Value, b: Value, features: frozenset[str]) -> Value:
    type, bits = total.type, 32 * total.type.lanes
    if _has_avx512(features, "avx512vnni", bits) or ("avxvnni" in features and bits in (128, 256)):
        return f.intrinsic(f"x86.avx512.vpdpbusd.{bits}", type, total, a, b)
    if "i8mm" in features and bits == 128:
        return f.intrinsic("aarch64.neon.usdot", type, total, a, b)
    if "dotprod" in features and bits == 128:  # a is its low seven bits plus its top bit
        total = f.intrinsic("aarch64.neon.sdot", type, total, f.binary("and", a, 0x7F), b)
        top = f.intrinsic("aarch64.neon.sdot", type, constant(type, 0), f.binary("and", a, 0x80), b)
        return f.binary("sub", total, top)
    a, b = f.bitcast(a, "i16"), f.bitcast(b, "i16")
    even = f.binary("and", a, 0xFF), f.binary("ashr", f.binary("shl", b, 8), 8)
    odd = f.binary("lshr", a, 8), f.binary("ashr", b, 8)
    sums = (_pairwise_products(f, x, y, features) for x, y in (even, odd))
    return f.binary("add", total, f.binary("add", next(sums), next(sums)))


def _pairwise_products(f: Function, a: Value, b: Value, features: frozenset[str]) -> Value:
    """Multiplies bytes held as int16, and adds neighbours as int32. Nothing saturates."""
    type, bits = vector("i32", a.type.lanes // 2), 16 * a.type.lanes
    if bits in _PMADDWD and _PMADDWD[bits][0] in features:
        return f.intrinsic(_PMADDWD[bits][1], type, a, b)
    products = f.binary("mul", a, b)  # u8 times i8 fits int16
    if bits == 128 and "neon" in features:
        return f.intrinsic("aarch64.neon.saddlp", type, products)
    pairs = f.bitcast(products, "i32")
    low = f.binary("ashr", f.binary("shl", pairs, 16), 16)
    return f.binary("add", low, f.binary("ashr", pairs, 16))
