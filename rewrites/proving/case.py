"""One way to decide a rule's functions, types and ranks. The solver has values and sizes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import z3

T = TypeVar("T")

#: A Z3 expression, or a Python number or bool where that is known.
Term = Any


class OutOfReach(Exception):
    """The prover has no meaning for what this names."""


class Impossible(Exception):
    """The rule does not apply in this case."""


class Case:
    def __init__(self, script: Sequence[int]) -> None:
        self._script = script
        #: Each choice that was made, with its number of options.
        self._made: list[tuple[int, int]] = []
        self._numbers = itertools.count()
        self.assumptions: list[Term] = []
        #: True of the functions that the solver does not know, whatever the rule says.
        self.axioms: list[Term] = []
        #: What the result's operators need of their operands. None while the pattern is built.
        self.obligations: list[Term] | None = None
        #: The guards that were not assumed. That can lose a proof, but cannot make a false one.
        self.ignored: list[str] = []

    def choose(self, options: Sequence[T]) -> T:
        if not options:
            raise Impossible
        at = len(self._made)
        self._made.append((self._script[at] if at < len(self._script) else 0, len(options)))
        return options[self._made[-1][0]]

    def fresh(self, sort: z3.SortRef) -> Term:
        """Cases that differ in nothing that matters get the same names, and so the same goal."""
        return z3.Const(f"v{next(self._numbers)}", sort)

    def assume(self, fact: Term) -> None:
        _add(fact, self.assumptions)

    def require(self, fact: Term) -> None:
        """For an operator to be well typed. Saturation drops a result that plainly is not."""
        _add(fact, self.assumptions if self.obligations is None else self.obligations)

    @contextmanager
    def apart(self) -> Iterator[list[Term]]:
        """Collects what is assumed meanwhile, for the caller to use."""
        outer, self.assumptions = self.assumptions, []
        try:
            yield self.assumptions
        finally:
            self.assumptions = outer

    def following(self) -> Case | None:
        """The next case, once this one has made all its choices."""
        made = list(self._made)
        while made:
            choice, count = made.pop()
            if choice + 1 < count:
                return Case([*(earlier for earlier, _ in made), choice + 1])
        return None


def _add(fact: Term, facts: list[Term]) -> None:
    if fact is False:
        raise Impossible
    if fact is not True:
        facts.append(fact)


def every(*facts: Term) -> Term:
    return _joined(facts, False, z3.And)


def some(*facts: Term) -> Term:
    return _joined(facts, True, z3.Or)


def negated(fact: Term) -> Term:
    return not fact if isinstance(fact, bool) else z3.Not(fact)


def either(condition: Term, then: Term, otherwise: Term) -> Term:
    if isinstance(condition, bool):
        return then if condition else otherwise
    return z3.If(condition, then, otherwise)


def _joined(facts: Sequence[Term], deciding: bool, join: Any) -> Term:
    if any(fact is deciding for fact in facts):
        return deciding
    unknown = [fact for fact in facts if not isinstance(fact, bool)]
    return join(unknown) if len(unknown) > 1 else unknown[0] if unknown else not deciding
