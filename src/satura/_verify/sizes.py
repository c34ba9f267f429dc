"""The further sizes at which a dynamic model is verified, so that each kernel variant runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from satura._verify.fitting import Fitter, Group, Sizes, symbol_axes, with_size
from satura._verify.samples import Sample, Sampler, Shapes
from satura._verify.values import Draw
from satura._verify.workload import Workload
from satura.ir import dims, ops
from satura.ir.estimates import Estimate
from satura.ir.graph import Graph
from satura.ir.interface import Interface
from satura.ir.types import TensorType, symbols_of

T = TypeVar("T")

#: The further samples' work is at most this, which is some 50 ms on a core, and this much for each
#: weight, which takes about as long as it does to load the model twice.
_WORK, _WORK_PER_WEIGHT = 2 * 10**9, 400
#: Products have a variant for each height of a tile, and attention one for few queries.
_FEW_ROWS = range(2, 9)
#: By how much strides may divide a size before the deepest layer.
_STRIDES = (1, 2, 4, 8, 16, 32, 64)
_ODD = (11, 13, 9, 15)
#: Enough rows for the kernels that save multiplications.
_LARGE_BATCH = 263
#: How many variants of one wanted size the oracle is asked about.
_ATTEMPTS = 3
#: Guessed sizes are not timed if a run would take many seconds, or an input is larger than this.
_TIMED_WORK, _TIMED_ELEMENTS = 3 * 10**11, 1 << 24
#: A model with many anonymous axes has as many groups. Only so many are varied on their own.
_MOST_VARIED = 4


class FurtherSamples:
    def __init__(
        self, graph: Graph, interface: Interface, sampler: Sampler, typical: Estimate
    ) -> None:
        self._sampler, self._interface = sampler, interface
        required = {x.name for x in interface.inputs}
        self._types = {
            x.op.label: x.type
            for x in graph.inputs
            if isinstance(x.op, ops.Input) and isinstance(x.type, TensorType)
            if x.op.label in required
        }
        self._axes = symbol_axes(graph, required)
        self._groups = self._by_declared_name()
        self._typical = {x: typical(dims.symbol(g[0])) for g in self._groups for x in g}
        self._batches = [
            g for g in self._groups if self._axes[g[0]][1] == 0 and self._typical[g[0]] == 1
        ]
        self._lengths = [g for g in self._groups if g not in self._batches]
        self._fitter = Fitter(graph, self._groups, sampler.conditions)
        self._regimes = [Fitter(graph, self._groups, x) for x in sampler.decoder.regimes()]
        self._workload = Workload(graph)

    def solved(self, like: Shapes, given: Shapes) -> list[Shapes]:
        """Small shapes that fit each other and the `given` ones, which the usual ones may not."""
        shown = {x: given[name][axis] for x, (name, axis) in self._axes.items() if name in given}
        kept = {group: shown[x] for group in self._groups for x in group if x in shown}
        fixed = {x: size for group, size in kept.items() for x in group}
        twos, ones = (dict.fromkeys(self._axes, n) for n in (2, 1))
        starts = self._with_lengths(twos, _ODD), twos, ones
        sizes = next(
            filter(None, (self._fitter.fitted(x | fixed, list(kept)) for x in starts)), None
        )
        found = (self._shapes(x, like) for x in (self._variants(sizes) if sizes else ()))
        return [x for x in found if all(x[name] == tuple(given[name]) for name in x.keys() & given)]

    def typical(self, like: Shapes, given: Shapes) -> Iterator[Shapes]:
        """The shapes that kernels are chosen for, or the nearest that the model may take."""
        kept = [g for g in self._groups if any(self._axes[x][0] in given for x in g)]
        fitted = self._fitter.fitted(self._typical, kept)
        for sizes in self._variants(fitted) if fitted else ():
            shapes = {**self._shapes(sizes, like), **given}
            guessed = (math.prod(x) for name, x in shapes.items() if name not in given)
            is_light = self._workload.work(sizes) <= _TIMED_WORK or len(kept) == len(self._groups)
            if is_light and max(guessed, default=0) <= _TIMED_ELEMENTS:
                yield shapes

    def accepted(self, first: Sample, ask: Callable[[Sample], T | None]) -> Iterator[T]:
        """The answers of `ask`, which has taken `first` and gives None for what it refuses."""
        if not self._axes:
            return
        shapes = first.shapes
        seen = [{x: shapes[name][axis] for x, (name, axis) in self._axes.items()}]
        budget = _WORK + _WORK_PER_WEIGHT * self._workload.weights
        likeliest = 0
        for wanted in filter(None, self._wanted()):
            attempts = sorted(enumerate(self._variants(wanted)), key=lambda x: x[0] != likeliest)
            for number, sizes in attempts:
                work = self._workload.work(sizes)
                if sizes in seen or work > budget or self._workload.computes_on_nothing(sizes):
                    break
                budget -= work
                if (answer := ask(self._sample(sizes, shapes))) is not None:
                    seen.append(dict(sizes))
                    likeliest = number
                    yield answer
                    break

    def _variants(self, sizes: Sizes) -> list[Sizes]:
        return [sizes, *itertools.islice(self._fitter.with_sums(sizes), _ATTEMPTS - 1)]

    def _wanted(self) -> Iterator[Sizes | None]:
        """The most telling first, since the budget may not last. None is for what cannot fit."""
        fitted, varied = self._fitter.fitted, self._groups[:_MOST_VARIED]
        ones = dict.fromkeys(self._axes, 1)
        odd = self._with_lengths(ones, _ODD)
        yield fitted(ones)
        yield fitted(self._typical)
        several = odd | {name: 3 for group in self._batches for name in group}
        for regime in self._regimes:
            yield regime.fitted(several, self._batches)
        for group in varied:
            yield self._exactly(with_size(odd, group, 0), group)
        for rows in _FEW_ROWS:
            found = self._with_rows(rows, self._lengths[:_MOST_VARIED] + self._batches[:1])
            yield found or fitted(dict.fromkeys(self._axes, rows))
        if usual := fitted(several):
            yield usual
            for group in varied:
                yield from self._unlike(usual, group)
        for group in sorted(varied, key=self._batches.__contains__):
            yield fitted(with_size(odd, group, _well_above(self._typical[group[0]])), [group])
        for rows in _FEW_ROWS:  # a classifier's last product has a row for each image
            yield self._with_rows(rows, self._batches[:1])
        for group in () if self._workload.is_partial else self._batches[:1]:
            yield fitted(with_size(odd, group, _LARGE_BATCH), [group])
        large = [_well_above(self._typical[group[0]]) for group in self._lengths]
        yield fitted(self._with_lengths(ones, large))

    def _with_lengths(self, sizes: Sizes, lengths: Sequence[int]) -> dict[str, int]:
        pairs = zip(self._lengths, itertools.cycle(lengths))
        return {**sizes, **{name: size for group, size in pairs for name in group}}

    def _exactly(self, sizes: Sizes, group: Group) -> Sizes | None:
        found = self._fitter.fitted(sizes, [group])
        return found if found and found[group[0]] == sizes[group[0]] else None

    def _with_rows(self, rows: int, groups: Sequence[Group]) -> Sizes | None:
        """Sizes at which the deepest product that one of `groups` feeds has so many rows."""
        ones, fewest_rows = dict.fromkeys(self._axes, 1), self._workload.fewest_rows
        for group, stride in itertools.product(groups, _STRIDES):
            wanted = with_size(ones, group, rows * stride)
            if 0 < fewest_rows(wanted, group) <= rows:
                found = self._fitter.fitted(wanted, [group])
                if found and fewest_rows(found, group) == rows:
                    return found
        return None

    def _unlike(self, sizes: Sizes, group: Group) -> Iterator[Sizes]:
        """The first or the last axis of one name is 1, or is longer than the others."""
        for name in (group[0], group[-1]) if len(group) > 1 else ():
            for size in 1, sizes[name] + 2:
                if self._fitter.fits(moved := with_size(sizes, (name,), size)):
                    yield moved

    def _shapes(self, sizes: Sizes, like: Shapes) -> Shapes:
        """Inputs that the graph has no tensor type for keep their shapes in `like`."""
        return {**like} | {
            name: tuple(dims.evaluate(dim, sizes.__getitem__) for dim in type.shape)
            for name, type in self._types.items()
            if symbols_of(type) <= sizes.keys()
        }

    def _sample(self, sizes: Sizes, like: Shapes) -> Sample:
        feeds = self._sampler.sample(self._shapes(sizes, like)).feeds
        # Of the axes of one name, those are shown that differ from the first.
        shown = (x for g in self._groups for x in g if x == g[0] or sizes[x] != sizes[g[0]])
        label = ", ".join(f"{x.removeprefix('?')}={sizes[x]}" for x in shown)
        return Sample(f"[{label}]", feeds, self._workload.may_be_empty(sizes), Draw.MIXED)

    def _by_declared_name(self) -> list[Group]:
        groups: dict[object, Group] = {}
        for symbol, (name, axis) in self._axes.items():
            declared = (self._interface.accepted[name].shape or [])[axis]
            groups[declared or symbol] = (*groups.get(declared or symbol, ()), symbol)
        return list(groups.values())


def _well_above(size: int) -> int:
    """A prime, at least half as large again."""
    candidates = itertools.count(max(size * 3 // 2, 11))
    return next(n for n in candidates if all(n % d for d in range(2, int(n**0.5) + 1)))
