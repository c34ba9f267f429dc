"""Type-checks guards and results, and turns them into functions of a match.

egglog finds the matches. What happens next needs shapes, symbols and constants' values, so it is
evaluated here on IR nodes, and the IR stays the only shape solver.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from satura.ir import dims
from satura.ir.errors import InvalidIRError
from satura.rewrites.helpers.registry import GUARD, TENSOR, VECTORS, Context, Function
from satura.rewrites.language.declarations import (
    Global,
    Language,
    Macro,
    Operator,
    Relation,
    Variant,
)
from satura.rewrites.language.syntax import Expr, Form, Literal, Name, as_form

#: The variables' values by slot, followed by the Context.
Match = list[Any]
Evaluator = Callable[[Match], Any]
Matcher = Callable[[Match, Any], bool]

_LITERAL_SORTS = {bool: "bool", int: "i64", float: "f64", str: "String"}
_EMPTY_VECTOR = "an empty vector"
_VECTOR_FORMS = ("vec-of", "vec-empty")


class NoValue(Exception):
    """A partial function has no value here, so the rule does not apply."""


#: What evaluating raises where a rule does not apply. See helpers/registry.py.
UNDEFINED = (NoValue, IndexError, ValueError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class Guard:
    form: Form
    test: Evaluator

    @functools.cached_property
    def text(self) -> str:
        """The guard as written, with `_` for each pattern that was lifted out of it."""
        return re.sub(r"_ \d+", "_", str(self.form))

    def holds(self, match: Match) -> bool:
        try:
            return bool(self.test(match))
        except (*UNDEFINED, InvalidIRError):
            return False


class Scope:
    """The variables that are bound so far, each with its slot and its sort."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.variables: dict[str, tuple[int, str]] = {}
        self.size = 0

    def declare(self, name: str, sort: str) -> int:
        self.variables[name] = self.size, sort
        self.size += 1
        return self.size - 1

    def is_literal(self, expr: Expr) -> bool:
        """Whether `expr` spells a value out, with no variable and no function."""
        if isinstance(expr, Form):
            return self._is_structure(expr) and all(map(self.is_literal, expr.arguments))
        return self._unbound(expr) is None

    def constant(
        self, expr: Expr, wanted: str | None = None, context: Context | None = None
    ) -> tuple[str, Any]:
        """The sort and the value of an expression that has no variables."""
        sort, evaluate = self.expression(expr, wanted)
        try:
            return sort, evaluate([context or Context()])
        except UNDEFINED:
            raise expr.error(f"{expr} has no value") from None
        except InvalidIRError as error:
            raise expr.error(str(error)) from None

    def expression(self, expr: Expr, wanted: str | None = None) -> tuple[str, Evaluator]:
        sort, evaluate = self._infer(expr)
        if wanted is not None:
            _require_sort(expr, sort, wanted)
        return wanted or sort, evaluate

    def arguments(self, form: Form, sorts: Sequence[str]) -> list[Evaluator]:
        return self._typed(form.exactly(len(sorts)), sorts)

    def _typed(self, exprs: Sequence[Expr], sorts: Sequence[str]) -> list[Evaluator]:
        return [self.expression(x, sort)[1] for x, sort in zip(exprs, sorts)]

    def guards(self, forms: Sequence[Form]) -> tuple[Guard, ...]:
        """The guards in written order, except that each waits for the variables that it reads."""
        pending, ordered = list(forms), []
        while pending:
            form = next(filter(self._is_ready, pending), pending[0])
            pending.remove(form)
            ordered.append(Guard(form, self._guard(form)))
        return tuple(ordered)

    def _is_ready(self, form: Form) -> bool:
        if form.head != "=":
            return self._unbound(form) is None
        left, right = form.exactly(2)
        return any(
            self._unbound(a) is None and self._can_match(b)
            for a, b in ((left, right), (right, left))
        )

    def _guard(self, form: Form) -> Evaluator:
        if form.head == "=":
            pattern, known = form.exactly(2)
            if self._unbound(known) and (self._unbound(pattern) is None or self._can_match(known)):
                pattern, known = known, pattern
            if isinstance(known, Form) and known.head in _VECTOR_FORMS:
                pattern, known = (pattern, known) if self._unbound(pattern) else (known, pattern)
            sort, value = self.expression(known)
            matches = self._matcher(pattern, sort)
            return lambda match: matches(match, value(match))
        if form.head == "!=":
            sort, left = self.expression(form.exactly(2)[0])
            right = self.expression(form.arguments[1], sort)[1]
            return lambda match: _differ(sort, left(match), right(match))
        if form.head in ("or", "and"):
            if unbound := self._unbound(form):
                raise _unbound_error(unbound)
            parts = [Guard(form, self._guard(as_form(x, "a guard"))) for x in form.arguments]
            combine = any if form.head == "or" else all
            return lambda match: combine(part.holds(match) for part in parts)
        sort, value = self.expression(form)
        return value if sort == GUARD else lambda match: value(match) is not None

    def _matcher(self, pattern: Expr, sort: str) -> Matcher:
        """Compares a value with `pattern`, and binds the pattern's new variables."""
        if isinstance(pattern, Name) and self._unbound(pattern) and pattern.text[0] != "$":
            if pattern.text == "_":
                return lambda match, value: True
            refuse_bare_variant(pattern, self.language)
            slot = self.declare(pattern.text, sort)
            return lambda match, value: match.__setitem__(slot, value) is None
        if not (isinstance(pattern, Form) and self._is_structure(pattern)):
            return _comparison(sort, self.expression(pattern, sort)[1])
        variant = self.language.names.get(pattern.head)
        if isinstance(variant, Variant):
            _require_sort(pattern, variant.result, sort)
            sorts, split = variant.parameters, variant.split
        elif sort in VECTORS:
            sorts, split = (VECTORS[sort],) * len(pattern.arguments), tuple
        else:
            raise pattern.error(f"expected {sort}, found a vector")
        parts = list(map(self._matcher, pattern.exactly(len(sorts)), sorts))

        def matches(match: Match, value: Any) -> bool:
            items = split(value)
            if items is None or len(items) != len(parts):
                return False
            return all(part(match, item) for part, item in zip(parts, items))

        return matches

    def _infer(self, expr: Expr) -> tuple[str, Evaluator]:
        if isinstance(expr, Literal):
            return _LITERAL_SORTS[type(expr.value)], _returning(expr.value)
        if isinstance(expr, Name):
            if expr.text in self.variables:
                slot, sort = self.variables[expr.text]
                return sort, itemgetter(slot)
            if isinstance(named := self.language.names.get(expr.text), Global):
                return named.sort, _returning(named.value)
            refuse_bare_variant(expr, self.language)
            raise _unbound_error(expr)
        assert isinstance(expr, Form)
        if expr.head in _VECTOR_FORMS:
            return self._vector(expr)
        match entry := self.language.lookup(expr):
            case Operator():
                arguments = self._typed(entry.expressions(expr), entry.parameters)
                return TENSOR, _applying(entry.build, arguments)
            case Variant():
                return entry.result, _applying(entry.build, self.arguments(expr, entry.parameters))
            case Relation() | Global() | Macro():
                raise expr.error(f"{expr.head} cannot be called here")
        return self._call(expr, entry)

    def _vector(self, form: Form) -> tuple[str, Evaluator]:
        if not form.arguments:
            return _EMPTY_VECTOR, _returning(())
        item_sort, first = self.expression(form.arguments[0])
        items = [first, *(self.expression(x, item_sort)[1] for x in form.arguments[1:])]
        for sort, wanted in VECTORS.items():
            if wanted == item_sort:
                return sort, lambda match: tuple([item(match) for item in items])
        raise form.error(f"there are no vectors of {item_sort}")

    def _call(self, form: Form, overloads: tuple[Function, ...]) -> tuple[str, Evaluator]:
        if len(overloads) == 1:
            function, arguments = overloads[0], self.arguments(form, overloads[0].parameters)
        else:
            typed = [self._infer(x) for x in form.exactly(len(overloads[0].parameters))]
            sorts, arguments = [sort for sort, _ in typed], [value for _, value in typed]
            fitting = [f for f in overloads if all(map(_fits, sorts, f.parameters))]
            if not fitting:
                accepted = " or ".join(f"({' '.join(f.parameters)})" for f in overloads)
                raise form.error(f"{form.head} takes {accepted}, not ({' '.join(sorts)})")
            function = fitting[0]
        if function.takes_context:
            arguments = [itemgetter(-1), *arguments]
        return function.result, _applying(function.call, arguments)

    def _unbound(self, expr: Expr) -> Name | None:
        if isinstance(expr, Form):
            entry = self.language.find(expr)
            parts = entry.expressions(expr) if isinstance(entry, Operator) else expr.arguments
            return next(filter(None, map(self._unbound, parts)), None)
        if not isinstance(expr, Name) or expr.text in self.variables:
            return None
        return None if isinstance(self.language.names.get(expr.text), Global) else expr

    def _can_match(self, expr: Expr) -> bool:
        if isinstance(expr, Form) and self._is_structure(expr):
            return all(map(self._can_match, expr.arguments))
        return isinstance(expr, Name) or self._unbound(expr) is None

    def _is_structure(self, form: Form) -> bool:
        return form.head in _VECTOR_FORMS or isinstance(self.language.names.get(form.head), Variant)


