"""Writes a stream to memory: the kernel for views and elementwise chains, and for staging."""

from __future__ import annotations

import math
from collections.abc import Sequence

from satura.ir import ops
from satura.ir.graph import Node
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Buffer
from satura.ir.types import Ints
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Dense
from satura.lowering.scheduling.streams import Reader, axis_name, contiguous_axis, footprint
from satura.lowering.scheduling.tasks import task_count
from satura.lowering.scheduling.vectors import (
    Coordinates,
    chunk_start,
    literal,
    nest,
    transposed,
    vectors,
)

_SMALLEST_TRANSPOSE = 4


def build_map(b: KernelBuilder, node: Node, out: Buffer) -> None:
    """Writes all of `node` to `out`, in parallel if it is large enough."""
    node = _coalesced(b, node)
    extents = node.tensor.extents
    wanted = task_count(b.target, cycles=2 * node.tensor.size / b.lanes)
    whole = {node.rank - 1, contiguous_axis(b, node)}  # chunks of these hold whole vectors
    box, counts = [], []
    for axis, extent in enumerate(extents):
        unit = b.lanes if axis in whole else 1
        box.append(min(extent, math.ceil(extent / wanted / unit) * unit))
        counts.append(math.ceil(extent / box[-1]))
        wanted = max(1, wanted // counts[-1])
    with b.parallel("task", math.prod(counts)) as task:
        origin = tuple(map(chunk_start, unflatten(task, counts), box, extents))
        copy_box(b, node, origin, tuple(box), Dense(out, extents))


def materialize(b: KernelBuilder, node: Node, hint: str) -> Node:
    """Stores `node` in a phase of its own, for the phases after it to read."""
    stored = b.temporary(hint, node.tensor)
    build_map(b, node, b.buffers[stored])
    return stored


def copy_box(b: KernelBuilder, node: Node, origin: Coordinates, box: Ints, to: Dense) -> None:
    along, last = contiguous_axis(b, node), node.rank - 1
    side = min(b.lanes, 1 << min(box[along], box[last]).bit_length() - 1)
    if along != last and side >= _SMALLEST_TRANSPOSE:
        _copy_transposing(b, node, origin, box, to, along, side)
        return
    if box[last] >= min(box[along], _SMALLEST_TRANSPOSE):
        along = last
    lanes = min(b.lanes, 1 << (box[along] - 1).bit_length())
    with nest(b, "i", [1 if axis == along else n for axis, n in enumerate(box)]) as outer:
        for coordinate, mask, _ in vectors(b, box[along], lanes):
            position = _moved(origin, positions.replaced(outer, along, coordinate))
            b.write(*to.address(position), Reader(b, lanes, mask).value(node, position), mask)


def _copy_transposing(
    b: KernelBuilder, node: Node, origin: Coordinates, box: Ints, to: Dense, along: int, side: int
) -> None:
    """Reads squares along one axis and writes them along the last, with no gather."""
    tiled, lane = (along, node.rank - 1), Index.lane(side)
    counts = [math.ceil(n / side) if axis in tiled else n for axis, n in enumerate(box)]
    with nest(b, "i", counts) as steps:
        corner = _moved(
            origin,
            [
                chunk_start(i, side, box[axis]) if axis in tiled else i
                for axis, i in enumerate(steps)
            ],
        )

        def at(down: Index, right: Index) -> Coordinates:
            position = positions.replaced(corner, along, corner[along] + down)
            return positions.replaced(position, -1, corner[-1] + right)

        square = b.local("square", literal(0, node.dtype, side), side)
        with b.unroll("column", side) as column:
            b.assign(square[column], Reader(b, side).value(node, at(lane, column)))
        for row, value in enumerate(transposed(b, [square[i] for i in range(side)])):
            b.write(*to.address(at(Index.of(row), lane)), value)


def _moved(origin: Coordinates, offset: Sequence[Index]) -> Coordinates:
    return tuple(start + step for start, step in zip(origin, offset, strict=True))


def _coalesced(b: KernelBuilder, node: Node) -> Node:
    """`node` with no unit axis, and with neighbouring axes joined where every read allows."""
    extents, seen = node.tensor.extents, footprint(b, node)
    joined: list[int] = []
    previous = None
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue

        def follows(index: Index, outer: int, inner: int = axis) -> bool:
            step = index.stride(axis_name(inner))
            return step is not None and index.stride(axis_name(outer)) == step * extents[inner]

        indices = [*(address for _, address in seen.reads), *seen.tests]
        if previous is not None and all(follows(index, previous) for index in indices):
            joined[-1] *= extent
        else:
            joined.append(extent)
        previous = axis
    return ops.Reshape(tuple(joined) or (1,))(node)
