"""Solves an extraction problem: greedily, then by the integer program, and keeps the best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from satura.rewrites.budget import Budget
from satura.rewrites.extraction.greedy import count_readers, greedy
from satura.rewrites.extraction.improvement import improved
from satura.rewrites.extraction.problem import Choice, Problem

#: Where the choice came from. At "time limit" the clock ended the integer program, so the greedy
#: choice stands.
Method = Literal["only choice", "greedy", "ilp", "time limit"]


@dataclass(frozen=True)
class Solved:
    choice: Choice
    method: Method
    #: No choice that the integer program considers costs less. None if it did not run.
    bound: float | None


def solve(problem: Problem, readers: Mapping[int, int], budget: Budget) -> Solved:
    """For a pruned problem whose roots have options. `readers` is a first guess at sharing."""
    choice = greedy(problem, readers)
    if all(len(problem.options[c]) == 1 for members in problem.components for c in members):
        return Solved(choice, "only choice", problem.total(choice))
    readers = count_readers(problem, problem.needed(choice))
    choice = improved(problem, min(choice, greedy(problem, readers), key=problem.total))
    if not budget.ilp:
        return Solved(choice, "greedy", None)

    from satura.rewrites.extraction import ilp  # HiGHS is slow to import

    cost = problem.total(choice)
    try:
        solution = ilp.solve(problem, budget, cost)
    except ilp.OutOfTime:
        return Solved(choice, "time limit", None)
    if solution is None:
        return Solved(choice, "greedy", None)
    if solution.bound < cost * (1 - 1e-12):
        readers = count_readers(problem, solution.preferred.values())
        better = improved(problem, greedy(problem, readers, solution.preferred))
        if problem.total(better) < cost:
            return Solved(better, "ilp", solution.bound)
    return Solved(choice, "greedy", solution.bound)
