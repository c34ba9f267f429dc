"""Samples with other values, at sizes that the model has accepted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from satura._verify.fitting import symbol_axes
from satura._verify.samples import Sample, Sampler
from satura._verify.values import Draw
from satura._verify.workload import Workload
from satura.ir.graph import Graph

#: The most work of the harsh samples, or of the repeats. It is some 0.3 s on a core.
_WORK = 12 * 10**9
#: Harsh samples take the sizes of the largest accepted one that has no more work than this.
_WORK_OF_ONE = 5 * 10**8


class ExtraSamples:
    def __init__(self, graph: Graph, sampler: Sampler, accepted: Sequence[Sample]) -> None:
        self._graph, self._sampler, self._first = graph, sampler, accepted[0]
        self._accepted = [x for x in accepted if x.is_telling] or [self._first]
        self._axes = symbol_axes(graph, self._first.feeds)

    def harsh(self) -> Iterator[Sample]:
        """At large sizes, since those get the kernels that trade accuracy for speed."""
        if draws := self._sampler.harsh_draws():
            affordable = (x for x in self._accepted if self._work(x) <= _WORK_OF_ONE)
            like = max([self._first, *affordable], key=self._work)
            for draw in draws[: max(1, _WORK // self._work(like))]:
                yield self._sampler.sample(like.shapes, draw)

    def repeats(self, count: int) -> Iterator[Sample]:
        """So many or none, at the least sizes that are not all 1, and with nothing masked."""
        several = [x for x in self._accepted if max(self._sizes(x).values(), default=2) > 1]
        like = min(several or self._accepted, key=self._work)
        for seed in range(count if count * self._work(like) <= _WORK else 0):
            sample = self._sampler.sample(like.shapes, Draw.POSITIVE, seed + 1)
            yield replace(sample, label=f"repeat #{seed}")

    @cached_property
    def _workload(self) -> Workload:
        return Workload(self._graph)

    def _sizes(self, sample: Sample) -> dict[str, int]:
        return {x: sample.feeds[name].shape[axis] for x, (name, axis) in self._axes.items()}

    def _work(self, sample: Sample) -> int:
        return max(1, self._workload.work(self._sizes(sample)))
