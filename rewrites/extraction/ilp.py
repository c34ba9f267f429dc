"""Extraction as an integer program, solved by HiGHS.

In the textbook program a tensor can be paid for in fractions, spread over its variants and over
the forms of its readers, and the bound is useless. So a large problem is solved over the choices
that compute each tensor once, whichever variants they then convert it to. Told which tensors are
unavoidable and which have one reader, its relaxation is nearly integral. A small problem is solved
without that restriction.
"""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable

import highspy
import numpy as np

from satura.rewrites.extraction.problem import Choice, Option, Problem, components
from satura.rewrites.extraction.pruning import unavoidable_groups
from satura.rewrites.extraction.sharing import unshared_groups

RELATIVE_GAP = 1e-4
#: Up to this many options, a tensor may be computed several times, and a fused value may be used
#: up to `_MAX_USES` times.
_SMALL = 60
_MAX_USES = 16
#: How often a program is solved again with the cycles of its solution cut off.
_ROUNDS = 12
#: How many classes may be merged into one option.
_MAX_INLINED = 64
_TOLERANCE = 1e-6
_SETTINGS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": RELATIVE_GAP,
    # These found nothing better on any model measured. Strong branching and the heuristics that
    # solve programs of their own also escape the node limit, and ran for minutes on a long sum.
    "mip_pscost_minreliable": 0,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_heuristic_run_feasibility_jump": False,
}
#: The others are failures. The limit on solutions is also that on branch-and-bound nodes.
_ANSWERS = (
    highspy.HighsModelStatus.kOptimal,
    highspy.HighsModelStatus.kSolutionLimit,
    highspy.HighsModelStatus.kInfeasible,
)


class OutOfTime(Exception):
    pass


class SolverFailed(Exception):
    """With HiGHS's words for its status."""


