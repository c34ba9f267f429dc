"""Where an element of a view lies in its operand, and the other way round."""

from __future__ import annotations

import math
from collections.abc import Sequence

from satura.ir import ops
from satura.ir.graph import Node
from satura.ir.loops.index import Index, flatten, unflatten
from satura.ir.types import Ints
from satura.lowering.scheduling.vectors import Coordinates


def replaced(position: Sequence[Index], axis: int, coordinate: Index) -> Coordinates:
    result = list(position)
    result[axis] = coordinate
    return tuple(result)


def broadcast(position: Sequence[Index], extents: Ints) -> Coordinates:
    """The position in an operand that broadcasts, and that may have fewer leading axes."""
    trailing = position[len(position) - len(extents) :]
    return tuple(Index() if extent == 1 else at for at, extent in zip(trailing, extents))


def reshaped(position: Sequence[Index], source: Ints, result: Ints) -> Coordinates:
    """The same element under other extents. Axes that a reshape leaves apart stay apart."""
    mapped: list[Index] = []
    start = 0
    for stop in range(1, len(source) + 1):
        size, end = math.prod(source[start:stop]), len(mapped)
        while math.prod(result[len(mapped) : end]) < size:
            end += 1
        if math.prod(result[len(mapped) : end]) == size:
            offset = flatten(position[start:stop], source[start:stop])
            mapped += unflatten(offset, result[len(mapped) : end])
            start = stop
    return (*mapped, *[Index()] * (len(result) - len(mapped)))


def in_operand(view: Node, position: Coordinates) -> Coordinates:
    source = view.inputs[0].tensor.extents
    match view.op:
        case ops.Reshape():
            return reshaped(position, view.tensor.extents, source)
        case ops.Transpose(perm):
            return tuple(position[perm.index(axis)] for axis in range(len(perm)))
        case ops.Slice(axis, int(start), _, step):
            return replaced(position, axis, position[axis] * step + start)
    return broadcast(position, source)


def in_result(node: Node, position: Coordinates) -> Coordinates:
    """Where a Reshape, a Transpose or an elementwise operator puts an element of its operand."""
    match node.op:
        case ops.Reshape():
            return reshaped(position, node.inputs[0].tensor.extents, node.tensor.extents)
        case ops.Transpose(perm):
            return tuple(position[axis] for axis in perm)
    return position
