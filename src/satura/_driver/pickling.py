"""Pickles messages that hold graphs, so that a reply's nodes are those that were sent.

Both ends must be the same satura. Nothing is stored in this form.
"""

from __future__ import annotations

import io
import pickle
from typing import IO, Any

import numpy as np

from satura.ir import ops
from satura.ir.graph import Node, Op, postorder
from satura.ir.queries import bodies


class _Writer(pickle.Pickler):
    """Writes each node once, operands first, so that a deep graph needs no deep recursion."""

    def __init__(self, file: IO[bytes], shared: list[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._positions = {id(value): i for i, value in enumerate(shared)}

    def persistent_id(self, value: Any) -> int | None:
        return self._positions.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Node):
            return value.op, value.inputs
        if isinstance(value, ops.Const):  # without its cached hash, which is this process's
            return ops.Const, (value.value,)
        return NotImplemented


class _NodeFinder(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self.nodes: list[Node] = []

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, Node):
            self.nodes.append(value)
        return 0 if isinstance(value, Node | np.ndarray) else None


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, position: int) -> Any:
        return self._shared[position]


def write(file: IO[bytes], message: Any, shared: list[Any]) -> list[Any]:
    """Sends `message`, and gives the objects that a reply can refer to by position."""
    finder = _NodeFinder()
    finder.dump(message)
    nodes = postorder(finder.nodes, _parts)
    sent: list[Node | Op] = [*nodes, *(node.op for node in nodes)]
    _Writer(file, shared).dump((sent, message))
    return sent


def read(file: IO[bytes], shared: list[Any]) -> tuple[Any, list[Any]]:
    """The message, and the same objects that `write` gave its sender."""
    sent, message = _Reader(file, shared).load()
    return message, sent


def _parts(node: Node) -> list[Node]:
    parts = list(node.inputs)
    if isinstance(node.op, ops.Folded):
        parts.append(node.op.expression)
    for body in bodies(node.op):
        parts += [*body.inputs, *body.outputs, *body.origins]
        parts += [x for key, others in body.spellings.items() for x in (key, *others)]
    return parts
