"""The original model's outputs on the samples, from the first oracle that can run it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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


def consult(oracles: Sequence[Oracle], attempts: Callable[[], Iterable[list[Sample]]]) -> Reference:
    """Runs each list of samples in turn, until the model accepts some of one."""
    refusals = []
    for oracle in oracles:
        try:
            return Reference(oracle, _first_accepted(oracle.load_original(), attempts()))
        except Error as error:
            refusals.append(f"{oracle.name}: {error}")
            if isinstance(error, RunTimedOut):
                break
    raise NoReference(
        f"nothing can run the original model on sample inputs ({'; '.join(refusals)})"
    )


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
