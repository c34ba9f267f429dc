"""Saturates and extracts a graph. With extra rules, a child process does that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from satura._driver.bisection import find_guilty
from satura._driver.isolation import ChildDied, call_in_child
from satura._driver.recipe import Recipe
from satura._verify.verdicts import RejectedRule
from satura.ir.cost import CostModel
from satura.ir.graph import Graph
from satura.lowering import with_shallow_kernels
from satura.rewrites import Budget, Extraction, Saturated, extract, saturate
from satura.rewrites.engine.statistics import Statistics

T = TypeVar("T")

#: A child's processor time: ten times what built-in rules take. A larger budget scales it up.
_CHILD_SECONDS = 40
_CHILD_SECONDS_PER_NODE = 0.03


@dataclass(frozen=True)
class Rewritten:
    extraction: Extraction
    statistics: Statistics
    #: Extra rules that killed the child, and were left out.
    rejected: tuple[RejectedRule, ...] = ()

    @property
    def graph(self) -> Graph:
        return self.extraction.graph


def rewrite(graph: Graph, cost_model: CostModel, recipe: Recipe, native: bool) -> Rewritten:
    """The cheapest form of `graph`. `native` adds the phases for layout, kernels and fusion."""
    attempt = partial(contained, _search, graph, cost_model, native)
    rejected: list[RejectedRule] = []
    while True:
        try:
            return dataclasses.replace(attempt(recipe=recipe), rejected=tuple(rejected))
        except ChildDied as death:
            guilty = find_guilty(recipe.extra_rules, partial(_dies_without, attempt, recipe))
            assert guilty, "no child is used without extra rules"
            rejected.append(RejectedRule(rule=guilty, reason=f"it {death}"))
            recipe = recipe.without([guilty])


def contained(function: Callable[..., T], graph: Graph, *arguments: object, recipe: Recipe) -> T:
    """`function(graph, *arguments, recipe)`, in a child process if any extra rule is enabled."""
    if not recipe.extra_rules:
        return function(graph, *arguments, recipe)
    usual = _CHILD_SECONDS + _CHILD_SECONDS_PER_NODE * len(graph.nodes())
    seconds = usual * max(1, recipe.budget.seconds / Budget().seconds)
    return call_in_child(function, graph, *arguments, recipe, seconds=seconds)


def saturate_by(recipe: Recipe, graph: Graph, native: bool) -> Saturated:
    target = recipe.target if native else None
    return saturate(graph, recipe.rulebook, target, recipe.precision, recipe.budget)


def _search(graph: Graph, cost_model: CostModel, native: bool, recipe: Recipe) -> Rewritten:
    saturated = saturate_by(recipe, graph, native)
    extraction = extract(saturated, cost_model, recipe.budget)
    if native:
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
