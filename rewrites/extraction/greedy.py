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


class Greedy:
    """An acyclic choice for every class. It takes each `preferred` option that makes no cycle.

    Summing operands' costs as over a tree would count shared work again at each reader. So a tensor
    that is expected to have several `readers` is taken as paid for, and they share only what their
    variant of it costs beyond the cheapest.
    """

    def __init__(
        self, problem: Problem, readers: Mapping[int, int], preferred: Iterable[Option] = ()
    ) -> None:
        self.choice: Choice = [None] * len(problem.options)
        self._problem = problem
        self._readers = readers
        self._preferred = {option.owner: option for option in preferred}
        #: What a class costs in all, and what a reader in another group is charged for it.
        self._costs = [math.inf] * len(self.choice)
        self._charges = [math.inf] * len(self.choice)
        self._cheapest: dict[int, float] = {}
        for members in problem.components:
            c = members[0]
            if members[1:]:
                self._settle_together(members)
            elif c in self._preferred:
                self._settle(self._preferred[c])
            elif options := problem.options[c]:
                self._settle(min(options, key=self.estimate) if options[1:] else options[0])

    @staticmethod
    def around(problem: Problem, options: list[Option]) -> Greedy:
        """Keeps `options` where it can, and gives the other classes options that suit them."""
        return Greedy(problem, count_readers(problem, options), options)

    def estimate(self, option: Option) -> float:
        """The cost of `option` with its share of its operands."""
        groups = self._problem.groups
        cost, group = option.cost, groups[option.owner]
        for k in option.operands:
            cost += self._costs[k] if groups[k] == group else self._charges[k]
        return cost

    def regret(self, option: Option) -> float:
        """How much more than the chosen option this one is estimated to cost."""
        return max(0.0, self.estimate(option) - self._costs[option.owner])

    def _settle(self, option: Option) -> None:
        c, cost = option.owner, self.estimate(option)
        self.choice[c], self._costs[c], self._charges[c] = option, cost, cost
        group = self._problem.groups[c]
        if self._problem.fused[c]:  # loading a shared tensor is no reason to pay for it again
            self._charges[c] = option.cost + sum(self._charges[k] for k in option.operands)
        elif (readers := self._readers.get(group, 0)) > 1:
            cheapest = self._cheapest[group] = min(cost, self._cheapest.get(group, math.inf))
            self._charges[c] = (cost - cheapest) / readers

    def _settle_together(self, members: list[int]) -> None:
        """Classes that depend on each other settle cheapest first, which leaves no cycle."""
        choice = self.choice
        ready: list[tuple[bool, float, Option]] = []
        waiting: dict[int, list[Option]] = defaultdict(list)

        def offer(option: Option) -> None:
            is_fallback = self._preferred.get(option.owner, option) is not option
            heapq.heappush(ready, (is_fallback, self.estimate(option), option))

        for option in [option for c in members for option in self._problem.options[c]]:
            unsettled = {k for k in option.operands if choice[k] is None}
            for k in unsettled:
                waiting[k].append(option)
            if not unsettled:
                offer(option)
        while ready:
            option = heapq.heappop(ready)[2]
            if choice[option.owner] is None:
                self._settle(option)
                for reader in waiting[option.owner]:
                    if choice[reader.owner] is None and all(choice[k] for k in reader.operands):
                        offer(reader)


class Marginal(Greedy):
    """Keeps a whole choice, and gives each other class the option that adds least to it.

    What several of the chosen options read stays whatever one of them does, and so is free.
    """

    def __init__(self, problem: Problem, options: list[Option]) -> None:
        uses = Counter(problem.roots)
        for option in reversed(options):
            times = uses[option.owner] if problem.fused[option.owner] else 1
            uses.update(option.operands * times)
        self._free = {c for c, count in uses.items() if count > 1 and not problem.fused[c]}
        super().__init__(problem, {}, options)

    def _settle(self, option: Option) -> None:
        c = option.owner
        self.choice[c] = option
        self._costs[c] = self._charges[c] = 0.0 if c in self._free else self.estimate(option)
