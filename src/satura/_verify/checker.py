"""Decides whether one form of a result gives the reference's answers."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from satura._verify.comparison import (
    Difference,
    Tolerance,
    difference,
    has_nan,
    magnitude,
    says_nothing,
)
from satura._verify.noise import Noise
from satura._verify.reference import Case, Reference
from satura._verify.verdicts import Check
from satura.ir.errors import Error, InputError
from satura.ir.interface import Runner

#: An output that cancels to about zero is measured against this share of its ordinary size.
_FLOOR = 1e-3
#: ONNX Runtime's Sigmoid, Tanh and Erf have an absolute error, however small their result.
_RESOLUTION = 1e-6
#: A difference is put down to rounding if it is within this multiple of what the original model
#: itself makes of rounding.
_NOISE_MARGIN = 4
#: The share of elements that may fall on the other side of an ArgMax, a Floor or a comparison.
_FLIPPED_SHARE = 0.02


@dataclass(frozen=True)
class Checker:
    reference: Reference
    output_names: Sequence[str]
    #: The outputs that differ from run to run.
    random_outputs: Collection[str]
    #: Runs the graph as imported. Unlike ONNX Runtime, it never drops a NaN on the way.
    interpreter: Runner
    tolerance: Tolerance
    noise: Noise

    def check(self, run: Runner, at_all_sizes: bool = True) -> Check:
        tolerance = self.tolerance
        verdict = Check(passed=True, metric=tolerance.metric, tolerance=tolerance.limit)
        floors = [_FLOOR * magnitude(output) for output in self.reference.cases[0].outputs]
        worst, proven = 0.0, set()
        for case in self.reference.cases + (self.reference.further if at_all_sizes else ()):
            try:
                outputs = run(case.sample.feeds)
            except Error as error:
                if self._is_undefined(case, range(len(self.output_names))):
                    continue
                return _failed(verdict, f"the {case.sample.label} sample raised: {error}")
            for position, name in enumerate(self.output_names):
                actual, expected = outputs[position], case.outputs[position]
                if name in self.random_outputs or says_nothing(expected):
                    continue
                found = difference(actual, expected, tolerance, floors[position])
                if found.within:
                    worst = max(worst, found.error)
                elif self._is_out_of_domain(case, position, actual) or self._is_undefined(
                    case, [position]
                ):
                    continue
                elif self._is_below_resolution(case, position, actual):
                    pass
                elif not self._is_noise(case, position, found, floors[position]):
                    reason = (
                        f"output {name!r} {found.description} on the {case.sample.label} sample"
                    )
                    return _failed(verdict, reason, found.error)
                elif found.share > _FLIPPED_SHARE:
                    continue
                proven.add(name)
        doubt = self._doubt(proven)
        return replace(verdict, passed=None if doubt else True, reason=doubt, error=worst)

    def _doubt(self, proven: set[str]) -> str | None:
        for name in self.output_names:
            if name in self.random_outputs:
                return f"output {name!r} is random"
            if name not in proven:
                return f"output {name!r} is NaN or unstable on every sample; give your own inputs"
        return None

    def _is_undefined(self, case: Case, positions: Iterable[int]) -> bool:
        """Whether the oracle makes something of an empty tensor that the interpreter does not."""
        if not case.sample.may_be_empty:
            return False
        try:
            outputs = self.interpreter(case.sample.feeds)
        except Error as error:
            return isinstance(error, InputError)
        found = (difference(outputs[i], case.outputs[i], self.tolerance) for i in positions)
        return not all(x.within for x in found)

    def _is_out_of_domain(self, case: Case, position: int, actual: Any) -> bool:
        """Whether the sample makes a NaN that the oracle dropped, as its Max and Relu may."""
        if not has_nan(actual):
            return False
        interpreted = self._interpreted(case, position)
        return has_nan(interpreted) and np.array_equal(np.isnan(interpreted), np.isnan(actual))

    def _is_below_resolution(self, case: Case, position: int, actual: Any) -> bool:
        """Whether the values are too small for the oracle, and the interpreter confirms them."""
        expected, floor = case.outputs[position], _RESOLUTION / self.tolerance.limit
        if not magnitude(actual) or not difference(actual, expected, self.tolerance, floor).within:
            return False
        return difference(actual, self._interpreted(case, position), self.tolerance).within

    def _interpreted(self, case: Case, position: int) -> Any:
        try:
            return self.interpreter(case.sample.feeds)[position]
        except Error:
            return None

    def _is_noise(self, case: Case, position: int, found: Difference, floor: float) -> bool:
        if math.isinf(found.error):
            return False
        expected = case.outputs[position]
        moves = (
            difference(outputs[position], expected, self.tolerance, floor).error
            for outputs in self.noise.outputs(case)
        )
        return any(found.error <= _NOISE_MARGIN * move < math.inf for move in moves)


def _failed(verdict: Check, reason: str, error: float = math.inf) -> Check:
    finite = error if math.isfinite(error) else None
    return replace(verdict, passed=False, reason=reason, error=finite)
