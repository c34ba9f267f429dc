"""Improves a choice by local changes, each judged by its exact effect on the total."""

from __future__ import annotations

from collections.abc import Sequence

from satura.rewrites.extraction.greedy import Marginal
from satura.rewrites.extraction.problem import Choice, Option, Problem, chosen

_SWEEPS = 4
#: A change that brings in more classes than this is given up, which keeps a sweep linear.
_REACH = 128
#: Smaller gains are rounding.
_GAIN = 1e-9


def improved(problem: Problem, choice: Choice) -> Choice:
    """A choice that costs no more."""
    for _ in range(_SWEEPS):
        needed = problem.needed(choice)
        choice = Marginal(problem, needed).choice
        search = _Search(problem, choice)
        if not sum(search.improve(option.owner) for option in reversed(needed)):
            break
    return choice


class _Search:
    """Keeps count of each class's uses while `choice` is changed in place."""

    def __init__(self, problem: Problem, choice: Choice) -> None:
        self.problem = problem
        self.choice = choice
        self.uses = [0] * len(choice)
        self._adjust(problem.roots, 1)

    def improve(self, owner: int) -> bool:
        """Tries each other option of a class."""
        changed = False
        for option in self.problem.options[owner]:
            current = chosen(self.choice, owner)
            if self.uses[owner] and option is not current and self._is_within_reach(option):
                # The search for a cycle may walk a whole component, and few options gain.
                if self._switch(option) < -_GAIN and self._is_acyclic(option):
                    changed = True
                else:
                    self._switch(current)
        return changed

    def _switch(self, option: Option) -> float:
        """Chooses `option`, and gives the change in the total."""
        owner, old = option.owner, chosen(self.choice, option.owner)
        times = self.uses[owner] if self.problem.fused[owner] else 1
        self.choice[owner] = option
        # Taking before releasing leaves alone what both options need.
        taken = self._adjust(option.operands * times, 1)
        return times * (option.cost - old.cost) + taken - self._adjust(old.operands * times, -1)

    def _adjust(self, classes: Sequence[int], step: int) -> float:
        """Adds or removes one use of each class, and gives the cost of what starts or stops."""
        uses, fused, choice = self.uses, self.problem.fused, self.choice
        boundary = max(step, 0)
        pending, cost = list(classes), 0.0
        while pending:
            c = pending.pop()
            uses[c] += step
            if uses[c] == boundary or fused[c]:
                option = choice[c]
                assert option is not None
                cost += option.cost
                pending += option.operands
        return cost

    def _is_within_reach(self, option: Option) -> bool:
        """Whether `option` brings in few new classes, none of which reads its owner."""
        pending, new = list(option.operands), 0
        while pending:
            c = pending.pop()
            if c == option.owner or new > _REACH:
                return False
            if not self.uses[c] or self.problem.fused[c]:
                new += 1
                pending += chosen(self.choice, c).operands
        return True

    def _is_acyclic(self, option: Option) -> bool:
        component_of = self.problem.component_of
        component = component_of[option.owner]
        pending, seen = list(option.operands), set()
        while pending:
            if (c := pending.pop()) == option.owner:
                return False
            if component_of[c] == component and c not in seen:
                seen.add(c)
                pending += chosen(self.choice, c).operands
        return True
