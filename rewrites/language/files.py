"""Reads the commands of rule files: declarations first, then rules and rows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import (
    FOLDER,
    Entry,
    Global,
    Language,
    Relation,
    native_language,
    public_language,
)
from satura.rewrites.language.definitions import define
from satura.rewrites.language.expressions import Scope
from satura.rewrites.language.macros import MACRO_COMMANDS, read_macro
from satura.rewrites.language.onnx_operators import Declared
from satura.rewrites.language.rule import RULE_COMMANDS, SETS, Row, Rule, RuleFile, read_rules
from satura.rewrites.language.rulebook import RuleBook
from satura.rewrites.language.syntax import Expr, Form, Source, as_form, as_text, parse

#: The names and commands that the first release did not have. A file may declare them as its own.
_LATER_NAMES = (
    *("Output", "lower-bound", "upper-bound", "no-nan", "may-gather"),
    *("batch-broadcasts-to", "keeps-extents", "open-matrices"),
)
_LATER_COMMANDS = ("operator", "unstable", *MACRO_COMMANDS)

BUILTIN_FOLDER = FOLDER.parent / "rules"


def builtin_book() -> RuleBook:
    return _builtin()[0]


def builtin_language() -> Language:
    """The language with the relations and named values of the built-in rule files."""
    return _builtin()[1]


def read_book(sources: Sequence[tuple[Source, RuleFile]], language: Language) -> RuleBook:
    """The rules of files that share their declarations, which are added to `language`."""
    files = [(parse(source), file) for source, file in sources]
    _declare_all([form for forms, _ in files for form in forms], language)
    rules: list[Rule] = []
    rows, unstable = [], []
    for forms, file in files:
        own_sets = frozenset(as_text(f.exactly(1)[0]) for f in forms if f.head == "ruleset")
        file = dataclasses.replace(file, own_sets=own_sets)
        own = language
        if _opts_in(forms, language):
            own = _with_native_names(language)
            unstable.append(forms[0].source.name)
        for form in forms:
            if form.head in RULE_COMMANDS:
                rules += read_rules(form, file, own)
            elif form.head not in ("relation", "let", "ruleset") and not _command(form, language):
                rows.append(_row(form, own))
    unique = _with_unique_names(tuple(rules))
    return RuleBook(
        unique,
        unique,
        tuple(rows),
        definitions=language.definitions,
        unstable_files=tuple(unstable),
    )


@functools.cache
def _builtin() -> tuple[RuleBook, Language]:
    sources = [
        (Source(f"{name}/{path.name}", path.read_text("utf-8")), RuleFile(name, path.stem, True))
        for name in SETS
        for path in sorted((BUILTIN_FOLDER / name).glob("*.egg"))
    ]
    language = native_language().copy()
    return read_book(sources, language), language


def _declare_all(forms: Sequence[Form], language: Language) -> None:
    for form in forms:
        _declare(form, language)
    texts = tuple((x.name, x.text) for x in dict.fromkeys(form.source for form in forms))
    for form in forms:
        if _command(form, language) in MACRO_COMMANDS:
            name, macro = read_macro(form, language)
            language.names[_new_name(name, language)] = macro
    for form in forms:
        if _command(form, language) == "operator":
            define(form, language, functools.partial(_definition_in, texts))


def _command(form: Form, language: Language) -> str | None:
    return form.head if form.head in _LATER_COMMANDS and form.head not in language.names else None


def _opts_in(forms: Sequence[Form], language: Language) -> bool:
    """Whether a file holds `(unstable native)`."""
    commands = [form for form in forms if _command(form, language) == "unstable"]
    for form in commands:
        if as_text(form.exactly(1)[0]) != "native":
            raise form.error("expected (unstable native)")
    return bool(commands)


def _with_native_names(language: Language) -> Language:
    """Users' own names win."""
    builtin = builtin_language()
    return dataclasses.replace(language, sorts=builtin.sorts, names=builtin.names | language.names)


def _definition_in(texts: tuple[tuple[str, str], ...], name: str) -> Declared:
    return _definitions_in(texts)[name]


@functools.lru_cache(maxsize=4)
def _definitions_in(texts: tuple[tuple[str, str], ...]) -> Mapping[str, Declared]:
    language = public_language().copy()
    _declare_all([form for text in texts for form in parse(Source(*text))], language)
    return language.definitions


def _declare(form: Form, language: Language) -> None:
    if form.head not in ("relation", "let"):
        return
    first, second = form.exactly(2)
    name = _new_name(first, language)
    if form.head == "relation":
        language.names[name] = Relation(name, language.sorts_of(as_form(second, "sorts")))
        return
    sort, value = Scope(language).constant(second)
    if sort == TENSOR or not name.startswith("$"):
        raise form.error("a named value begins with $, and is not a tensor")
    language.names[name] = Global(sort, value)


def _new_name(expr: Expr, language: Language) -> str:
    """A file's names win over those that the first release did not have."""
    name = as_text(expr)
    if name in language.names and language.names[name] is not _yielding().get(name):
        raise expr.error(f"{name} is already defined")
    return name


@functools.cache
def _yielding() -> dict[str, Entry]:
    return {name: public_language().names[name] for name in _LATER_NAMES}


def _row(form: Form, language: Language) -> Row:
    relation = language.names.get(form.head)
    if not isinstance(relation, Relation) or TENSOR in relation.parameters:
        raise form.error(
            f"{form.head or 'this'} is not allowed in a rule file, which holds only rewrite, "
            "birewrite, rule, operator, pattern, guard, relation, let, and rows of its relations"
        )
    pairs = zip(form.exactly(len(relation.parameters)), relation.parameters)
    return Row(relation, tuple(Scope(language).constant(x, sort)[1] for x, sort in pairs))


def _with_unique_names(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """Refuses a name that was written twice, and numbers the names made up for unnamed rules."""
    named: dict[str, Rule] = {}
    for rule in rules:
        name, count = rule.name, 1
        if name in named and any(str(item) == ":name" for item in rule.form.arguments[2:]):
            raise rule.form.error(f"the name {name!r} is taken, at {named[name].form.location}")
        while name in named:
            count += 1
            name = f"{rule.name}#{count}"
        named[name] = rule if count == 1 else dataclasses.replace(rule, name=name)
    return tuple(named.values())
