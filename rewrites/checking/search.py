"""Looks for instances of one rule, and among them for a small counterexample.

The search climbs: when a guard fails it makes some choices about that guard's variables again,
and keeps the change unless fewer guards hold. Each instance found is varied to get the next.
"""

from __future__ import annotations

import contextlib
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from satura.ir import dims
from satura.ir.dtypes import Array
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node, postorder
from satura.ir.ops.named import NotDefined, expanded
from satura.ir.types import TensorType
from satura.rewrites.checking.choices import Choices
from satura.rewrites.checking.comparison import Difference, Trial, try_equation
from satura.rewrites.checking.instances import Instance, Rejection, RowSources, build_instance
from satura.rewrites.checking.leaves import SMALL_STYLE
from satura.rewrites.checking.printing import counterexample
from satura.rewrites.language.expressions import UNDEFINED
from satura.rewrites.language.rule import Rule

#: Attempts at building, for each instance that is wanted.
_ATTEMPTS_PER_INSTANCE = 40
#: Further ones until there is a first, since a long pattern is hard to hit. Most are small.
_ATTEMPTS_FOR_FIRST = 10_000
#: The search starts afresh after this many instances, or this many attempts without gain.
_INSTANCES_PER_START = 6
_PATIENCE = 150
#: Attempts at finding a smaller counterexample than the first.
_SHRINKING = 150
#: A rule may write any shape; larger tensors than this are not evaluated.
_MAX_ELEMENTS = 1 << 17
#: Attempts at choosing what a solver's counterexample leaves open.
_COMPLETIONS = 40


@dataclass
class Findings:
    instances: int = 0
    #: How many of the instances rested on each rule that adds rows.
    premises: Counter[Rule] = field(default_factory=Counter)
    counterexample: str | None = None
    #: What stood in the way of the attempt that got furthest.
    rejection: Rejection = field(
        default_factory=lambda: Rejection(-1, frozenset(), "no instance had elements to compare")
    )


def search(rule: Rule, sources: RowSources, wanted: int, seed: int) -> Findings:
    return _Search(rule, sources, random.Random(f"{seed} {rule.name}")).run(wanted)


def refutation(
    rule: Rule, sources: RowSources, given: Mapping[int, Any], inputs: Mapping[Node, Array]
) -> str | None:
    """A counterexample, if one has these values for some variables and for their inputs."""
    search = _Search(rule, sources, random.Random(0), given, inputs)
    for _ in range(_COMPLETIONS):
        with contextlib.suppress(Rejection):
            instance, trial = search.attempt(Choices(search.source))
            if trial.difference:
                return counterexample(trial.difference, instance.names)
    return None


