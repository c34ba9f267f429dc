"""From a saturated e-graph to one graph, with its cost and the rules that it rests on."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from satura._collector import collector_paused
from satura.ir import ops
from satura.ir.cost import CostModel
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Op
from satura.ir.sizes import all_conditions
from satura.rewrites.engine.budget import DEFAULT_BUDGET, GREEDY, Budget
from satura.rewrites.engine.saturation import Saturated, bodies_of
from satura.rewrites.engine.terms import Application
from satura.rewrites.extraction.origins import carried_origins
from satura.rewrites.extraction.pricing import PricedGraph, Prices
from satura.rewrites.extraction.problem import Choice
from satura.rewrites.extraction.provenance import Proofs
from satura.rewrites.extraction.solver import Method, Solved, solve
from satura.rewrites.extraction.weights import NOTHING_STORED, Stored


@dataclass(frozen=True)
class Extraction:
    #: Constant expressions that were chosen for folding are `ops.Folded` leaves.
    graph: Graph
    #: In predicted microseconds, and never more than `input_cost`.
    cost: float
    #: Without any rule; infinite if the back end cannot emit the input as it is.
    input_cost: float
    #: The share of `cost` that a better choice might still save; None if that is not known.
    gap: float | None
    method: Method
    #: The rules in the proof that `graph` equals the input, bodies included.
    rules_used: frozenset[str]
    #: The parts of `cost` and `input_cost` that are for keeping constants, and not for running.
    storage_cost: float = 0.0
    input_storage_cost: float = 0.0
    #: Why a greedy choice stands in for the integer program's, here or in a body.
    failures: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Selection:
    """The solved problems from which an Extraction is made."""

    whole: PricedGraph
    best: Solved
    #: The input alone, with the choice among its spellings; None if it cannot be emitted.
    given: tuple[PricedGraph, Choice] | None
    bodies: Mapping[Graph, Extraction]


@collector_paused()
def extract(
    saturated: Saturated, cost_model: CostModel, budget: Budget = DEFAULT_BUDGET
) -> Extraction:
    """The cheapest graph found. Raises UnsupportedError if every form has an infinite price."""
    return extraction_of(saturated, select(saturated, cost_model, budget))[0]


def select(
    saturated: Saturated, cost_model: CostModel, budget: Budget, stored: Stored = NOTHING_STORED
) -> Selection:
    graph, terms = saturated.graph, saturated.terms
    bodies = _extract_bodies(saturated, cost_model, budget, stored)
    prices = Prices(cost_model, _rebuilt(graph, bodies), stored)
    whole = PricedGraph(graph, terms, saturated.representatives, prices, terms.set_aside)
    if not whole.is_feasible:
        raise whole.infeasibility()
    best = solve(whole.problem, whole.input_readers(), budget)
    given = PricedGraph(graph, terms, _input_classes(saturated), prices)
    if not given.is_feasible:
        return Selection(whole, best, None, bodies)
    unchanged = solve(given.problem, given.input_readers(), GREEDY).choice
    return Selection(whole, best, (given, unchanged), bodies)


def extraction_of(
    saturated: Saturated, selection: Selection
) -> tuple[Extraction, dict[int, Application]]:
    """With the applications that it rests on, outside its bodies."""
    graph, best = saturated.graph, selection.best
    priced, choice = selection.whole, best.choice
    cost, input_cost = priced.price(choice), math.inf
    if selection.given:
        input_cost = selection.given[0].price(selection.given[1])
        if input_cost < cost:
            (priced, choice), cost = selection.given, input_cost

    built = priced.nodes(choice)
    result = graph.rebuilt(
        lambda node: built[priced.class_of(node)], carried_origins(priced, built)
    )
    # What the input needed of its sizes holds for the result too, whichever nodes are left.
    result = dataclasses.replace(result, conditions=all_conditions(graph))
    steps = _proof_steps(saturated, priced, choice)
    used = {application.rule.name for application in steps.values()}
    kept = {body for node in built.values() for body in bodies_of(node).values()}
    used.update(*(body.rules_used for body in selection.bodies.values() if body.graph in kept))
    gap = None
    if best.bound is not None:
        total = priced.problem.total(choice)
        gap = round(1 - min(best.bound / total, 1), 6) if total else 0.0
    given = selection.given
    storage = priced.storage_price(choice), given[0].storage_price(given[1]) if given else 0.0
    failures = frozenset([best.failure] if best.failure else [])
    failures = failures.union(*(body.failures for body in selection.bodies.values()))
    method, rules = best.method, frozenset(used)
    return Extraction(result, cost, input_cost, gap, method, rules, *storage, failures), steps


def _extract_bodies(
    saturated: Saturated, cost_model: CostModel, budget: Budget, stored: Stored
) -> dict[Graph, Extraction]:
    """The dearer branch of an If gives way to the other in how their common weights are packed.

    The cheaper one has fewer rows as a rule, and so only the kernels that serve any number.
    """
    found = {
        body: _extract_body(x, cost_model, budget, stored) for body, x in saturated.bodies.items()
    }
    for node in saturated.graph.nodes() if found else ():
        if isinstance(node.op, ops.If):
            cheap, dear = sorted((node.op.then, node.op.otherwise), key=lambda x: found[x].cost)
            kept = Stored(stored.expressions | Stored.by(found[cheap].graph).expressions)
            if any(map(kept.would_repeat, Stored.by(found[dear].graph).expressions)):
                found[dear] = _extract_body(saturated.bodies[dear], cost_model, budget, kept)
    return found


def _extract_body(
    saturated: Saturated, cost_model: CostModel, budget: Budget, stored: Stored
) -> Extraction:
    """A body that cannot be emitted stays as it is: its If or Loop may have another form."""
    try:
        return extraction_of(saturated, select(saturated, cost_model, budget, stored))[0]
    except UnsupportedError:
        return Extraction(saturated.graph, math.inf, math.inf, None, "only choice", frozenset())


def _rebuilt(graph: Graph, bodies: Mapping[Graph, Extraction]) -> dict[Op, Op]:
    """Each If and Loop, with its bodies replaced by their extractions."""
    result = {}
    for node in graph.nodes() if bodies else ():
        if fields := {name: bodies[body].graph for name, body in bodies_of(node).items()}:
            op: Any = node.op
            result[op] = dataclasses.replace(op, **fields)
    return result


def _input_classes(saturated: Saturated) -> list[int]:
    """The classes of the input's terms, where each equals only its own spellings."""
    numbers, classes = saturated.terms.numbers, list(range(saturated.terms.imported))
    for node in saturated.graph.nodes_with_spellings():
        for spelling in saturated.graph.spellings.get(node, ()):
            if numbers[spelling] > numbers[node]:
                classes[numbers[spelling]] = classes[numbers[node]]
    return classes


def _proof_steps(
    saturated: Saturated, priced: PricedGraph, choice: Choice
) -> dict[int, Application]:
    if not any(rule.matches for rule in saturated.statistics.rules.values()):
        return {}
    proofs, nodes, numbers = Proofs(saturated), saturated.terms.nodes, saturated.terms.numbers
    built: dict[int, int] = {}
    for option in priced.problem.needed(choice):
        candidate = priced.candidates[option.label]
        if isinstance(candidate.op, ops.Const | ops.Folded):
            built[option.owner] = candidate.term
        else:
            op = nodes[candidate.term].op
            built[option.owner] = proofs.add(op, [built[k] for k in candidate.operands])
    outputs = saturated.graph.roots
    return proofs.steps((numbers[x], built[priced.class_of(x)]) for x in outputs)
