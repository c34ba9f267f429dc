"""The `operator` command, which says what a custom ONNX operator computes.

    (operator (com.example.Scale x :factor f64 :shift 0.0) RESULT... :when (GUARD...))

The importer expands the operator by it, as it does any other. So the values after such a node have
types, native code needs no fallback, and results and rules that hold the operator can be tested.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node, Trait, postorder
from satura.ir.ops.named import Header, NotDefined, expanded
from satura.onnx_io import calls
from satura.rewrites.helpers.registry import TENSOR, Context
from satura.rewrites.language.declarations import Fused, Language
from satura.rewrites.language.expressions import UNDEFINED, Evaluator, Guard, Scope
from satura.rewrites.language.onnx_operators import Parts, single_precision
from satura.rewrites.language.syntax import (
    Expr,
    Form,
    Literal,
    Name,
    as_form,
    read_options,
    split_at_keyword,
    walk,
)

_SORTS = ("i64", "f64", "String", "Ints", "Floats")
_OPTIONS = (":when", ":like", ":version")
#: Definitions that use each other multiply their work. This bounds it, in forms evaluated.
_MAX_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Clause:
    """One `operator` command."""

    form: Form
    inputs: int
    absent: tuple[int, ...]
    sorts: Mapping[str, str]
    defaults: Mapping[str, Hashable]
    guards: tuple[Guard, ...]
    results: tuple[Evaluator, ...]
    slots: int
    size: int

    def expand(self, header: Header, operands: Sequence[Node]) -> tuple[Node, ...]:
        if (len(operands), header.absent) != (self.inputs, self.absent):
            raise NotDefined(f"takes {self.inputs} inputs")
        if header.outputs > len(self.results):
            raise NotDefined(f"does not give {header.outputs} outputs")
        given = {**self.defaults, **dict(header.attributes)}
        for name in sorted(given.keys() ^ self.sorts.keys()):
            raise NotDefined(f"{'has no' if name in given else 'needs the'} attribute {name!r}")
        for name, sort in self.sorts.items():
            if not _is_of(sort, given[name]):
                raise NotDefined(f"needs {sort} for the attribute {name!r}")
        values = [*operands, *(given[name] for name in self.sorts)]
        match = [*values, *[None] * (self.slots - len(values)), Context()]
        for guard in self.guards:
            if not guard.holds(match):
                raise NotDefined(f"needs {guard.text}")
        try:
            return tuple(result(match) for result in self.results[: header.outputs])
        except UNDEFINED:
            raise NotDefined("calls a function that has no value here") from None
        except InvalidIRError as error:
            raise InvalidIRError(f"its definition at {self.form.location}: {error}") from None


@dataclass(frozen=True)
class CustomOperator:
    """A `Definition`: the first of its clauses that covers a node says what that computes."""

    name: str
    version: int
    is_opaque: bool
    #: The text of the files that it was read from, and how many clauses it has of them so far.
    origin: tuple[Hashable, int]
    clauses: tuple[Clause, ...] = field(compare=False, repr=False)
    #: Reads it again, for another process, since clauses are closures.
    reread: Callable[[str], Any] = field(compare=False, repr=False)

    @property
    def sorts(self) -> Mapping[str, str]:
        return {name: sort for x in self.clauses for name, sort in x.sorts.items()}

    @property
    def arities(self) -> set[int]:
        return {x.inputs + len(x.absent) for x in self.clauses}

    def defaults(self, header: Header) -> Mapping[str, Hashable]:
        return {name: x for clause in self.clauses[::-1] for name, x in clause.defaults.items()}

    def expand(self, header: Header, operands: Sequence[Node]) -> tuple[Node, ...]:
        reasons = []
        for clause in self.clauses:
            try:
                results = clause.expand(header, operands)
                results = tuple(expanded(x, operands) for x in results)
            except NotDefined as error:
                reasons.append(f"its definition at {clause.form.location} {error}")
                continue
            made = postorder(results, lambda x: () if x in operands else x.inputs)
            if any(isinstance(x.op, Fused) or x.op.has(Trait.MARKER) for x in made):
                raise InvalidIRError(f"{clause.form.location}: a definition holds no kernel")
            return results
        raise NotDefined("; ".join(reasons))

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return self.reread, (self.name,)


def define(form: Form, language: Language, reread: functools.partial[Any]) -> None:
    """Adds the operator, or one more clause of it. Its results may use the operators before it."""
    if not form.arguments:
        raise form.error("operator needs a head, such as (com.example.Scale x :factor f64)")
    head = as_form(form.arguments[0], "the operator with its inputs")
    parts = Parts.of(head)
    if calls.is_known(parts.domain, parts.op_type):
        raise head.error(f"{head.head} is already defined")
    results, options = _results_and_options(form)
    version = options.get(":version", Literal(form.source, form.offset, 1))
    if not (isinstance(version, Literal) and type(version.value) is int and version.value > 0):
        raise version.error("expected the opset of the operator's domain")
    clause = _clause(form, parts, results, options.get(":when"), language)

    clauses: tuple[Clause, ...] = (clause,)
    if isinstance(earlier := language.definitions.get(parts.name), CustomOperator):
        agrees = (earlier.version, earlier.is_opaque) == (version.value, ":like" in options)
        if not agrees or any(earlier.sorts.get(x, y) != y for x, y in clause.sorts.items()):
            raise form.error(f"this contradicts {earlier.clauses[0].form.location}")
        clauses = (*earlier.clauses, clause)
    if sum(x.size for x in clauses) > _MAX_SIZE:
        raise form.error(f"{head.head} is too large, with the definitions that it uses")
    origin = reread.args, len(clauses)
    language.definitions[parts.name] = CustomOperator(
        parts.name, version.value, ":like" in options, origin, clauses, reread
    )


def _results_and_options(form: Form) -> tuple[Sequence[Expr], dict[str, Expr]]:
    results, rest = split_at_keyword(form.arguments[1:])
    options = read_options(rest, _OPTIONS)
    if bool(results) == (":like" in options):
        raise form.error("operator needs either its results, or :like and a tensor of its type")
    return results or (options[":like"],), options


def _clause(
    form: Form, parts: Parts, results: Sequence[Expr], when: Expr | None, language: Language
) -> Clause:
    scope, sorts, defaults = Scope(language), {}, {}
    for x in parts.inputs:
        if not isinstance(x, Name) or x.text in scope.variables or x.text.startswith("$"):
            raise x.error(f"expected a new name for an input, found {x}")
        scope.declare(x.text, TENSOR)
    for name, expr in parts.attributes.items():
        if name in scope.variables or name == "outputs":
            raise expr.error(f"{name} cannot be the name of an attribute here")
        if isinstance(expr, Name) and not expr.text.startswith("$"):
            sorts[name] = expr.text
        else:
            sorts[name], value = Scope(language).constant(expr)
            defaults[name] = single_precision(value) if value == value else value
        if sorts[name] not in _SORTS:
            raise expr.error(f"expected one of {', '.join(_SORTS)} or a default, found {expr}")
        scope.declare(name, sorts[name])
    conditions = as_form(when, "guards").items if when else ()
    guards = scope.guards([as_form(x, "a guard") for x in conditions])
    evaluators = tuple(scope.expression(x, TENSOR)[1] for x in results)
    forms = (x for expr in (*results, *conditions) for x in walk(expr) if isinstance(x, Form))
    size = sum(_size(x, language) for x in forms)
    about = form, len(parts.inputs), parts.absent, sorts, defaults
    return Clause(*about, guards, evaluators, scope.size, size)


def _size(form: Form, language: Language) -> int:
    """A custom operator is expanded once for its type, and once more for its value."""
    definition = getattr(language.find(form), "definition", None)
    clauses = definition.clauses if isinstance(definition, CustomOperator) else ()
    return 1 + 2 * sum(x.size for x in clauses)


def _is_of(sort: str, value: Hashable) -> bool:
    if sort in ("Ints", "Floats"):
        item = "i64" if sort == "Ints" else "f64"
        return isinstance(value, tuple) and all(_is_of(item, x) for x in value)
    return type(value) is {"i64": int, "f64": float, "String": str}[sort]
