"""Finds and loads rule files, and selects the rules that a job may use."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from satura.ir.errors import OptionError, RuleError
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
from satura.rewrites.language.retired import RETIRED
from satura.rewrites.language.rule import (
    MATH_LEVELS,
    RULE_COMMANDS,
    SETS,
    Row,
    Rule,
    RuleFile,
    read_rules,
)
from satura.rewrites.language.syntax import (
    Expr,
    Form,
    Source,
    as_form,
    as_text,
    parse,
    read_file,
    suggestion,
)

MAX_EXTRA_RULES = 2000
MAX_EXTRA_FILES = 256
#: The names and commands that the first release did not have. A file may declare them as its own.
_LATER_NAMES = (
    *("Output", "lower-bound", "upper-bound", "no-nan", "may-gather"),
    *("batch-broadcasts-to", "keeps-extents", "open-matrices"),
)
_LATER_COMMANDS = ("operator", "unstable", *MACRO_COMMANDS)

BUILTIN_FOLDER = FOLDER.parent / "rules"


@dataclass(frozen=True)
class RuleInfo:
    """One line of `satura rules list`."""

    name: str
    set: str
    topic: str
    math: str
    enabled: bool
    is_builtin: bool
    file: str
    line: int
    comment: str


@dataclass(frozen=True, eq=False)
class RuleBook:
    #: The rules that will run.
    rules: tuple[Rule, ...]
    #: Every rule that was loaded, including those that `disable` or `math` rules out.
    loaded: tuple[Rule, ...]
    #: The rows that the files state.
    rows: tuple[Row, ...]
    math: str = MATH_LEVELS[-1]
    #: The custom ONNX operators that the files declare, by their qualified names.
    definitions: Mapping[str, Declared] = dataclasses.field(default_factory=dict)
    #: The names of the files that hold `(unstable native)`.
    unstable_files: tuple[str, ...] = ()

    def named(self, name: str) -> list[Rule]:
        """The loaded rules of a set, a topic (with or without its set) or a rule's name."""
        found = [rule for rule in self.loaded if name in _names(rule)]
        if not found and name in RETIRED:
            return [rule for other in RETIRED[name] for rule in self.named(other)]
        if not found and name not in SETS:
            known = {other for rule in self.loaded for other in _names(rule)}
            hint = suggestion(name, known) or "; `satura rules list` shows them"
            raise OptionError(f"there is no rule, topic or set {name!r}{hint}")
        return found

    def without(self, *names: str) -> RuleBook:
        excluded = {rule for name in names for rule in self.named(name)}
        return self.only(set(self.rules) - excluded)

    def only(self, rules: Iterable[Rule]) -> RuleBook:
        """This book with those of its running rules that are among `rules`."""
        kept = set(rules)
        return dataclasses.replace(self, rules=tuple(r for r in self.rules if r in kept))

    def up_to(self, math: str) -> RuleBook:
        if math not in MATH_LEVELS:
            raise OptionError(f"math must be one of {', '.join(MATH_LEVELS)}, not {math!r}")
        book = dataclasses.replace(self, math=math)
        return book.only(filter(book.allows, self.rules))

    def allows(self, rule: Rule) -> bool:
        """Whether this book's math level is high enough for `rule`."""
        return MATH_LEVELS.index(rule.math) <= MATH_LEVELS.index(self.math)


def load_rules(
    extra: Iterable[str | os.PathLike[str] | Source] = (),
    disable: Iterable[str] = (),
    math: str = "relaxed",
) -> RuleBook:
    """The built-in rules and those of `extra` files and folders, less those ruled out."""
    book = _builtin()[0]
    if files := read_rule_files(extra):
        sources = [(file, RuleFile("algebra", Path(file.name).stem, False)) for file in files]
        added = read_book(sources, public_language().copy())
        if len(added.rules) > MAX_EXTRA_RULES:
            raise RuleError(f"at most {MAX_EXTRA_RULES} extra rules can be loaded")
        # Users' names win, so that a new built-in rule can never break their files.
        taken = {rule.name for rule in added.rules}
        rules = (*(_qualified(r) if r.name in taken else r for r in book.rules), *added.rules)
        book = dataclasses.replace(added, rules=rules, loaded=rules, rows=book.rows + added.rows)
    return book.up_to(math).without(*disable)


def read_rule_files(extra: Iterable[str | os.PathLike[str] | Source]) -> list[Source]:
    """The text of `extra` files and folders. Text that was read before comes first, as it is."""
    given = list(extra)
    paths = _extra_files(x for x in given if not isinstance(x, Source))
    return [*(x for x in given if isinstance(x, Source)), *map(read_file, paths)]


def list_rules(book: RuleBook) -> list[RuleInfo]:
    enabled = set(book.rules)
    return [
        RuleInfo(
            r.name, r.set, r.topic, r.math, r in enabled, r.is_builtin, r.file, r.line, r.comment
        )
        for r in book.loaded
    ]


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


def _extra_files(extra: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Each file once. A built-in file is loaded already."""
    found: dict[Path, Path] = {}
    for path in map(Path, extra):
        for file in _rule_files_under(path) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    files = [file for real, file in found.items() if not _is_builtin(real)]
    if len(files) > MAX_EXTRA_FILES:
        raise RuleError(f"at most {MAX_EXTRA_FILES} rule files can be loaded, not {len(files)}")
    return files


def _is_builtin(path: Path) -> bool:
    return path.is_file() and path.parent.parent == BUILTIN_FOLDER.resolve()


def _rule_files_under(folder: Path) -> list[Path]:
    # Hidden names are editors' leftovers, or the second view that a Kubernetes volume has.
    return [
        path
        for path in sorted(folder.rglob("*.egg"))
        if path.is_file() and not any(x.startswith(".") for x in path.relative_to(folder).parts)
    ]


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


def _qualified(rule: Rule) -> Rule:
    return dataclasses.replace(rule, name=f"{rule.set}/{rule.name}")


def _names(rule: Rule) -> tuple[str, ...]:
    """Every name that selects `rule`. Recognition counts as fusion: it makes one node of many."""
    family = "fusion" if rule.set == "recognition" else rule.set
    written = rule.name.removesuffix("-reversed") if rule.form.head == "birewrite" else rule.name
    return rule.name, written, rule.topic, f"{rule.set}/{rule.topic}", rule.set, family
