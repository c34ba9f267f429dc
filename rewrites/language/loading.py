"""Finds users' rule files, and joins their rules to the built-in ones."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from satura.ir.errors import RuleError
from satura.rewrites.language.declarations import public_language
from satura.rewrites.language.files import BUILTIN_FOLDER, builtin_book, read_book
from satura.rewrites.language.rule import Rule, RuleFile
from satura.rewrites.language.rulebook import RuleBook
from satura.rewrites.language.syntax import Source, read_file

MAX_EXTRA_RULES = 2000
MAX_EXTRA_FILES = 256


def load_rules(
    extra: Iterable[str | os.PathLike[str] | Source] = (),
    disable: Iterable[str] = (),
    math: str = "relaxed",
) -> RuleBook:
    """The built-in rules and those of `extra` files and folders, less those ruled out."""
    book = builtin_book()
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


def _qualified(rule: Rule) -> Rule:
    return dataclasses.replace(rule, name=f"{rule.set}/{rule.name}")
