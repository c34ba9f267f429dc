"""The targets that satura knows: the presets, and this machine."""

from __future__ import annotations

import dataclasses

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
_VNNI = frozenset({"avx512vbmi", "avx512vnni"})
_ICE_LAKE = dataclasses.replace(
    _AVX512,
    name="x86-64-icelake",
    cpu="icelake-server",
    features=_AVX512.features | _VNNI,
    gflops=185.0,
    l1_bytes=48 << 10,
    l2_bytes=1280 << 10,
)
_SAPPHIRE_RAPIDS = dataclasses.replace(
    _ICE_LAKE,
    name="x86-64-sapphirerapids",
    cpu="sapphirerapids",
    features=_ICE_LAKE.features | {"avxvnni", "avx512bf16"},
    l2_bytes=2 << 20,
)
#: Its vector units are 128 bits wide, and four cores share an L2 of 4 MB.
_SIERRA_FOREST = dataclasses.replace(
    _AVX2,
    name="x86-64-sierraforest",
    cpu="sierraforest",
    features=_AVX2.features | {"avxvnni"},
    gflops=43.0,
    l2_bytes=1 << 20,
    l2_bandwidth=40.0,
    l3_bandwidth=15.0,
)
#: The rates of Zen 3 and Zen 5 are what `satura calibrate` finds on an EPYC.
_ZEN3 = dataclasses.replace(
    _AVX2,
    name="x86-64-zen3",
    cpu="znver3",
    gflops=104.0,
    l3_bytes=32 << 20,
    l2_bandwidth=104.0,
    l3_bandwidth=80.0,
    memory_bandwidth=35.0,
)
#: It runs a 512-bit instruction in two halves.
_ZEN4 = dataclasses.replace(
    _AVX512,
    name="x86-64-zen4",
    cpu="znver4",
    features=_AVX512.features | {"avx512vnni", "avx512bf16"},
    gflops=118.0,
    l3_bytes=32 << 20,
    l3_bandwidth=85.0,
    memory_bandwidth=45.0,
)
_ZEN5 = dataclasses.replace(
    _ZEN4,
    name="x86-64-zen5",
    cpu="znver5",
    has_spare_adders=True,
    gflops=231.0,
    l1_bytes=48 << 10,
    l2_bandwidth=230.0,
    l3_bandwidth=100.0,
    memory_bandwidth=48.0,
)
_GRAVITON2 = dataclasses.replace(
    _NEON,
    name="aarch64-graviton2",
    cpu="neoverse-n1",
    features=frozenset({"neon", "lse", "dotprod"}),
    l3_bytes=32 << 20,
)
_GRAVITON3 = dataclasses.replace(
    _GRAVITON2,
    name="aarch64-graviton3",
    cpu="neoverse-v1",
    features=_GRAVITON2.features | {"i8mm"},
    gflops=83.0,
    l2_bandwidth=70.0,
    memory_bandwidth=60.0,
)
_GRAVITON4 = dataclasses.replace(
    _GRAVITON3, name="aarch64-graviton4", cpu="neoverse-v2", gflops=90.0, l2_bytes=2 << 20
)
_X86_SERVERS = _ICE_LAKE, _SAPPHIRE_RAPIDS, _SIERRA_FOREST, _ZEN3, _ZEN4, _ZEN5
_ARM_SERVERS = _GRAVITON2, _GRAVITON3, _GRAVITON4
#: Their rates are those of a typical server; `satura calibrate` measures a real one.
PRESETS = {x.name: x for x in (_AVX2, _AVX512, *_X86_SERVERS, _NEON, *_ARM_SERVERS)}

#: Without FMA, multiply-adds go through float64.
_SSE = dataclasses.replace(_AVX2, vector_bytes=16, gflops=4.0)

_ARM = "0x41"
_NEOVERSE = {"0xd0c": "neoverse-n1", "0xd40": "neoverse-v1", "0xd4f": "neoverse-v2"}


def host_target() -> Target:
    """This machine, with the rates of its kind. Nothing is timed, so results repeat."""
    features = host.features()
    cpu, caches = _host_cpu(features), host.cache_bytes()
    # A virtual machine may hide instruction sets that its model has.
    named = (x for x in (*_X86_SERVERS, *_ARM_SERVERS) if x.cpu == cpu)
    like = next((x for x in (*named, _NEON, _AVX512, _AVX2) if x.features <= features), _SSE)
    return dataclasses.replace(
        like,
        name="host",
        cpu=cpu,
        features=features,
        cores=host.usable_cores(),
        l1_bytes=caches.get(1, like.l1_bytes),
        l2_bytes=caches.get(2, like.l2_bytes),
        l3_bytes=caches.get(3, like.l3_bytes),
    )


def _host_cpu(features: frozenset[str]) -> str:
    """The model that LLVM tunes for. It never decides which instructions are used."""
    info = host.cpu_info()
    if info.get("vendor_id") == "AuthenticAMD":
        zen3_or_4 = "znver4" if "avx512f" in features else "znver3"
        families = {"23": "znver2", "25": zen3_or_4, "26": "znver5"}
        return families.get(info.get("cpu family", ""), "generic")
    if info.get("vendor_id") == "GenuineIntel" and "avx512f" in features:
        if "avx512bf16" in features and "avxvnni" in features:
            return "sapphirerapids"
        return "icelake-server" if "avx512vbmi" in features else "skylake-avx512"
    if info.get("CPU implementer") == _ARM:
        return _NEOVERSE.get(info.get("CPU part", ""), "generic")
    return "generic"
