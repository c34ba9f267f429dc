"""Runs independent kernels side by side, where each has too few tasks to use every core."""

from __future__ import annotations

import functools

from satura.ir.loops.program import Call, Concurrent, Place, Step
from satura.ir.loops.syntax import Buffer, For, Kernel, Schedule
from satura.ir.loops.walk import written_buffers
from satura.ir.target import Target
from satura.lowering.scheduling.tasks import FORK_MICROSECONDS

#: How far ahead a partner is sought. A call that moves up keeps its result alive for longer.
_REACH = 16
#: The gain must be clear, since a kernel on another core finds its operands in the wrong cache.
_LEAST_GAIN = 0.25


def side_by_side(steps: list[Step], target: Target) -> list[Step]:
    pending, result = steps[::-1], []
    while pending:
        step = pending.pop()
        if isinstance(step, Call) and _is_narrow(step, target):
            group = _partners(step, pending[: -_REACH - 1 : -1], target)
            if len(group) > 1:
                pending[-_REACH:] = [
                    x for x in pending[-_REACH:] if not any(x is call for call in group)
                ]
                step = Concurrent(tuple(group))
        result.append(step)
    return result


def _partners(first: Call, following: list[Step], target: Target) -> list[Call]:
    """`first` with the later calls that can move up beside it, as many as gain the most."""
    group, touched, written = [first], set(first.arguments), _written(first)
    for call in following:
        if not isinstance(call, Call):
            break
        is_free = written.isdisjoint(call.arguments) and touched.isdisjoint(_written(call))
        if is_free and _is_narrow(call, target) and len(group) < target.cores:
            group.append(call)
        touched |= set(call.arguments)
        written |= _written(call)

    def gain(calls: list[Call]) -> float:
        alone = max(call.work.microseconds * _tasks(call.kernel) for call in calls)
        return (
            (1 - _LEAST_GAIN) * sum(call.work.microseconds for call in calls)
            - alone
            - FORK_MICROSECONDS
        )

    best = max((group[:count] for count in range(1, len(group) + 1)), key=gain)
    return best if gain(best) > 0 else [first]


def _is_narrow(call: Call, target: Target) -> bool:
    return not call.sizes and 2 * _tasks(call.kernel) <= target.cores


def _tasks(kernel: Kernel) -> int:
    loops = (x for x in kernel.body if isinstance(x, For) and x.schedule is Schedule.PARALLEL)
    return max((loop.stop.offset for loop in loops), default=1)


def _written(call: Call) -> set[Place]:
    buffers = _written_buffers(call.kernel)
    return {
        slot for buffer, slot in zip(call.kernel.parameters, call.arguments) if buffer in buffers
    }


@functools.lru_cache(maxsize=256)
def _written_buffers(kernel: Kernel) -> set[Buffer]:
    return written_buffers(kernel)
