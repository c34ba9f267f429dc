"""Decides what one output on one sample shows: that a form is right or wrong, or nothing."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from satura._verify.arbiter import Arbiter
from satura._verify.comparison import Difference, Tolerance, difference, has_nan, magnitude
from satura._verify.elements import RESOLUTION, Residual, tensors
from satura._verify.noise import Evaluation, Noise
from satura._verify.reference import Case
from satura._verify.verdicts import Cause
from satura.ir.errors import Error, InputError
from satura.ir.interface import Runner

#: An output that cancels to about zero is measured against this share of its ordinary size.
_FLOOR = 1e-3
#: The share of elements that may fall on the other side of an ArgMax, a Floor or a comparison.
_FLIPPED_SHARE = 0.02
#: A quantized output that its own noise moves further than this proves nothing.
_MOST_QUANTIZATION_NOISE = 0.2
#: Without a measure of the noise, rounding is suspected up to this multiple of the tolerance.
_NEAR = 30


@dataclass(frozen=True)
class Finding:
    #: From the first oracle.
    error: float
    #: If the output is shown to be right, its error from the oracle that shows it.
    proof: float | None = None
    #: If it is shown to be wrong, how.
    fault: tuple[Cause, str] | None = None
    disagreement: str | None = None


class Judge:
    def __init__(
        self, first: Case, tolerance: Tolerance, noise: Noise, arbiter: Arbiter, wide: Runner | None
    ) -> None:
        """`wide` runs the original with half floats in float32, if the form must do so too."""
        self._tolerance, self._noise, self._arbiter = tolerance, noise, arbiter
        self._first, self._wide = first, wide
        self._floors = [_FLOOR * magnitude(output) for output in first.outputs]
        #: By output, how far the noise has been seen to move a quantized model.
        self._levels: list[float] = []

    @property
    def limit(self) -> float:
        return max(self._tolerance.limit, *self._levels, 0)

    def judge(self, case: Case, position: int, actual: Any) -> Finding:
        expected, sample = case.outputs[position], case.sample
        found = self._difference(actual, expected, position)
        if found.within and (
            not self._tolerance.by_element or Residual(actual, expected, self._tolerance).is_settled
        ):
            return Finding(found.error, proof=found.error)
        if self._tolerance.is_exact:
            return Finding(found.error, fault=(self._cause(found), found.description))
        if self._is_usual_noise(position, found):
            return Finding(found.error, proof=found.error)
        if self.is_undefined(case, position):
            return Finding(found.error)

        plain = self._noise.plain(sample)
        if isinstance(plain, Error):
            if found.within or sample.is_harsh:
                return Finding(found.error, proof=found.error if found.within else None)
            return self._arbitrated(case, position, actual, found, interpreted=None)

        if plain.overflows and not found.within and self._avoids_overflow(case, position):
            return Finding(found.error, fault=("accuracy", found.description))

        # The interpreter shares the importer, so it may not excuse what could be a wrong import.
        is_trusted = found.within or sample.is_harsh
        if not is_trusted and (finding := self._below_resolution(case, position, actual, plain)):
            return finding
        residual = Residual(actual, expected, self._tolerance)
        if is_trusted and _shapes(plain.outputs[position]) != _shapes(expected):
            residual = Residual(actual, plain.outputs[position], self._tolerance)
        elif is_trusted:
            residual.allow_resolution(plain.outputs[position], expected)
            residual.allow(plain.outputs[position], expected)
        if self._is_noise(case, position, residual, plain):
            return Finding(found.error, proof=found.error if self._proves(found) else None)
        if plain.is_undefined or (plain.overflows and is_trusted):
            return Finding(found.error)
        if is_trusted:
            description = residual.description if found.within else found.description
            return Finding(found.error, fault=("accuracy", description))
        return self._disputed(case, position, actual, found, plain)

    def is_undefined(self, case: Case, position: int) -> bool:
        """Whether the oracle makes something of an empty tensor that the interpreter does not."""
        if not case.sample.may_be_empty:
            return False
        plain = self._noise.plain(case.sample)
        if isinstance(plain, Error):
            return isinstance(plain, InputError)
        found = difference(plain.outputs[position], case.outputs[position], self._tolerance)
        return not found.within and not (self._tolerance.is_quantized and self._proves(found))

    def may_refuse(self, case: Case) -> bool:
        """Whether a form that raises an error on this sample may be right.

        Drawn values may be outside an operator's domain, which ONNX Runtime does not always check.
        """
        sample, first = case.sample, self._first.sample
        is_about_values = sample.is_harsh or (sample.draw is not None and sample.is_like(first))
        if is_about_values and isinstance(self._noise.plain(case.sample), InputError):
            return True
        return any(self.is_undefined(case, position) for position in range(len(case.outputs)))

    def _disputed(
        self, case: Case, position: int, actual: Any, found: Difference, plain: Evaluation
    ) -> Finding:
        """The form is further from the first oracle than rounding explains."""
        expected, interpreted = case.outputs[position], plain.outputs[position]
        residual = Residual(actual, interpreted, self._tolerance)
        second = self._difference(actual, interpreted, position)
        if not second.within and not self._is_noise(case, position, residual, plain):
            return Finding(found.error, fault=(self._cause(found), found.description))
        if has_nan(actual) and has_nan(interpreted):  # ONNX Runtime's Max and Relu may drop one
            return Finding(found.error)
        if self._is_unresolved(actual, expected):
            return Finding(found.error, proof=second.error)
        return self._arbitrated(case, position, actual, found, second)

    def _below_resolution(
        self, case: Case, position: int, actual: Any, plain: Evaluation
    ) -> Finding | None:
        """For an output so small that ONNX Runtime's own error shows, as a detector's of nothing.

        A portable model has such an error too, and so may be as far from the interpreter.
        """
        expected, interpreted = case.outputs[position], plain.outputs[position]
        if not self._is_unresolved(actual, expected):
            return None
        found, second, oracles = (
            self._difference(*pair, position)
            for pair in ((actual, expected), (actual, interpreted), (expected, interpreted))
        )
        if second.within:
            return Finding(found.error, proof=second.error)
        if self._is_unresolved(interpreted, expected) and second.error <= 2 * oracles.error:
            is_near = found.error <= _NEAR * self._tolerance.limit
            return Finding(found.error, proof=found.error if is_near else None)
        return None

    def _is_unresolved(self, value: Any, expected: Any) -> bool:
        floor = RESOLUTION / self._tolerance.limit
        return bool(magnitude(value)) and difference(value, expected, self._tolerance, floor).within

    def _arbitrated(
        self,
        case: Case,
        position: int,
        actual: Any,
        found: Difference,
        interpreted: Difference | None,
    ) -> Finding:
        """`interpreted` is the form's distance from the interpreter, which agrees if it can run."""

        def agree(a: Any, b: Any) -> bool:
            between = self._difference(a, b, position)
            return between.within or (self._tolerance.is_quantized and self._proves(between))

        ruling = self._arbiter.rule(case, position, actual, agree, bool(interpreted))
        if ruling is None:
            is_near = not interpreted and found.error <= _NEAR * self._tolerance.limit
            cause = "rounding" if is_near else self._cause(found)
            return Finding(found.error, fault=(cause, found.description))
        proves = ruling.confirms and (not interpreted or self._proves(interpreted))
        proof = (interpreted.error if interpreted else 0.0) if proves else None
        return Finding(found.error, proof=proof, disagreement=ruling.description)

    def _avoids_overflow(self, case: Case, position: int) -> bool:
        """Whether float32 between operators gives the oracle's answer, and a finite one."""
        expected = case.outputs[position]
        if self._wide is None or not all(
            np.isfinite(x).all() for x in tensors(expected) if magnitude(x)
        ):
            return False
        try:
            return self._difference(
                self._wide(case.sample.feeds)[position], expected, position
            ).within
        except Error:
            return False

    def _is_noise(self, case: Case, position: int, residual: Residual, plain: Evaluation) -> bool:
        """Each trial costs a run of the interpreter, so none is made once the answer is known."""
        if residual.is_settled:
            return True
        interpreted = plain.outputs[position]
        for trial in filter(None, self._noise.trials(case.sample)):
            if _shapes(trial[position]) != _shapes(interpreted):
                # Data decides a size, and is at a threshold. Then two results may also have one
                # shape by chance, with each row of one moved against the other's.
                return True
            residual.allow(trial[position], interpreted)
            if residual.is_settled:
                return True
        return False

    def _is_usual_noise(self, position: int, found: Difference) -> bool:
        """Spares a quantized model the trials that nearly every sample would need."""
        if not found.is_numeric or not self._tolerance.is_quantized:
            return False
        self._levels = self._levels or self._measured_levels()
        level = self._levels[position]
        return self._tolerance.limit < level and found.error <= level and found.gain <= level / 4

    def _measured_levels(self) -> list[float]:
        levels = [0.0] * len(self._floors)
        plain = self._noise.plain(self._first.sample)
        if isinstance(plain, Error):
            return levels
        for trial in filter(None, itertools.islice(self._noise.trials(self._first.sample), 2)):
            for position, pair in enumerate(zip(trial, plain.outputs)):
                if (moved := self._difference(*pair, position)).is_numeric:
                    levels[position] = max(levels[position], moved.error)
        return [min(level, _MOST_QUANTIZATION_NOISE) for level in levels]

    def _proves(self, found: Difference) -> bool:
        """Whether a difference that rounding explains is small enough to show anything."""
        if self._tolerance.is_quantized and found.error <= _MOST_QUANTIZATION_NOISE:
            return True
        return found.within or found.share <= _FLIPPED_SHARE

    def _cause(self, found: Difference) -> Cause:
        is_usual = math.isfinite(found.error) and found.error <= self._tolerance.usual_limit
        return "rounding" if is_usual and found.is_numeric else "values"

    def _difference(self, actual: Any, expected: Any, position: int) -> Difference:
        return difference(actual, expected, self._tolerance, self._floors[position])


def _shapes(value: Any) -> list[tuple[int, ...]]:
    return [np.shape(x) for x in tensors(value)]
