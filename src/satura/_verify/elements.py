"""Compares an output element by element, so that its large elements cannot hide its small ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from satura._verify.comparison import Tolerance, is_measured, kind_of
from satura.ir.dtypes import Array

#: An element may be off by this multiple of what rounding has been seen to do to it.
_MARGIN = 4
#: The same for the norm of a quantized output, which varies far less than one element does.
_NORM_MARGIN = 1.5
#: The tolerances are meant for the largest or the typical element. Beside its own neighbours, the
#: worst element of a deep network is up to this much further off.
_WORST_TO_TYPICAL = {"max": 4, "l2": 8}
#: ONNX Runtime's Sigmoid, Tanh and Erf have about this absolute error, however small the result.
RESOLUTION = 1e-6
#: Underflow leaves nothing of smaller values.
_TINY = 1e-30
#: A row or column of fewer elements may be small by chance, so it counts as this much larger.
_FEW, _CHANCE = 8, 100
_MEDIAN_SAMPLES = 4096


def tensors(value: Any) -> list[Any]:
    """Those of a sequence, a map or an optional."""
    if isinstance(value, dict):
        return [np.array(list(value.values()))]
    if isinstance(value, list):
        return [x for item in value for x in tensors(item)]
    return [] if value is None else [value]


class Residual:
    """The elements of an output that are further off than the tolerance and the noise explain."""

    def __init__(self, actual: Any, reference: Any, tolerance: Tolerance) -> None:
        got, want = tensors(actual), tensors(reference)
        self._kinds = list(map(kind_of, want))
        self._is_comparable = list(map(kind_of, got)) == self._kinds
        pairs = zip(got, want) if self._is_comparable else ()
        self._parts = [_Part(a, b, tolerance) for a, b in pairs]

    @property
    def is_settled(self) -> bool:
        return self._is_comparable and all(part.is_settled for part in self._parts)

    @property
    def description(self) -> str:
        return next((x.description for x in self._parts if not x.is_settled), "differs")

    def allow(self, moved: Any, origin: Any) -> None:
        """Takes the distance between two legitimate results as noise."""
        for part, x, y in self._paired(moved, origin):
            part.allow(x, y)

    def allow_resolution(self, exact: Any, oracle: Any) -> None:
        """An absolute error that the oracle makes in some of the elements, it may make in all."""
        for part, x, y in self._paired(exact, oracle):
            part.allow_resolution(x, y)

    def _paired(self, first: Any, second: Any) -> Iterable[tuple[_Part, Array, Array]]:
        a, b = tensors(first), tensors(second)
        is_alike = list(map(kind_of, a)) == list(map(kind_of, b)) == self._kinds
        return zip(self._parts, a, b) if is_alike else ()


class _Part:
    def __init__(self, actual: Array, reference: Array, tolerance: Tolerance) -> None:
        self._actual, self._reference = actual, reference
        self._is_measured = is_measured(reference, tolerance)
        gaps = self._gaps(actual, reference)
        bounds: Any = 0.0
        if self._is_measured and gaps.any():
            bounds = _bounds(_numbers(reference), tolerance)
        excess = np.where(np.isinf(gaps), np.inf, gaps - bounds).reshape(-1)
        self._places = np.flatnonzero(excess > 0)
        self._excess = excess[self._places]
        # Quantization noise reaches every element, and would hide a wrong scale in each of them.
        self._moments: list[float] = []
        if tolerance.is_quantized and self._is_measured and self._places.size:
            self._moments = [x - tolerance.limit for x in self._norm_and_gain(actual, reference)]

    @property
    def is_settled(self) -> bool:
        return not self._places.size and all(x <= 0 for x in self._moments)

    @property
    def description(self) -> str:
        if not self._places.size:
            return "differs by more than the model's own quantization noise"
        place = self._places[self._excess.argmax()]
        at = [int(i) for i in np.unravel_index(place, self._reference.shape)]
        return (
            f"is further off than rounding explains in {self._places.size} of "
            f"{self._reference.size} elements ({self._actual.flat[place]!s} for "
            f"{self._reference.flat[place]!s} at {at})"
        )

    def allow(self, moved: Array, origin: Array) -> None:
        a, b = moved.reshape(-1)[self._places], origin.reshape(-1)[self._places]
        allowed = _MARGIN * np.maximum(self._gaps(a, b), self._gaps(b, a))
        if self._moments:  # among a million noisy elements, some stay put in every trial
            gaps = self._gaps(moved, origin).astype(np.float64)
            typical = np.sqrt(np.square(gaps[np.isfinite(gaps)]).sum() / gaps.size)
            allowed = np.maximum(allowed, _WORST_TO_TYPICAL["l2"] * typical)
        remains = self._excess > allowed
        self._places, self._excess = self._places[remains], self._excess[remains]
        if self._moments:
            norm, gain = self._norm_and_gain(moved, origin)
            # The gain of a trial may be near zero by chance, which its norm is not.
            most = _NORM_MARGIN * norm, max(_MARGIN * gain, norm / 4)
            self._moments = [0 if x <= y else x for x, y in zip(self._moments, most)]

    def allow_resolution(self, exact: Array, oracle: Array) -> None:
        gaps = self._gaps(exact.reshape(-1)[self._places], oracle.reshape(-1)[self._places])
        largest = gaps[gaps <= RESOLUTION].max(initial=0)
        remains = self._excess > min(_MARGIN * largest, RESOLUTION)
        self._places, self._excess = self._places[remains], self._excess[remains]

    def _gaps(self, a: Array, b: Array) -> Array:
        """Zero where `b` is NaN, and infinite where the two cannot be subtracted."""
        if not self._is_measured:
            return np.where(a == b, 0.0, np.inf)
        a, b = _numbers(a), _numbers(b)
        with np.errstate(all="ignore"):
            gaps = np.asarray(np.abs(a - b))
        if np.isfinite(gaps).all():
            return gaps
        return np.where(np.isnan(b) | (a == b), 0, np.where(np.isnan(gaps), np.inf, gaps))

    def _norm_and_gain(self, a: Array, b: Array) -> tuple[float, float]:
        """The relative size of `a - b`, and of its part along `b`."""
        a, b = a.astype(np.float64), b.astype(np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        gaps, b = a[finite] - b[finite], b[finite]
        squares = float(b @ b) or 1.0
        return float(gaps @ gaps / squares) ** 0.5, abs(float(gaps @ b)) / squares


def _numbers(x: Array) -> Array:
    return x if x.dtype == np.float64 else x.astype(np.float32, copy=False)


def _bounds(reference: Array, tolerance: Tolerance) -> Array:
    """The tolerance of each element's own size, or of that of the elements around it.

    The second is for sums that cancel. It is the least of the median and of the largest elements
    that share an index with it, so that a small row or column is measured against itself.
    """
    sizes = np.where(np.isfinite(reference), np.abs(reference), 0)
    some = sizes.reshape(-1)[:: sizes.size // _MEDIAN_SAMPLES | 1]
    around: Any = np.quantile(some[some > 0], 0.5, method="lower") if some.any() else 0.0
    with np.errstate(over="ignore"):
        for axis, extent in enumerate(sizes.shape):
            if extent > 1:
                others = tuple(i for i in range(sizes.ndim) if i != axis)
                chance = _CHANCE if sizes.size < _FEW * extent else 1
                around = np.minimum(around, sizes.max(others, keepdims=True) * chance)
        limit = tolerance.limit * _WORST_TO_TYPICAL[tolerance.metric]
        floor = RESOLUTION * min(1.0, float(sizes.max(initial=0))) + _TINY
        return np.asarray(limit * np.maximum(sizes, around) + floor)
