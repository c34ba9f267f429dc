"""Runs a phase's rules on a graph, until nothing is new or a budget is spent."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.estimates import NO_ESTIMATE, Estimate
from satura.ir.graph import Graph, Node
from satura.ir.ops.named import NotDefined
from satura.ir.profile import Profile
from satura.ir.target import Target
from satura.rewrites.engine.budget import DEFAULT_BUDGET, Budget
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.rewrites.engine.egraph import EGraph, Numbers
from satura.rewrites.engine.statistics import (
    ILL_TYPED,
    PhaseStatistics,
    RuleStatistics,
    Statistics,
    Stop,
)
from satura.rewrites.engine.terms import ENTRIES, Application, Terms
from satura.rewrites.engine.views import Views
from satura.rewrites.helpers.chains import chain_positions
from satura.rewrites.helpers.registry import Context
from satura.rewrites.helpers.uses import Uses
from satura.rewrites.language.expressions import UNDEFINED
from satura.rewrites.language.patterns import Query
from satura.rewrites.language.rule import PORTABLE_PHASES, Outcome, Rule
from satura.rewrites.language.rulebook import RuleBook

#: A pattern may match this many times per node of the phase's allowance.
_MATCHES_PER_NODE = 8
#: Rules that feed each other take turns, so each may rest for a few iterations.
_RECENT_ITERATIONS = 3


@dataclass(frozen=True, eq=False)
class Saturated:
    graph: Graph
    #: The log may have grown since; only its first `len(representatives)` terms belong here.
    terms: Terms
    #: The e-class of each term, named by the number of one of its terms.
    representatives: Sequence[int]
    equation_count: int
    row_count: int
    #: The same for each body of an If or a Loop.
    bodies: Mapping[Graph, Saturated]
    #: Those of this graph and its bodies together.
    statistics: Statistics
    #: Where native code can start from, with the same rules and budget, if that was asked for.
    checkpoint: Checkpoint | None = None

    def class_of(self, node: Node) -> int:
        return self.representatives[self.terms.numbers[node]]


def bodies_of(node: Node) -> dict[str, Graph]:
    """The graphs that an If or a Loop holds, by the names of their fields."""
    return {name: value for name, value in vars(node.op).items() if isinstance(value, Graph)}


class Saturation:
    """An e-graph at work. Use it, and close it, on the thread that made it."""

    def __init__(
        self,
        graph: Graph,
        rulebook: RuleBook,
        budget: Budget = DEFAULT_BUDGET,
        typical: Estimate = NO_ESTIMATE,
        start: Checkpoint | None = None,
    ) -> None:
        self.graph = graph
        self.budget = budget
        self.terms = start.terms if start else Terms(graph)
        self.egraph = EGraph(self.terms, start.representatives if start else ())
        self.rules: dict[str, RuleStatistics] = dict(start.rules) if start else {}
        self._phases: list[PhaseStatistics] = list(start.phases) if start else []
        #: When the clock ends the last phase, and the present one.
        spent = sum(phase.seconds for phase in self._phases)
        self._end = self._deadline = time.monotonic() + budget.seconds - spent
        self._definitions = rulebook.definitions
        #: Whether the ONNX operators that rules write get their expansions.
        self._defines = True
        self._applied: set[tuple[Rule, Numbers]] = set()

        for row in rulebook.rows:
            self.terms.add_row(row, None)
        readers = Counter([*graph.roots, *(x for node in graph.nodes() for x in set(node.inputs))])
        self._uses = start.uses if start else Uses(graph)
        self.context = Context(
            self.terms.constants,
            readers,
            self.terms.numbers,
            typical=typical,
            uses=self._uses,
            positions=chain_positions(graph, readers),
        )

    def close(self) -> None:
        self.egraph.close()

    def run(
        self,
        phase: str,
        rules: Sequence[Rule],
        target: Target | None = None,
        precision: DType | None = None,
        later_phases: int = 0,
    ) -> None:
        """Runs those of `rules` that belong to `phase`, and leaves time for the later phases."""
        self.context = dataclasses.replace(self.context, target=target, precision=precision)
        start = time.monotonic()
        self._deadline = start + (self._end - start) / (1 + later_phases)
        # Where two rules find the same thing, the first has the credit, and that is the user's.
        ordered = sorted(rules, key=lambda rule: rule.is_builtin)
        iterations, stop = self._iterate([rule for rule in ordered if phase in rule.phases])
        seconds = time.monotonic() - start
        self._phases.append(PhaseStatistics(phase, iterations, stop, seconds))

    def checkpoint(self) -> Checkpoint:
        """It shares this search's state."""
        classes, phases = self.egraph.representatives(), tuple(self._phases)
        return Checkpoint(self.graph, self.terms, classes, self._uses, self.rules, phases)

    def run_portable(self, rules: Sequence[Rule], profile: Profile) -> None:
        """The phases after the first. A built-in rule writes a vendor's operator only if listed."""
        _, legalization, export = PORTABLE_PHASES
        rules = [x for x in rules if not x.is_builtin or x.needs <= profile.operators]
        self.context = dataclasses.replace(self.context, profile=profile)
        if profile.is_limited:
            self.run(legalization, rules, later_phases=1)
        self._defines = False
        self.run(export, rules)
        self._defines = True
        self.context = dataclasses.replace(self.context, profile=None)

    def views_for(self, queries: Sequence[Query]) -> Views:
        return Views(queries, self._definitions)

    def show(self, views: Views) -> None:
        """Lets patterns see the ONNX nodes that have been added."""
        for node, view in views.new(self.terms.nodes):
            self._uses.note(view, node, node.inputs)
            self.terms.equate(node, view, None)

    def result(self, bodies: Mapping[Graph, Saturated]) -> Saturated:
        terms, representatives = self.terms, self.egraph.representatives()
        enodes = {
            (node.op, *[representatives[terms.numbers[x]] for x in node.inputs])
            for node in terms.nodes
        }
        own = Statistics(len(enodes), len(set(representatives)), tuple(self._phases), self.rules)
        statistics = Statistics.total([own, *(body.statistics for body in bodies.values())])
        counts = len(terms.equations), len(terms.rows)
        return Saturated(self.graph, terms, representatives, *counts, bodies, statistics)

    def _iterate(self, rules: list[Rule]) -> tuple[int, Stop]:
        terms = self.terms
        allowance = self.budget.nodes_for(len(terms.nodes))
        ceiling = self._size() + allowance
        seen: dict[Query, set[Numbers]] = {}
        spent: Counter[Rule] = Counter()
        last_growth: dict[str, int] = {}
        stop: Stop = "saturated"
        views = self.views_for([rule.query for rule in rules])
        self.egraph.search_for(rule.query for rule in rules)
        for iteration in range(1, self.budget.iterations + 1):
            self.show(views)
            before = self._size(), len(terms.equations)
            matches = self._unseen_matches(seen, _MATCHES_PER_NODE * max(allowance, 1000))
            for rule in [rule for rule in rules if rule.query in matches]:
                # A rule may take half of what the others have left, so none can starve the rest.
                size = self._size()
                share = (ceiling - size + spent[rule]) // 2 - spent[rule]
                is_within_limits = self._apply_all(rule, matches[rule.query], size + share)
                if added := self._size() - size:
                    spent[rule] += added
                    self.rules[rule.name].added += added
                    last_growth[rule.name] = iteration
                if time.monotonic() > self._deadline:
                    self._note_unfinished(last_growth, iteration)
                    return iteration, "time limit"
                if not is_within_limits:
                    stop, self.rules[rule.name].exhausted = "node limit", True
                    rules.remove(rule)
            if None in matches.values():
                self.egraph.search_for(rule.query for rule in rules)
            elif before == (self._size(), len(terms.equations)):
                return iteration, stop
        self._note_unfinished(last_growth, self.budget.iterations)
        return self.budget.iterations, "iteration limit"

    def _note_unfinished(self, last_growth: Mapping[str, int], iteration: int) -> None:
        for name, last in last_growth.items():
            self.rules[name].unfinished |= iteration - last < _RECENT_ITERATIONS

    def _unseen_matches(
        self, seen: dict[Query, set[Numbers]], limit: int
    ) -> dict[Query, dict[Numbers, list[Any]] | None]:
        """Each query's new matches with their values, or None once it has matched too often."""
        result: dict[Query, dict[Numbers, list[Any]] | None] = {}
        for query, matches in self.egraph.new_matches(limit).items():
            known = seen.setdefault(query, set())
            if matches is None or len(known) > limit:
                result[query] = None
            else:
                result[query] = {m: self.egraph.values(query, m) for m in matches if m not in known}
                known.update(matches)
        return result

    def _apply_all(
        self, rule: Rule, matches: Mapping[Numbers, list[Any]] | None, ceiling: int
    ) -> bool:
        """Applies `rule` to each match, and tells whether that stayed within its limits."""
        statistics = self.rules.setdefault(rule.name, RuleStatistics())
        for numbers, values in (matches or {}).items():
            if (rule, numbers) in self._applied:
                continue
            statistics.candidates += 1
            application = Application(rule, values)
            outcome = self._outcome(application, statistics)
            if isinstance(outcome, str):
                statistics.refusals[outcome] += 1
                self.terms.refusals.setdefault(rule, []).append((application, outcome))
                continue
            if self._size() >= ceiling or time.monotonic() > self._deadline:
                return False
            statistics.matches += 1
            self._applied.add((rule, numbers))
            self._commit(outcome, application)
        return matches is not None

    def _outcome(self, application: Application, statistics: RuleStatistics) -> Outcome | str:
        """What a match asks for, or why it is refused."""
        rule = application.rule
        match = rule.match(application.values, self.context)
        if guard := rule.failing_guard(match):
            return guard.text
        try:
            outcome = rule.outcome(match)
            self._check(outcome)
        except UNDEFINED:
            return "a function in its result that has no value"
        except InvalidIRError as error:
            statistics.dropped += 1
            statistics.drop_reason = statistics.drop_reason or str(error)
            return ILL_TYPED
        return outcome

    def _check(self, outcome: Outcome) -> None:
        is_fused = self.terms.is_fused
        for left, right in outcome.unions:
            if left.type != right.type:
                raise InvalidIRError(f"{left.type} cannot equal {right.type}")
            if is_fused(left) != is_fused(right):
                raise InvalidIRError("a value inside a kernel cannot equal a stored one")
            for side in left, right:
                if isinstance(side.op, ENTRIES) and is_fused(side.inputs[0]):
                    raise InvalidIRError(f"{side.op.name} takes a stored value")

    def _commit(self, outcome: Outcome, application: Application) -> None:
        self.terms.applications.setdefault(application.rule, []).append(application)
        matched = [x for x in application.values if isinstance(x, Node)]
        known = len(self.terms.nodes)
        for node in outcome.nodes() if self.terms.set_aside else ():
            self.terms.recall(node, matched)
        for left, right in outcome.unions:
            self._uses.note(right, left, matched)
            self._uses.note(left, right, matched)
            self.terms.equate(left, right, application)
        for row in outcome.rows:
            for node in row.values:
                if isinstance(node, Node) and node not in self.terms.numbers:
                    self._uses.note(node, None, matched)
            self.terms.add_row(row, application)
        for node in outcome.terms:
            if node not in self.terms.numbers:
                self._uses.note(node, None, matched)
                self.terms.requests.append((self.terms.add(node), application))
        if self._defines:
            self._define(self.terms.nodes[known:])

    def _define(self, terms: Sequence[Node]) -> None:
        """An ONNX operator that a rule wrote equals its definition, for back ends without it."""
        for node in terms:
            op = node.op
            if not isinstance(op, ops.OnnxCall) or op.definition.is_opaque:
                continue
            with contextlib.suppress(NotDefined, InvalidIRError):
                results = op.definition.expand(op.header, node.inputs)
                for at, result in enumerate(results):
                    value = ops.Result(at)(node) if results[1:] else node
                    if value.type == result.type and not self.terms.is_fused(result):
                        self._uses.note(result, value, node.inputs)
                        self.terms.equate(value, result, None)

    def _size(self) -> int:
        return len(self.terms.nodes) + len(self.terms.rows)
