"""How work is divided among threads, and the units in which it is estimated."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Previous
from satura.ir.target import Target
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.vectors import Coordinates, share

#: Vector multiply-adds that a core starts per cycle. A cycle is defined by this and the peak rate.
ISSUE_WIDTH = 2
#: A fork and join with workers that are awake, which benchmarks/threads.py measures.
FORK_MICROSECONDS = 0.55
#: Claiming a task takes some tens of cycles, and a fork and join about a thousand.
_LEAST_TASK_CYCLES = 3000
#: Spare tasks let a thread that is ahead take work from one that is behind.
_TASKS_PER_CORE = 8


def microseconds(target: Target, cycles: float) -> float:
    flops_per_cycle = 2 * ISSUE_WIDTH * lanes_of(target)
    return cycles * flops_per_cycle / (target.gflops * 1e3)


def task_count(target: Target, cycles: float) -> int:
    """Into how many tasks this much work is best cut."""
    worthwhile = max(1, int(cycles / _LEAST_TASK_CYCLES))
    if worthwhile > target.cores:
        worthwhile -= worthwhile % target.cores
    return min(worthwhile, _TASKS_PER_CORE * target.cores)


def tasks_for(b: KernelBuilder, cycles: float, work: Dim) -> Dim:
    """`task_count` for what takes `cycles` at typical sizes, and grows in proportion to `work`."""
    if isinstance(work, int) or not cycles:
        return task_count(b.target, cycles)
    cores, least = b.target.cores, math.ceil(_LEAST_TASK_CYCLES * b.typical(work) / cycles)
    worthwhile = b.derive("worthwhile", dims.maximum(work // least, 1))
    even = dims.maximum(worthwhile // cores * cores, dims.minimum(worthwhile, cores))
    return b.derive("tasks", dims.minimum(even, _TASKS_PER_CORE * cores))


def parallel_microseconds(target: Target, cycles: float, items: float = math.inf) -> float:
    """The time for work that can be cut between `items` independent parts, and no finer."""
    return microseconds(target, cycles) / max(
        1, min(task_count(target, cycles), items, target.cores)
    )


def previous_task(b: KernelBuilder, tasks: Dim) -> Index:
    """The task whose scratch memory this thread still holds, or -1."""
    return b.index(Previous(), -1, tasks - 1, "previous") if tasks != 1 else Index.of(-1)


@contextmanager
def parallel_items(
    b: KernelBuilder, extents: Sequence[Dim], cycles_each: float, work: Dim | None = None
) -> Iterator[Coordinates]:
    """Visits every position of `extents`, with consecutive ones in one task.

    `cycles_each` is for typical sizes. All of them together grow as `work`, or else as their count.
    """
    items = dims.product(extents)
    worthwhile = tasks_for(b, b.typical(items) * cycles_each, items if work is None else work)
    tasks = b.derive("tasks", dims.minimum(items, worthwhile))
    with b.parallel("task", tasks) as task:
        with b.loop("item", share(task + 1, tasks, items), share(task, tasks, items)) as item:
            yield unflatten(item, extents)
