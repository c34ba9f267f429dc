"""What a step of a product takes on a target, for each pair of element types."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir.dtypes import DType
from satura.ir.target import ByteDot, Target
from satura.lowering.scheduling.tasks import ISSUE_WIDTH

#: A tile converts each vector of half weights that it loads, on Intel CPUs in a multiplier.
_WIDENING = 1.04
#: Half the multiplications, and the instructions that pair up their operands.
_MATRIX_SLOWDOWN = 0.75
#: Integer vector instructions that start in a cycle: on Intel's ports, and as measured on Zen 3.
INTEGER_WIDTH = 3


@dataclass(frozen=True)
class Rate:
    """The fields of a `Product` that its types decide."""

    slowdown: float
    density: float = 1
    temporaries: int = 0


def rate(target: Target, left: DType, panels: DType) -> Rate:
    match panels:
        case DType.F16:
            return Rate(_WIDENING, density=0.5)
        case DType.BF16 if left is DType.F32:
            return Rate(2 * _WIDENING, temporaries=2)
        case DType.BF16:
            return Rate(1 if target.has_bf16_dot else 6)
        case DType.I16:
            return Rate(word_slowdown(target), temporaries=int(not target.has_byte_dot))
        case DType.I8 if left is DType.U8 and target.byte_dot is ByteDot.SIGNED:
            return Rate(3, temporaries=2)
        case DType.I8 if left is DType.U8 and target.has_matrix_dot:
            return Rate(_MATRIX_SLOWDOWN, temporaries=4)
        case DType.I8:
            return Rate(dot_slowdown(target), temporaries=0 if target.has_byte_dot else 4)
    return Rate(panels.bytes / 4 * (1 if panels.is_float else 2))


def dot_slowdown(target: Target, run: int = 0) -> float:
    """The time of a dot product of bytes, relative to a multiply-add in float32.

    `run` is how many steps can be summed in int16.
    """
    if run:
        return (2 + 1 / run) * ISSUE_WIDTH / INTEGER_WIDTH
    return 1 if target.has_byte_dot else 4


def word_slowdown(target: Target) -> float:
    """The same for int16: one instruction with VNNI, two on other x86 CPUs, and four with NEON."""
    if "neon" in target.features:
        return 4
    return 1 if target.has_byte_dot else 2 * ISSUE_WIDTH / INTEGER_WIDTH
