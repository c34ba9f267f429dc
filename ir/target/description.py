"""The description of a CPU, from which schedules and costs are computed."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class ByteDot(Enum):
    """The best instruction that a CPU has for sums of products of bytes."""

    #: Four of uint8 by int8 into an int32: VNNI and i8mm.
    MIXED = auto()
    #: Four of int8 by int8 into an int32: dotprod.
    SIGNED = auto()
    #: Two of uint8 by int8 into an int16, which may not hold them: other x86 CPUs.
    PAIRS = auto()
    NONE = auto()


#: The first of these extensions that a CPU has decides.
_BYTE_DOTS = {
    "avx512vnni": ByteDot.MIXED,
    "avxvnni": ByteDot.MIXED,
    "i8mm": ByteDot.MIXED,
    "dotprod": ByteDot.SIGNED,
    "sse4.2": ByteDot.PAIRS,
}


@dataclass(frozen=True)
class Target:
    name: str
    #: For LLVM. `features` holds the enabled ones without a sign, such as "avx512f".
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bytes: int
    vector_registers: int
    cores: int
    #: Peak float32 FLOP/s of one core, in billions.
    gflops: float
    #: Bytes; the first two are per core.
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    #: Read rates in GB/s; the caches' are per core, and memory's is for all cores together.
    l2_bandwidth: float
    l3_bandwidth: float
    memory_bandwidth: float

    #: Whether full-width additions run beside multiply-adds, at no cost to them.
    has_spare_adders: bool = False

    @property
    def has_bf16_dot(self) -> bool:
        return "avx512bf16" in self.features

    @property
    def byte_dot(self) -> ByteDot:
        return next((x for name, x in _BYTE_DOTS.items() if name in self.features), ByteDot.NONE)

    @property
    def has_matrix_dot(self) -> bool:
        """Whether one instruction multiplies two rows of eight bytes by two columns."""
        return "i8mm" in self.features and self.vector_bytes == 16

    @property
    def has_byte_dot(self) -> bool:
        return self.byte_dot in (ByteDot.MIXED, ByteDot.SIGNED)
