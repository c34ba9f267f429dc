"""Writes a stream to memory: the kernel for views and elementwise chains, and for staging."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import dims, ops
from satura.ir.dims import Dim, ceil_div
from satura.ir.graph import Node, postorder
from satura.ir.loops.index import Index, IndexLike, minimum, unflatten
from satura.ir.loops.syntax import Buffer
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Dense
from satura.lowering.scheduling.streams import Reader, axis_name, contiguous_axis, footprint
from satura.lowering.scheduling.tasks import tasks_for
from satura.lowering.scheduling.vectors import (
    Coordinates,
    chunk_start,
    inside,
    lanes_below,
    literal,
    nest,
    provided,
    transposed,
    vectors,
)

#: The side of the smallest square that is transposed in registers.
_SMALLEST_TRANSPOSE = 4
#: Where tasks are counted at run time, this many elements are not worth dividing.
_WHOLE_ELEMENTS = 8192


def build_map(b: KernelBuilder, node: Node, out: Buffer) -> None:
    """Writes all of `node` to `out`, in parallel if it is large enough."""
    node = _coalesced(b, node)
    extents = node.shape
    elements = node.tensor.elements
    wanted = tasks_for(b, 2 * b.typical(elements) / b.lanes, elements)
    whole = {node.rank - 1, contiguous_axis(b, node)}  # chunks of these hold whole vectors
    box: list[Dim] = []
    counts: list[Dim] = []
    for axis, extent in enumerate(extents):
        inner = dims.product(extents[axis:])
        if not isinstance(wanted, int) and isinstance(inner, int) and inner <= _WHOLE_ELEMENTS:
            wanted = 1
        unit = b.lanes if axis in whole else 1
        units = ceil_div(extent, unit)
        each = b.derive("chunk", ceil_div(units, wanted))
        box.append(each * unit if extent % unit == 0 else dims.minimum(extent, each * unit))
        counts.append(1 if wanted == 1 else b.derive("chunks", ceil_div(units, each)))
        if axis + 1 < len(extents):
            wanted = b.derive("tasks", dims.maximum(wanted // counts[-1], 1))
    with b.parallel("task", dims.product(counts)) as task:
        origin = tuple(map(chunk_start, unflatten(task, counts), box, extents))
        copy_box(b, node, origin, tuple(box), Dense(out, extents))


def materialize(b: KernelBuilder, node: Node, hint: str) -> Node:
    """Stores `node` in a phase of its own, for the phases after it to read."""
    stored = b.temporary(hint, node.tensor)
    build_map(b, node, b.buffers[stored])
    return stored


def copy_box(
    b: KernelBuilder, node: Node, origin: Coordinates, box: Sequence[IndexLike], to: Dense
) -> None:
    most = [Index.of(extent).high for extent in box]
    if 0 in most:
        return
    along, last = contiguous_axis(b, node), node.rank - 1
    side = min(b.lanes, 1 << min(most[along], most[last]).bit_length() - 1)
    if along != last and side >= _SMALLEST_TRANSPOSE:
        _copy_transposing(b, node, origin, list(map(Index.of, box)), to, along, side)
        return
    if most[last] >= min(most[along], _SMALLEST_TRANSPOSE):
        along = last
    # Narrow integers fill a register too, where no tail would need a mask.
    widest = max(x.dtype.bytes for x in postorder([node]))
    lanes, extent = b.target.vector_bytes // min(widest, 4), Index.of(box[along])
    while lanes > b.lanes and (node.dtype.is_float or extent % lanes != Index()):
        lanes //= 2
    lanes = min(lanes, 1 << (most[along] - 1).bit_length())
    with nest(b, "i", [1 if axis == along else n for axis, n in enumerate(box)]) as outer:
        for coordinate, mask, _ in vectors(b, box[along], lanes):
            position = _moved(origin, positions.replaced(outer, along, coordinate))
            b.write(*to.address(position), Reader(b, lanes, mask).value(node, position), mask)


def _copy_transposing(
    b: KernelBuilder,
    node: Node,
    origin: Coordinates,
    box: list[Index],
    to: Dense,
    along: int,
    side: int,
) -> None:
    """Reads squares along one axis and writes them along the last, with no gather.

    On an axis of constant extent the last square steps back. On another, it is masked.
    """
    tiled, lane = (along, node.rank - 1), Index.lane(side)

    def start(axis: int, step: Index) -> Index:
        if axis not in tiled:
            return step
        return chunk_start(step, side, box[axis].offset) if box[axis].is_constant else step * side

    counts = [(n + side - 1) // side if axis in tiled else n for axis, n in enumerate(box)]
    with nest(b, "i", counts) as steps:
        corner = [start(axis, step) for axis, step in enumerate(steps)]
        top, left = corner[along], corner[-1]

        def at(down: Index, right: Index) -> Coordinates:
            return _moved(
                origin, positions.replaced(positions.replaced(corner, along, down), -1, right)
            )

        read, written = (lanes_below(b, x + lane, box[i], side) for x, i in zip((top, left), tiled))
        square = b.local("square", literal(0, node.dtype, side), side)
        with b.unroll("column", side) as column:
            real = minimum(left + column, box[-1] - 1)
            b.assign(square[column], Reader(b, side, read).value(node, at(top + lane, real)))
        for row, value in enumerate(transposed(b, [square[i] for i in range(side)])):
            with provided(b, inside([top + row], [box[along]])):
                b.write(*to.address(at(top + row, left + lane)), value, written)


def _moved(origin: Coordinates, offset: Sequence[Index]) -> Coordinates:
    return tuple(start + step for start, step in zip(origin, offset, strict=True))


def _coalesced(b: KernelBuilder, node: Node) -> Node:
    """`node` with no unit axis, and with neighbouring axes joined where every read allows."""
    extents, seen = node.shape, footprint(b, node)
    joined: list[Dim] = []
    previous = None
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue

        def follows(index: Index, outer: int, inner: int = axis) -> bool:
            step = index.step(axis_name(inner))
            return step is not None and index.step(axis_name(outer)) == step * extents[inner]

        indices = [*(address for _, address in seen.reads), *seen.tests]
        if previous is not None and all(follows(index, previous) for index in indices):
            joined[-1] *= extent
        else:
            joined.append(extent)
        previous = axis
    return ops.Reshape(tuple(joined) or (1,))(node)
