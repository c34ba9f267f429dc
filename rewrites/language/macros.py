"""Named patterns and guards, which are written out wherever a rule uses them.

(pattern (swish x) (Binary (Mul) x (Unary (Sigmoid) x)) :when ((is-float (dtype x))))
(guard (scales c x) (constant c) (broadcasts-to c x))
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from satura.rewrites.language.declarations import Language, Macro
from satura.rewrites.language.expressions import refuse_bare_variant
from satura.rewrites.language.syntax import MAX_DEPTH, Expr, Form, Name, as_form, is_keyword, walk

MACRO_COMMANDS = ("pattern", "guard")
#: Names that use each other multiply their text. This bounds the forms of one rule.
_MAX_FORMS = 20_000
_TOO_LARGE = "with its names written out, this rule is too large"


def read_macro(form: Form, language: Language) -> tuple[Name, Macro]:
    if len(form.arguments) < 2:
        raise form.error(f"{form.head} needs a head, such as (name x y), and a body")
    head, *body = form.arguments
    names: list[Name] = []
    for item in as_form(head, "a name with its parameters").items:
        if not isinstance(item, Name) or not _is_variable(item) or item.text in map(str, names):
            raise item.error(f"expected a new name, found {item}")
        refuse_bare_variant(item, language)
        names.append(item)
    if not names:
        raise head.error("expected a name")
    parameters = tuple(x.text for x in names[1:])
    if form.head == "guard":
        return names[0], Macro(parameters, None, tuple(as_form(x, "a guard") for x in body))
    if len(body) != 1 and (len(body) != 3 or str(body[1]) != ":when"):
        raise form.error("a pattern has one body, and may end in :when (GUARD...)")
    guards = as_form(body[2], "guards").items if body[1:] else ()
    facts = tuple(as_form(x, "a guard") for x in guards)
    return names[0], Macro(parameters, as_form(body[0], "a pattern"), facts)


class Expansion:
    """For one rule. Each use of a name gets variables of its own, but for its parameters."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self._uses = itertools.count()
        self._forms = itertools.count()

    def body(self, facts: Sequence[Expr], depth: int = 0) -> tuple[Expr, ...]:
        """A named guard that stands alone gives its facts, so that they can bind variables."""
        result: list[Expr] = []
        for fact in facts:
            conditions: list[Expr] = []
            if (macro := self._macro(fact)) and macro.term is None:
                assert isinstance(fact, Form)
                conditions += self._used(macro, fact, depth)
            else:
                result.append(self._expanded(fact, conditions, depth))
            result += self.body(conditions, depth + 1) if conditions else ()
        return tuple(result)

    def head(self, actions: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(self._expanded(action, None, 0) for action in actions)

    def _macro(self, expr: Expr) -> Macro | None:
        entry = self._language.names.get(expr.head) if isinstance(expr, Form) else None
        return entry if isinstance(entry, Macro) else None

    def _expanded(self, expr: Expr, conditions: list[Expr] | None, depth: int) -> Expr:
        """Adds the guards of named patterns to `conditions`, of which a result has none."""
        if not isinstance(expr, Form):
            return expr
        if (macro := self._macro(expr)) is None:
            if depth > 2 * MAX_DEPTH:
                raise expr.error("with its names written out, this nests too deeply")
            items = (self._expanded(x, conditions, depth + 1) for x in expr.items)
            return replace(expr, items=tuple(items))
        if conditions is None and macro.facts:
            raise expr.error(f"{expr.head} has guards, so it cannot be part of a result")
        parts = self._used(macro, expr, depth)
        if macro.term is None:
            parts = [replace(expr, items=(Name(expr.source, expr.offset, "and"), *parts))]
        elif conditions is not None:
            conditions += parts[1:]
        return self._expanded(parts[0], conditions, depth + 1)

    def _used(self, macro: Macro, use: Form, depth: int) -> list[Expr]:
        """Its term if it has one, and its facts."""
        if depth > MAX_DEPTH:
            raise use.error(f"{use.head} uses itself, or nests too deeply")
        if next(self._forms) > _MAX_FORMS:
            raise use.error(_TOO_LARGE)
        number = next(self._uses)
        arguments = map(self._with_wildcards_named, use.exactly(len(macro.parameters)))
        bound = dict(zip(macro.parameters, arguments))
        parts = [*filter(None, [macro.term]), *macro.facts]
        return [self._substituted(part, bound, number, use) for part in parts]

    def _with_wildcards_named(self, expr: Expr) -> Expr:
        """An argument may be written out twice, and must mean one thing."""
        if isinstance(expr, Form):
            return replace(expr, items=tuple(map(self._with_wildcards_named, expr.items)))
        is_wildcard = isinstance(expr, Name) and expr.text == "_"
        return Name(expr.source, expr.offset, f"any_ {next(self._uses)}") if is_wildcard else expr

    def _substituted(self, expr: Expr, bound: Mapping[str, Expr], number: int, use: Form) -> Expr:
        if isinstance(expr, Form):
            items = (self._substituted(x, bound, number, use) for x in expr.arguments)
            return replace(expr, items=(*expr.items[:1], *items))
        if not isinstance(expr, Name) or not _is_variable(expr):
            return expr
        refuse_bare_variant(expr, self._language)
        # The space keeps it apart from any name that can be written.
        value = bound.get(expr.text, replace(expr, text=f"{expr.text}_ {number}"))
        if any(next(self._forms) > _MAX_FORMS for _ in walk(value)):
            raise use.error(_TOO_LARGE)
        return value


def _is_variable(name: Name) -> bool:
    return name.text != "_" and not name.text.startswith("$") and not is_keyword(name)
