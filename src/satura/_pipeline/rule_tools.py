"""What rule authors ask of the compiler. Their rules run in a child process, as in any job."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from satura._pipeline.isolation import ChildDied, call_in_child
from satura.ir.errors import RuleError
from satura.rewrites import RuleBook, load_rules
from satura.rewrites.checking import Verdict, check_rules
from satura.rewrites.language import FOLDER
from satura.rewrites.rule import Rule

_BUILTIN = FOLDER.resolve()
_CHECK_SECONDS = 60
_CHECK_SECONDS_PER_RULE = 5


def check_files(files: Sequence[Path], examples: Sequence[Path], seed: int) -> list[Verdict]:
    """A verdict on each rule of `files`, or on each built-in rule if there is no file."""
    count = len(_rules_in(load_rules(files, math="fast"), files))
    if not count:
        raise RuleError(f"there is no rule in {', '.join(map(str, files))}")
    try:
        seconds = _CHECK_SECONDS + _CHECK_SECONDS_PER_RULE * count
        return call_in_child(_check, files, examples, seed, seconds=seconds)
    except ChildDied as death:
        raise RuleError(f"checking the rules {death}") from None


def _check(files: Sequence[Path], examples: Sequence[Path], seed: int) -> list[Verdict]:
    book = load_rules(files, math="fast")
    return check_rules(book, _rules_in(book, files), examples, seed)


def _rules_in(book: RuleBook, files: Sequence[Path]) -> list[Rule]:
    """The files may be built-in ones, which are known by their set and their name."""
    found = (x for path in files for x in (path.rglob("*.egg") if path.is_dir() else [path]))
    builtin = {
        f"{x.parent.name}/{x.name}" for x in map(Path.resolve, found) if _BUILTIN in x.parents
    }
    return [
        rule for rule in book.loaded if not files or not rule.is_builtin or rule.file in builtin
    ]
