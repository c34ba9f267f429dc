"""Gathers the evidence about each rule, and judges it."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from satura.ir.graph import Graph, Node
from satura.rewrites.checking.comparison import Trial
from satura.rewrites.checking.examples import Examples, read_examples
from satura.rewrites.checking.instances import RowSources
from satura.rewrites.checking.models import MOST_ELEMENTS, model_examples
from satura.rewrites.checking.printing import counterexample
from satura.rewrites.checking.search import Findings, search, try_union
from satura.rewrites.language.rule import Rule
from satura.rewrites.language.rulebook import RuleBook

_INSTANCES = 300
#: There are hundreds of built-in rules, and each has a test that gives further instances.
_BUILTIN_INSTANCES = 10


@dataclass(frozen=True)
class Proof:
    """A solver's verdict. It was not asked about a rule that is "out of reach"."""

    status: Literal["proved", "false", "unknown", "out of reach"]
    #: What was proved, the counterexample, or why there is neither.
    detail: str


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
    #: None unless one was asked for, and the tests found no fault.
    proof: Proof | None = None

    @property
    def is_pass(self) -> bool:
        return self.status == "passed" and not (self.proof and self.proof.status == "unknown")


Prover = Callable[[Rule, RowSources], Proof]


def check_rules(
    book: RuleBook,
    rules: Sequence[Rule],
    examples: Iterable[str | os.PathLike[str]] = (),
    seed: int = 0,
    instances: int | None = None,
    models: Mapping[str, Graph] | None = None,
    prove: Prover | None = None,
) -> list[Verdict]:
    """A verdict on each of `rules`, from random instances, the tests in `examples` and `models`.

    A rule that only adds rows states no equation. It is exercised by the equations that rest on it.
    """
    sources = RowSources(book)
    findings: dict[Rule, Findings] = defaultdict(Findings)
    for rule in [rule for rule in rules if rule.has_equation]:
        wanted = _instances_for(rule) if instances is None else instances
        findings[rule] = search(rule, sources, wanted, seed)
    random = np.random.default_rng(seed)
    for path in _test_files(examples):
        trials: dict[tuple[Rule, Node, Node], Trial] = {}
        for found in read_examples(path, book):
            _add_examples(found, str(path), set(rules), findings, trials, random)
    for name, graph in (models or {}).items():
        for found in model_examples(graph, book, set(rules)):
            _add_examples(found, name, set(rules), findings, {}, random)
    premises: Counter[Rule] = sum((found.premises for found in findings.values()), Counter())
    verdicts = {rule: _verdict(rule, findings[rule], premises[rule]) for rule in rules}
    return [
        _with_proof(verdict, prove(rule, sources))
        if prove and verdict.status != "false"
        else verdict
        for rule, verdict in verdicts.items()
    ]


def _with_proof(verdict: Verdict, proof: Proof) -> Verdict:
    if proof.status == "false":
        return replace(verdict, status="false", detail=f"{proof.detail}\n  found by the solver")
    return replace(verdict, proof=proof)


def _instances_for(rule: Rule) -> int:
    return _BUILTIN_INSTANCES if rule.is_builtin else _INSTANCES


def _test_files(examples: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    for path in map(Path, examples):
        yield from sorted(path.rglob("*.egg")) if path.is_dir() else [path]


def _add_examples(
    examples: Examples,
    path: str,
    rules: set[Rule],
    findings: dict[Rule, Findings],
    trials: dict[tuple[Rule, Node, Node], Trial],
    random: np.random.Generator,
) -> None:
    """`trials` holds those of the file so far, whose cases share most of their equations."""
    compared = 0
    for rule, left, right in examples.equations:
        found = findings[rule]
        if rule in rules and not found.counterexample:
            if (trial := trials.get((rule, left, right))) is None:
                trial = trials[rule, left, right] = try_union(
                    left, right, rule, random, most_elements=MOST_ELEMENTS
                )
                found.instances += trial.is_conclusive
            compared += trial.is_conclusive
            if trial.difference:
                found.counterexample = f"{counterexample(trial.difference, {})}\n  in {path}"
    for rule in examples.premises if compared else ():
        findings[rule].instances += 1


def _verdict(rule: Rule, found: Findings, supported: int) -> Verdict:
    about = rule.name, rule.file, rule.line
    if found.counterexample:
        return Verdict(*about, "false", found.instances, found.counterexample)
    if count := found.instances + (0 if rule.has_equation else supported):
        return Verdict(*about, "passed", count)
    why = found.rejection.reason if rule.has_equation else "no tested equation rested on it"
    return Verdict(*about, "not exercised", 0, f"{why}; give an example in which it applies")
