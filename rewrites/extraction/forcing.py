"""Answers "what would it cost to use one of these options?" with a real choice that does."""

from __future__ import annotations

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Collection

from satura.rewrites.engine.budget import Budget
from satura.rewrites.extraction.greedy import Greedy, count_readers
from satura.rewrites.extraction.improvement import improved
from satura.rewrites.extraction.problem import Choice, Option, Problem
from satura.rewrites.extraction.pruning import pruned
from satura.rewrites.extraction.solver import solve


def cheapest_using(whole: Problem, best: list[Option], labels: Collection[int]) -> Choice | None:
    """A choice near `best` that needs an option with one of `labels`; None if none is found."""
    problem = pruned(whole, keep=labels)
    path = _least_regret_path(problem, best, labels)
    options = list(problem.options)
    for option in path:
        options[option.owner] = [option]
    forced = pruned(dataclasses.replace(problem, options=options))
    if not path or not all(forced.options[root] for root in forced.roots):
        return None
    kept = [option for option in best if option in forced.options[option.owner]]
    nearby = improved(forced, Greedy.around(forced, kept).choice)
    afresh = solve(forced, count_readers(forced, best), Budget(ilp_nodes=0)).choice
    return min(nearby, afresh, key=forced.total)


def _least_regret_path(
    problem: Problem, best: list[Option], labels: Collection[int]
) -> list[Option]:
    """Options from a root down to one with a wanted label, each reading the class of the next."""
    greedy, kept = Greedy.around(problem, best), set(best)

    def step(option: Option) -> float:
        return 0.0 if option in kept else greedy.regret(option) + option.cost

    readers: dict[int, list[Option]] = defaultdict(list)
    ready: list[tuple[float, Option, int]] = []
    for option in (
        o for members in problem.components for c in members for o in problem.options[c]
    ):
        for k in set(option.operands):
            readers[k].append(option)
        if option.label in labels:
            ready.append((step(option), option, -1))
    heapq.heapify(ready)
    steps: dict[int, tuple[Option, int]] = {}
    while ready:
        regret, option, below = heapq.heappop(ready)
        if (c := option.owner) in steps:
            continue
        steps[c] = option, below
        if c in problem.roots:
            path = []
            while c >= 0:
                option, c = steps[c]
                path.append(option)
            return path
        for reader in readers[c]:
            heapq.heappush(ready, (regret + step(reader), reader, c))
    return []
