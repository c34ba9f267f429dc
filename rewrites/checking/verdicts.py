"""Gathers the evidence about each rule, and judges it."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from satura.rewrites.checking.examples import read_examples
from satura.rewrites.checking.instances import Sources
from satura.rewrites.checking.printing import counterexample
from satura.rewrites.checking.search import Findings, search, try_union
from satura.rewrites.rule import Rule
from satura.rewrites.rulebook import RuleBook
from satura.rewrites.syntax import Form

DEFAULT_INSTANCES = 150


@dataclass(frozen=True)
class Verdict:
    name: str
    file: str
    line: int
    status: Literal["passed", "false", "not exercised"]
    #: Those on which both sides were compared.
    instances: int
    #: The counterexample, or why there was no instance.
    detail: str = ""


def check_rules(
    book: RuleBook,
    rules: Sequence[Rule],
    examples: Iterable[str | os.PathLike[str]] = (),
    seed: int = 0,
    instances: int = DEFAULT_INSTANCES,
) -> list[Verdict]:
    """A verdict on each of `rules`, from up to `instances` random ones and those in `examples`.

    A rule that only adds rows states no equation. It is exercised by the equations that rest on it.
    """
    sources = Sources(book)
    findings: dict[Rule, Findings] = defaultdict(Findings)
    for rule in filter(_has_equation, rules):
        findings[rule] = search(rule, sources, instances, seed)
    for path in map(Path, examples):
        _add_examples(path, book, set(rules), findings, np.random.default_rng(seed))
    premises: Counter[Rule] = sum((found.premises for found in findings.values()), Counter())
    return [_verdict(rule, findings[rule], premises[rule]) for rule in rules]


def _add_examples(
    path: Path,
    book: RuleBook,
    rules: set[Rule],
    findings: dict[Rule, Findings],
    random: np.random.Generator,
) -> None:
    examples = read_examples(path, book)
    compared = 0
    for rule, left, right in examples.equations:
        found = findings[rule]
        if rule in rules and not found.counterexample:
            trial = try_union(left, right, rule.math, random)
            found.instances += trial.is_telling
            compared += trial.is_telling
            if trial.difference:
                found.counterexample = f"{counterexample(trial.difference, {})}\n  in {path}"
    for rule in examples.premises:
        if compared and not _has_equation(rule):
            findings[rule].instances += 1


def _verdict(rule: Rule, found: Findings, supported: int) -> Verdict:
    about = rule.name, rule.file, rule.line
    if found.counterexample:
        return Verdict(*about, "false", found.instances, found.counterexample)
    if count := found.instances + (0 if _has_equation(rule) else supported):
        return Verdict(*about, "passed", count)
    why = found.obstacle.reason if _has_equation(rule) else "no tested equation rested on it"
    return Verdict(*about, "not exercised", 0, f"{why}; give an example in which it applies")


def _has_equation(rule: Rule) -> bool:
    return any(isinstance(action, Form) and action.head == "union" for action in rule.head)
