"""Runs independent kernels side by side, where each has too few tasks to use every core."""

from __future__ import annotations

import functools

from satura.ir.loops.syntax import Buffer, For, Kernel, Schedule
from satura.ir.loops.walk import written_buffers
from satura.ir.target import Target
from satura.lowering.kernels.tasks import FORK_MICROSECONDS
from satura.lowering.slots import Abreast, Action, Run, Slot

#: How far ahead a partner is sought. A call that moves up keeps its result alive for longer.
_REACH = 16
#: The gain must be clear, since a kernel on another core finds its operands in the wrong cache.
_LEAST_GAIN = 0.25


def side_by_side(actions: list[Action], target: Target) -> list[Action]:
    pending, result = actions[::-1], []
    while pending:
        action = pending.pop()
        if isinstance(action, Run) and _is_narrow(action, target):
            group = _partners(action, pending[: -_REACH - 1 : -1], target)
            if len(group) > 1:
                pending[-_REACH:] = [
                    x for x in pending[-_REACH:] if not any(x is run for run in group)
                ]
                action = Abreast(tuple(group))
        result.append(action)
    return result


def _partners(first: Run, following: list[Action], target: Target) -> list[Run]:
    """`first` with the later calls that can move up beside it, as many as gain the most."""
    group, touched, written = [first], set(first.slots), _written(first)
    for run in following:
        if not isinstance(run, Run):
            break
        is_free = written.isdisjoint(run.slots) and touched.isdisjoint(_written(run))
        if is_free and _is_narrow(run, target) and len(group) < target.cores:
            group.append(run)
        touched |= set(run.slots)
        written |= _written(run)

    def gain(runs: list[Run]) -> float:
        alone = max(run.work.microseconds * _tasks(run.kernel) for run in runs)
        return (
            (1 - _LEAST_GAIN) * sum(run.work.microseconds for run in runs)
            - alone
            - FORK_MICROSECONDS
        )

    best = max((group[:count] for count in range(1, len(group) + 1)), key=gain)
    return best if gain(best) > 0 else [first]


def _is_narrow(run: Run, target: Target) -> bool:
    return 2 * _tasks(run.kernel) <= target.cores


def _tasks(kernel: Kernel) -> int:
    loops = (x for x in kernel.body if isinstance(x, For) and x.schedule is Schedule.PARALLEL)
    return max((loop.stop.offset for loop in loops), default=1)


def _written(run: Run) -> set[Slot]:
    buffers = _written_buffers(run.kernel)
    return {slot for buffer, slot in zip(run.kernel.parameters, run.slots) if buffer in buffers}


@functools.lru_cache(maxsize=256)
def _written_buffers(kernel: Kernel) -> set[Buffer]:
    return written_buffers(kernel)
