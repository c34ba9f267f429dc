"""Inputs whose legal values follow from the operator that reads them, not from its expansion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from satura._verify.values import Draw, draw_mask
from satura.ir import dims, ops
from satura.ir.conditions import Condition, Relation
from satura.ir.dims import Dim
from satura.ir.graph import Graph, Node, Trait
from satura.ir.types import TensorType
from satura.onnx_io import schemas, source_of
from satura.onnx_io.operators.microsoft import DOMAIN


@dataclass(frozen=True)
class _Layout:
    """The positions of an attention operator's inputs."""

    mask: int | None
    #: Each has its positions on the last axis but one.
    pasts: tuple[int, ...]
    #: That of the number of positions in use, if the past is a buffer.
    used: int | None = None


_ATTENTION = {
    "Attention": _Layout(3, (4,), 6),
    "QAttention": _Layout(5, (8,)),
    "MultiHeadAttention": _Layout(4, (6, 7), 8),
    "GroupQueryAttention": _Layout(None, (3, 4)),
}
#: Where an operator has its position ids, and the table of which they choose rows.
_POSITIONS = {"RotaryEmbedding": (1, 2), "GroupQueryAttention": (9, 7)}
_EMBEDDINGS = ("EmbedLayerNormalization", "QEmbedLayerNormalization")
_OPERATORS = {*_ATTENTION, *_POSITIONS, *_EMBEDDINGS, "OneHotEncoder"}


@dataclass(frozen=True)
class Call:
    """A node as it was written, with operands that are all tensors."""

    op_type: str
    inputs: Mapping[int, Node]
    attributes: Mapping[str, Any]
    #: Whether it has more outputs than its first.
    gives_more: bool

    @staticmethod
    def of(node: Node) -> Call | None:
        """None unless it is one of the operators here, and has an expansion."""
        if not isinstance(node.op, ops.Onnx) or node.op.op_type not in _OPERATORS:
            return None
        source = source_of(node.op)
        if not (source.expansion or source.is_spelling):
            return None
        proto, are_tensors = source.proto, all(isinstance(x.type, TensorType) for x in node.inputs)
        if proto.domain not in (DOMAIN, "ai.onnx.ml") or not are_tensors:
            return None
        inputs = dict(zip((i for i, name in enumerate(proto.input) if name), node.inputs))
        attributes = {x.name: schemas.plain_value(x) for x in proto.attribute}
        return Call(proto.op_type, inputs, attributes, any(proto.output[1:]))

    @property
    def queries(self) -> Dim:
        x = self.inputs[0]
        return x.shape[2 if x.rank == 4 else 1]

    @property
    def new_keys(self) -> Dim:
        key = None if self.op_type in ("Attention", "QAttention") else self.inputs.get(1)
        return self.queries if key is None else key.shape[2 if key.rank == 4 else 1]

    @property
    def pasts(self) -> list[Node]:
        return [self.inputs[index] for index in self._layout.pasts if index in self.inputs]

    @property
    def room(self) -> Dim:
        """How many positions its past has."""
        return self.pasts[0].shape[-2] if self.pasts else 0

    @property
    def mask(self) -> Node | None:
        return None if self._layout.mask is None else self.inputs.get(self._layout.mask)

    @property
    def used(self) -> Node | None:
        """How many positions are in use, if the past is a buffer."""
        return self.inputs.get(self._layout.used) if self._layout.used and self.pasts else None

    @property
    def _layout(self) -> _Layout:
        return _ATTENTION.get(self.op_type, _Layout(None, ()))


def calls_of(graph: Graph) -> list[Call]:
    return list(filter(None, map(Call.of, graph.nodes_with_spellings())))


def loses_a_past(graph: Graph) -> bool:
    """ONNX Runtime joins past and new keys in the present, and without one reads stray memory."""
    return any(x.room != 0 and x.new_keys != 0 and not x.gives_more for x in calls_of(graph))


def caches_of(node: Node) -> list[Node]:
    """The operands that an attention operator only copies, and that start empty."""
    return call.pasts if (call := Call.of(node)) else []


