"""How far a model's outputs are from those of the float model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from satura._quantize.outcome import OutputLoss
from satura.ir.dtypes import Array
from satura.ir.interface import Feeds

#: Arrays are compared in pieces of this many elements, so that float64 copies stay small.
_PIECE = 1 << 20


@dataclass(frozen=True)
class Baseline:
    """Inputs, and the float model's outputs for each."""

    names: Sequence[str]
    samples: Sequence[Feeds]
    answers: Sequence[list[Any]]

    def spread(self, count: int) -> Baseline:
        return Baseline(self.names, spread(self.samples, count), spread(self.answers, count))

    def losses_of(self, results: Iterable[list[Any]]) -> list[OutputLoss]:
        """Each over all samples together."""
        tallies = [_Tally() for _ in self.names]
        for result, answer in zip(results, self.answers, strict=True):
            for tally, got, want in zip(tallies, result, answer):
                tally.add(got, want)
        return [tally.result(name) for name, tally in zip(self.names, tallies)]


def worst(losses: Sequence[OutputLoss]) -> float:
    return max((x.loss for x in losses), default=0.0)


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """At most `count`, evenly spaced from the first on."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]


class _Tally:
    def __init__(self) -> None:
        self._is_float = False
        self._wanted = self._got = self._overlap = self._error = 0.0

    def add(self, actual: Any, reference: Any) -> None:
        """A value that is missing, as when data decides a shape, or is not finite counts as 0."""
        actuals = _arrays(actual)
        for want in _arrays(reference):
            got = next(actuals, None)
            is_comparable = got is not None and got.shape == want.shape
            if "float" in want.dtype.name:
                self._add_floats(got if got is not None and is_comparable else None, want)
            else:
                self._wanted += want.size
                self._error += np.count_nonzero(got != want) if is_comparable else want.size

    def _add_floats(self, actual: Array | None, reference: Array) -> None:
        self._is_float = True
        wanted = reference.reshape(-1)
        found = np.zeros_like(wanted) if actual is None else actual.reshape(-1)
        for start in range(0, wanted.size, _PIECE):
            got, want = (x[start : start + _PIECE].astype(np.float64) for x in (found, wanted))
            is_open = ~np.isfinite(want)
            got[is_open | ~np.isfinite(got)], want[is_open] = 0, 0
            self._wanted += float(want @ want)
            self._got += float(got @ got)
            self._overlap += float(got @ want)
            self._error += float((got - want) @ (got - want))

    def result(self, name: str) -> OutputLoss:
        share = self._error / self._wanted if self._wanted else float(self._error > 0)
        if not self._is_float:
            return OutputLoss(name=name, loss=share, cosine=None)
        norms = math.sqrt(self._wanted) * math.sqrt(self._got)
        cosine = min(self._overlap / norms, 1) if norms else float(not self._error)
        return OutputLoss(name=name, loss=math.sqrt(share), cosine=cosine)


def _arrays(value: Any) -> Iterator[Array]:
    """Of a tensor, a sequence, a map or an optional value."""
    if isinstance(value, list):
        for item in value:
            yield from _arrays(item)
    elif value is not None:
        yield np.asarray(list(value.values()) if isinstance(value, dict) else value)
