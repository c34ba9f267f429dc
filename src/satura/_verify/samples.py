"""Seeded inputs that are legal for a model, and likely to show a fault in it."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from satura._verify.decoders import Decoder
from satura._verify.domains import Domain, input_domains
from satura._verify.operands import Operands, PartialSample, calls_of
from satura._verify.values import Draw, draw_values
from satura.ir import dims, ops
from satura.ir.conditions import Condition
from satura.ir.dtypes import Array
from satura.ir.errors import LimitError, OptionError
from satura.ir.graph import Graph
from satura.ir.interface import Interface, NodeArg
from satura.ir.queries import nested_nodes
from satura.ir.target import host
from satura.ir.types import TensorType

Shapes = Mapping[str, tuple[int, ...]]

#: Sizes for leading dynamic dimensions and for the others, tried in turn until the model accepts
#: them. Unequal sizes show swapped axes. Networks that halve an image need multiples of 32, and
#: models that tie dimensions together under different names need equal ones. Models of sound
#: need a whole frame, beside states whose dynamic axis is the batch.
_SIZE_LADDER: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = (
    ((2, 3, 4), (7, 5, 11, 13, 9, 6)),
    ((2,), (7, 5, 11, 13, 9, 6)),
    ((2,), (64, 96, 32)),
    ((2,), (4,)),
    ((1,), (1,)),
    ((1,), (224,)),
    ((1,), (3, 224, 224)),
    *(
        ((1,), others)
        for frame in (512, 256, 1024, 3000, 16000)
        for others in ((frame, 1, 1, 1), (1, frame, 1, 1), (frame,))
    ),
)
_MOST_ELEMENTS = 1 << 24
#: For the draw in float64, and for each of the samples that are kept.
_BYTES_PER_DRAWN_ELEMENT = 24
#: Some exporters make every weight overridable.
_MOST_OVERRIDES = 8


@dataclass(frozen=True)
class Sample:
    label: str
    feeds: Mapping[str, Any]
    #: Whether its sizes were chosen although they may leave some tensor empty.
    may_be_empty: bool = False
    #: None for the user's own.
    draw: Draw | None = None

    def is_like(self, other: Sample) -> bool:
        """Whether the two have the same shapes."""
        return all(np.shape(x) == np.shape(other.feeds[name]) for name, x in self.feeds.items())

    def has_shapes(self, shapes: Shapes) -> bool:
        return all(np.shape(self.feeds.get(name, ())) == shape for name, shape in shapes.items())

    @property
    def shapes(self) -> Shapes:
        """Of a generated sample, whose feeds are all arrays."""
        return {name: x.shape for name, x in self.feeds.items()}

    @property
    def is_harsh(self) -> bool:
        return self.draw is not None and self.draw.is_harsh

    @property
    def is_telling(self) -> bool:
        """Whether it is like real data, so that a match on it alone is a proof."""
        is_empty = self.may_be_empty and not all(np.size(x) for x in self.feeds.values())
        return not (self.is_harsh or self.draw is Draw.ZERO or is_empty)


class Sampler:
    def __init__(
        self, interface: Interface, graph: Graph, defaults: Mapping[str, Array], given: Shapes
    ) -> None:
        """`defaults` are the overridable initializers, and `given` the user's shapes."""
        for name, shape in given.items():
            if name not in interface.accepted:
                raise OptionError(f"a sample shape is given for {name!r}, which is not an input")
            if not (value := interface.accepted[name]).allows(shape):
                raise OptionError(f"sample shape {list(shape)} does not fit {name!r}: {value}")
        self._interface, self._graph = interface, graph
        self._defaults, self._given = defaults, given
        calls = calls_of(graph)
        self._operands, self.decoder = Operands(calls), Decoder(calls)

    @cached_property
    def _domains(self) -> dict[str, Domain]:
        return input_domains(self._graph)

    @property
    def conditions(self) -> list[Condition]:
        """What sizes should meet, beyond what the graph checks."""
        return self._operands.conditions() + self.decoder.conditions()

    def narrowed(self) -> Sampler:
        """With only zeros and ones for the integers of which nothing is known."""
        narrow = copy.copy(self)
        domains = {x.name: self._domain(x) for x in self._interface.inputs}
        narrow._domains = {x: replace(d, indexes=d.indexes or (2,)) for x, d in domains.items()}
        return narrow

    def candidates(self) -> list[Shapes]:
        """Shapes for all inputs, the most telling first."""
        seen: list[Shapes] = []
        for leading, others in _SIZE_LADDER:
            shapes = _choose_shapes(self._interface.inputs, self._given, leading, others)
            too_large = any(
                np.prod(shape, dtype=float) > _MOST_ELEMENTS for shape in shapes.values()
            )
            if shapes not in seen and not (seen and too_large):
                seen.append(shapes)
        return sorted(seen, key=lambda shapes: -min(self._least_extent(shapes), 2))

    def samples(self, shapes: Shapes) -> list[Sample]:
        """The first sample is the most ordinary one."""
        draws = [Draw.MIXED, Draw.POSITIVE, Draw.ZERO] if shapes else [Draw.MIXED]
        if any(map(_is_branch, (node.op for node in nested_nodes(self._graph)))):
            draws.append(Draw.NEGATIVE)
        samples = [self.sample(shapes, draw) for draw in draws]
        if overrides := self._overrides():
            samples.append(Sample("overriding", {**samples[0].feeds, **overrides}))
        return samples

    def harsh_draws(self) -> list[Draw]:
        """Those that would change some input, the most telling first."""
        floats = [
            (x.dtype, domain)
            for x in self._interface.inputs
            if x.dtype is not None and x.dtype.kind not in "biuO"
            if not (domain := self._domain(x)).is_count
        ]
        data = [(dtype, domain) for dtype, domain in floats if not domain.is_mask]
        if not data:
            return [Draw.PADDED] if floats else []
        draws = [Draw.OUTLIERS, Draw.PADDED, Draw.SCALED]
        is_centred = any(domain.centre is not None for _, domain in data)
        draws.insert(0 if is_centred else len(draws), Draw.OFFSET)
        return draws + [Draw.LARGE] * any(dtype == np.float16 for dtype, _ in data)

    def sample(self, shapes: Shapes, draw: Draw = Draw.MIXED, seed: int = 0) -> Sample:
        random = np.random.default_rng(list(Draw).index(draw) + seed * len(Draw))
        sizes = self._symbol_sizes(shapes)
        inputs = self._interface.inputs
        masks = (x for x in inputs if x.dtype == np.bool_ or self._domain(x).is_mask)
        masked = {n for x in masks for n in shapes[x.name][-1:]}
        feeds, memory = {}, host.usable_memory()
        for value in inputs:
            name, dtype, shape = value.name, value.dtype, shapes[value.name]
            assert dtype is not None
            if math.prod(filter(None, shape)) * _BYTES_PER_DRAWN_ELEMENT > memory:
                raise LimitError(f"samples of {name!r} in shape {list(shape)} do not fit in memory")
            domain = self._domain(value)
            feeds[name] = draw_values(random, draw, dtype, shape, domain, sizes, masked)
        partial = PartialSample(feeds, sizes, random, draw)
        self._operands.fill(partial)
        self.decoder.fill(partial)
        return Sample(str(draw), feeds, draw=draw)

    def _domain(self, value: NodeArg) -> Domain:
        return self._domains.get(value.name, Domain())

    def _least_extent(self, shapes: Shapes) -> int:
        """Of the dynamic dimensions inside the model, which strides shrink to one or to nothing."""
        sizes = self._symbol_sizes(shapes)
        types = (x.type for x in self._graph.nodes() if isinstance(x.type, TensorType))
        dynamic = {dim for type in types for dim in type.shape if not isinstance(dim, int)}
        try:
            extents = [dims.substitute(dim, sizes) for dim in dynamic]
        except (ArithmeticError, ValueError):
            return 0
        return max(0, min((x for x in extents if isinstance(x, int)), default=1))

    def _overrides(self) -> dict[str, Array]:
        """Other values for the float defaults; integer ones tend to be shapes or axes."""
        random = np.random.default_rng(len(Draw))
        floats = [(name, x) for name, x in self._defaults.items() if x.dtype.kind == "f"]
        return {
            name: np.asarray(np.where(x, x, 0.1) * random.uniform(0.5, 0.9, x.shape), x.dtype)
            for name, x in floats[:_MOST_OVERRIDES]
        }

    def _symbol_sizes(self, shapes: Shapes) -> dict[str, int]:
        sizes = {}
        for node in self._graph.inputs:
            if isinstance(node.op, ops.Input) and isinstance(node.type, TensorType):
                for dim, extent in zip(node.shape, shapes.get(node.op.label, ())):
                    if isinstance(atom := dims.sole_atom(dim), dims.Symbol):
                        sizes[atom.name] = extent
        return sizes


