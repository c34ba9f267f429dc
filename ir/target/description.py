"""The description of a CPU, from which schedules and costs are computed."""

from __future__ import annotations

from dataclasses import dataclass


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
    def has_byte_dot(self) -> bool:
        return not self.features.isdisjoint({"avx512vnni", "avxvnni", "i8mm"})
