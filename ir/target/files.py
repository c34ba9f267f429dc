"""Targets by name, and as files."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
from pathlib import Path
from typing import Any

from satura.ir.errors import OptionError
from satura.ir.json_files import errors_about, read_json
from satura.ir.native import MAX_THREADS
from satura.ir.target.description import Target
from satura.ir.target.features import FEATURES, Architecture
from satura.ir.target.presets import PRESETS, host_target

FORMAT_VERSION = 2


def resolve_target(target: str | os.PathLike[str] | Target = "host") -> Target:
    """The target that "host", a preset's name or the path of a target file stands for."""
    if isinstance(target, Target):
        return target
    if target == "host":
        return host_target()
    if isinstance(target, str) and target in PRESETS:
        return PRESETS[target]
    path = os.fspath(target)
    data = read_json("target", path, f"'host', a preset ({', '.join(PRESETS)})")
    with errors_about(f"target file {path!r}"):
        return target_from_json(data)


def target_to_json(target: Target) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, **vars(target), "features": sorted(target.features)}


def save_target(target: Target, path: str | os.PathLike[str]) -> None:
    Path(path).write_text(json.dumps(target_to_json(target), indent=2) + "\n")


def target_from_json(data: Any) -> Target:
    """Checks every field, since they reach LLVM and the schedules as they are."""
    if not isinstance(data, dict) or "version" not in data:
        raise OptionError("expected a JSON object with a 'version', as `satura calibrate` writes")
    if data["version"] not in (1, FORMAT_VERSION):
        raise OptionError(f"version {data['version']!r} is not the number 1 or {FORMAT_VERSION}")
    values = {key: value for key, value in data.items() if key != "version"}
    if data["version"] == 1:  # it had no such field, and told by the name
        is_zen5 = values.get("cpu") == "znver5" and values.get("vector_registers") == 32
        values.setdefault("has_spare_adders", is_zen5)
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
    elif kind == "bool":
        valid, expected = isinstance(value, bool), "true or false"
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
