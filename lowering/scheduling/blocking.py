"""Chooses how a product is cut into tasks, by the time that each way is predicted to take."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Expr
from satura.ir.target import Target
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.microkernel import RowTiles, most_rows, step_cycles
from satura.lowering.scheduling.tasks import FORK_MICROSECONDS, microseconds, previous_task
from satura.lowering.scheduling.vectors import share

_TASK_CYCLES = 300
#: Cycles per accumulator to start a tile and to put it away.
_TILE_CYCLES = 1.2
#: The share of cache traffic that arithmetic does not hide.
_EXPOSED_TRAFFIC = 0.25
#: The share of one task that the other threads are expected to wait at the end.
_STRAGGLING = 0.1
_PREFETCH_CYCLES = 1.0
#: The share of L2 that can be counted on to keep what it holds.
_RESIDENT = 0.5
_ONE_CORE_OF_MEMORY = 0.7


@dataclass(frozen=True)
class Product:
    """`batch` products, each of `rows` rows by `panels` panels of `vectors` vectors."""

    batch: int
    rows: int
    steps: int
    panels: int
    vectors: int
    #: The bytes of all distinct panels.
    weight_bytes: int
    #: What a task reads again for each of its panels, per row.
    row_bytes: float
    #: What a thread spends on a block's left operand before its first panel.
    staging_cycles_per_row: float = 0.0
    #: How many times a tile's sums are put away in the course of the steps.
    passes: int = 1
    #: The time of a step, relative to one in float32.
    slowdown: float = 1.0
    #: Rows of a panel per step.
    parts: int = 1
    #: The fewest panels that a task should have.
    least_panels: int = 1


@dataclass(frozen=True)
class Blocking:
    """A task is one product's block of row tiles, against one group of panels."""

    product: Product
    tiles: RowTiles
    blocks: int
    groups: int
    #: Whether weights are asked for ahead of their use, which is waste if they stay in L2.
    prefetches: bool
    microseconds: float

    @property
    def block_tiles(self) -> int:
        return math.ceil(self.tiles.count / self.blocks)

    @property
    def block_rows(self) -> int:
        """The most rows in a block."""
        return math.ceil(self.block_tiles * self.tiles.rows / self.tiles.count)

    def pace(self, per_step: int) -> int:
        """The elements to prefetch per step, if a block's tiles are to share out a whole panel."""
        return math.ceil(per_step / (self.tiles.count // self.blocks))


@dataclass(frozen=True)
class Task:
    batch: Index
    first_tile: Index
    last_tile: Index  # one past
    first_panel: Index
    last_panel: Index
    #: Whether the thread comes from another block, and has yet to prepare this one. None: always.
    is_new_block: Expr | None = None


def best_microseconds(target: Target, product: Product) -> float:
    return blockings(target, product)[0].microseconds


def choose(b: KernelBuilder, product: Product) -> Blocking:
    ranked = blockings(b.target, product)
    b.schedules = len(ranked)
    return ranked[b.choice]


@contextmanager
def parallel_tasks(b: KernelBuilder, blocking: Blocking) -> Iterator[Task]:
    product, blocks, groups = blocking.product, blocking.blocks, blocking.groups
    count = product.batch * blocks * groups
    with b.parallel("task", count) as task:
        batch, block, group = unflatten(task, (product.batch, blocks, groups))
        tiles = [share(block + i, blocks, blocking.tiles.count) for i in (0, 1)]
        panels = [share(group + i, groups, product.panels) for i in (0, 1)]
        is_new = None
        if groups > 1:
            is_new = ex.unequal(ex.position(previous_task(b, count) // groups - task // groups), 0)
        yield Task(batch, tiles[0], tiles[1], panels[0], panels[1], is_new)


@functools.lru_cache(maxsize=4096)
def blockings(target: Target, product: Product) -> tuple[Blocking, ...]:
    """The ways to cut `product`, fastest first."""
    tiles = RowTiles.of(product.rows, most_rows(target, product.vectors, product.parts))
    options = [
        _predict(target, product, tiles, blocks, groups)
        for blocks in _part_counts(tiles.count, target.cores)
        for groups in _part_counts(max(1, product.panels // product.least_panels), target.cores)
    ]
    return tuple(sorted(options, key=lambda option: option.microseconds))


def _part_counts(total: int, cores: int) -> list[int]:
    counts = {1, total}
    for base in cores, 3 * cores, 2:
        counts |= {base << shift for shift in range(total.bit_length())}
    return sorted(count for count in counts if count <= total)


def _predict(
    target: Target, product: Product, tiles: RowTiles, blocks: int, groups: int
) -> Blocking:
    tasks = product.batch * blocks * groups
    cores = min(tasks, target.cores)
    height, block_tiles = tiles.rows / tiles.count, tiles.count / blocks
    rows, panels = tiles.rows / blocks, product.panels / groups
    left = rows * product.row_bytes
    right = product.steps * product.parts * product.vectors * target.vector_bytes * panels
    # How often one core comes back to the same weights, and whether it still has them then.
    visits = max(1, right * tasks / cores / product.weight_bytes)
    resident = visits > 2 and product.weight_bytes + left < target.l2_bytes * _RESIDENT

    step = step_cycles(height, product.vectors) * product.slowdown
    if not resident:
        step += _PREFETCH_CYCLES * product.parts * product.vectors / int(block_tiles)
    tile = product.steps * step + product.passes * (_TILE_CYCLES * height * product.vectors + 15)
    task, staging = (
        tile * block_tiles * panels + _TASK_CYCLES,
        product.staging_cycles_per_row * rows,
    )
    entered = math.ceil(product.batch * blocks / cores)
    # Tasks differ when they do not divide evenly, and the largest may come last.
    unevenness = math.ceil(block_tiles) * math.ceil(panels) / (block_tiles * panels)
    # Taking over a task means staging its block, so much smaller tasks balance no better.
    waiting = (unevenness - 1) * task + _STRAGGLING * max(task, 2 * staging)
    cycles = task * math.ceil(tasks / cores) + staging * entered + waiting * (cores > 1)
    arithmetic = microseconds(target, cycles)

    # The first visit waits for memory, of whose rate one core can draw only a part.
    first = right * tasks / cores / visits
    rate = target.memory_bandwidth * 1e3
    memory = max(product.weight_bytes / rate, first / (_ONE_CORE_OF_MEMORY * rate))
    cache = target.l3_bandwidth * 1e3
    again = (
        0 if resident else memory if product.weight_bytes > target.l3_bytes / 2 else first / cache
    )
    time = _overlapped(arithmetic / visits, memory)
    time += (visits - 1) * _overlapped(arithmetic / visits, again)

    # The left operand comes from L3 once per block, or once per panel if it is too large for L2.
    overflow = min(max(left / target.l2_bytes - 0.3, 0) / 0.6, 1)
    reads = entered + overflow * panels * tasks / cores
    time += _EXPOSED_TRAFFIC * (left * reads + (not resident) * first * visits) / cache
    return Blocking(
        product, tiles, blocks, groups, not resident, time + FORK_MICROSECONDS * (cores > 1)
    )


def _overlapped(a: float, b: float) -> float:
    """Two things at once take a little more than the longer one."""
    return float((a**4 + b**4) ** 0.25)
