"""The targets that satura knows: the presets, and this machine."""

from __future__ import annotations

import dataclasses
from typing import Any

from satura.ir.target import host
from satura.ir.target.description import Target
from satura.ir.target.features import Architecture

_AVX2 = Target(
    name="x86-64-avx2",
    triple=Architecture.X86_64.triple,
    cpu="generic",
    features=frozenset({"sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"}),
    vector_bytes=32,
    vector_registers=16,
    cores=4,
    gflops=96.0,
    l1_bytes=32 << 10,
    l2_bytes=512 << 10,
    l3_bytes=16 << 20,
    l2_bandwidth=80.0,
    l3_bandwidth=40.0,
    memory_bandwidth=30.0,
)
_AVX512 = dataclasses.replace(
    _AVX2,
    name="x86-64-avx512",
    features=_AVX2.features | {"avx512f", "avx512dq", "avx512bw", "avx512vl"},
    vector_bytes=64,
    vector_registers=32,
    gflops=160.0,
    l2_bytes=1 << 20,
    l2_bandwidth=100.0,
    l3_bandwidth=30.0,
)
_NEON = dataclasses.replace(
    _AVX2,
    name="aarch64-neon",
    triple=Architecture.AARCH64.triple,
    features=frozenset({"neon"}),
    vector_bytes=16,
    vector_registers=32,
    gflops=40.0,
    l1_bytes=64 << 10,
    l2_bytes=1 << 20,
    l2_bandwidth=50.0,
    l3_bandwidth=25.0,
)
#: What `satura calibrate` finds on an EPYC.
_ZEN5_RATES: dict[str, Any] = {
    "has_spare_adders": True,
    "gflops": 231.0,
    "l2_bandwidth": 230.0,
    "l3_bandwidth": 100.0,
    "memory_bandwidth": 48.0,
}
_ZEN5 = dataclasses.replace(
    _AVX512,
    name="x86-64-zen5",
    cpu="znver5",
    features=_AVX512.features | {"avx512vnni", "avx512bf16"},
    l1_bytes=48 << 10,
    l3_bytes=32 << 20,
    **_ZEN5_RATES,
)
#: Their rates are those of a typical server; `satura calibrate` measures a real one.
PRESETS = {target.name: target for target in (_AVX2, _AVX512, _ZEN5, _NEON)}

#: Without FMA, multiply-adds go through float64.
_SSE = dataclasses.replace(_AVX2, vector_bytes=16, gflops=4.0)


def host_target() -> Target:
    """This machine, with the rates of its kind. Nothing is timed, so results repeat."""
    features = host.features()
    if host.architecture() is Architecture.AARCH64:
        like = _NEON
    else:
        like = next((t for t in (_AVX512, _AVX2) if t.features <= features), _SSE)
    cpu, caches = _host_cpu(features), host.cache_bytes()
    return dataclasses.replace(
        like,
        name="host",
        cpu=cpu,
        features=features,
        cores=host.usable_cores(),
        l1_bytes=caches.get(1, like.l1_bytes),
        l2_bytes=caches.get(2, like.l2_bytes),
        l3_bytes=caches.get(3, like.l3_bytes),
        **(_ZEN5_RATES if cpu == "znver5" and like is _AVX512 else {}),
    )


def _host_cpu(features: frozenset[str]) -> str:
    """The model that LLVM tunes for. It never decides which instructions are used."""
    info = host.cpu_info()
    if info.get("vendor_id") == "AuthenticAMD":
        zen3_or_4 = "znver4" if "avx512f" in features else "znver3"
        families = {"23": "znver2", "25": zen3_or_4, "26": "znver5"}
        return families.get(info.get("cpu family", ""), "generic")
    if info.get("vendor_id") == "GenuineIntel" and "avx512f" in features:
        return "icelake-server" if "avx512vbmi" in features else "skylake-avx512"
    return "generic"
