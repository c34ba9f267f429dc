"""A choice in linear time: the cheapest option of each class, operands first."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from satura.rewrites.extraction.problem import Choice, Option, Problem


def count_readers(problem: Problem, options: Iterable[Option]) -> Counter[int]:
    """For each group, how many other groups read it when `options` are chosen."""
    groups = problem.groups
    pairs = {(groups[k], groups[option.owner]) for option in options for k in option.operands}
    pairs.update((groups[root], -1) for root in problem.roots)
    return Counter(read for read, reader in pairs if read != reader)


def greedy(
    problem: Problem, readers: Mapping[int, int], preferred: Mapping[int, Option] | None = None
) -> Choice:
    """An acyclic choice for every class. It takes each `preferred` option that makes no cycle.

    Summing operands' costs as over a tree would count shared work again at each reader. So a tensor
    that is expected to have several `readers` is taken as paid for, and they share only what their
    variant of it costs beyond the cheapest.
    """
    preferred = preferred or {}
    choice: Choice = [None] * len(problem.options)
    groups, fused = problem.groups, problem.fused
    #: What a class costs in all, and what a reader in another group is charged for it.
    costs = [math.inf] * len(choice)
    charges = [math.inf] * len(choice)
    cheapest: dict[int, float] = {}

    def entry(option: Option) -> tuple[bool, float, Option]:
        cost, group = option.cost, groups[option.owner]
        for k in option.operands:
            cost += costs[k] if groups[k] == group else charges[k]
        return preferred.get(option.owner, option) is not option, cost, option

    def settle(option: Option, cost: float) -> None:
        c, group = option.owner, groups[option.owner]
        choice[c], costs[c], charges[c] = option, cost, cost
        if not fused[c] and readers.get(group, 0) > 1:
            cheapest[group] = min(cost, cheapest.get(group, math.inf))
            charges[c] = (cost - cheapest[group]) / readers[group]

    for members in problem.components:
        if len(members) == 1:
            if options := problem.options[members[0]]:
                _, cost, option = min(map(entry, options))
                settle(option, cost)
            continue
        # Classes that depend on each other settle cheapest first, which leaves no cycle.
        ready = []
        waiting: dict[int, list[Option]] = defaultdict(list)
        for option in [option for c in members for option in problem.options[c]]:
            unsettled = {k for k in option.operands if choice[k] is None}
            for k in unsettled:
                waiting[k].append(option)
            if not unsettled:
                ready.append(entry(option))
        heapq.heapify(ready)
        while ready:
            _, cost, option = heapq.heappop(ready)
            if choice[option.owner] is None:
                settle(option, cost)
                for reader in waiting[option.owner]:
                    if choice[reader.owner] is None and all(choice[k] for k in reader.operands):
                        heapq.heappush(ready, entry(reader))
    return choice
