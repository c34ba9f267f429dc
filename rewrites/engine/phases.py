"""The order of the phases, for a portable model and for native code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from satura._collector import collector_paused
from satura.ir.dtypes import DType
from satura.ir.estimates import NO_ESTIMATE, Estimate
from satura.ir.graph import Graph, Node
from satura.ir.profile import Profile
from satura.ir.target import Target
from satura.rewrites.engine.budget import DEFAULT_BUDGET, Budget
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.rewrites.engine.saturation import Saturated, Saturation, bodies_of
from satura.rewrites.engine.terms import Terms
from satura.rewrites.language.rule import PHASES, PORTABLE_PHASES, Rule
from satura.rewrites.language.rulebook import RuleBook

#: Given the terms that later rules build on, gives those that the native phases can do without.
Narrowing = Callable[[Checkpoint, Collection[Node]], set[Node]]

_ALGEBRA, _LAYOUT, _KERNELS, _FUSION = PHASES


@collector_paused()
def saturate(
    graph: Graph,
    rulebook: RuleBook,
    native: Target | None = None,
    precision: str = "f32",
    budget: Budget = DEFAULT_BUDGET,
) -> Saturated:
    """The whole e-graph of `graph` for a `native` target. Without one, only algebra runs."""
    if native:
        return NativeSearch(rulebook, native, DType(precision), budget).saturate(graph)
    rulebook = _without_portable(rulebook)
    bodies = {body: saturate(body, rulebook, budget=budget) for body in _bodies(graph)}
    with closing(Saturation(graph, rulebook, budget)) as saturation:
        saturation.run(_ALGEBRA, rulebook.rules)
        return saturation.result(bodies)


@collector_paused()
def saturate_portable(
    graph: Graph,
    rulebook: RuleBook,
    profile: Profile,
    budget: Budget = DEFAULT_BUDGET,
    for_native_too: bool = False,
) -> Saturated:
    """`for_native_too` keeps a checkpoint after algebra, unless a portable rule has fired."""
    bodies = {body: saturate_portable(body, rulebook, profile, budget) for body in _bodies(graph)}
    with closing(Saturation(graph, rulebook, budget)) as saturation:
        saturation.run(_ALGEBRA, rulebook.rules, later_phases=len(PORTABLE_PHASES) - 1)
        checkpoint = None
        if for_native_too and not any(x.is_portable for x in saturation.terms.applications):
            checkpoint = saturation.checkpoint().copy()
        saturation.run_portable(rulebook.rules, profile)
        return replace(saturation.result(bodies), checkpoint=checkpoint)


@dataclass(frozen=True)
class NativeSearch:
    rulebook: RuleBook
    target: Target
    precision: DType = DType.F32
    budget: Budget = DEFAULT_BUDGET
    typical: Estimate = NO_ESTIMATE
    narrowing: Narrowing | None = None

    @collector_paused()
    def saturate(self, graph: Graph, start: Checkpoint | None = None) -> Saturated:
        """`start` takes the place of the algebra phase, if it is one of `graph`."""
        rules = _without_portable(self.rulebook).rules
        bodies = {body: self.saturate(body) for body in _bodies(graph)}
        start = start and start.for_graph(graph)
        if start is None:
            with self._opened(graph) as saturation:
                saturation.run(_ALGEBRA, rules, later_phases=3)
                start = saturation.checkpoint()
        self._narrow(start, rules, _LAYOUT)
        with self._opened(graph, start) as saturation:
            saturation.run(_LAYOUT, rules, self.target, self.precision, later_phases=2)
            saturation.run(_KERNELS, rules, self.target, self.precision, later_phases=1)
            start = saturation.checkpoint()
        self._narrow(start, rules, _FUSION)
        with self._opened(graph, start) as saturation:
            saturation.run(_FUSION, rules, self.target, self.precision)
            return saturation.result(bodies)

    def _opened(self, graph: Graph, start: Checkpoint | None = None) -> closing[Saturation]:
        """A new e-graph, which lacks the terms that have been set aside."""
        return closing(Saturation(graph, self.rulebook, self.budget, self.typical, start))

    def _narrow(self, start: Checkpoint, rules: Sequence[Rule], phase: str) -> None:
        """Sets aside what the phases from `phase` on can do without."""
        later = PHASES[PHASES.index(phase) :]
        rules = [rule for rule in rules if not rule.phases.isdisjoint(later)]
        if self.narrowing and all(rule.is_builtin for rule in rules):  # a user's may match any form
            start.terms.put_aside(self.narrowing(start, _named_in_rows(start.terms, rules)))


def _bodies(graph: Graph) -> list[Graph]:
    return list(dict.fromkeys(x for node in graph.nodes() for x in bodies_of(node).values()))


def _without_portable(rulebook: RuleBook) -> RuleBook:
    return rulebook.only(rule for rule in rulebook.rules if not rule.is_portable)


def _named_in_rows(terms: Terms, rules: Sequence[Rule]) -> list[Node]:
    """The tensors in the rows that `rules` read."""
    read = {atom.table for rule in rules for atom in rule.query.atoms}
    rows = (row for row, _ in terms.rows if row.relation in read)
    return [x for row in rows for x in row.values if isinstance(x, Node)]
