"""Solves an extraction problem: greedily, then by the integer program, and keeps the best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from satura.rewrites.engine.budget import Budget
from satura.rewrites.extraction.greedy import Greedy, count_readers
from satura.rewrites.extraction.improvement import improved
from satura.rewrites.extraction.problem import Choice, Option, Problem
from satura.rewrites.extraction.pruning import untangled

#: How the choice was made. At "time limit" the clock ended the integer program, and at
#: "solver failure" HiGHS gave no answer, so the greedy choice stands.
Method = Literal["only choice", "greedy", "ilp", "time limit", "solver failure"]


@dataclass(frozen=True)
class Solved:
    choice: Choice
    method: Method
    #: No choice that the integer program considers costs less. None if it did not run.
    bound: float | None
    #: What kept the integer program from its answer, for the user to read.
    failure: str | None = None


def solve(problem: Problem, readers: Mapping[int, int], budget: Budget) -> Solved:
    """For a pruned problem whose roots have options. `readers` is a first guess at sharing."""
    choice = Greedy(problem, readers).choice
    if all(len(problem.options[c]) == 1 for members in problem.components for c in members):
        return Solved(choice, "only choice", problem.total(choice))
    readers = count_readers(problem, problem.needed(choice))
    choice = min(choice, Greedy(problem, readers).choice, key=problem.total)
    solved = _by_program(problem, choice, budget) if budget.ilp else Solved(choice, "greedy", None)
    if solved.choice is choice:
        return replace(solved, choice=improved(problem, choice))
    return solved


def _by_program(problem: Problem, known: Choice, budget: Budget) -> Solved:
    from satura.rewrites.extraction import ilp  # HiGHS is slow to import

    def best_with(preferred: list[Option] | None, choice: Choice) -> Choice:
        if preferred is None:
            return choice
        completed = Greedy.around(problem, preferred).choice
        return min(choice, improved(problem, completed), key=problem.total)

    program = ilp.Program(untangled(problem, known), known, budget.seconds)
    try:
        if (relaxed := program.solve()) is None:
            return Solved(known, "greedy", None, "the integer program has no solution")
        choice = best_with(relaxed, known)
        is_open = program.bound < problem.total(choice) * (1 - ilp.RELATIVE_GAP)
        if is_open and budget.ilp_nodes and len(program.options) <= budget.ilp_options:
            program.require_integers(budget.ilp_nodes)
            choice = best_with(program.solve(), choice)
    except ilp.OutOfTime:
        return Solved(known, "time limit", None, "the integer program reached its time limit")
    except ilp.SolverFailed as status:
        return Solved(known, "solver failure", None, f"HiGHS failed with the status '{status}'")
    return Solved(choice, "ilp", program.bound)
