"""Where targets come from: this machine, a preset, or a target file."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
from pathlib import Path
from typing import Any

from satura.ir import host
from satura.ir.errors import Error, OptionError
from satura.ir.features import FEATURES, Architecture
from satura.ir.native import MAX_THREADS
from satura.ir.target import Target

FORMAT_VERSION = 1
_MAX_FILE_BYTES = 1 << 16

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


def resolve_target(target: str | os.PathLike[str] | Target = "host") -> Target:
    """The target that "host", a preset's name or the path of a target file stands for."""
    if isinstance(target, Target):
        return target
    if target == "host":
        return host_target()
    if isinstance(target, str) and target in PRESETS:
        return PRESETS[target]
    try:
        with open(target, "rb") as file:
            data = json.loads(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise OptionError(
            f"target {os.fspath(target)!r} is not 'host', a preset ({', '.join(PRESETS)}) "
            f"or a readable file: {error.strerror}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"target file {os.fspath(target)!r} is not JSON: {error}") from None
    try:
        return target_from_json(data)
    except Error as error:
        raise OptionError(f"target file {os.fspath(target)!r}: {error}") from None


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


def target_to_json(target: Target) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, **vars(target), "features": sorted(target.features)}


def save_target(target: Target, path: str | os.PathLike[str]) -> None:
    Path(path).write_text(json.dumps(target_to_json(target), indent=2) + "\n")


def target_from_json(data: Any) -> Target:
    """Checks every field, since they reach LLVM and the schedules as they are."""
    if not isinstance(data, dict) or "version" not in data:
        raise OptionError("expected a JSON object with a 'version', as `satura calibrate` writes")
    if data["version"] != FORMAT_VERSION:
        raise OptionError(f"version {data['version']!r} is not the number {FORMAT_VERSION}")
    values = {key: value for key, value in data.items() if key != "version"}
    kinds = {field.name: str(field.type) for field in dataclasses.fields(Target)}
    for key in sorted(values.keys() ^ kinds.keys()):
        raise OptionError(f"field {key!r} is {'missing' if key in kinds else 'unknown'}")
    for key, value in values.items():
        _check_field(key, kinds[key], value)
    target = Target(**{**values, "features": frozenset(values["features"])})
    _check_features(target)
    if not re.fullmatch(r"[a-z0-9.-]+", target.cpu):
        raise OptionError(f"{target.cpu!r} is not the name of a CPU in LLVM, such as 'generic'")
    if target.cores > MAX_THREADS:
        raise OptionError(f"'cores' must be at most {MAX_THREADS}")
    if target.vector_bytes not in (16, 32, 64) or target.vector_registers not in (16, 32):
        raise OptionError("'vector_bytes' must be 16, 32 or 64, and 'vector_registers' 16 or 32")
    return target


def _check_field(key: str, kind: str, value: Any) -> None:
    if kind == "str":
        valid, expected = isinstance(value, str), "text"
    elif kind == "int":
        valid, expected = type(value) is int and 0 < value < 1 << 40, "a positive integer"
    elif kind == "float":
        valid, expected = type(value) in (int, float) and 0 < value < math.inf, "a positive number"
    else:
        valid = isinstance(value, list) and all(isinstance(item, str) for item in value)
        expected = "a list of names"
    if not valid:
        raise OptionError(f"field {key!r} must be {expected}, not {value!r}")


def _check_features(target: Target) -> None:
    known = FEATURES[Architecture.of(target.triple)]
    for name in sorted(target.features):
        if name not in known:
            raise OptionError(f"feature {name!r} is not one of {', '.join(known)}")
        for implied in known[name].implies:
            if implied not in target.features:
                raise OptionError(f"feature {name!r} needs {implied!r} too")
