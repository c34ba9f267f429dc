"""The rules that were loaded, and the selection of those that a job may use."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from satura.ir.errors import OptionError
from satura.rewrites.language.onnx_operators import Declared
from satura.rewrites.language.retired import RETIRED
from satura.rewrites.language.rule import MATH_LEVELS, SETS, Row, Rule
from satura.rewrites.language.syntax import suggestion


@dataclass(frozen=True)
class RuleInfo:
    """One line of `satura rules list`."""

    name: str
    set: str
    topic: str
    math: str
    enabled: bool
    is_builtin: bool
    file: str
    line: int
    comment: str


@dataclass(frozen=True, eq=False)
class RuleBook:
    #: The rules that will run.
    rules: tuple[Rule, ...]
    #: Every rule that was loaded, including those that `disable` or `math` rules out.
    loaded: tuple[Rule, ...]
    #: The rows that the files state.
    rows: tuple[Row, ...]
    math: str = MATH_LEVELS[-1]
    #: The custom ONNX operators that the files declare, by their qualified names.
    definitions: Mapping[str, Declared] = dataclasses.field(default_factory=dict)
    #: The names of the files that hold `(unstable native)`.
    unstable_files: tuple[str, ...] = ()

    def named(self, name: str) -> list[Rule]:
        """The loaded rules of a set, a topic (with or without its set) or a rule's name."""
        found = [rule for rule in self.loaded if name in _names(rule)]
        if not found and name in RETIRED:
            return [rule for other in RETIRED[name] for rule in self.named(other)]
        if not found and name not in SETS:
            known = {other for rule in self.loaded for other in _names(rule)}
            hint = suggestion(name, known) or "; `satura rules list` shows them"
            raise OptionError(f"there is no rule, topic or set {name!r}{hint}")
        return found

    def without(self, *names: str) -> RuleBook:
        excluded = {rule for name in names for rule in self.named(name)}
        return self.only(set(self.rules) - excluded)

    def only(self, rules: Iterable[Rule]) -> RuleBook:
        """This book with those of its running rules that are among `rules`."""
        kept = set(rules)
        return dataclasses.replace(self, rules=tuple(r for r in self.rules if r in kept))

    def up_to(self, math: str) -> RuleBook:
        if math not in MATH_LEVELS:
            raise OptionError(f"math must be one of {', '.join(MATH_LEVELS)}, not {math!r}")
        book = dataclasses.replace(self, math=math)
        return book.only(filter(book.allows, self.rules))

    def allows(self, rule: Rule) -> bool:
        """Whether this book's math level is high enough for `rule`."""
        return MATH_LEVELS.index(rule.math) <= MATH_LEVELS.index(self.math)


def list_rules(book: RuleBook) -> list[RuleInfo]:
    enabled = set(book.rules)
    return [
        RuleInfo(
            r.name, r.set, r.topic, r.math, r in enabled, r.is_builtin, r.file, r.line, r.comment
        )
        for r in book.loaded
    ]


def _names(rule: Rule) -> tuple[str, ...]:
    """Every name that selects `rule`. Recognition counts as fusion: it makes one node of many."""
    family = "fusion" if rule.set == "recognition" else rule.set
    written = rule.name.removesuffix("-reversed") if rule.form.head == "birewrite" else rule.name
    return rule.name, written, rule.topic, f"{rule.set}/{rule.topic}", rule.set, family
