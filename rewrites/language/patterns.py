"""Splits a rule's left side into a query, which egglog matches, and the guards that remain."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import Language, Operator, Relation
from satura.rewrites.language.expressions import Scope, refuse_bare_variant
from satura.rewrites.language.syntax import Expr, Form, Name, as_form

#: Planning a join takes time that grows steeply with its size.
MAX_ATOMS = 64


@dataclass(frozen=True)
class Attribute:
    """A value that is not a tensor. Two are equal only if they have the same bits."""

    sort: str
    value: Any = field(compare=False)
    key: Hashable

    @staticmethod
    def of(sort: str, value: Any) -> Attribute:
        return Attribute(sort, value, attribute_key(sort, value))


def attribute_key(sort: str, value: Any) -> Hashable:
    if sort == "f64" and (value != value or float(value) == value):
        return float(value).hex()
    return tuple(item.hex() for item in value) if sort == "Floats" else value


@dataclass(frozen=True)
class Atom:
    """One e-node or one row of a relation. An int is the number of a variable."""

    table: Operator | Relation
    arguments: tuple[int | Attribute, ...]
    #: The variable for the e-node's class; None for a relation.
    result: int | None


@dataclass(frozen=True)
class Query:
    """Variables are numbered as they appear, so rules with one pattern share one query."""

    atoms: tuple[Atom, ...]
    sorts: tuple[str, ...]

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.atoms)


def split_body(body: Sequence[Expr], language: Language) -> tuple[Query, Scope, list[Form]]:
    """The query, a scope that holds its variables, and the guards."""
    splitter = _Splitter(language)
    for fact in body:
        splitter.add_fact(as_form(fact, "a pattern or a guard"))
    if len(splitter.atoms) > MAX_ATOMS:
        raise body[0].error(f"a rule may match at most {MAX_ATOMS} operators")
    return *splitter.finish(), splitter.guards


class _Splitter:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.atoms: list[tuple[Operator | Relation, list[Name | Attribute], Name | None]] = []
        self.guards: list[Form] = []
        self.aliases: dict[str, str] = {}
        self.counter = itertools.count()

    def add_fact(self, fact: Form) -> None:
        table = self.language.find(fact)
        if isinstance(table, Operator | Relation):
            self._add_atom(table, fact)
        elif fact.head == "=" and any(map(self._is_pattern, fact.arguments)):
            left, right = (self._argument(side, TENSOR) for side in fact.exactly(2))
            assert isinstance(left, Name) and isinstance(right, Name)
            if self._resolve(left.text) != self._resolve(right.text):
                self.aliases[self._resolve(right.text)] = self._resolve(left.text)
        else:
            self.guards.append(as_form(self._without_patterns(fact), "a guard"))

    def finish(self) -> tuple[Query, Scope]:
        scope = Scope(self.language)

        def number(item: Name | Attribute, sort: str) -> int | Attribute:
            return item if isinstance(item, Attribute) else variable(item, sort)

        def variable(name: Name, sort: str) -> int:
            text = self._resolve(name.text)
            if text not in scope.variables:
                scope.declare(text, sort)
            slot, known = scope.variables[text]
            if known != sort:
                raise name.error(f"{name} is used both as {known} and as {sort}")
            return slot

        atoms = tuple(
            Atom(
                table,
                tuple(map(number, arguments, table.parameters)),
                variable(result, TENSOR) if result else None,
            )
            for table, arguments, result in self.atoms
        )
        sorts = tuple(sort for _, sort in scope.variables.values())
        for alias in self.aliases:
            scope.variables[alias] = scope.variables[self._resolve(alias)]
        return Query(atoms, sorts), scope

    def _add_atom(self, table: Operator | Relation, form: Form) -> Name:
        count = len(table.parameters)
        items = table.expressions(form) if isinstance(table, Operator) else form.exactly(count)
        arguments = list(map(self._argument, items, table.parameters))
        result = self._fresh(form)
        self.atoms.append((table, arguments, result if isinstance(table, Operator) else None))
        return result

    def _argument(self, expr: Expr, sort: str) -> Name | Attribute:
        if isinstance(expr, Name) and not expr.text.startswith("$"):
            refuse_bare_variant(expr, self.language)
            return self._fresh(expr) if expr.text == "_" else expr
        if self._is_pattern(expr):
            if sort != TENSOR:
                raise expr.error(f"expected {sort}, found {TENSOR}")
            return self._pattern(as_form(expr, "a pattern"))
        scope = Scope(self.language)
        if sort != TENSOR and scope.is_literal(expr):
            return Attribute.of(sort, scope.constant(expr, sort)[1])
        # Anything else is matched by a variable, and compared or taken apart by a guard.
        variable = self._fresh(expr)
        items = Name(expr.source, expr.offset, "="), variable, self._without_patterns(expr)
        self.guards.append(Form(expr.source, expr.offset, items))
        return variable

    def _without_patterns(self, expr: Expr) -> Expr:
        if not isinstance(expr, Form):
            return expr
        if self._is_pattern(expr):
            return self._pattern(expr)
        count = len(self.atoms)
        items = tuple(map(self._without_patterns, expr.items))
        if expr.head == "or" and len(self.atoms) > count:
            raise expr.error("`or` combines guards, not patterns; write one rule for each pattern")
        return Form(expr.source, expr.offset, items)

    def _is_pattern(self, expr: Expr) -> bool:
        return isinstance(expr, Form) and isinstance(self.language.find(expr), Operator)

    def _pattern(self, form: Form) -> Name:
        operator = self.language.find(form)
        assert isinstance(operator, Operator)
        return self._add_atom(operator, form)

    def _fresh(self, at: Expr) -> Name:
        # The space keeps it apart from any name that can be written.
        return Name(at.source, at.offset, f"_ {next(self.counter)}")

    def _resolve(self, name: str) -> str:
        while name in self.aliases:
            name = self.aliases[name]
        return name
