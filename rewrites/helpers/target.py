"""Facts about the machine that native code is made for."""

from __future__ import annotations

from satura.ir.dtypes import DType
from satura.ir.target import ByteDot
from satura.rewrites.helpers.registry import Context, helper


@helper("lanes", context=True)
def lanes(context: Context, dtype: DType) -> int | None:
    return context.target.vector_bytes // dtype.bytes if context.target else None


@helper("vector-registers", context=True)
def vector_registers(context: Context) -> int | None:
    return context.target.vector_registers if context.target else None


@helper("cores", context=True)
def cores(context: Context) -> int | None:
    return context.target.cores if context.target else None


@helper("cache-bytes", context=True)
def cache_bytes(context: Context, level: int) -> int | None:
    if not (target := context.target):
        return None
    return {1: target.l1_bytes, 2: target.l2_bytes, 3: target.l3_bytes}.get(level)


@helper("precision", context=True)
def precision(context: Context) -> DType | None:
    return context.precision


@helper("has-bf16-dot", context=True)
def has_bf16_dot(context: Context) -> bool:
    return context.target is not None and context.target.has_bf16_dot


@helper("has-byte-dot", context=True)
def has_byte_dot(context: Context) -> bool:
    return context.target is not None and context.target.has_byte_dot


@helper("has-pair-dot", context=True)
def has_pair_dot(context: Context) -> bool:
    return context.target is not None and context.target.byte_dot is ByteDot.PAIRS


@helper("has-signed-dot", context=True)
def has_signed_dot(context: Context) -> bool:
    return context.target is not None and context.target.byte_dot is ByteDot.SIGNED


@helper("has-spare-adders", context=True)
def has_spare_adders(context: Context) -> bool:
    return context.target is not None and context.target.has_spare_adders


@helper("has-busy-adders", context=True)
def has_busy_adders(context: Context) -> bool:
    return context.target is not None and not context.target.has_spare_adders
