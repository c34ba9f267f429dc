"""Dot products of narrow lanes: one instruction on some CPUs, and an equal form on the others."""

from __future__ import annotations

from collections.abc import Callable

from satura.codegen.intrinsics import fma
from satura.codegen.ssa import Function
from satura.codegen.values import Value, constant, vector
from satura.ir.dtypes import DType
from satura.ir.target import Target

Features = frozenset[str]

#: For each width in bits, the extension that has these instructions, and their intrinsics.
_X86_WIDTHS = {128: "sse4.2", 256: "avx2", 512: "avx512bw"}
_PMADDWD = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
_PMADDUBSW = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}


def dot(
    f: Function, total: Value, a: Value, b: Value, types: tuple[DType, DType], target: Target
) -> Value:
    """`types` are those of `total` and `a`."""
    if _bits(total) > 8 * target.vector_bytes and total.type.lanes % 2 == 0:
        low, high = zip(*(_halves(f, x) for x in (total, a, b)))
        parts = (dot(f, x, y, z, types, target) for x, y, z in (low, high))
        return f.shuffle(next(parts), next(parts), range(total.type.lanes))
    return _DOTS[types](f, total, a, b, target.features)


def matrix_dot(f: Function, total: Value, a: Value, b: Value, features: Features) -> Value:
    if "i8mm" in features:
        return f.intrinsic("aarch64.neon.usmmla", total.type, total, a, b)
    a, b = f.bitcast(a, "i32"), f.bitcast(b, "i32")
    for half in 0, 1:
        rows = f.shuffle(a, a, [half, half, half + 2, half + 2])
        columns = f.shuffle(b, b, [half, half + 2] * 2)
        total = _mixed_bytes(f, total, f.bitcast(rows, "i8"), f.bitcast(columns, "i8"), features)
    return total


def _bits(x: Value) -> int:
    return x.type.lanes * x.type.bits


def _halves(f: Function, x: Value) -> tuple[Value, Value]:
    lanes = x.type.lanes
    return f.shuffle(x, x, range(lanes // 2)), f.shuffle(x, x, range(lanes // 2, lanes))


def _accumulated(f: Function, total: Value, term: Value) -> Value:
    """Without the fence, LLVM regroups a chain of these sums as a tree, and spills its terms."""
    floats = f.bitcast(f.binary("add", total, term), "float")
    return f.bitcast(f.intrinsic("arithmetic.fence", floats.type, floats), total.type.element)


def _has_avx512(features: Features, extension: str, bits: int) -> bool:
    return extension in features and (
        bits == 512 or (bits in (128, 256) and "avx512vl" in features)
    )


def _has_vnni(features: Features, bits: int) -> bool:
    is_short = "avxvnni" in features and bits in (128, 256)
    return is_short or _has_avx512(features, "avx512vnni", bits)


def _bfloats(f: Function, total: Value, a: Value, b: Value, features: Features) -> Value:
    if _has_avx512(features, "avx512bf16", bits := _bits(total)):
        pairs = (f.bitcast(x, "bfloat") for x in (a, b))
        return f.intrinsic(f"x86.avx512bf16.dpbf16ps.{bits}", total.type, total, *pairs)
    for opcode, operand in ("and", 0xFFFF0000), ("shl", 16):  # the instruction's order
        x, y = (f.bitcast(f.binary(opcode, f.bitcast(v, "i32"), operand), "float") for v in (a, b))
        total = fma(f, x, y, total, features)
    return total


def _words(f: Function, total: Value, a: Value, b: Value, features: Features) -> Value:
    type, bits = total.type, _bits(total)
    if _has_vnni(features, bits):
        return f.intrinsic(f"x86.avx512.vpdpwssd.{bits}", type, total, a, b)
    if _X86_WIDTHS.get(bits) in features:
        return _accumulated(f, total, f.intrinsic(f"x86.{_PMADDWD[bits]}", type, a, b))
    a, b = (f.cast("sext", x, x.type.of("i32")) for x in (a, b))
    products = f.binary("mul", a, b)
    even, odd = (f.shuffle(products, products, range(i, a.type.lanes, 2)) for i in (0, 1))
    return f.binary("add", total, f.binary("add", even, odd))


def _mixed_bytes(f: Function, total: Value, a: Value, b: Value, features: Features) -> Value:
    type, bits = total.type, _bits(total)
    if _has_vnni(features, bits):
        return f.intrinsic(f"x86.avx512.vpdpbusd.{bits}", type, total, a, b)
    if "i8mm" in features and bits == 128:
        return f.intrinsic("aarch64.neon.usdot", type, total, a, b)
    if "dotprod" in features and bits == 128:  # a is its low seven bits plus its top bit
        total = _signed_bytes(f, total, f.binary("and", a, 0x7F), b, features)
        top = _signed_bytes(f, constant(type, 0), f.binary("and", a, 0x80), b, features)
        return f.binary("sub", total, top)
    return _by_words(f, total, _even_and_odd(f, a, "lshr"), _even_and_odd(f, b, "ashr"), features)


def _signed_bytes(f: Function, total: Value, a: Value, b: Value, features: Features) -> Value:
    if "dotprod" in features and _bits(total) == 128:
        return f.intrinsic("aarch64.neon.sdot", total.type, total, a, b)
    return _by_words(f, total, _even_and_odd(f, a, "ashr"), _even_and_odd(f, b, "ashr"), features)


def _byte_pairs(f: Function, total: Value, a: Value, b: Value, features: Features) -> Value:
    if _X86_WIDTHS.get(bits := _bits(total)) in features:
        return _accumulated(f, total, f.intrinsic(f"x86.{_PMADDUBSW[bits]}", total.type, a, b))
    for x, y in zip(_even_and_odd(f, a, "lshr"), _even_and_odd(f, b, "ashr")):
        total = f.binary("add", total, f.binary("mul", x, y))
    return total


def _even_and_odd(f: Function, x: Value, shift: str) -> list[Value]:
    """Bytes as int16. The kind of shift says whether they have a sign."""
    pairs = f.bitcast(x, "i16")
    return [f.binary(shift, half, 8) for half in (f.binary("shl", pairs, 8), pairs)]


def _by_words(
    f: Function, total: Value, a: list[Value], b: list[Value], features: Features
) -> Value:
    for x, y in zip(a, b):
        if "neon" in features and _bits(total) == 128:  # a product of bytes fits an int16
            sums = f.intrinsic("aarch64.neon.saddlp", vector("i32", 4), f.binary("mul", x, y))
            total = f.binary("add", total, sums)
        else:
            total = _words(f, total, x, y, features)
    return total


_DOTS: dict[tuple[DType, DType], Callable[[Function, Value, Value, Value, Features], Value]] = {
    (DType.F32, DType.BF16): _bfloats,
    (DType.I32, DType.I16): _words,
    (DType.I32, DType.U8): _mixed_bytes,
    (DType.I32, DType.I8): _signed_bytes,
    (DType.I16, DType.U8): _byte_pairs,
}
