"""Proves a rule case by case, or finds values that refute it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from typing import Any

import z3

from satura.ir.dtypes import Array
from satura.ir.graph import Node
from satura.rewrites.checking.instances import RowSources
from satura.rewrites.checking.search import refutation
from satura.rewrites.checking.verdicts import Proof
from satura.rewrites.language.declarations import Operator
from satura.rewrites.language.rule import Rule
from satura.rewrites.proving.case import Case, Impossible, OutOfReach, Term, every
from satura.rewrites.proving.indexed import Indexing
from satura.rewrites.proving.matching import Match
from satura.rewrites.proving.pointwise import Pointwise
from satura.rewrites.proving.theory import Tensor, Theory

#: In the solver's own units of work, so that verdicts repeat. It is some seconds for each case.
_EFFORT = 30_000_000
#: For all cases of a rule, as a backstop.
_SECONDS = 120


def prove(rule: Rule, sources: RowSources) -> Proof:
    if not rule.has_equation:
        return Proof("out of reach", "it states no equation")
    if rule.math == "approximate":
        return Proof("out of reach", "its two sides need only be close")
    known = Pointwise(Case(()), True).meanings.keys() | Indexing(Case(())).meanings.keys()
    operators = (x.table.name for x in rule.query.atoms if isinstance(x.table, Operator))
    if unknown := next((name for name in operators if name not in known), None):
        return Proof("out of reach", f"the prover has no meaning for {unknown}")
    theories = partial(Pointwise, is_exact=rule.math == "strict"), Indexing
    reasons = []
    for theory in theories:
        try:
            return _Attempt(rule, sources, theory).run()
        except OutOfReach as error:
            reasons.append(str(error))
        except TimeoutError:
            return Proof("unknown", f"its cases took over {_SECONDS} s")
    pointwise, indexing = reasons
    missing = indexing if pointwise in Indexing(Case(())).meanings else pointwise
    return Proof("out of reach", f"the prover has no meaning for {missing}")


class _Attempt:
    def __init__(
        self, rule: Rule, sources: RowSources, theory: Callable[[Case], Theory[Any]]
    ) -> None:
        self._rule, self._sources, self._theory = rule, sources, theory
        self._deadline = time.monotonic() + _SECONDS

    def run(self) -> Proof:
        proved: dict[int, Term] = {}
        premises: set[Rule] = set()
        is_possible = False
        for theory, match, goal in self._cases():
            known = every(*theory.case.assumptions, *theory.case.axioms)
            is_possible = is_possible or self._solve(known)[0] == z3.sat
            premises |= match.premises
            for doubt in (z3.And(known, z3.Not(part)) for part in _parts(goal)):
                if doubt.get_id() in proved:
                    continue
                answer, model = self._solve(general := theory.generalized(doubt))
                if answer != z3.unsat and not general.eq(doubt):
                    answer, model = self._solve(doubt)
                if answer == z3.unknown:
                    return Proof("unknown", "the solver gave up")
                if answer == z3.sat:
                    smaller = (self._solve(z3.And(doubt, x))[1] for x in theory.preferences())
                    return self._refuted(theory, match, next(filter(_exists, smaller), model))
                proved[doubt.get_id()] = doubt  # an id is reused once its term is dropped
        if not is_possible:
            return Proof("unknown", "the solver found no match that passes the guards")
        names = ", ".join(sorted(rule.name for rule in premises))
        claim = self._theory(Case(())).claim()
        return Proof("proved", f"{claim}; given the rows of {names}" if names else claim)

    def _cases(self) -> Iterator[tuple[Theory[Any], Match, Term]]:
        case: Case | None = Case(())
        while case:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            theory = self._theory(case)
            try:
                match = Match(self._rule, theory, self._sources).assume()
                yield theory, match, match.goal()
            except Impossible:
                pass
            case = case.following()

    def _solve(self, fact: Term) -> tuple[z3.CheckSatResult, z3.ModelRef | None]:
        solver = z3.Then(
            "simplify", "propagate-values", "solve-eqs", z3.With("simplify", som=True), "default"
        ).solver()
        seconds = max(self._deadline - time.monotonic(), 1)
        solver.set(rlimit=_EFFORT, timeout=int(1000 * seconds))
        solver.add(fact)
        answer = solver.check()
        return answer, solver.model() if answer == z3.sat else None

    def _refuted(self, theory: Theory[Any], match: Match, model: z3.ModelRef) -> Proof:
        """The solver's values count only if the real guards pass them and the real sides differ."""
        given: dict[int, Any] = {}
        inputs: dict[Node, Array] = {}
        shown = []
        for name, (slot, _) in self._rule.variables.items():
            value = match.values.get(slot)
            if slot in given or slot >= len(self._rule.query.sorts):
                continue
            if isinstance(value, Tensor) and value.operands == ():
                given[slot], array = theory.example(name, value, model)
                inputs |= {} if array is None else {given[slot]: array}
                array = getattr(given[slot].op, "value", array)
                shown.append(
                    f"{name}: {given[slot].type}" + ("" if array is None else f" = {array}")
                )
            elif (plain := _plain(value, model)) is not None:
                given[slot] = plain
        if found := refutation(self._rule, self._sources, given, inputs):
            return Proof("false", found)
        if theory.case.ignored:
            raise OutOfReach(theory.case.ignored[0])
        return Proof("unknown", f"the solver doubts {', '.join(shown)}, where no test fails")


def _parts(goal: Term) -> list[Term]:
    """The solver proves them far sooner one by one."""
    if z3.is_and(goal):
        return [part for child in goal.children() for part in _parts(child)]
    return [] if goal is True else [goal]


def _exists(model: z3.ModelRef | None) -> bool:
    return model is not None


def _plain(value: Any, model: z3.ModelRef) -> Any:
    """An attribute as the rule language has it. None leaves it to a random choice."""
    if isinstance(value, tuple):
        return tuple(_plain(x, model) for x in value)
    if z3.is_int(value):
        return model.eval(value, model_completion=True).as_long()
    return value if isinstance(value, int | float | Enum) else None
