"""Sizes and lengths that GroupQueryAttention accepts, and that reach each way to use its cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from satura._verify.operands import Call, PartialSample, input_behind
from satura._verify.values import Draw
from satura.ir import dims, folding, ops
from satura.ir.conditions import Condition, Relation
from satura.ir.dims import Dim
from satura.ir.graph import Node, postorder

#: So many positions of a buffer stay unused in the samples that have one.
_SPARE = 2


@dataclass(frozen=True)
class _Layer:
    """The sizes of one node, and where its lengths come from."""

    batch: Dim
    queries: Dim
    added: Dim
    room: Dim
    #: `total_sequence_length` if shapes decide it, or else the width of the mask.
    total: Dim | None
    #: The rows of the rotary tables.
    positions: Dim | None
    window: int
    is_sliding: bool
    #: The input whose rows are summed to give the lengths.
    mask: str | None
    #: The inputs that are `seqlens_k`, `total_sequence_length` and `query_seqlens`.
    inputs: tuple[str | None, ...]

    @staticmethod
    def of(call: Call) -> _Layer:
        inputs = tuple(input_behind(call.inputs.get(index)) for index in (5, 6, 16))
        mask = None if inputs[0] else _mask_behind(call.inputs[5])
        known = folding.known_dims(call.inputs[6])
        total = None if known is None else known.item()
        if total is None and (covering := call.inputs.get(10) or mask):
            total = covering.shape[-1]
        return _Layer(
            batch=call.inputs[0].shape[0],
            queries=call.queries,
            added=call.new_keys,
            room=call.room,
            total=total,
            positions=call.inputs[7].shape[0] if 7 in call.inputs else None,
            window=call.attributes.get("local_window_size", -1),
            is_sliding=bool(call.attributes.get("sliding_window_cache")),
            mask=input_behind(mask),
            inputs=inputs,
        )

    def conditions(self) -> Iterator[Condition]:
        """For ONNX Runtime to give an answer."""
        is_one = (self.batch - 1) * (self.queries - 1)
        if self.is_sliding:  # so that some length fills it
            yield _at_most(self.queries, self.room)
        if self.total is None:
            yield _equal(is_one * self.room * dims.maximum(self.queries - self.room, 0), 0)
            return
        # Several rows go on from a past only by one token at a time.
        yield _equal(is_one * (self.total - self.queries), 0)
        if self.is_sliding:
            yield _at_most(self.room, self.total)
        else:
            beyond = dims.maximum(self.total - self.room, 0)
            yield _equal(beyond * (self.total - self.room - self.added), 0)
        if self.positions is not None:
            yield _at_most(self.total, self.positions)

    def growing(self) -> list[Condition]:
        """The new tokens can follow the whole past, if the model leaves a choice."""
        if self.total is None:
            is_fixed = isinstance(self.batch, int)
            return (
                [] if is_fixed else [_equal((self.batch - 1) * (self.queries - 1) * self.room, 0)]
            )
        is_fixed = any(isinstance(x, int) for x in (self.total, self.room, self.total - self.room))
        return [] if is_fixed or self.is_sliding else [_equal(self.total, self.room + self.added)]

    def regimes(self) -> list[list[Condition]]:
        """A prompt and a step, with a cache that grows and then with a buffer."""
        total, step = self.queries if self.total is None else self.total, _equal(self.queries, 1)
        prompt, buffer = _equal(total, self.queries), _at_most(total + _SPARE, self.room)
        start = [_equal(self.room, 0), prompt]
        return [start, [step, *self.growing()], [prompt, buffer], [step, buffer]]


class Decoder:
    def __init__(self, calls: Sequence[Call]) -> None:
        layers = (_Layer.of(x) for x in calls if x.op_type == "GroupQueryAttention")
        self._layers = list(dict.fromkeys(layers))

    def conditions(self) -> list[Condition]:
        """For the usual sizes."""
        return [x for layer in self._layers for x in layer.growing()] + self._legal()

    def regimes(self) -> list[list[Condition]]:
        """The conditions of each further size."""
        by_regime = zip(*(layer.regimes() for layer in self._layers))
        return [[x for own in regime for x in own] + self._legal() for regime in by_regime]

    def _legal(self) -> list[Condition]:
        return [x for layer in self._layers for x in layer.conditions()]

    def fill(self, sample: PartialSample) -> None:
        for sources in dict.fromkeys((x.mask, x.inputs) for x in self._layers):
            _fill(sample, [x for x in self._layers if (x.mask, x.inputs) == sources])


def _fill(sample: PartialSample, layers: Sequence[_Layer]) -> None:
    """The layers take their lengths from the same inputs."""
    first, random = layers[0], sample.random
    batch, queries = sample.size(first.batch), sample.size(first.queries)
    if not batch or not queries:
        return
    rooms = [(x, n) for x in layers if (n := sample.size(x.room)) is not None]

    def is_specified(length: int) -> bool:
        """ONNX Runtime leaves whatever was in memory where a sliding cache is not full."""
        sliding = ((n, max(n - x.window + 1, 1)) for x, n in rooms if x.is_sliding)
        return all(length >= n and (length - n) % slack == 0 for n, slack in sliding)

    total = None if first.total is None else sample.size(first.total)
    if total is None:
        totals = _totals(sample, rooms, batch, queries)
        totals = list(filter(is_specified, totals)) or totals
        total = totals[-1] if random.integers(2) else int(random.choice(totals))
    # Its kernels disagree on what padding sees through a window, and give it no value in a chunk.
    may_pad = total == queries and not first.inputs[2] and all(x.window < 0 for x in layers)
    # If no length is specified, the sample gets one that is refused.
    choices = list(filter(is_specified, range(1 if may_pad else queries, total + 1))) or [0]
    lengths = random.choice(choices[-1:] if sample.draw is Draw.POSITIVE else choices, batch)
    if batch > 1 or first.inputs[1] or sample.draw is not Draw.MIXED:
        lengths[-1] = choices[-1]

    for name, values in zip(first.inputs, (lengths - 1, total, np.minimum(lengths, queries))):
        sample.put(name, values)
    if shape := sample.shape(first.mask):
        sample.put(first.mask, np.arange(shape[-1]) < lengths[:, None])


def _totals(
    sample: PartialSample, rooms: Sequence[tuple[_Layer, int]], batch: int, queries: int
) -> list[int]:
    """The values that `total_sequence_length` may have, in order."""
    whole = [(n, n + (queries if x.added != 0 else 0)) for x, n in rooms if not x.is_sliding]
    tables = (sample.size(x.positions) for x, _ in rooms if x.positions is not None)
    most = min([queries + 2 * max((n for _, n in rooms), default=0), *filter(None, tables)])
    totals = range(queries, (queries if batch > 1 and queries > 1 else most) + 1)
    return [t for t in totals if all(t <= n or t == grown for n, grown in whole)] or [queries]


def _mask_behind(lengths: Node) -> Node | None:
    """The matrix that `lengths` is computed from, if it is the only input that they read."""
    inputs = [x for x in postorder([lengths]) if isinstance(x.op, ops.Input)]
    return inputs[0] if len(inputs) == 1 and inputs[0].rank == 2 else None


def _equal(left: Dim, right: Dim) -> Condition:
    return Condition(left, Relation.EQUAL, right, "")


def _at_most(left: Dim, right: Dim) -> Condition:
    return Condition(left, Relation.AT_MOST, right, "")
