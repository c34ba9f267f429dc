"""Instances taken from rule tests, for patterns that a random search is unlikely to build."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from satura.ir.copying import replaced
from satura.ir.errors import OptionError
from satura.ir.graph import Node, postorder
from satura.rewrites.checking.cases import read_cases
from satura.rewrites.checking.scripts import run_script
from satura.rewrites.engine.saturation import Saturated
from satura.rewrites.engine.terms import Application
from satura.rewrites.language.declarations import Operator
from satura.rewrites.language.patterns import Attribute
from satura.rewrites.language.rule import Rule
from satura.rewrites.language.rulebook import RuleBook


@dataclass(frozen=True)
class Examples:
    """What the rules did in one test."""

    equations: list[tuple[Rule, Node, Node]]
    #: The rules that added rows or terms for others to match.
    premises: set[Rule]


def read_examples(path: Path, book: RuleBook) -> Iterator[Examples]:
    """Runs a test. Its bare `(run)` runs the rule file of the same name, or else users' rules."""
    try:
        default = book.named(f"{path.parent.name}/{path.stem}")
    except OptionError:
        default = [rule for rule in book.loaded if not rule.is_builtin]
    yield _examples(run_script(path, book, default), book)
    for case in read_cases(path, book):
        yield _examples(case.run_match(), book)
        if not case.rule.is_builtin:  # those have a test of their own
            case.run()


def matched_equations(run: Saturated) -> Iterator[tuple[Application, Node, Node]]:
    for left, right, reason in run.terms.equations:
        if reason:
            matched = dict(_matched_terms(reason))
            sides = [replaced(run.terms.nodes[side], matched) for side in (left, right)]
            yield reason, sides[0], sides[1]


def premises_of(run: Saturated, book: RuleBook) -> set[Rule]:
    applied = {name for name, rule in run.statistics.rules.items() if rule.matches}
    return {rule for rule in book.loaded if rule.name in applied and not rule.has_equation}


def _examples(run: Saturated, book: RuleBook) -> Examples:
    equations = [(x.rule, left, right) for x, left, right in matched_equations(run)]
    return Examples(equations, premises_of(run, book))


def _matched_terms(application: Application) -> Iterator[tuple[Node, Node]]:
    """Each class that the pattern names, with the very term that matched there.

    A match names a class by its earliest term, which may equal the matched one only up to rounding.
    """
    values = list(application.values)
    for atom in application.rule.query.atoms:
        if isinstance(atom.table, Operator) and atom.result is not None:
            arguments = (x.value if isinstance(x, Attribute) else values[x] for x in atom.arguments)
            term, representative = atom.table.build(*arguments), application.values[atom.result]
            if representative not in postorder(term.inputs):
                values[atom.result] = term
                yield representative, term
