"""The original model's outputs on the samples, from the first oracle that can run it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from satura._verify.samples import Sample
from satura.ir.errors import Error
from satura.ir.interface import Runner
from satura.onnx_io import Model
from satura.runtime.onnx_runtime import RunTimedOut


class NoReference(Error):
    """No oracle can run the original model on any sample."""


@dataclass(frozen=True)
class Oracle:
    name: str
    #: A loaded model holds a copy of the weights, so none is kept.
    load: Callable[[Model], Runner]
    load_original: Callable[[], Runner]


@dataclass(frozen=True)
class Case:
    sample: Sample
    outputs: list[Any]


@dataclass(frozen=True)
class Reference:
    oracle: Oracle
    #: Never empty.
    cases: tuple[Case, ...]
    #: At other sizes, and with harsh values.
    further: tuple[Case, ...] = ()


#: Given an accepted sample and a way to ask the oracle, the further cases.
Further = Callable[[Sample, Callable[[Sample], Case | None]], Iterable[Case]]


def consult(
    oracles: Sequence[Oracle],
    attempts: Callable[[], Iterable[list[Sample]]],
    further: Further | None = None,
) -> Reference:
    """Runs each list of samples in turn, until the model accepts some of one."""
    refusals = []
    for oracle in oracles:
        try:
            run = oracle.load_original()
            cases = _first_accepted(run, attempts())
            return Reference(oracle, cases, _further(run, cases[0], further) if further else ())
        except Error as error:
            refusals.append(f"{oracle.name}: {error}")
            if isinstance(error, RunTimedOut):
                break
    raise NoReference(
        f"nothing can run the original model on sample inputs ({'; '.join(refusals)})"
    )


def _further(run: Runner, first: Case, further: Further) -> tuple[Case, ...]:
    def ask(sample: Sample) -> Case | None:
        try:
            return Case(sample, run(sample.feeds))
        except RunTimedOut:
            raise
        except Error:
            return None

    cases = []
    with suppress(RunTimedOut):  # one wait for a loop that does not end is enough
        for case in further(first.sample, ask):
            cases.append(case)
    return tuple(cases)


def _first_accepted(run: Runner, attempts: Iterable[list[Sample]]) -> tuple[Case, ...]:
    refusals = []
    for samples in attempts:
        cases = []
        for sample in samples:
            try:
                cases.append(Case(sample, run(sample.feeds)))
            except Error as error:
                refusals.append(error)
        if cases:
            return tuple(cases)
        if isinstance(refusals[-1], RunTimedOut):
            raise refusals[-1]
    raise refusals[0]
