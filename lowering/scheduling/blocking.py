"""Cuts a product into tasks. Where its rows are counted at run time, so is the cut."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from satura.ir import dims
from satura.ir.dims import Dim, ceil_div
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Expr
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.microkernel import RowTiles
from satura.lowering.scheduling.splits import Product, Split, splits
from satura.lowering.scheduling.tasks import previous_task
from satura.lowering.scheduling.vectors import share

#: The counts of tiles for which the best split is worked out. Others take the nearest one's.
_TILE_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)


@dataclass(frozen=True)
class Blocking:
    """A task is one product's block of row tiles, against one group of panels."""

    vectors: int
    batch: Dim
    steps: Dim
    panels: Dim
    tiles: RowTiles
    blocks: Dim = 1
    groups: Dim = 1
    #: The most tiles, and the most rows, in a block.
    block_tiles: Dim = 1
    block_rows: Dim = 1
    #: The tiles of a block that each prefetch a part of the next panel; 0 if none does.
    prefetching_tiles: Dim = 0

    def pace(self, b: KernelBuilder, per_step: int) -> Dim:
        """The elements to prefetch per step, if a block's tiles are to share out a whole panel."""
        tiles = self.prefetching_tiles
        return b.derive("pace", ceil_div(per_step, tiles)) if tiles else 0


@dataclass(frozen=True)
class Task:
    batch: Index
    first_tile: Index
    last_tile: Index  # one past
    first_panel: Index
    last_panel: Index
    #: Whether the thread comes from another block, and has yet to prepare this one. None: always.
    is_new_block: Expr | None = None


def choose(
    b: KernelBuilder,
    product: Product,
    rows: Dim,
    batch: Dim = 1,
    steps: Dim | None = None,
    panels: Dim | None = None,
) -> Blocking:
    """`product` is at typical sizes, and the other arguments are its true extents."""
    tiles = RowTiles.of(rows, product.most_rows(b.target), b)
    b.schedules = len(splits(b.target, product))
    blocks: Dim
    groups: Dim
    prefetches: Dim
    if isinstance(tiles.count, int):
        split = _ranked(b, product)
        blocks, groups, prefetches = split.blocks, split.groups, int(split.prefetches)
    else:
        blocks, groups, prefetches = _at_run_time(b, product, tiles)
    block_tiles = b.derive("block_tiles", ceil_div(tiles.count, blocks))
    return Blocking(
        product.vectors,
        batch,
        product.steps if steps is None else steps,
        product.panels if panels is None else panels,
        tiles,
        blocks,
        groups,
        block_tiles,
        b.derive("block_rows", ceil_div(block_tiles * tiles.rows, tiles.count)),
        b.derive("prefetching_tiles", tiles.count // blocks * prefetches),
    )


@contextmanager
def parallel_tasks(b: KernelBuilder, blocking: Blocking) -> Iterator[Task]:
    blocks, groups = blocking.blocks, blocking.groups
    count = blocking.batch * blocks * groups
    with b.parallel("task", count) as task:
        batch, block, group = unflatten(task, (blocking.batch, blocks, groups))
        tiles = [share(block + i, blocks, blocking.tiles.count) for i in (0, 1)]
        panels = [share(group + i, groups, blocking.panels) for i in (0, 1)]
        is_new = None
        if groups != 1:
            is_new = ex.unequal(ex.position(previous_task(b, count) // groups - task // groups), 0)
        yield Task(batch, tiles[0], tiles[1], panels[0], panels[1], is_new)


def _ranked(b: KernelBuilder, product: Product) -> Split:
    ranked = splits(b.target, product)
    return ranked[min(b.choice, len(ranked) - 1)]


def _at_run_time(b: KernelBuilder, product: Product, tiles: RowTiles) -> tuple[Dim, Dim, Dim]:
    """The blocks, the groups and whether to prefetch, as functions of the count of tiles."""
    typical = math.ceil(product.rows / tiles.tallest)
    rows = {count: count * tiles.tallest for count in _TILE_COUNTS} | {typical: product.rows}
    counts = sorted(rows)
    best = [_ranked(b, replace(product, rows=rows[count])) for count in counts]

    def stepped(hint: str, values: Sequence[int]) -> Dim:
        total: Dim = values[0]
        for low, high, before, after in zip(counts, counts[1:], values, values[1:]):
            is_past = dims.minimum(dims.maximum(tiles.count - math.isqrt(low * high), 0), 1)
            total += (after - before) * is_past
        return b.derive(hint, total)

    # Beyond the table, blocks keep their size.
    blocks = stepped("blocks", [x.blocks for x in best]) * ceil_div(tiles.count, counts[-1])
    return (
        b.derive("blocks", dims.minimum(blocks, tiles.count)),
        stepped("groups", [x.groups for x in best]),
        stepped("prefetches", [x.prefetches for x in best]),
    )