def refuse_bare_variant(name: Name, language: Language) -> None:
    """As a variable, `Add` would match every function, where `(Add)` was surely meant."""
    if isinstance(variant := language.names.get(name.text), Variant) and not variant.parameters:
        raise name.error(f"write ({name}), with parentheses")


def _returning(value: Any) -> Evaluator:
    return lambda match: value


def _applying(function: Callable[..., Any], arguments: Sequence[Evaluator]) -> Evaluator:
    def apply(match: Match) -> Any:
        # Most calls have one or two arguments, and a list of them takes as long as the call.
        if count == 1:
            result = function(arguments[0](match))
        elif count == 2:
            result = function(arguments[0](match), arguments[1](match))
        else:
            result = function(*[argument(match) for argument in arguments])
        if result is None:
            raise NoValue
        return result

    count = len(arguments)
    return apply


def _comparison(sort: str, expected: Evaluator) -> Matcher:
    if sort == TENSOR:
        return lambda match, value: match[-1].same(value, expected(match))
    if sort == "f64":
        return lambda match, value: float(value).hex() == float(expected(match)).hex()
    return lambda match, value: value == expected(match)


def _differ(sort: str, a: Any, b: Any) -> bool:
    if sort == "Shape":
        return len(a) != len(b) or any(map(dims.differ, a, b))
    return dims.differ(a, b) if sort == "Dim" else a != b


def _fits(sort: str, wanted: str) -> bool:
    return sort == wanted or (sort == _EMPTY_VECTOR and wanted in VECTORS)


def _require_sort(expr: Expr, sort: str, wanted: str) -> None:
    if _fits(sort, wanted):
        return
    conversions = {
        ("i64", "f64"): f"{expr}.0" if isinstance(expr, Literal) else f"(to-f64 {expr})",
        ("i64", "Dim"): f"(Num {expr})",
        ("Ints", "Shape"): f"(dims {expr})",
        ("Shape", "Ints"): f"(extents {expr})",
    }
    hint = f"; write {conversions[sort, wanted]}" if (sort, wanted) in conversions else ""
    raise expr.error(f"expected {wanted}, found {sort}{hint}")


def _unbound_error(name: Name) -> Exception:
    if name.text.startswith("$"):
        return name.error(f"no `let` defines {name}")
    return name.error(f"nothing binds {name}: it must appear in a pattern, or on one side of =")
