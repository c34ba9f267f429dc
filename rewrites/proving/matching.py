"""Runs a rule on the solver's terms: pattern and guards are assumed, and unions are goals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from satura.rewrites.checking.instances import RowSources, row_forms
from satura.rewrites.helpers.registry import TENSOR, Function
from satura.rewrites.language.declarations import Global, Operator, Relation, Variant
from satura.rewrites.language.expressions import UNDEFINED
from satura.rewrites.language.patterns import Atom, Attribute
from satura.rewrites.language.rule import Rule
from satura.rewrites.language.syntax import Expr, Form, Literal, Name, as_form
from satura.rewrites.proving.case import Impossible, OutOfReach, Term, every, some
from satura.rewrites.proving.theory import Theory

#: How many rules deep a relation's row is traced. Beyond that, any row is taken to be possible.
_MAX_DERIVATION = 2
_VECTORS = ("vec-of", "vec-empty")


class Match:
    """Any match of a rule in one case. Raises Impossible if there is none."""

    def __init__(
        self, rule: Rule, theory: Theory[Any], sources: RowSources, depth: int = 0
    ) -> None:
        self._rule, self._theory, self._sources, self._depth = rule, theory, sources, depth
        self._case = theory.case
        #: By slot.
        self.values: dict[int, Any] = {}
        #: The rules that gave the rows which it matched.
        self.premises: set[Rule] = set()

    def assume(self) -> Match:
        pending = list(self._rule.query.atoms)
        while pending:
            results = {atom.result for atom in pending}
            ready = [atom for atom in pending if results.isdisjoint(atom.arguments)]
            if not ready:
                raise OutOfReach("a pattern that contains itself")
            pending.remove(atom := min(ready, key=self._urgency))
            self._bind(atom)
        for guard in self._rule.guards:
            self._case.assume(self._holds(guard.form))
        return self

    def goal(self) -> Term:
        """That each union's right side is well typed where its left side is, and equal to it."""
        goals = []
        for form in self._actions("union"):
            self._case.obligations = None
            left = self._value(form.arguments[0])
            self._case.obligations = []
            right = self._value(form.arguments[1])
            goals += [*self._case.obligations, self._theory.agree(left, right)]
        return every(*goals)

    def _actions(self, head: str) -> Iterator[Form]:
        """Those of one kind, each once the names before it are defined."""
        for form in (as_form(x, "an action") for x in self._rule.head):
            if form.head == "let":
                self.values[self._slot(form.arguments[0])] = _Lazy(form.arguments[1])
            elif form.head == head:
                yield form

    def _urgency(self, atom: Atom) -> int:
        """Stated rows leave few cases. A derived row waits for the operators that it is about."""
        if isinstance(atom.table, Operator):
            return 1
        return 0 if TENSOR not in atom.table.parameters else 2

    def _bind(self, atom: Atom) -> None:
        table, slots = atom.table, atom.arguments
        if isinstance(table, Operator):
            meaning = self._meaning(table.name)  # before any case is spent on it
            self._unify(atom.result, meaning(*self._any_arguments(atom)))
        elif (row := self._row(table)) is not None:
            for slot, value in zip(slots, row):
                self._unify(slot, value)
        else:
            self._case.ignored.append(f"the rows of {table.name}")
            self._any_arguments(atom)

    def _any_arguments(self, atom: Atom) -> list[Any]:
        def known() -> list[Any]:
            return [
                x.value if isinstance(x, Attribute) else self.values.get(x) for x in atom.arguments
            ]

        for at, (slot, sort) in enumerate(zip(atom.arguments, atom.table.parameters)):
            if isinstance(slot, int) and slot not in self.values:
                self.values[slot] = self._theory.free(sort, atom.table.name, at, known())
        return known()

    def _row(self, relation: Relation) -> Sequence[Any] | None:
        """One that a file states or a rule adds. None stands for any row at all."""
        stated, adders = self._sources.rows[relation], self._sources.rules[relation]
        is_traced = self._theory.derives_rows and self._depth < _MAX_DERIVATION
        if relation in self._sources.requests or (adders and not is_traced):
            return None
        if (number := self._case.choose(range(len(stated) + len(adders)))) < len(stated):
            return stated[number]
        rule, nth = adders[number - len(stated)]
        premise = Match(rule, self._theory, self._sources, self._depth + 1).assume()
        self.premises |= {rule, *premise.premises}
        wanted = row_forms(rule, relation)[nth]
        form = next(x for x in premise._actions(relation.name) if x is wanted)
        return list(map(premise._value, form.arguments))

    def _unify(self, slot: int | Attribute | None, value: Any) -> None:
        if isinstance(slot, int) and slot not in self.values:
            self.values[slot] = value
        elif slot is not None:
            known = slot.value if isinstance(slot, Attribute) else self.values[slot]
            self._case.assume(self._equal(known, value))

    def _equal(self, a: Any, b: Any) -> Term:
        if isinstance(a, tuple) and isinstance(b, tuple):
            return len(a) == len(b) and every(*map(self._equal, a, b))
        return self._theory.equal(a, b)

    def _holds(self, guard: Form) -> Term:
        """Something that follows from the guard."""
        with self._case.apart() as facts:
            try:
                facts.append(self._test(guard))
            except Impossible:
                return False
            except OutOfReach as error:
                self._case.ignored.append(str(error))
                return True
        return every(*facts)

    def _test(self, guard: Form) -> Term:
        if guard.head in ("or", "and"):
            parts = [self._holds(as_form(x, "a guard")) for x in guard.arguments]
            return some(*parts) if guard.head == "or" else every(*parts)
        if guard.head == "=":
            pattern, known = sorted(guard.arguments, key=self._is_bound)
            return self._fit(pattern, self._value(known))
        value = self._value(guard)
        functions = self._rule.language.names.get(guard.head)
        is_function = (
            isinstance(functions, tuple) and functions[0].result in self._rule.language.sorts
        )
        return True if is_function else value

    def _fit(self, pattern: Expr, value: Any) -> Term:
        if self._is_bound(pattern):
            return self._equal(self._value(pattern), value)
        if isinstance(pattern, Name):
            if pattern.text != "_":
                self.values[self._slot(pattern)] = value
            return True
        assert isinstance(pattern, Form)
        if pattern.head == "Num":
            return self._fit(pattern.arguments[0], value)
        if pattern.head not in _VECTORS or not isinstance(value, tuple):
            raise OutOfReach(f"taking apart {pattern}")
        self._case.assume(len(value) == len(pattern.arguments))
        return every(*map(self._fit, pattern.arguments, value))

    def _is_bound(self, expr: Expr) -> bool:
        if isinstance(expr, Form):
            return all(map(self._is_bound, expr.arguments))
        if not isinstance(expr, Name) or expr.text.startswith("$"):
            return True
        return expr.text != "_" and self._slot(expr) in self.values

    def _slot(self, name: Expr) -> int:
        return self._rule.variables[str(name)][0]

    def _value(self, expr: Expr) -> Any:
        if isinstance(expr, Literal):
            return expr.value
        if isinstance(expr, Form):
            return self._call(expr)
        if isinstance(named := self._rule.language.names.get(str(expr)), Global):
            return named.value
        if not self._is_bound(expr):
            raise OutOfReach(self._case.ignored[-1] if self._case.ignored else str(expr))
        if isinstance(value := self.values[self._slot(expr)], _Lazy):
            return self._value(value.expr)
        return value

    def _call(self, form: Form) -> Any:
        entry = self._rule.language.names.get(form.head)
        if form.head in _VECTORS:
            return tuple(map(self._value, form.arguments))
        if form.head == "Num":
            return self._value(form.arguments[0])
        if isinstance(entry, Variant) and not entry.parameters:
            return entry.build()
        overloads = entry if isinstance(entry, tuple) else ()
        if not overloads or any(map(_needs_tensors, overloads)):
            return self._meaning(form.head)(*map(self._value, form.arguments))
        arguments = list(map(self._value, form.arguments))
        if all(map(_is_known, arguments)):
            return _computed(overloads, arguments)
        return self._meaning(form.head)(*arguments)

    def _meaning(self, name: str) -> Any:
        if meaning := self._theory.meanings.get(name):
            return meaning
        raise OutOfReach(name)


@dataclass(frozen=True)
class _Lazy:
    """A `let` of the result, which is built for the side that reads it."""

    expr: Expr


def _needs_tensors(function: Function) -> bool:
    return function.takes_context or TENSOR in (*function.parameters, function.result)


def _is_known(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_known, value))
    return isinstance(value, int | float | str | Enum)


def _computed(overloads: Sequence[Function], arguments: Sequence[Any]) -> Any:
    """By the helper itself."""
    wants_floats = any(isinstance(x, float) for x in arguments)
    fitting = [x for x in overloads if ("f64" in x.parameters) == wants_floats] or overloads
    try:
        result = fitting[0].call(*arguments)
    except UNDEFINED:
        raise Impossible from None
    if result is None:
        raise Impossible
    return result
