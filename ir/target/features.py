"""The instruction set extensions that generated code may use, and how a CPU announces them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from satura.ir.errors import UnsupportedError


class Architecture(StrEnum):
    X86_64 = "x86_64"
    AARCH64 = "aarch64"

    @property
    def triple(self) -> str:
        return f"{self}-unknown-linux-gnu"

    @staticmethod
    def of(triple: str) -> Architecture:
        for architecture in Architecture:
            if architecture.triple == triple:
                return architecture
        known = " and ".join(architecture.triple for architecture in Architecture)
        raise UnsupportedError(f"there is no native code for {triple!r}, only for {known}")


class Word(StrEnum):
    """A word of feature bits: a register after CPUID, or an entry of the auxiliary vector."""

    LEAF_1_ECX = "leaf 1, ecx"
    LEAF_7_EBX = "leaf 7, ebx"
    LEAF_7_ECX = "leaf 7, ecx"
    LEAF_7_1_EAX = "leaf 7.1, eax"
    HWCAP = "AT_HWCAP"
    HWCAP2 = "AT_HWCAP2"


@dataclass(frozen=True)
class Feature:
    #: Its name in /proc/cpuinfo.
    flag: str
    word: Word
    bit: int
    #: What LLVM switches on along with it.
    implies: tuple[str, ...] = ()


#: By LLVM's names.
FEATURES: dict[Architecture, dict[str, Feature]] = {
    Architecture.X86_64: {
        "sse4.2": Feature("sse4_2", Word.LEAF_1_ECX, 20),
        "avx": Feature("avx", Word.LEAF_1_ECX, 28, ("sse4.2",)),
        "fma": Feature("fma", Word.LEAF_1_ECX, 12, ("avx",)),
        "f16c": Feature("f16c", Word.LEAF_1_ECX, 29, ("avx",)),
        "bmi": Feature("bmi1", Word.LEAF_7_EBX, 3),
        "bmi2": Feature("bmi2", Word.LEAF_7_EBX, 8),
        "avx2": Feature("avx2", Word.LEAF_7_EBX, 5, ("avx",)),
        "avxvnni": Feature("avx_vnni", Word.LEAF_7_1_EAX, 4, ("avx2",)),
        "avx512f": Feature("avx512f", Word.LEAF_7_EBX, 16, ("avx2", "fma", "f16c")),
        "avx512dq": Feature("avx512dq", Word.LEAF_7_EBX, 17, ("avx512f",)),
        "avx512bw": Feature("avx512bw", Word.LEAF_7_EBX, 30, ("avx512f",)),
        "avx512vl": Feature("avx512vl", Word.LEAF_7_EBX, 31, ("avx512f",)),
        "avx512vbmi": Feature("avx512vbmi", Word.LEAF_7_ECX, 1, ("avx512bw",)),
        "avx512vnni": Feature("avx512_vnni", Word.LEAF_7_ECX, 11, ("avx512f",)),
        "avx512bf16": Feature("avx512_bf16", Word.LEAF_7_1_EAX, 5, ("avx512bw",)),
    },
    Architecture.AARCH64: {
        "neon": Feature("asimd", Word.HWCAP, 1),
        "lse": Feature("atomics", Word.HWCAP, 8),
        "dotprod": Feature("asimddp", Word.HWCAP, 20, ("neon",)),
        "i8mm": Feature("i8mm", Word.HWCAP2, 13, ("neon",)),
    },
}
