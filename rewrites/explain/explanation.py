"""Says which rules a result uses, and why it does not use the others."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from satura.ir.cost import CostModel
from satura.ir.errors import OptionError
from satura.ir.graph import Graph, Node, Op
from satura.ir.text import op_text
from satura.rewrites.engine.budget import DEFAULT_BUDGET, Budget
from satura.rewrites.engine.saturation import Saturated
from satura.rewrites.engine.statistics import ILL_TYPED, RuleStatistics
from satura.rewrites.engine.terms import Application
from satura.rewrites.explain.partial import PartialMatches
from satura.rewrites.extraction.extract import extraction_of, select
from satura.rewrites.extraction.forcing import cheapest_using
from satura.rewrites.extraction.problem import Option
from satura.rewrites.language.declarations import Operator
from satura.rewrites.language.rule import PORTABLE_PHASES, Rule
from satura.rewrites.language.rulebook import RuleBook
from satura.rewrites.language.syntax import suggestion

Status = Literal["used", "not chosen", "refused", "ill-typed", "no match", "not run"]
_PLACES_SHOWN = 5


@dataclass(frozen=True)
class NodeCost:
    op: str
    type: str
    origins: tuple[str, ...]
    #: Predicted, without its operands.
    microseconds: float


@dataclass(frozen=True)
class RuleExplanation:
    name: str
    file: str
    line: int
    status: Status
    matches: int
    #: One sentence that says why.
    reason: str
    #: The first few ONNX nodes at which it applied.
    nodes: tuple[str, ...]
    #: The predicted microseconds of the result, and of the cheapest graph found that has a form
    #: from this rule. The second is known only where the costs were compared.
    cost: float
    cost_with_rule: float | None = None
    #: The nodes in which those two graphs differ, operands first.
    only_in_result: tuple[NodeCost, ...] = ()
    only_with_rule: tuple[NodeCost, ...] = ()


class _Rival(NamedTuple):
    """The last fields of a RuleExplanation."""

    cost: float | None = None
    only_in_result: tuple[NodeCost, ...] = ()
    only_with_rule: tuple[NodeCost, ...] = ()


def nodes_named(graph: Graph, name: str) -> list[Node]:
    """The values that an ONNX node was imported as."""
    found = [node for node in graph.nodes() if name in graph.origins.get(node, ())]
    if not found:
        hint = suggestion(name, {other for names in graph.origins.values() for other in names})
        raise OptionError(f"no node named {name!r} is left after constant folding{hint}")
    return found


class Explainer:
    """Extracts once, and then answers questions about that result."""

    def __init__(
        self,
        saturated: Saturated,
        rulebook: RuleBook,
        cost_model: CostModel,
        budget: Budget = DEFAULT_BUDGET,
    ) -> None:
        self.saturated = saturated
        self.rulebook = rulebook
        self.selection = select(saturated, cost_model, budget)
        self.extraction, self._steps = extraction_of(saturated, self.selection)
        self._priced = self.selection.whole
        self._equations = saturated.terms.equations[: saturated.equation_count]

    def overview(self) -> list[RuleExplanation]:
        """Every loaded rule, without the comparison of costs, which takes a search for each."""
        return [self._explain(rule, None, compare=False) for rule in self.rulebook.loaded]

    def rules(self, name: str, node: str | None = None) -> list[RuleExplanation]:
        """The rules that `name` selects, in the whole graph or at one ONNX node."""
        groups = None if node is None else self._groups_of(node)
        return [
            self._explain(rule, groups, compare=True, hints=True)
            for rule in self.rulebook.named(name)
        ]

    def node(self, name: str) -> list[RuleExplanation]:
        """The rules whose pattern matched at an ONNX node."""
        groups = self._groups_of(name)
        found = (self._explain(rule, groups, compare=True) for rule in self.rulebook.rules)
        return [x for x in found if x.status not in ("no match", "not run")]

    def _explain(
        self, rule: Rule, groups: set[int] | None, compare: bool, hints: bool = False
    ) -> RuleExplanation:
        terms = self.saturated.terms
        statistics = self.saturated.statistics.rules.get(rule.name, RuleStatistics())
        applications = [x for x in terms.applications.get(rule, ()) if self._is_at(x, groups)]
        if groups is None:
            matches, refusals = statistics.matches, statistics.refusals
            is_used = rule.name in self.extraction.rules_used
        else:
            refused = terms.refusals.get(rule, ())
            matches = len(applications)
            refusals = Counter(why for x, why in refused if self._is_at(x, groups))
            is_used = any(id(x) in self._steps for x in applications)

        status: Status
        rival = _Rival()
        if why := self._why_not_run(rule):
            status, reason = "not run", why
        elif is_used:
            status, reason = "used", "the result rests on it"
        elif matches:
            status, reason = "not chosen", "the result does not need it"
            if compare:
                rival, reason = self._compare(applications)
        elif ILL_TYPED in refusals:
            status, reason = "ill-typed", f"its result was ill-typed: {statistics.drop_reason}"
        elif refusals:
            counts = "; ".join(f"{count} by {why}" for why, count in refusals.most_common())
            status, reason = "refused", f"its pattern matched, but each match was refused: {counts}"
        else:
            status, reason = "no match", "its pattern does not occur"
            if hints and (nearest := self._nearest(rule, groups)):
                reason += f"; {nearest}"
        if statistics.exhausted:
            reason += "; it was stopped for growing the e-graph beyond its share of the budget"
        elif statistics.unfinished:
            reason += "; it was still growing the e-graph when the search ended"
        about = rule.name, rule.file, rule.line, status, matches, reason
        return RuleExplanation(*about, self._places(applications), self.extraction.cost, *rival)

    def _nearest(self, rule: Rule, groups: set[int] | None) -> str | None:
        return self._partial_matches.nearest(
            rule, lambda x: groups is None or self._group_of(x) in groups
        )

    @cached_property
    def _partial_matches(self) -> PartialMatches:
        return PartialMatches(self.saturated)

    def _why_not_run(self, rule: Rule) -> str | None:
        book = self.rulebook
        if not book.allows(rule):
            return f"it needs math={rule.math}, and math is {book.math}"
        if rule not in book.rules:
            return "it is disabled"
        phases = {phase.name for phase in self.saturated.statistics.phases}
        if rule.is_portable and PORTABLE_PHASES[-1] not in phases:
            return "it is for portable models only"
        if rule.phases.isdisjoint(phases):
            return (
                "it is for native code only" if rule.is_native else "it needs a profile with limits"
            )
        if rule.is_builtin and rule.needs and rule.name not in self.saturated.statistics.rules:
            return f"it needs its pattern, and a profile with {', '.join(sorted(rule.needs))}"
        return None

    def _compare(self, applications: list[Application]) -> tuple[_Rival, str]:
        priced, cost = self._priced, self.extraction.cost
        forms = self._forms_from(applications)
        if not forms:
            return _Rival(), "it added no form that the graph did not have without it"
        labels = {at for at, candidate in enumerate(priced.candidates) if candidate.term in forms}
        best = priced.problem.needed(self.selection.best.choice)
        if (choice := cheapest_using(priced.whole, best, labels)) is None:
            return _Rival(math.inf), "no output can be computed from its forms, in this back end"
        other = priced.price(choice)
        verdict = "costlier" if other > cost * (1 + 1e-9) else "no real gain"
        forced = priced.problem.needed(choice)
        return (
            _Rival(other, self._costs(best, forced), self._costs(forced, best)),
            f"{verdict}: the best graph found with it costs {other:.6g} us, not {cost:.6g}",
        )

    def _costs(self, options: list[Option], others: list[Option]) -> tuple[NodeCost, ...]:
        """Of the options that are not among `others`."""
        terms, origins = self.saturated.terms, self.saturated.graph.origins
        groups, shared = self._priced.problem.groups, {x.label for x in others}
        places = {
            self._group_of(x): origins[x] for x in self.saturated.graph.nodes() if x in origins
        }
        return tuple(
            NodeCost(
                op_text(form.op) if form.operands else "a constant",
                str(terms.nodes[option.owner].type),
                places.get(groups[option.owner], ()),
                form.price,
            )
            for option in options
            if option.label not in shared and (form := self._priced.candidates[option.label])
        )

    def _forms_from(self, applications: list[Application]) -> set[int]:
        """The terms that these applications added to classes, and those made from them."""
        nodes, numbers = self.saturated.terms.nodes, self.saturated.terms.numbers
        first: dict[tuple[Op, tuple[int, ...]], int] = {}
        for term, node in enumerate(nodes[: len(self.saturated.representatives)]):
            first.setdefault(self._enode(node.op, node.inputs), term)
        own = set(map(id, applications))
        forms: set[int] = set()
        for left, right, reason in self._equations:
            if reason is None:
                continue
            matched = (first.get(self._enode(*enode)) for enode in reason.enodes())
            if id(reason) in own or not forms.isdisjoint(matched):
                known = {numbers[x] for x in reason.values if isinstance(x, Node)}
                forms.update(t for t in {left, right} - known if t >= self.saturated.terms.imported)
        return forms

    def _enode(self, op: Op, operands: Iterable[Node]) -> tuple[Op, tuple[int, ...]]:
        return op, tuple(map(self.saturated.class_of, operands))

    def _group_of(self, node: Node) -> int:
        return self._priced.problem.groups[self._priced.class_of(node)]

    def _groups_of(self, name: str) -> set[int]:
        return set(map(self._group_of, nodes_named(self.saturated.graph, name)))

    def _is_at(self, application: Application, groups: set[int] | None) -> bool:
        sites = _sites(application)
        numbers, count = self.saturated.terms.numbers, len(self.saturated.representatives)
        if any(numbers[x] >= count for x in sites):
            return False  # it belongs to the native phases, which came after this e-graph
        return groups is None or any(self._group_of(x) in groups for x in sites)

    def _places(self, applications: list[Application]) -> tuple[str, ...]:
        origins = self.saturated.graph.origins
        names = (name for x in applications for at in _sites(x) for name in origins.get(at, ()))
        return tuple(dict.fromkeys(names))[:_PLACES_SHOWN]


def _sites(application: Application) -> list[Node]:
    """The classes of the e-nodes that it matched or, if none, of the rows."""
    rule, values = application
    results = [atom.result for atom in rule.query.atoms if isinstance(atom.table, Operator)]
    sites = [values[result] for result in reversed(results) if result is not None]
    return sites or [x for x in values if isinstance(x, Node)]
