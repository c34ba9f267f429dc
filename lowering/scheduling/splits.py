"""The ways to cut a product into tasks, and the time that each is predicted to take."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from satura.ir.target import Target
from satura.lowering.scheduling.microkernel import (
    FEWEST_PREFETCHING_ROWS,
    FMA_LATENCY,
    TILE_OVERHEAD_CYCLES,
    most_rows,
    step_cycles,
)
from satura.lowering.scheduling.tasks import FORK_MICROSECONDS, microseconds

#: To claim a task, and to find its rows and panels.
_TASK_CYCLES = 300
#: Cycles per accumulator to start a tile and to put it away.
_TILE_CYCLES = 1.2
#: The share of cache traffic that arithmetic does not hide.
_EXPOSED_TRAFFIC = 0.25
#: The share of one task that the other threads are expected to wait at the end.
_STRAGGLING = 0.1
#: To prefetch one vector of weights.
_PREFETCH_CYCLES = 1.0
#: The share of L2 that can be counted on to keep what it holds.
_RESIDENT = 0.5
#: The share of memory's bandwidth that one core can draw.
_ONE_CORE_OF_MEMORY = 0.7
#: A block's left operand, in units of L2. Larger ones gain nothing, and lose up to a sixth once
#: other cores or tenants take their share of L3.
_LARGEST_BLOCK = 2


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
    #: The share of a vector that a panel stores for each one that is multiplied.
    density: float = 1.0
    #: What a task spends on each vector of its panels, however many rows it has.
    decoding_cycles: float = 0.0
    #: The fewest cycles from one step to the next.
    latency: float = FMA_LATENCY
    #: The registers that a step needs besides its operands.
    temporaries: int = 0
    #: The most rows that a task should have, where it stages them whole.
    most_block_rows: float = math.inf

    def most_rows(self, target: Target) -> int:
        return most_rows(target, self.vectors, self.temporaries)


@dataclass(frozen=True)
class Split:
    """A task is one product's block of row tiles, against one group of panels."""

    blocks: int
    groups: int
    #: Whether weights are asked for ahead of their use, which is waste if they stay in L2.
    prefetches: bool
    microseconds: float


def best_microseconds(target: Target, product: Product) -> float:
    return splits(target, product)[0].microseconds


@functools.lru_cache(maxsize=4096)
def splits(target: Target, product: Product) -> tuple[Split, ...]:
    """The ways to cut `product`, fastest first."""
    tiles = math.ceil(product.rows / product.most_rows(target))
    most_rows = min(
        product.most_block_rows, _LARGEST_BLOCK * target.l2_bytes / max(product.row_bytes, 1)
    )
    options = [
        _predict(target, product, tiles, blocks, groups)
        for blocks in _part_counts(tiles, target.cores)
        if product.rows <= blocks * most_rows or blocks == tiles
        for groups in _part_counts(max(1, product.panels // product.least_panels), target.cores)
    ]
    return tuple(sorted(options, key=lambda option: option.microseconds))


def _part_counts(total: int, cores: int) -> list[int]:
    counts = {1, total}
    for base in cores, 3 * cores, 2:
        counts |= {base << shift for shift in range(total.bit_length())}
    return sorted(count for count in counts if count <= total)


def _predict(target: Target, product: Product, tiles: int, blocks: int, groups: int) -> Split:
    tasks = product.batch * blocks * groups
    cores = min(tasks, target.cores)
    height, block_tiles = product.rows / tiles, tiles / blocks
    rows, panels = product.rows / blocks, product.panels / groups
    left = rows * product.row_bytes
    right = product.steps * product.parts * product.vectors * target.vector_bytes * panels
    right *= product.density
    # How often one core comes back to the same weights, and whether it still has them then.
    visits = max(1, right * tasks / cores / product.weight_bytes)
    resident = visits > 2 and product.weight_bytes + left < target.l2_bytes * _RESIDENT

    step = step_cycles(height, product.vectors, product.slowdown, product.latency)
    tiles_prefetch = not resident and height >= FEWEST_PREFETCHING_ROWS
    fetching = _PREFETCH_CYCLES * product.parts * product.density * tiles_prefetch
    step += (fetching + product.decoding_cycles) * product.vectors / int(block_tiles)
    each_pass = _TILE_CYCLES * height * product.vectors + TILE_OVERHEAD_CYCLES
    tile = product.steps * step + product.passes * each_pass
    task = tile * block_tiles * panels + _TASK_CYCLES
    staging = product.staging_cycles_per_row * rows
    entered = math.ceil(product.batch * blocks / cores)
    # Tasks differ when they do not divide evenly, and the largest may come last.
    unevenness = math.ceil(block_tiles) * math.ceil(panels) / (block_tiles * panels)
    # Taking over a task means staging its block, so much smaller tasks balance no better.
    waiting = (unevenness - 1) * task + _STRAGGLING * max(task, 2 * staging)
    cycles = task * math.ceil(tasks / cores) + staging * entered + waiting * (cores > 1)
    arithmetic = microseconds(target, cycles)

    # The first visit waits for memory.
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
    return Split(blocks, groups, not resident, time + FORK_MICROSECONDS * (cores > 1))


def _overlapped(a: float, b: float) -> float:
    """Two things at once take a little more than the longer one."""
    return float((a**4 + b**4) ** 0.25)
