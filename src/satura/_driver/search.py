"""Saturates and extracts a graph. With extra rules, or after a fork, a child process does that."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from satura._driver.bisection import find_guilty
from satura._driver.isolation import ChildDied, call_in_child
from satura._driver.recipe import Recipe
from satura._verify.verdicts import RejectedRule
from satura.ir.cost import CostModel
from satura.ir.dtypes import DType
from satura.ir.graph import Graph
from satura.ir.sizes import are_sizes_ordered
from satura.lowering import NativeCost, with_shallow_kernels
from satura.rewrites import Budget, Extraction, Saturated, extract
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.rewrites.engine.phases import NativeSearch, saturate_portable
from satura.rewrites.engine.statistics import Statistics
from satura.rewrites.extraction.detours import detours

T = TypeVar("T")

#: A child's processor time: ten times what built-in rules take. A larger budget scales it up.
_CHILD_SECONDS = 40
_CHILD_SECONDS_PER_NODE = 0.03


#: egglog's threads do not survive a fork, and a search would wait for them for ever.
_has_lost_threads = False


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = "egglog" in sys.modules


os.register_at_fork(after_in_child=_note_fork)


@dataclass(frozen=True)
class Rewritten:
    extraction: Extraction
    statistics: Statistics
    #: Extra rules that killed the child, and were left out.
    rejected: tuple[RejectedRule, ...] = ()
    #: Where another search with the same recipe may start. It never leaves a child process.
    checkpoint: Checkpoint | None = None

    @property
    def graph(self) -> Graph:
        return self.extraction.graph


def rewrite(
    graph: Graph,
    cost_model: CostModel,
    recipe: Recipe,
    start: Checkpoint | None = None,
    for_native_too: bool = False,
) -> Rewritten:
    """The cheapest form of `graph`. A `NativeCost` brings in layouts, kernels and fusion.

    `for_native_too` asks a portable search for the checkpoint that a native one takes as `start`.
    """
    if _is_safe_here(recipe):
        saturated = saturate_by(recipe, graph, cost_model, start, for_native_too)
        found = _cheapest(saturated, cost_model, recipe)
        return dataclasses.replace(found, checkpoint=saturated.checkpoint)
    attempt = partial(contained, _search, graph, cost_model)
    rejected: list[RejectedRule] = []
    while True:
        try:
            return dataclasses.replace(attempt(recipe=recipe), rejected=tuple(rejected))
        except ChildDied as death:
            guilty = find_guilty(recipe.extra_rules, partial(_dies_without, attempt, recipe))
            if guilty is None:
                raise
            rejected.append(RejectedRule(rule=guilty, reason=f"it {death}"))
            recipe = recipe.without([guilty])


def contained(function: Callable[..., T], graph: Graph, *arguments: object, recipe: Recipe) -> T:
    """`function(graph, *arguments, recipe)`, in a child process unless this one is safe to use."""
    if _is_safe_here(recipe):
        return function(graph, *arguments, recipe)
    usual = _CHILD_SECONDS + _CHILD_SECONDS_PER_NODE * len(graph.nodes())
    seconds = usual * max(1, recipe.budget.seconds / Budget().seconds)
    return call_in_child(function, graph, *arguments, recipe, seconds=seconds)


def _is_safe_here(recipe: Recipe) -> bool:
    return not recipe.extra_rules and not _has_lost_threads


def saturate_by(
    recipe: Recipe,
    graph: Graph,
    cost_model: CostModel,
    start: Checkpoint | None = None,
    for_native_too: bool = False,
    keep_detours: bool = False,
) -> Saturated:
    rules, budget = recipe.rulebook, recipe.budget
    if not isinstance(cost_model, NativeCost):
        return saturate_portable(graph, rules, recipe.profile, budget, for_native_too)
    precision, typical = DType(recipe.precision), cost_model.estimates[0]
    narrowing = None if keep_detours else partial(detours, cost_model)
    search = NativeSearch(rules, recipe.target, precision, budget, typical, narrowing)
    return search.saturate(graph, start)


def _search(graph: Graph, cost_model: CostModel, recipe: Recipe) -> Rewritten:
    return _cheapest(saturate_by(recipe, graph, cost_model), cost_model, recipe)


def _cheapest(saturated: Saturated, cost_model: CostModel, recipe: Recipe) -> Rewritten:
    graph = saturated.graph
    extraction = extract(saturated, cost_model, recipe.budget)
    if isinstance(cost_model, NativeCost):
        if not are_sizes_ordered(extraction.graph):
            # The e-graph has no edge from a symbol to its definition, so it could close a circle.
            bare = recipe.without([rule.name for rule in recipe.rulebook.rules])
            extraction = extract(saturate_by(bare, graph, cost_model), cost_model, recipe.budget)
        extraction = dataclasses.replace(extraction, graph=with_shallow_kernels(extraction.graph))
    return Rewritten(extraction, saturated.statistics)


def _dies_without(attempt: Callable[..., Rewritten], recipe: Recipe, names: Sequence[str]) -> bool:
    reduced = recipe.without(names)
    if not reduced.extra_rules:
        return False
    try:
        attempt(recipe=reduced)
    except ChildDied:
        return True
    return False
