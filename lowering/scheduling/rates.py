"""What a multiply-add of each type takes on a target, relative to one in float32."""

from __future__ import annotations

from satura.ir.dtypes import DType
from satura.ir.target import Target
from satura.lowering.scheduling.tasks import ISSUE_WIDTH

#: A tile converts each vector of float16 weights that it loads, on Intel CPUs in a multiplier.
_WIDENING = 1.06
#: Integer vector instructions that start in a cycle: on Intel's ports, and as measured on Zen 3.
INTEGER_WIDTH = 3


def slowdown(target: Target, dtype: DType) -> float:
    """The time of a multiply-add of panels of this type, relative to float32."""
    if dtype is DType.BF16:
        return 1 if target.has_bf16_dot else 6
    if dtype is DType.I8:
        return dot_slowdown(target)
    if dtype is DType.I16:
        return word_slowdown(target)
    if dtype is DType.F16:
        return _WIDENING
    return dtype.bytes / 4 * (1 if dtype.is_float else 2)


def temporaries(target: Target, dtype: DType) -> int:
    """The registers that a multiply-add of this type needs for itself."""
    return {DType.I16: 1, DType.I8: 4}.get(dtype, 0) * (not target.has_byte_dot)


def density(dtype: DType) -> float:
    return 0.5 if dtype is DType.F16 else 1


def dot_slowdown(target: Target, run: int = 0) -> float:
    """The time of a dot product of bytes, relative to a multiply-add in float32.

    `run` is how many steps can be summed in int16.
    """
    if run:
        return (2 + 1 / run) * ISSUE_WIDTH / INTEGER_WIDTH
    return 1 if target.has_byte_dot else 4


def word_slowdown(target: Target) -> float:
    """The same for int16: one instruction with VNNI, two on other x86 CPUs, and four with NEON."""
    return (
        4
        if "neon" in target.features
        else 1
        if target.has_byte_dot
        else 2 * ISSUE_WIDTH / INTEGER_WIDTH
    )
