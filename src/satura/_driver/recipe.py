"""All that decides what the compiler makes of a graph. A saved result keeps it, for later use."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from satura.ir.profile import STANDARD, Profile
from satura.ir.target import Target
from satura.ir.target.files import target_from_json, target_to_json
from satura.onnx_io import Limits, Model
from satura.rewrites import Budget, RuleBook, load_rules
from satura.rewrites.language.syntax import Source


@dataclass(frozen=True)
class Recipe:
    target: Target
    math: str
    precision: str
    #: The text of the extra rule files, which may be edited or gone by the time that it is needed.
    rule_files: tuple[Source, ...]
    disable: tuple[str, ...]
    budget: Budget
    fallback: bool
    tune: bool
    limits: Limits
    #: It is not saved, since only native code is compiled later.
    profile: Profile = STANDARD

    @cached_property
    def rulebook(self) -> RuleBook:
        return load_rules(self.rule_files, self.disable, self.math)

    @property
    def extra_rules(self) -> list[str]:
        """The names of the enabled rules that are not built in."""
        return [rule.name for rule in self.rulebook.rules if not rule.is_builtin]

    @property
    def widens(self) -> bool:
        """Whether native code keeps float32 between float16 operators."""
        return self.math != "strict"

    def defining(self, model: Model) -> Model:
        """`model` with what the rule files say of custom operators."""
        definitions = self.rulebook.definitions if self.rule_files else {}
        return dataclasses.replace(model, definitions=definitions) if definitions else model

    def without(self, names: Sequence[str]) -> Recipe:
        return dataclasses.replace(self, disable=(*self.disable, *names))

    def __getstate__(self) -> dict[str, Any]:
        """A child process reads the rules for itself, since compiled ones are closures."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_json(self) -> dict[str, Any]:
        data = dataclasses.asdict(self)
        del data["profile"]
        return {**data, "target": target_to_json(self.target)}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Recipe:
        return Recipe(
            target=target_from_json(data["target"]),
            math=data["math"],
            precision=data["precision"],
            rule_files=tuple(Source(**file) for file in data["rule_files"]),
            disable=tuple(data["disable"]),
            budget=Budget(**data["budget"]),
            fallback=data["fallback"],
            tune=data["tune"],
            limits=Limits(**data["limits"]),
        )