def _is_branch(op: object) -> bool:
    return isinstance(op, ops.If) or (isinstance(op, ops.Onnx) and op.op_type == "If")


def _choose_shapes(
    inputs: tuple[NodeArg, ...], given: Shapes, leading: tuple[int, ...], others: tuple[int, ...]
) -> Shapes:
    named: dict[str, int] = {}
    for value in inputs:
        for dim, extent in zip(value.shape or (), given.get(value.name, ())):
            if isinstance(dim, str):
                named[dim] = extent
    counts = {True: 0, False: 0}

    def fresh(is_leading: bool) -> int:
        sizes = leading if is_leading else others
        counts[is_leading] += 1
        return sizes[(counts[is_leading] - 1) % len(sizes)]

    def size(dim: int | str | None, axis: int) -> int:
        if isinstance(dim, int):
            return dim
        if dim is None:
            return fresh(axis == 0)
        if "+" in dim:  # exporters name a decoder's mask "past_length + length"
            terms = (int(term) if term.isdecimal() else term for term in re.split(r"\s*\+\s*", dim))
            return named.get(dim) or sum(size(term, axis) for term in terms)
        if dim not in named:
            named[dim] = fresh(axis == 0)
        return named[dim]

    def shape(value: NodeArg) -> tuple[int, ...]:
        declared = [None, None] if value.shape is None else value.shape
        return tuple(size(dim, axis) for axis, dim in enumerate(declared))

    return {x.name: given[x.name] if x.name in given else shape(x) for x in inputs}
