"""Extraction as an integer program, solved by HiGHS.

In the textbook program a tensor can be paid for in fractions spread over its variants, and the
bound is useless. So a large problem is solved over the choices that compute each tensor once,
whichever variants they then convert it to. Its relaxation is then nearly integral. A small problem
is solved without that restriction.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import highspy
import numpy as np

from satura.rewrites.budget import Budget
from satura.rewrites.extraction.problem import Option, Problem, components

#: Up to this many options, a tensor may be computed several times...
_SMALL = 80
#: ... and a fused value may be used this often.
_MAX_USES = 16
#: Solves of the relaxation, and again of the integer program, with cycles cut off after each.
_ROUNDS = 12
_RELATIVE_GAP = 1e-4
_TOLERANCE = 1e-6

_Terms = Iterable[tuple[int, float]]


@dataclass(frozen=True)
class Solution:
    #: The option that each class takes, or takes most of. This may still have a cycle.
    preferred: dict[int, Option]
    bound: float


class OutOfTime(Exception):
    pass


def solve(problem: Problem, budget: Budget, known_cost: float) -> Solution | None:
    """None if the program has no solution. `known_cost` is that of some choice."""
    program = _Program(problem, time.monotonic() + budget.seconds)
    values = program.solve()
    if values is None:
        return None
    bound = program.objective()
    is_integral = np.abs(values - values.round()).max() < _TOLERANCE
    if not is_integral and budget.ilp_nodes and bound < known_cost * (1 - _RELATIVE_GAP):
        program.require_integers(budget.ilp_nodes)
        if (integers := program.solve()) is not None:
            values, bound = integers, max(bound, program.dual_bound())
    taken = sorted(np.flatnonzero(values > _TOLERANCE), key=values.__getitem__)
    return Solution({program.options[at].owner: program.options[at] for at in taken}, bound)


class _Program:
    """The first columns count the uses of each option; the rest, of each class and each group."""

    def __init__(self, problem: Problem, deadline: float) -> None:
        self.deadline = deadline
        self.fused = problem.fused
        self.options: list[Option] = []
        self.costs: list[float] = []
        self.operands: list[tuple[int, ...]] = []
        self.columns_of: dict[int, range] = {}
        self._add_options(problem)
        is_small = len(self.options) <= _SMALL
        self.max_uses = _MAX_USES if is_small else 1
        self.groups = range(len(problem.groups)) if is_small else problem.groups
        self.limits = [self._limit(option.owner) for option in self.options]
        self.use = {c: self._column(self._limit(c)) for c in self.columns_of}
        self.rows: list[tuple[float, dict[int, float]]] = []
        self._constrain_classes()
        self._constrain_groups()

        self.highs = highspy.Highs()
        self.highs.setOptionValue("output_flag", False)
        self.highs.setOptionValue("threads", 1)
        lower = np.zeros(len(self.limits))
        lower[[self.use[root] for root in problem.roots]] = 1
        self.highs.addVars(len(lower), lower, np.array(self.limits, float))
        self.option_columns = np.arange(len(self.options), dtype=np.int32)
        self.highs.changeColsCost(len(self.options), self.option_columns, np.array(self.costs))

    def require_integers(self, nodes: int) -> None:
        kinds = np.ones(len(self.options), np.uint8)
        self.highs.changeColsIntegrality(len(self.options), self.option_columns, kinds)
        self.highs.setOptionValue("mip_max_nodes", nodes)
        self.highs.setOptionValue("mip_rel_gap", _RELATIVE_GAP)

    def solve(self) -> np.ndarray | None:
        """The value of each option, after cutting off the cycles that turn up."""
        for _ in range(_ROUNDS):
            self._flush_rows()
            self.highs.setOptionValue("time_limit", max(self.deadline - time.monotonic(), 0.0))
            self.highs.run()
            if self.highs.getModelStatus() == highspy.HighsModelStatus.kTimeLimit:
                raise OutOfTime
            if self.highs.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
                return None
            values = np.array(self.highs.getSolution().col_value)
            if not self._cut_cycles(values):
                break
        return values[: len(self.options)]

    def objective(self) -> float:
        return self.highs.getInfo().objective_function_value

    def dual_bound(self) -> float:
        return self.highs.getInfo().mip_dual_bound

    def _add_options(self, problem: Problem) -> None:
        """A fused class with one option, such as a Load, becomes part of those that use it."""
        pending = list(problem.roots)
        while pending:
            if (c := pending.pop()) in self.columns_of:
                continue
            first = len(self.options)
            for option in problem.options[c]:
                cost, operands, unseen = option.cost, [], list(option.operands)
                while unseen:
                    k = unseen.pop()
                    if self.fused[k] and len(problem.options[k]) == 1 and len(operands) < 64:
                        cost += problem.options[k][0].cost
                        unseen += problem.options[k][0].operands
                    else:
                        operands.append(k)
                self.options.append(option)
                self.costs.append(cost)
                self.operands.append(tuple(operands))
                pending += operands
            self.columns_of[c] = range(first, len(self.options))

    def _constrain_classes(self) -> None:
        users: dict[int, list[int]] = defaultdict(list)
        for c, columns in self.columns_of.items():
            self._equal(columns, self.use[c])
            for column in columns:
                for k in self.operands[column]:
                    users[k].append(column)
        reads = set()
        for k, columns_using in users.items():
            if self.fused[k]:
                self._equal(columns_using, self.use[k])
            reads.update((self.options[column].owner, k) for column in columns_using)
        for c, k in sorted(reads):
            if c < k and (k, c) in reads:
                self._require_exit((c, k))

    def _constrain_groups(self) -> None:
        groups = self.groups
        members: dict[int, list[int]] = defaultdict(list)
        for c in self.columns_of:
            members[groups[c]].append(c)
        made = {g: self._column(1) if cs[1:] else self.use[cs[0]] for g, cs in members.items()}
        reads: dict[tuple[int, int], list[int]] = defaultdict(list)
        for group, classes in members.items():
            producers: list[int] = []
            for c in classes:
                conversions: list[int] = []
                for column in self.columns_of[c]:
                    read = dict.fromkeys(groups[k] for k in self.operands[column])
                    (conversions if group in read else producers).append(column)
                    for other in () if group in read else read:
                        reads[group, other].append(column)
                self._require_operands(conversions, self._limit(c))
                if classes[1:]:
                    self._at_most([self.use[c]], made[group])
            self._require_operands(producers, self._limit(classes[0]))
            if classes[1:]:
                self._equal(producers, made[group])
        for (group, other), columns in reads.items():
            if members[group][1:] or members[other][1:]:
                # Two tensors cannot each be made from the other.
                backward = reads.get((other, group), [])
                if backward or members[other][1:]:
                    self._at_most(columns + backward, made[other])

    def _require_operands(self, exclusive: list[int], limit: int) -> None:
        """For options that are used at most `limit` times together."""
        users: dict[int, list[int]] = defaultdict(list)
        for column in exclusive:
            for k in dict.fromkeys(self.operands[column]):
                if not self.fused[k]:
                    users[k].append(column)
        for k, columns in users.items():
            self._at_most(columns, self.use[k], limit)

    def _cut_cycles(self, values: np.ndarray) -> bool:
        successors: dict[int, list[int]] = defaultdict(list)
        for column in np.flatnonzero(values[: len(self.options)] > _TOLERANCE):
            successors[self.options[column].owner] += self.operands[column]
        for classes in components(list(successors), lambda c: successors.get(c, ())):
            if classes[1:]:
                exits = values[self._exits(classes)].sum()
                if any(values[self.use[c]] / self._limit(c) > exits + _TOLERANCE for c in classes):
                    self._require_exit(classes)
        return bool(self.rows)

    def _require_exit(self, classes: Collection[int]) -> None:
        """If any of `classes` is used, one of them is computed without the others."""
        exits = [(column, -1.0) for column in self._exits(classes)]
        for c in classes:
            self._row(-math.inf, [(self.use[c], 1 / self._limit(c)), *exits])

    def _exits(self, classes: Collection[int]) -> list[int]:
        inside = set(classes)
        columns = (column for c in classes for column in self.columns_of[c])
        return [column for column in columns if inside.isdisjoint(self.operands[column])]

    def _limit(self, c: int) -> int:
        return self.max_uses if self.fused[c] else 1

    def _column(self, limit: int) -> int:
        self.limits.append(limit)
        return len(self.limits) - 1

    def _equal(self, columns: Iterable[int], total: int) -> None:
        self._row(0, [*[(column, 1) for column in columns], (total, -1)])

    def _at_most(self, columns: Iterable[int], bound: int, factor: int = 1) -> None:
        self._row(-math.inf, [*[(column, 1) for column in columns], (bound, -factor)])

    def _row(self, least: float, terms: _Terms) -> None:
        """Requires least <= the sum of the terms <= 0."""
        row: dict[int, float] = {}
        for column, coefficient in terms:
            row[column] = row.get(column, 0) + coefficient
        self.rows.append((least, row))

    def _flush_rows(self) -> None:
        rows, self.rows = self.rows, []
        columns = np.array([column for _, row in rows for column in row], np.int32)
        self.highs.addRows(
            len(rows),
            np.array([least for least, _ in rows], float),
            np.zeros(len(rows)),
            len(columns),
            np.cumsum([0, *[len(row) for _, row in rows[:-1]]], dtype=np.int32),
            columns,
            np.array([value for _, row in rows for value in row.values()], float),
        )
