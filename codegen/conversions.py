"""Element types in LLVM, and conversions between them that need no support library.

A half float is held as its 16 bits, so LLVM never tries to compute with one.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from satura.codegen.ssa import Function
from satura.codegen.values import Type, Value, constant, vector
from satura.ir.dtypes import DType
from satura.ir.loops.syntax import VectorType
from satura.ir.target import Target

_ELEMENTS = {dtype: f"i{8 * dtype.bytes}" for dtype in DType} | {
    DType.BOOL: "i1",
    DType.F32: "float",
    DType.F64: "double",
}

#: Float32 has 13 more bits of fraction than float16, and its exponent's bias is greater by 112.
_F16_SHIFT = 13
_F16_REBIAS = 112


def llvm_type(type: VectorType) -> Type:
    return vector(_ELEMENTS[type.dtype], type.lanes)


def literal(number: float, type: VectorType) -> Value:
    # Zeros of either sign are equal as keys, so the text tells them apart.
    return _literal(number, repr(number), type)


@lru_cache(maxsize=4096)
def _literal(number: float, _text: str, type: VectorType) -> Value:
    if type.dtype.is_float:
        with np.errstate(over="ignore"):
            rounded = np.array(number, np.float64).astype(type.dtype.numpy)
        number = rounded.view(np.int16).item() if type.dtype.bytes == 2 else rounded.item()
    return constant(llvm_type(type), number)


def to_bytes(f: Function, x: Value) -> Value:
    """`x` as memory holds it."""
    return f.cast("zext", x, x.type.of("i8")) if x.type.element == "i1" else x


def from_bytes(f: Function, x: Value, dtype: DType) -> Value:
    return f.binary("icmp ne", x, 0) if dtype is DType.BOOL else x


def convert(f: Function, x: Value, source: DType, dtype: DType, target: Target) -> Value:
    type = x.type.of(_ELEMENTS[dtype])
    if source is dtype:
        return x
    if source in (DType.F16, DType.BF16):
        wide = _from_f16(f, x, target) if source is DType.F16 else _from_bf16(f, x)
        return convert(f, wide, DType.F32, dtype, target)
    if dtype in (DType.F16, DType.BF16):
        wide = (
            _rounded_to_odd(f, x)
            if source is DType.F64
            else convert(f, x, source, DType.F32, target)
        )
        return _to_f16(f, wide, target) if dtype is DType.F16 else _to_bf16(f, wide)
    if dtype is DType.BOOL:
        return f.binary("fcmp une" if source.is_float else "icmp ne", x, 0)
    if source.is_float and dtype.is_float:
        return f.cast("fpext" if dtype is DType.F64 else "fptrunc", x, type)
    if source.is_float:
        return _to_integer(f, x, dtype)
    if dtype.is_float:
        return f.cast("sitofp" if source.is_signed else "uitofp", x, type)
    if type.bits < x.type.bits:
        return f.cast("trunc", x, type)
    return f.cast("sext" if source.is_signed else "zext", x, type)


def _to_integer(f: Function, x: Value, dtype: DType) -> Value:
    """Out of range LLVM's conversion is poison, which `freeze` makes some fixed number."""
    opcode = "fptoui" if dtype in (DType.U32, DType.U64) else "fptosi"
    wide = f.cast(opcode, x, x.type.of("i64" if dtype.bytes == 8 else "i32"))
    return f.cast("trunc", f.pure(wide.type, f"freeze {wide}"), x.type.of(_ELEMENTS[dtype]))


def _from_bf16(f: Function, x: Value) -> Value:
    return f.bitcast(f.binary("shl", f.cast("zext", x, x.type.of("i32")), 16), "float")


def _to_bf16(f: Function, x: Value) -> Value:
    """Rounds to even in integers: the x86 instruction for this flushes subnormals to zero."""
    bits = f.bitcast(x, "i32")
    quiet = f.binary("or", bits, 1 << 22)
    chosen = f.select(f.binary("fcmp uno", x, x), quiet, _add_rounding(f, bits, 16))
    return f.cast("trunc", f.binary("lshr", chosen, 16), x.type.of("i16"))


def _add_rounding(f: Function, bits: Value, dropped: int) -> Value:
    """`bits`, such that dropping the lowest ones rounds to nearest, ties to even."""
    odd = f.binary("and", f.binary("lshr", bits, dropped), 1)
    return f.binary("add", f.binary("add", bits, (1 << (dropped - 1)) - 1), odd)


def _converts_f16(target: Target) -> bool:
    return not target.features.isdisjoint({"f16c", "neon"})


def _from_f16(f: Function, x: Value, target: Target) -> Value:
    if _converts_f16(target):
        return f.cast("fpext", f.bitcast(x, "half"), x.type.of("float"))
    bits = f.cast("sext", x, x.type.of("i32"))
    magnitude = f.binary("shl", f.binary("and", bits, 0x7FFF), _F16_SHIFT)
    finite = f.bitcast(f.binary("fmul", f.bitcast(magnitude, "float"), 2.0**_F16_REBIAS), "i32")
    is_finite = f.binary("icmp ult", magnitude, 0x7C00 << _F16_SHIFT)
    chosen = f.select(is_finite, finite, f.binary("or", magnitude, 0x7F800000))
    return f.bitcast(f.binary("or", chosen, f.binary("and", bits, 1 << 31)), "float")


def _to_f16(f: Function, x: Value, target: Target) -> Value:
    if _converts_f16(target):
        return f.bitcast(f.cast("fptrunc", x, x.type.of("half")), "i16")
    magnitude = f.intrinsic("fabs", x.type, x)
    bits = f.bitcast(magnitude, "i32")
    rebiased = f.binary("sub", _add_rounding(f, bits, _F16_SHIFT), _F16_REBIAS << 23)
    # Beside 0.5, float32 has the spacing of float16's subnormals.
    subnormal = f.binary("and", f.bitcast(f.binary("fadd", magnitude, 0.5), "i32"), 0x7FF)
    result = f.binary("lshr", rebiased, _F16_SHIFT)
    result = f.select(f.binary("fcmp olt", magnitude, 2.0**-14), subnormal, result)
    result = f.select(f.binary("fcmp oge", magnitude, 2.0**16), constant(bits.type, 0x7C00), result)
    result = f.select(f.binary("fcmp uno", x, x), constant(bits.type, 0x7E00), result)
    sign = f.binary("and", f.binary("lshr", f.bitcast(x, "i32"), 16), 0x8000)
    return f.cast("trunc", f.binary("or", result, sign), x.type.of("i16"))


def _rounded_to_odd(f: Function, x: Value) -> Value:
    """A float64 as float32, such that rounding it again equals rounding `x` once."""
    nearest = f.cast("fptrunc", x, x.type.of("float"))
    back = f.intrinsic("fabs", x.type, f.cast("fpext", nearest, x.type))
    magnitude = f.intrinsic("fabs", x.type, x)
    bits = f.bitcast(nearest, "i32")
    overshot = f.cast("zext", f.binary("fcmp ogt", back, magnitude), bits.type)
    inexact = f.cast("zext", f.binary("fcmp one", back, magnitude), bits.type)
    return f.bitcast(f.binary("or", f.binary("sub", bits, overshot), inexact), "float")
