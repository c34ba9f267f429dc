"""Where an element of a view lies in its operand, and the other way round."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.graph import Node
from satura.ir.loops.index import Index, flatten, maximum, minimum, unflatten
from satura.lowering.scheduling.vectors import Coordinates


def replaced(position: Sequence[Index], axis: int, coordinate: Index) -> Coordinates:
    result = list(position)
    result[axis] = coordinate
    return tuple(result)


def broadcast(position: Sequence[Index], operand: Shape, result: Shape) -> Coordinates:
    """The position in an operand that broadcasts to `result`, and may have fewer leading axes."""
    skipped = len(position) - len(operand)
    return tuple(
        Index() if n == 1 else minimum(at, maximum(n - 1, 0)) if may_repeat(n, whole) else at
        for at, n, whole in zip(position[skipped:], operand, result[skipped:], strict=True)
    )


def may_repeat(extent: Dim, result: Dim) -> bool:
    """Whether only run time can tell that an axis is 1, and broadcasts."""
    return extent != result and extent != 1 and not dims.is_never_one(extent)


def reshaped(position: Sequence[Index], source: Shape, result: Shape) -> Coordinates:
    """The same element under other extents. Axes that a reshape leaves apart stay apart."""
    mapped: list[Index] = []
    start = 0
    for stop in range(1, len(source) + 1):
        size, first = dims.product(source[start:stop]), len(mapped)
        ends = range(first, len(result) + 1)
        end = next((x for x in ends if dims.product(result[first:x]) == size), None)
        if end is not None:
            mapped += unflatten(
                flatten(position[start:stop], source[start:stop]), result[first:end]
            )
            start = stop
    # What is left has as many elements on both sides, though only a check at run time shows it.
    source, result, rest = source[start:], result[len(mapped) :], tuple(position[start:])
    same = 0
    while same < min(len(source), len(result)) and source[-1 - same] == result[-1 - same]:
        same += 1
    cut = len(source) - same
    joined = unflatten(flatten(rest[:cut], source[:cut]), result[: len(result) - same])
    return (*mapped, *joined, *rest[cut:])


def in_operand(view: Node, position: Coordinates) -> Coordinates:
    source = view.inputs[0].shape
    match view.op:
        case ops.Reshape():
            return reshaped(position, view.shape, source)
        case ops.Transpose(perm):
            return tuple(position[perm.index(axis)] for axis in range(len(perm)))
        case ops.Slice(axis, start, _, step):
            return replaced(position, axis, position[axis] * step + start)
    return broadcast(position, source, view.shape)


def in_result(node: Node, position: Coordinates) -> Coordinates:
    """Where a Reshape, a Transpose or an elementwise operator puts an element of its operand."""
    match node.op:
        case ops.Reshape():
            return reshaped(position, node.inputs[0].shape, node.shape)
        case ops.Transpose(perm):
            return tuple(position[axis] for axis in perm)
    return position