class Program:
    """The first columns count the uses of each option; the rest, of each class and each group."""

    def __init__(self, problem: Problem, known: Choice, seconds: float) -> None:
        """`known` is any acyclic choice."""
        self.options: list[Option] = []
        #: No solution costs less.
        self.bound = 0.0
        self._deadline = time.monotonic() + seconds
        self._is_integer = False
        self._costs: list[float] = []
        self._operands: list[tuple[int, ...]] = []
        self._columns_of: dict[int, range] = {}
        self._rows: list[tuple[float, dict[int, float]]] = []
        #: The classes that are computed as often as they are used.
        self._per_use = list(problem.fused)
        if sum(len(problem.options[c]) for cs in problem.components for c in cs) <= _SMALL:
            self._max_uses, self._groups = _MAX_USES, list(range(len(problem.groups)))
            unavoidable = list(problem.roots)
        else:
            self._max_uses, self._groups = 1, list(problem.groups)
            unshared = unshared_groups(problem)
            for c, group in enumerate(problem.groups):
                self._per_use[c] |= group in unshared
            for root in problem.roots:
                self._per_use[root] = False
            candidates = (problem.groups[option.owner] for option in problem.needed(known))
            unavoidable = unavoidable_groups(problem, candidates)

        self._add_options(problem)
        self._limits = [self._limit(option.owner) for option in self.options]
        self._use = {c: self._column(self._limit(c)) for c in self._columns_of}
        self._constrain_classes()
        made = self._constrain_groups()
        lower = np.zeros(len(self._limits))
        lower[[self._use[root] for root in problem.roots]] = 1
        lower[[made[group] for group in unavoidable if group in made]] = 1

        self._highs = highspy.Highs()
        for name, value in {**_SETTINGS, "time_limit": float(seconds)}.items():
            self._highs.setOptionValue(name, value)
        self._highs.addVars(len(lower), lower, np.array(self._limits, float))
        self._option_columns = np.arange(len(self.options), dtype=np.int32)
        self._highs.changeColsCost(len(self.options), self._option_columns, np.array(self._costs))

    def require_integers(self, nodes: int) -> None:
        """Until now, `solve` solves the relaxation."""
        kinds = np.ones(len(self.options), np.uint8)
        self._highs.changeColsIntegrality(len(self.options), self._option_columns, kinds)
        self._highs.setOptionValue("mip_max_nodes", nodes)
        self._is_integer = True

    def solve(self) -> list[Option] | None:
        """The option that each class takes most of, if a solution is found. It may have a cycle."""
        values = None
        for _ in range(_ROUNDS):
            if time.monotonic() >= self._deadline:
                raise OutOfTime
            self._flush_rows()
            self._run()
            info = self._highs.getInfo()
            if info.primal_solution_status != highspy.kSolutionStatusFeasible:
                break
            bound = info.mip_dual_bound if self._is_integer else info.objective_function_value
            self.bound = max(self.bound, bound)
            values = np.array(self._highs.getSolution().col_value)
            if not self._cut_cycles(values):
                break
        if values is None:
            return None
        taken = sorted(self._taken(values), key=values.__getitem__)
        return list({self.options[at].owner: self.options[at] for at in taken}.values())

    def _run(self) -> None:
        """Runs HiGHS on a thread of its own.

        The first run on a thread fixes the size of a pool, and any later one there that asks for
        another size fails. So on the caller's, we and other users of HiGHS would break each other.
        """
        highs, results = self._highs, list[highspy.HighsStatus | Exception]()

        def run() -> None:
            try:
                results.append(highs.run())
            except Exception as error:
                results.append(error)

        thread = threading.Thread(target=run, name="satura-highs")
        thread.start()
        thread.join()
        if isinstance(results[0], Exception):
            raise results[0]
        status = highs.getModelStatus()
        if status == highspy.HighsModelStatus.kTimeLimit:
            raise OutOfTime
        if results[0] == highspy.HighsStatus.kError or status not in _ANSWERS:
            raise SolverFailed(highs.modelStatusToString(status))

    def _add_options(self, problem: Problem) -> None:
        """A class that has one option and is paid for at each use becomes part of its users."""
        pending = list(problem.roots)
        while pending:
            if (c := pending.pop()) in self._columns_of:
                continue
            first = len(self.options)
            for option in problem.options[c]:
                cost, operands, unseen, inlined = option.cost, [], list(option.operands), 0
                while unseen:
                    k = unseen.pop()
                    if self._per_use[k] and len(problem.options[k]) == 1 and inlined < _MAX_INLINED:
                        cost, inlined = cost + problem.options[k][0].cost, inlined + 1
                        unseen += problem.options[k][0].operands
                    else:
                        operands.append(k)
                self.options.append(option)
                self._costs.append(cost)
                self._operands.append(tuple(operands))
                pending += operands
            self._columns_of[c] = range(first, len(self.options))

    def _constrain_classes(self) -> None:
        users: dict[int, list[int]] = defaultdict(list)
        for c, columns in self._columns_of.items():
            self._equal(columns, self._use[c])
            for column in columns:
                for k in self._operands[column]:
                    users[k].append(column)
        reads: set[tuple[int, int]] = set()
        for k, using in users.items():
            if self._per_use[k]:
                self._equal(using, self._use[k])
            reads.update((self.options[column].owner, k) for column in using)
        for c, k in sorted(reads):
            if (k, c) in reads:
                self._require_exit(c, {c, k})

    def _constrain_groups(self) -> dict[int, int]:
        """Gives the column that tells whether each group is made."""
        members: dict[int, list[int]] = defaultdict(list)
        for c in self._columns_of:
            members[self._groups[c]].append(c)
        made = {g: self._column(1) if cs[1:] else self._use[cs[0]] for g, cs in members.items()}
        reads: dict[tuple[int, int], list[int]] = defaultdict(list)
        for group, classes in members.items():
            producers: list[int] = []
            for c in classes:
                conversions: list[int] = []
                for column in self._columns_of[c]:
                    read = dict.fromkeys(self._groups[k] for k in self._operands[column])
                    (conversions if group in read else producers).append(column)
                    for other in () if group in read else read:
                        reads[group, other].append(column)
                self._require_operands(conversions, self._limit(c))
                if classes[1:]:
                    self._at_most([self._use[c]], made[group])
            self._require_operands(producers, self._limit(classes[0]))
            if classes[1:]:
                self._equal(producers, made[group])
        for (group, other), columns in reads.items():
            # Two tensors cannot each be made from the other.
            backward = reads.get((other, group), [])
            if members[other][1:] or (backward and members[group][1:]):
                self._at_most(columns + backward, made[other])
        return made

    def _require_operands(self, exclusive: list[int], limit: int) -> None:
        """For options that are used at most `limit` times together."""
        users: dict[int, list[int]] = defaultdict(list)
        for column in exclusive:
            for k in dict.fromkeys(self._operands[column]):
                if not self._per_use[k]:
                    users[k].append(column)
        for k, columns in users.items():
            self._at_most(columns, self._use[k], limit)

    def _cut_cycles(self, values: np.ndarray) -> bool:
        successors: dict[int, list[int]] = defaultdict(list)
        for column in self._taken(values):
            successors[self.options[column].owner] += self._operands[column]
        for classes in components(list(successors), lambda c: successors.get(c, ())):
            if classes[1:]:
                usage = {c: values[self._use[c]] / self._limit(c) for c in classes}
                most_used = max(classes, key=usage.__getitem__)
                if usage[most_used] > values[self._exits(classes)].sum() + _TOLERANCE:
                    self._require_exit(most_used, classes)
        return bool(self._rows)

    def _taken(self, values: np.ndarray) -> list[int]:
        return np.flatnonzero(values[: len(self.options)] > _TOLERANCE).tolist()

    def _require_exit(self, c: int, classes: Collection[int]) -> None:
        """If `c`, one of `classes`, is used, then one of them is computed without the others."""
        exits = [(column, -1.0) for column in self._exits(classes)]
        self._row(-math.inf, [(self._use[c], 1 / self._limit(c)), *exits])

    def _exits(self, classes: Collection[int]) -> list[int]:
        inside = set(classes)
        columns = (column for c in classes for column in self._columns_of[c])
        return [column for column in columns if inside.isdisjoint(self._operands[column])]

    def _limit(self, c: int) -> int:
        return self._max_uses if self._per_use[c] else 1

    def _column(self, limit: int) -> int:
        self._limits.append(limit)
        return len(self._limits) - 1

    def _equal(self, columns: Iterable[int], total: int) -> None:
        self._row(0, [*[(column, 1) for column in columns], (total, -1)])

    def _at_most(self, columns: Iterable[int], bound: int, factor: int = 1) -> None:
        self._row(-math.inf, [*[(column, 1) for column in columns], (bound, -factor)])

    def _row(self, least: float, terms: Iterable[tuple[int, float]]) -> None:
        """Requires least <= the sum of the terms <= 0."""
        row: dict[int, float] = {}
        for column, coefficient in terms:
            row[column] = row.get(column, 0) + coefficient
        self._rows.append((least, row))

    def _flush_rows(self) -> None:
        rows, self._rows = self._rows, []
        columns = np.array([column for _, row in rows for column in row], np.int32)
        self._highs.addRows(
            len(rows),
            np.array([least for least, _ in rows], float),
            np.zeros(len(rows)),
            len(columns),
            np.cumsum([0, *[len(row) for _, row in rows[:-1]]], dtype=np.int32),
            columns,
            np.array([value for _, row in rows for value in row.values()], float),
        )
