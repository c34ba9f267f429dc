"""Tells a wrong scale deep in a quantized model from the model's own noise.

Once one activation rounds the other way, the layers after it spread that until the output is off
by a tenth, as far as a wrong scale would put it. But on a small sample there is often no such
activation, and then a right form matches closely. A wrong one never does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from satura._verify.comparison import Tolerance, difference
from satura._verify.noise import Noise
from satura._verify.reference import Case, Oracle
from satura._verify.samples import Sample
from satura.ir.errors import Error
from satura.ir.interface import Runner

#: A form that matches as often as a run with fine noise misses on all of these with a chance
#: of 2e-10, and one that rounds twice as badly with a chance of 1e-4.
SAMPLES = 32


class Retest:
    def __init__(
        self,
        oracle: Oracle,
        samples: Callable[[], Iterator[Sample]],
        tolerance: Tolerance,
        noise: Noise,
    ) -> None:
        self._oracle, self._samples = oracle, samples
        self._tolerance, self._noise = tolerance, noise
        #: For each case so far, the outputs that match under fine noise.
        self._steady: list[set[int]] = []

    def never_matching(self, run: Runner, positions: list[int]) -> int | None:
        """The first of these outputs that misses on every sample, although it is steady on half."""
        try:
            for case in self._cases if positions else ():
                outputs = run(case.sample.feeds)
                if not (positions := [x for x in positions if not self._matches(outputs, case, x)]):
                    break
        except Error:
            return None
        return next((x for x in positions if self._cases and self._is_steady(x)), None)

    def _is_steady(self, position: int) -> bool:
        lead = 0
        for number, case in enumerate(self._cases):
            if number == len(self._steady):
                outputs = self._noise.fine_trial(case.sample) or []
                self._steady.append(
                    {x for x in range(len(outputs)) if self._matches(outputs, case, x)}
                )
            lead += 1 if position in self._steady[number] else -1
            if lead < -SAMPLES // 8:
                return False
        return lead >= 0

    def _matches(self, outputs: list[Any], case: Case, position: int) -> bool:
        return difference(outputs[position], case.outputs[position], self._tolerance).within

    @cached_property
    def _cases(self) -> list[Case]:
        if not (samples := list(self._samples())):
            return []
        run = self._oracle.load_original()
        return [Case(sample, run(sample.feeds)) for sample in samples]
