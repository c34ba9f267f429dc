"""The loop nest that matrix products and direct convolutions share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.target import Target
from satura.lowering.scheduling.blocking import Blocking, Task
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.matrix_tile import MatrixTile
from satura.lowering.scheduling.microkernel import BfloatTile, Lookahead, Tile
from satura.lowering.scheduling.split_tile import Remainder
from satura.lowering.scheduling.vectors import Coordinates, below, inside, lanes_below, provided

#: With fewer steps than this, sums go through the epilogue straight from their registers.
_SHORT_STEPS = 128
#: A panel is not cut into slabs of so few steps, since each saves and restores the tiles' sums.
_SHORTEST_RUN = 64


@dataclass(frozen=True)
class Left:
    """A left operand whose steps fall into segments, with a simple stride within each."""

    segments: int
    #: (row, segment, step within it) to one element, or one dot-product group.
    read: Callable[[Index, Index, Index], Expr]
    unroll: int | None = None
    #: For the first row of a tile, whether that tile must multiply plainly.
    is_plain: Callable[[Index], Expr] | None = None


@dataclass(frozen=True)
class Output:
    columns: Dim
    dtype: DType
    #: (row, column) to a position in the result, whose last coordinate holds the column.
    place: Callable[[Index, Index], Coordinates]
    epilogue: Epilogue
    #: Whether some rows lie outside the result.
    overhangs: bool = False
    #: (row, column, sum) to the result, where that is not the sum itself.
    adjust: Callable[[Index, Index, Expr], Expr] | None = None


def tile_for(target: Target, left: DType, panels: DType, depth: Dim) -> type[Tile]:
    """`depth` is the length of the runs of the left operand that lie together."""
    if (left, panels) == (DType.F32, DType.BF16):
        return BfloatTile
    return MatrixTile if left is DType.U8 and target.has_matrix_dot and depth % 8 == 0 else Tile


def multiply(
    b: KernelBuilder,
    blocking: Blocking,
    task: Task,
    left: Left,
    panels: Buffer,
    matrix: Index,
    out: Output,
    kind: type[Tile] = Tile,
    remainder: Remainder | None = None,
) -> None:
    """One task's share of left @ the matrix of this number in `panels`."""
    tiles, steps = blocking.tiles, blocking.steps // kind.span
    width = blocking.vectors * b.lanes
    pitch = width * kind.depth(panels.dtype)
    slabs, segments, run = _slabs(b, steps, left.segments, pitch * panels.dtype.bytes)
    pieces = slabs * segments // left.segments
    slab_size, panel_size = segments * run * pitch, dims.product(panels.extents[-3:])
    by_rows = slabs == 1 and goes_by_rows(b.target, panels.dtype, b.typical(panels.bytes))
    pace = 0 if by_rows else blocking.pace(b, pitch)
    direct = slabs == 1 and dims.at_least(_SHORT_STEPS, steps) and out.epilogue.is_light
    sums = None
    if not direct or left.is_plain:
        extents = blocking.block_tiles if slabs > 1 else 1, tiles.tallest, width
        sums = b.scratch("sums", out.dtype, extents)

    def multiply_tile(panel: Index, slab: Index, tile: Index, plainly: bool) -> None:
        start = (matrix * blocking.panels + panel) * panel_size + slab * slab_size
        following = (start + slab_size) % dims.product(panels.extents)
        first, nth = tiles.start(tile), tile - task.first_tile
        for height in tiles.heights(b, tile):
            accumulators = kind(b, height, blocking.vectors, out.dtype)
            if sums and slabs > 1:
                with b.when(below(0, slab)):
                    accumulators.restore(sums, kept(tile), width)
            if remainder:
                with provided(b, below(slab, 1) if slabs > 1 else None):
                    remainder.add(
                        accumulators, panel, partial(_anywhere, left, steps * kind.parts, first)
                    )
            with b.loop("segment", segments) as segment:
                piece = slab * segments + segment

                def read(row: Index, step: Index, piece: Index = piece) -> Expr:
                    element = piece % pieces * run * kind.parts + step
                    return left.read(first + row, piece // pieces, element)

                ahead = Lookahead(following + (nth * segments + segment) * run * pace, pace)
                base = start + segment * run * pitch
                accumulators.accumulate(read, panels, base, run, left.unroll, ahead, None, plainly)
            if sums and (plainly or not direct):
                accumulators.save(sums, kept(tile), width)
            else:
                for row, column, value in accumulators.cells():
                    _put(b, out, first + row, panel * width + column, value)

    def kept(tile: Index) -> Index:
        return (tile - task.first_tile) * (tiles.tallest * width if slabs > 1 else 0)

    with ExitStack() as loops:
        if by_rows:
            tile = loops.enter_context(b.loop("tile", task.last_tile, task.first_tile))
        panel = loops.enter_context(b.loop("panel", task.last_panel, task.first_panel))
        slab = loops.enter_context(b.loop("slab", slabs))
        if not by_rows:
            tile = loops.enter_context(b.loop("tile", task.last_tile, task.first_tile))
        first, finishing = tiles.start(tile), below(slabs - 2, slab) if slabs > 1 else None
        with provided(b, finishing), b.loop("i", tiles.start(tile + 1), first) as row:
            with b.unroll("j", blocking.vectors) as vector:
                column = panel * width + vector * b.lanes + Index.lane(b.lanes)
                out.epilogue.prefetch(out.place(row, column))
        # The two ways share no registers: where their sums meet, LLVM spills them on every step.
        is_plain = b.let(left.is_plain(first)) if left.is_plain else None
        if is_plain:
            with b.when(is_plain):
                multiply_tile(panel, slab, tile, plainly=True)
        with b.otherwise() if is_plain else nullcontext():
            multiply_tile(panel, slab, tile, plainly=False)
        if sums:
            is_saved = is_plain if direct else finishing
            with provided(b, is_saved), b.loop("i", tiles.start(tile + 1), first) as row:
                with b.unroll("j", blocking.vectors) as vector:
                    column = vector * b.lanes + Index.lane(b.lanes)
                    total = ex.read(sums, kept(tile) + (row - first) * width + column, b.lanes)
                    _put(b, out, row, panel * width + column, total)


def goes_by_rows(target: Target, dtype: DType, weight_bytes: int) -> bool:
    """Whether a tile's rows meet every panel before the next rows are read.

    Bytes leave a tile as a part of a cache line, which should be filled while it is near.
    """
    return dtype.is_integer and weight_bytes <= target.l2_bytes // 4


def _anywhere(left: Left, steps: Dim, first: Index, row: Index, step: Index) -> Expr:
    """`step` counts from the start of the first segment."""
    return left.read(first + row, *unflatten(step, (left.segments, steps // left.segments)))


def _put(b: KernelBuilder, out: Output, row: Index, column: Index, value: Expr) -> None:
    position = out.place(row, column)
    value = out.adjust(row, column, value) if out.adjust else value
    extents = out.epilogue.path[0].shape
    with provided(b, inside(position[:-1], extents[:-1]) if out.overhangs else None):
        out.epilogue.put(position, value, lanes_below(b, column, out.columns, b.lanes))


def _slabs(b: KernelBuilder, steps: Dim, segments: int, step_bytes: int) -> tuple[int, int, Dim]:
    """Cuts a panel into slabs that stay in L2 beside the next one: (slabs, segments, run)."""
    if not isinstance(steps, int):
        return 1, segments, steps // segments
    longest, run = b.target.l2_bytes // 4 // step_bytes, steps // segments
    if run <= longest:
        together = max(
            n for n in range(1, segments + 1) if segments % n == 0 and n * run <= longest
        )
        return segments // together, together, run
    run = next((n for n in range(longest, _SHORTEST_RUN, -1) if run % n == 0), run)
    return steps // run, 1, run
