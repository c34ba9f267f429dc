"""Works out from a graph which values each input can legally take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node, Trait
from satura.ir.queries import bodies, consumers

_DIVISIONS = (ops.BinaryFn.DIV, ops.BinaryFn.MOD, ops.BinaryFn.REM)


@dataclass(frozen=True)
class Domain:
    #: The extents of the axes that the input indexes.
    indexes: tuple[Dim, ...] = ()
    #: Whether it holds only zeros and ones.
    is_mask: bool = False
    #: Whether integers are divided by it.
    is_divisor: bool = False


def input_domains(graph: Graph) -> dict[str, Domain]:
    readers = _Readers(graph)
    return {
        node.op.label: _domain(node.op.label, list(readers.uses(node)))
        for node in graph.inputs
        if isinstance(node.op, ops.Input)
    }


def _domain(name: str, uses: list[tuple[Node, int]]) -> Domain:
    indexes: list[Dim] = []
    is_mask, is_divisor = "mask" in name.lower(), False
    for reader, position in uses:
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
    return Domain(tuple(indexes), is_mask and not indexes, is_divisor)


class _Readers:
    def __init__(self, graph: Graph) -> None:
        self._readers = consumers(graph)

    def uses(self, source: Node) -> Iterator[tuple[Node, int]]:
        """Each node and operand position that the values of `source` reach unchanged."""
        pending, seen = [source], {source}
        while pending:
            value = pending.pop()
            for reader in self._readers[value]:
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
