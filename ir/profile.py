"""Profiles: the operators, ranks and types that a portable model may hold, and what they cost."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from satura.ir.dtypes import DType
from satura.ir.errors import OptionError
from satura.ir.json_files import errors_about, read_json
from satura.ir.types import TensorType, TupleType, Type

FORMAT_VERSION = 1
#: Among `operators`, it stands for all that a model may hold without a profile.
ANY = "*"

_FIELDS = ("version", "name", "operators", "max_rank", "types", "costs")
_MAX_FACTOR = 1e6
_OPERATOR = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Profile:
    name: str = "standard"
    #: Qualified names, such as `Relu` and `com.microsoft.Gelu`.
    operators: frozenset[str] = frozenset({ANY})
    max_rank: int | None = None
    types: frozenset[DType] | None = None
    #: Factors on the predicted times of operators.
    costs: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_limited(self) -> bool:
        """Whether a model may need other forms than ONNX Runtime would."""
        has_limits = self.max_rank is not None or self.types is not None
        return has_limits or ANY not in self.operators or bool(self.costs)

    def allows(self, operator: str) -> bool:
        return ANY in self.operators or operator in self.operators

    def objection(self, type: Type, is_constant: bool = False) -> str | None:
        """Why no value may be of this type. Constant shapes, axes and indices are int64 in ONNX."""
        if isinstance(type, TupleType):
            return next(filter(None, map(self.objection, type.items)), None)
        if not isinstance(type, TensorType):
            return None if self.types is None else f"the type {type}"
        if self.max_rank is not None and type.rank > self.max_rank:
            return f"a rank of {type.rank}"
        if self.types is None or type.dtype in self.types:
            return None
        return None if is_constant and type.dtype is DType.I64 else f"the type {type.dtype}"


#: Without a profile: standard operators, those that the model has, and those of users' rules.
STANDARD = Profile()

_FUSED = ("FastGelu", "Gelu", "MultiHeadAttention", "QuickGelu")
PRESETS = {
    "onnxruntime": Profile("onnxruntime", frozenset({ANY, *(f"com.microsoft.{x}" for x in _FUSED)}))
}


def resolve_profile(profile: str | Mapping[str, Any] | None) -> Profile:
    """The profile that a preset's name, the path of a file or the content of one stands for."""
    if profile is None:
        return STANDARD
    if not isinstance(profile, str):
        with errors_about("profile"):
            return _from_json(profile)
    if profile in PRESETS:
        return PRESETS[profile]
    data = read_profile(profile)
    with errors_about(f"profile file {profile!r}"):
        return _from_json(data)


def read_profile(path: str) -> Any:
    """The content of a profile file, not yet checked."""
    return read_json("profile", path, f"a preset ({', '.join(PRESETS)})")


def _from_json(data: Any) -> Profile:
    if not isinstance(data, Mapping) or "version" not in data:
        raise OptionError("expected a JSON object with a 'version'")
    if type(data["version"]) is not int or data["version"] != FORMAT_VERSION:
        raise OptionError(f"version {data['version']!r} is not the number {FORMAT_VERSION}")
    for key in (key for key in data if key not in _FIELDS):
        raise OptionError(f"field {key!r} is not one of {', '.join(_FIELDS)}")

    name, rank, costs = data.get("name", "custom"), data.get("max_rank"), data.get("costs", {})
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 100):
        raise OptionError("'name' must be 1 to 100 printable characters")
    if rank is not None and not (type(rank) is int and rank > 0):
        raise OptionError(f"'max_rank' must be a positive integer, not {rank!r}")
    operators = frozenset(map(_operator, _names(data.get("operators", [ANY]), "operators")))
    if not isinstance(costs, Mapping):
        raise OptionError("'costs' must be an object with a factor for each operator")
    for key, factor in costs.items():
        if type(factor) not in (int, float) or not 0 < factor <= _MAX_FACTOR:
            raise OptionError(f"the cost of {key!r} must be above 0 and at most {_MAX_FACTOR:g}")
        if key == ANY or not operators & {ANY, _operator(key)}:
            raise OptionError(f"{key!r} has a cost, but is not one of the operators")
    types = None
    if data.get("types") is not None:
        types = frozenset(map(_dtype, _names(data["types"], "types")))
    return Profile(name, operators, rank, types, {_operator(x): y for x, y in costs.items()})


def _names(value: Any, key: str) -> list[str]:
    if not (isinstance(value, list | tuple) and value and all(isinstance(x, str) for x in value)):
        raise OptionError(f"{key!r} must be a list of names")
    return list(value)


def _operator(name: str) -> str:
    if name != ANY and not _OPERATOR.fullmatch(name):
        raise OptionError(f"{name!r} is not the name of an operator, such as com.example.Scale")
    domain, _, op_type = name.rpartition(".")
    return op_type if domain in ("onnx", "ai.onnx") else name


def _dtype(name: str) -> DType:
    for dtype in DType:
        if name in (dtype.value, dtype.numpy.name):
            return dtype
    raise OptionError(f"type {name!r} is not one of {', '.join(x.numpy.name for x in DType)}")