class _Search:
    def __init__(
        self,
        rule: Rule,
        sources: RowSources,
        source: random.Random,
        given: Mapping[int, Any] | None = None,
        inputs: Mapping[Node, Array] | None = None,
    ) -> None:
        self.given, self.inputs = given, inputs
        self.rule, self.sources, self.source = rule, sources, source
        self.random = np.random.default_rng(source.getrandbits(64))
        self.seen: set[tuple[object, ...]] = set()

    def run(self, wanted: int) -> Findings:
        findings = Findings()
        best: Choices | None = None
        rejection: Rejection | None = None  # that of `best`, unless it gave an instance
        stale = 0
        attempts, spare = wanted * _ATTEMPTS_PER_INSTANCE, _ATTEMPTS_FOR_FIRST
        while attempts:
            if findings.instances or not spare:
                attempts -= 1
            else:
                spare -= 1
            if best is None or stale > _PATIENCE:
                is_hard_to_hit = not findings.instances and spare < _ATTEMPTS_FOR_FIRST * 0.8
                made = SMALL_STYLE if is_hard_to_hit and spare else None
                choices, best, stale = Choices(self.source, made), None, 0
            else:
                choices = best.varied(rejection.variables if rejection else ())
            stale += 1
            try:
                instance, trial = self.attempt(choices)
            except Rejection as found:
                if found.progress > findings.rejection.progress:
                    findings.rejection = found
                if best is None or (rejection and found.progress >= rejection.progress):
                    if not rejection or found.progress > rejection.progress:
                        stale = 0
                    best, rejection = choices, found
                continue
            best, rejection = choices, None
            if trial.difference:
                findings.counterexample = self._smallest(choices, instance, trial.difference)
                break
            if trial.is_conclusive:
                findings.instances += 1
                findings.premises.update(instance.premises)
                stale = 0 if findings.instances % _INSTANCES_PER_START else _PATIENCE + 1
                if findings.instances == wanted:
                    break
        return findings

    def attempt(self, choices: Choices) -> tuple[Instance, Trial]:
        instance = build_instance(self.rule, self.sources, choices, self.given)
        values = tuple(instance.match[: len(self.rule.query.sorts)])
        try:
            unions = self.rule.outcome(instance.match).unions
        except UNDEFINED:
            steps = len(self.rule.query.atoms) + len(self.rule.guards)
            raise Rejection(steps, frozenset(), "a function in its result had no value") from None
        except InvalidIRError as error:
            return instance, _ill_typed(values, error)
        if values in self.seen:
            return instance, Trial(False)
        self.seen.add(values)
        try:
            unions = [(expanded(left), expanded(right)) for left, right in unions]
        except NotDefined as error:
            steps = len(self.rule.query.atoms) + len(self.rule.guards) + 1
            raise Rejection(steps, frozenset(), str(error)) from None
        trials = [
            try_union(left, right, self.rule, self.random, self.inputs) for left, right in unions
        ]
        failed = [trial for trial in trials if trial.difference]
        return instance, failed[0] if failed else Trial(any(x.is_conclusive for x in trials))

    def _smallest(self, choices: Choices, instance: Instance, difference: Difference) -> str:
        for _ in range(_SHRINKING):
            varied = choices.varied()
            try:
                other, trial = self.attempt(varied)
            except Rejection:
                continue
            if trial.difference and _size(trial.difference) <= _size(difference):
                choices, instance, difference = varied, other, trial.difference
        premises = sorted(rule.name for rule in instance.premises)
        note = f"\n  given the rows of: {', '.join(premises)}" if premises else ""
        return counterexample(difference, instance.names) + note


def try_union(
    left: Node,
    right: Node,
    rule: Rule,
    random: np.random.Generator,
    inputs: Mapping[Node, Array] | None = None,
    most_elements: int = _MAX_ELEMENTS,
) -> Trial:
    try:
        left, right = expanded(left), expanded(right)
    except NotDefined:
        return Trial(False)
    if left.type != right.type:
        differ = left.dtype is not right.dtype or left.rank != right.rank
        if differ or any(map(dims.differ, left.shape, right.shape)):
            reason = f"the types differ: {left.type} became {right.type}"
            return Trial(True, Difference(reason, left, right))
        return Trial(False)  # saturation drops it, and numbers for the symbols will show any fault
    if max(map(elements_of, postorder([left, right]))) > most_elements:
        return Trial(False)
    return try_equation(left, right, rule, random, inputs)


def _ill_typed(values: tuple[object, ...], error: InvalidIRError) -> Trial:
    tensors = [x for x in values if isinstance(x, Node) and isinstance(x.type, TensorType)]
    terms = [x for x in postorder(tensors) if isinstance(x.type, TensorType)]
    if not terms or not all(x.tensor.is_static and x.tensor.size for x in terms):
        return Trial(False)
    return Trial(True, Difference(f"the result is ill-typed: {error}", terms[-1], terms[-1]))


def elements_of(node: Node) -> int:
    """With a small number for each symbol."""
    return prod(n if isinstance(n, int) else 5 for n in node.shape)


def _size(difference: Difference) -> int:
    """How hard it is to read. An empty tensor is small, but seldom shows the fault plainly."""
    nodes = postorder([difference.left])
    return sum((elements_of(node) or 100) + node.rank for node in nodes)
