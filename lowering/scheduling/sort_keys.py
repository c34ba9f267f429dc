"""Signed integers that are in the order of any values, for kernels that rank them."""

from __future__ import annotations

from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.syntax import Expr, Fn


def key_type(dtype: DType) -> DType:
    return DType.I64 if dtype.bytes == 8 else DType.I32


def sort_key(b: Builder, value: Expr) -> Expr:
    """Both zeros have one key, NaN has the greatest, and no float has the least."""
    dtype = value.type.dtype
    key = key_type(dtype)
    least, greatest = key.limits
    if dtype.is_float:
        value = b.let(ex.convert(value, dtype.arithmetic))
        bits = b.let(ex.bitcast(value, key))
        magnitude = b.let(ex.apply(Fn.AND, bits, greatest))
        signed = ex.select(ex.less(bits, 0), ex.apply(Fn.NEG, magnitude), magnitude)
        return ex.select(ex.equal(value, value), signed, greatest)
    if dtype in (DType.U32, DType.U64):
        return ex.apply(Fn.XOR, ex.bitcast(value, key), least)
    return ex.convert(value, key)
