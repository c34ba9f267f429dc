"""Works out from a graph which values each input can legally take, and is likely to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from satura.ir import ops
from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Graph, Node, Trait
from satura.ir.interpreter import evaluate
from satura.ir.queries import bodies, consumers
from satura.ir.types import TensorType
from satura.onnx_io import source_of
from satura.onnx_io.source import expanded_nodes
from satura.onnx_io.subgraphs import all_nodes

_SIZED_BY_FLOATS = {"Loop", "Range", "Resize", "Upsample"}
_DIVISIONS = (ops.BinaryFn.DIV, ops.BinaryFn.MOD, ops.BinaryFn.REM)


#: A weight this far below the mean leaves its feature out, or undoes the feature's scale.
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True, eq=False)
class Domain:
    #: The extents of the axes that the input indexes.
    indexes: tuple[Dim, ...] = ()
    #: Whether it holds only zeros and ones.
    is_mask: bool = False
    #: Whether integers are divided by it.
    is_divisor: bool = False
    #: Whether integers are raised to it.
    is_exponent: bool = False
    #: Whether a size, an index or a number of iterations grows with its float values.
    is_count: bool = False
    #: The constants that it is compared with, as a rate or a mode is.
    settings: tuple[int, ...] = ()
    #: The constant that is subtracted from it, near which real values lie.
    centre: Array | None = None
    #: The position on its last axis to which a product gives the most negligible weights.
    ignored: int | None = None


def input_domains(graph: Graph) -> dict[str, Domain]:
    readers = _Readers(graph)
    return {
        node.op.label: _domain(node.op.label, list(readers.uses(node)), readers.counts(node))
        for node in graph.inputs
        if isinstance(node.op, ops.Input)
    }


def _domain(name: str, uses: list[tuple[Node, int]], is_count: bool) -> Domain:
    indexes: list[Dim] = []
    settings: list[int] = []
    is_mask, is_divisor, is_exponent = "mask" in name.lower(), False, False
    centre = ignored = None
    for reader, position in uses:
        other = reader.inputs[position - 1]
        match reader.op, position:
            case ops.WrapIndex(size), 0:
                indexes.append(size)
            case ops.Gather(axis), 1:
                indexes.append(reader.inputs[0].shape[axis])
            case ops.Scatter(), 1:
                indexes.append(reader.inputs[0].shape[0])
            case ops.Cast(), 0 if reader.inputs[0].dtype.is_integer:
                is_mask |= reader.dtype is DType.BOOL
            case ops.Binary(fn), 1 if fn in _DIVISIONS:
                is_divisor |= reader.dtype.is_integer
            case ops.Binary(ops.BinaryFn.POW), 1:
                is_exponent |= reader.dtype.is_integer
            case ops.Binary(ops.BinaryFn.EQUAL), _ if other.dtype.is_integer:
                if (depth := _one_hot_depth(other)) is not None:
                    indexes.append(depth)
                elif other.is_constant and other.tensor.size == 1:
                    settings.append(int(evaluate(other).item()))
            case ops.Binary(ops.BinaryFn.SUB | ops.BinaryFn.ADD as fn), _ if centre is None:
                centre = _centre(other, negated=fn is ops.BinaryFn.ADD)
            case ops.MatMul(), 0 if ignored is None:
                ignored = _most_ignored(other)
    return Domain(
        indexes=tuple(indexes),
        is_mask=is_mask and not indexes,
        is_divisor=is_divisor,
        is_exponent=is_exponent,
        is_count=is_count,
        settings=() if indexes or is_divisor else tuple(dict.fromkeys(settings)),
        centre=centre,
        ignored=ignored,
    )


def _one_hot_depth(node: Node) -> Dim | None:
    """How many classes `node` lists, if it is 0, 1, 2 and so on."""
    if node.is_constant:
        values = evaluate(node).reshape(-1)
        return (
            values.size if values.size > 1 and np.array_equal(values, range(values.size)) else None
        )
    while isinstance(node.op, ops.Reshape):
        node = node.inputs[0]
    return node.op.size if isinstance(node.op, ops.Iota) else None


def _centre(shift: Node, negated: bool) -> Array | None:
    """Only one that ordinary samples are far from."""
    if not shift.is_constant or not shift.dtype.is_float:
        return None
    values = evaluate(shift).astype(np.float64)
    is_far = 10 < np.abs(values).max(initial=0) < np.inf
    return (-values if negated else values) if is_far else None


def _most_ignored(weights: Node) -> int | None:
    if not weights.is_constant or weights.rank != 2 or not weights.tensor.size:
        return None
    sizes = np.abs(evaluate(weights).astype(np.float32))
    counts = (sizes < _NEGLIGIBLE * sizes.mean()).sum(1)
    return int(counts.argmax()) if counts.any() else None


def _counts(node: Node, operand: Node) -> bool:
    """Whether large floats in `operand` could make the node ask for much."""
    match node.op:
        case ops.Cast(dtype):
            return node.inputs[0].dtype.is_float and dtype.is_integer and dtype.bytes > 2
        case ops.Onnx() if not source_of(node.op).is_weight:
            found = {x.op_type for x in all_nodes([source_of(node.op).proto])}
            is_image = node.op.op_type in ("Resize", "Upsample") and operand not in node.inputs[1:]
            return not is_image and not found.isdisjoint(_SIZED_BY_FLOATS)
        case ops.Loop() if node.op.capacity is None:
            return True
    # Bodies hold only primitives, for which it does not matter which operand it is.
    inner = (x for body in bodies(node.op) for x in body.nodes() if x.inputs)
    return any(_counts(x, x.inputs[0]) for x in inner)


class _Readers:
    def __init__(self, graph: Graph) -> None:
        self._readers = consumers(graph)
        #: Those within the nodes that a portable model keeps as written.
        self._inner: dict[Node, list[Node]] = defaultdict(list)
        for node in (x for kept in graph.nodes() for x in expanded_nodes(kept)):
            for operand in dict.fromkeys(node.inputs):
                self._inner[operand].append(node)

    def counts(self, source: Node) -> bool:
        """Whether floats that are computed from `source` become a count."""
        pending, seen = [source], {source}
        while pending:
            value = pending.pop()
            if isinstance(value.type, TensorType) and not value.dtype.is_float:
                continue
            for reader in self._readers[value]:
                if _counts(reader, value):
                    return True
                if reader not in seen:
                    seen.add(reader)
                    pending.append(reader)
        return False

    def uses(self, source: Node) -> Iterator[tuple[Node, int]]:
        """Each node and operand position that the values of `source` reach unchanged."""
        pending, seen = [source], {source}
        while pending:
            value = pending.pop()
            for reader in self._readers[value] + self._inner[value]:
                for position in (i for i, x in enumerate(reader.inputs) if x is value):
                    yield reader, position
                    yield from _uses_in_bodies(reader, position)
                    if _passes_on(reader, position) and reader not in seen:
                        seen.add(reader)
                        pending.append(reader)


def _passes_on(reader: Node, position: int) -> bool:
    if isinstance(reader.op, ops.Where):
        return position > 0
    moves = reader.op.has(Trait.VIEW | Trait.SELECTING) or isinstance(reader.op, ops.Cast)
    return moves and (position == 0 or isinstance(reader.op, ops.Concat))


def _uses_in_bodies(reader: Node, position: int) -> Iterator[tuple[Node, int]]:
    """Bodies bind their last inputs to the last operands."""
    from_end = position - len(reader.inputs)
    for body in bodies(reader.op):
        if -from_end <= len(body.inputs):
            yield from _Readers(body).uses(body.inputs[from_end])
