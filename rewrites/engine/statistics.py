"""What saturation did, as plain data for reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

#: Why a phase ended, from best to worst. At "node limit", some rule was stopped for growing the
#: e-graph too much, and the others ran to their end.
Stop = Literal["saturated", "iteration limit", "node limit", "time limit"]
#: The key of `refusals` that counts the dropped matches.
ILL_TYPED = "the type of its result"
_MOST_NAMED = 3


@dataclass
class RuleStatistics:
    #: Matches of the pattern, before the guards.
    candidates: int = 0
    #: Those that passed the guards and were applied.
    matches: int = 0
    #: How many candidates each guard turned away.
    refusals: Counter[str] = field(default_factory=Counter)
    #: Those whose result was ill-typed, and why the first was.
    dropped: int = 0
    drop_reason: str | None = None
    #: Whether the rule was stopped for spending its share of the budget.
    exhausted: bool = False
    #: The terms and rows that it added.
    added: int = 0
    #: Whether it was still adding some when a phase ran out of iterations or of time.
    unfinished: bool = False

    def __add__(self, other: RuleStatistics) -> RuleStatistics:
        return RuleStatistics(
            self.candidates + other.candidates,
            self.matches + other.matches,
            self.refusals + other.refusals,
            self.dropped + other.dropped,
            self.drop_reason or other.drop_reason,
            self.exhausted or other.exhausted,
            self.added + other.added,
            self.unfinished or other.unfinished,
        )


@dataclass(frozen=True)
class PhaseStatistics:
    name: str
    iterations: int
    stop: Stop
    seconds: float


@dataclass(frozen=True)
class Statistics:
    nodes: int
    classes: int
    phases: tuple[PhaseStatistics, ...]
    #: By name, for the rules whose pattern matched at all.
    rules: Mapping[str, RuleStatistics]

    @property
    def stop(self) -> Stop:
        """The worst of the phases' reasons."""
        return _worst(self.phases)

    @property
    def growth(self) -> list[str]:
        """A sentence on each of the rules that most kept the e-graph from an end."""
        growing = [x for x in self.rules.items() if x[1].exhausted or x[1].unfinished]
        growing.sort(key=lambda entry: -entry[1].added)
        return [
            f"rule {name} was stopped for growing the e-graph too much, by {rule.added} terms; "
            "raise max_enodes to go on"
            if rule.exhausted
            else f"rule {name} was still growing the e-graph at the end, by {rule.added} terms"
            for place, (name, rule) in enumerate(growing)
            if rule.exhausted or place < _MOST_NAMED
        ]

    @staticmethod
    def total(parts: Sequence[Statistics]) -> Statistics:
        """Those of several e-graphs that ran the same phases."""
        rules: dict[str, RuleStatistics] = {}
        for part in parts:
            for name, statistics in part.rules.items():
                rules[name] = rules.get(name, RuleStatistics()) + statistics
        phases = tuple(
            PhaseStatistics(
                runs[0].name,
                max(run.iterations for run in runs),
                _worst(runs),
                sum(run.seconds for run in runs),
            )
            for runs in zip(*(part.phases for part in parts))
        )
        nodes, classes = sum(part.nodes for part in parts), sum(part.classes for part in parts)
        return Statistics(nodes, classes, phases, rules)


def _worst(phases: Sequence[PhaseStatistics]) -> Stop:
    return max((phase.stop for phase in phases), key=get_args(Stop).index, default="saturated")