def input_behind(node: Node | None) -> str | None:
    """The input of which `node` is a view, a part or a cast."""
    while node and (isinstance(node.op, ops.Cast) or node.op.has(Trait.VIEW | Trait.SELECTING)):
        node = node.inputs[0]
    return node.op.label if node and isinstance(node.op, ops.Input) else None


@dataclass(frozen=True)
class PartialSample:
    """A sample that is being drawn."""

    feeds: dict[str, Any]
    sizes: Mapping[str, int]
    random: np.random.Generator
    draw: Draw

    def size(self, dim: Dim) -> int | None:
        """None if data decides it."""
        is_known = dims.symbols(dim) <= self.sizes.keys()
        return dims.evaluate(dim, self.sizes.__getitem__) if is_known else None

    def shape(self, name: str | None) -> tuple[int, ...] | None:
        """None unless the sample has such an input."""
        return self.feeds[name].shape if name in self.feeds else None

    def put(self, name: str | None, values: ArrayLike) -> None:
        """The values repeat, if the input has more."""
        if name in self.feeds:
            old = self.feeds[name]
            self.feeds[name] = np.resize(values, old.shape).astype(old.dtype)


class Operands:
    """Masks, lengths, positions and categories. GroupQueryAttention's lengths are a `Decoder`'s."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls

    def conditions(self) -> list[Condition]:
        """A mask should cover the keys, although one of a single column is legal."""
        return [
            Condition(have, Relation.EQUAL, want, "")
            for call in self._calls
            if (mask := call.mask) and mask.rank == 2 and not call.used
            for have, want in zip(mask.shape, (call.inputs[0].shape[0], call.room + call.new_keys))
            if have != want and not isinstance(have, int)
        ]

    def fill(self, sample: PartialSample) -> None:
        categories: dict[str | None, set[int]] = {}
        for call in self._calls:
            if call.op_type in _ATTENTION:
                _fill_attention(sample, call)
            if call.op_type in _POSITIONS:
                _fill_positions(sample, call)
            if call.op_type in _EMBEDDINGS:
                _fill_mask(sample, input_behind(call.inputs.get(7)))
            if call.op_type == "OneHotEncoder" and not call.attributes.get("zeros", 1):
                name, known = input_behind(call.inputs[0]), set(call.attributes["cats_int64s"])
                categories[name] = categories.get(name, known) & known or known
        for name, known in categories.items():
            sample.put(name, sample.random.choice(sorted(known), sample.shape(name)))


def _fill_attention(sample: PartialSample, call: Call) -> None:
    mask, random = call.mask, sample.random
    batch, past, new = map(sample.size, (call.inputs[0].shape[0], call.room, call.new_keys))
    if batch is None or past is None or new is None:
        return
    if call.used:
        # A mask or a bias covers the positions in use, and so tells how many they are.
        covering = (call.inputs.get(5), mask if mask and mask.rank > 1 else None)
        widths = (sample.size(x.shape[-1]) for x in covering if x)
        past = next((n - new for n in widths if n), max(past - new, 0) * 2 // 3)
        sample.put(input_behind(call.used), past)
    if mask and mask.rank == 1:
        ends = random.integers(1, max(past + new, 1), batch, endpoint=True)
        # Under a causal mask, a later start would leave the first queries nothing to see.
        starts = random.integers(ends) * (not call.attributes.get("unidirectional"))
        sample.put(input_behind(mask), np.concatenate([ends, starts]))
    elif mask:
        _fill_mask(sample, input_behind(mask))


def _fill_mask(sample: PartialSample, name: str | None) -> None:
    if (shape := sample.shape(name)) is not None:
        mask = draw_mask(sample.random, sample.draw, shape)
        sample.put(name, mask | (mask.size == 1))


def _fill_positions(sample: PartialSample, call: Call) -> None:
    """Any of them may be the first, from which the others are counted."""
    ids, table = map(call.inputs.get, _POSITIONS[call.op_type])
    rows, queries = table and sample.size(table.shape[0]), sample.size(call.queries)
    if (
        rows
        and queries is not None
        and (shape := sample.shape(name := input_behind(ids))) is not None
    ):
        sample.put(name, sample.random.integers(0, max(rows - queries, 0), shape, endpoint=True))
