"""Places every intermediate value in one arena, where values that never live together overlap."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from satura.ir.loops.program import Allocation, Branch, Call, Place, Repeat, Space, Step, Together
from satura.lowering.slots import Abreast, Action, Either, Run, Slot

_ALIGNMENT = 64


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    bytes: int
    allocations: tuple[Allocation, ...]


def plan_arena(actions: list[Action]) -> Plan:
    spans: dict[Slot, tuple[int, int]] = {}
    _trace(actions, 0, spans)
    spans = {slot: span for slot, span in spans.items() if slot.place is None}
    offsets = _pack(spans)
    allocations = tuple(
        Allocation(offsets[slot], slot.bytes, *span) for slot, span in spans.items()
    )
    size = max((offset + _padded(slot) for slot, offset in offsets.items()), default=0)
    return Plan(_placed(actions, offsets), size, allocations)


def _trace(actions: list[Action], time: int, spans: dict[Slot, tuple[int, int]]) -> int:
    """Records the first and last call that needs each slot, and gives the time at the end."""

    def touch(slot: Slot, at: int) -> None:
        first, last = spans.get(slot, (at, at))
        spans[slot] = first, max(last, at)

    for action in actions:
        if isinstance(action, Run):
            for slot in action.slots:
                touch(slot, time)
            time += 1
            continue
        if isinstance(action, Abreast):
            start, time = time, time + len(action.runs)
            for slot in (slot for run in action.runs for slot in run.slots):
                touch(slot, start)
                touch(slot, time - 1)
            continue
        touch(action.condition, time)
        if isinstance(action, Either):
            time = _trace(action.otherwise, _trace(action.then, time, spans), spans)
        else:
            for slot in action.kept:
                touch(slot, time - 1)
            start, time = time, _trace(action.body, time, spans)
            # What comes from before a loop is needed again in its next iteration.
            for slot in [slot for slot, (first, last) in spans.items() if first < start <= last]:
                touch(slot, time - 1)
    return time


def _pack(spans: dict[Slot, tuple[int, int]]) -> dict[Slot, int]:
    """Largest first, each at the lowest offset that is free for its whole life."""
    rivals: dict[Slot, list[Slot]] = defaultdict(list)
    live: list[Slot] = []
    for slot in sorted(spans, key=lambda slot: spans[slot][0]):
        live = [other for other in live if spans[other][1] >= spans[slot][0]]
        for other in live:
            rivals[slot].append(other)
            rivals[other].append(slot)
        live.append(slot)
    offsets: dict[Slot, int] = {}
    for slot in sorted(spans, key=lambda slot: -slot.bytes):
        offset = 0
        for start, size in sorted((offsets[x], _padded(x)) for x in rivals[slot] if x in offsets):
            if offset + _padded(slot) <= start:
                break
            offset = max(offset, start + size)
        offsets[slot] = offset
    return offsets


def _padded(slot: Slot) -> int:
    return slot.bytes + -slot.bytes % _ALIGNMENT


def _placed(actions: list[Action], offsets: dict[Slot, int]) -> tuple[Step, ...]:
    def place(slot: Slot) -> Place:
        return slot.place or Place(Space.ARENA, offsets[slot])

    def call(run: Run) -> Call:
        return Call(run.kernel, tuple(map(place, run.slots)), run.origins, run.work, run.value)

    def step(action: Action) -> Step:
        if isinstance(action, Run):
            return call(action)
        if isinstance(action, Abreast):
            return Together(tuple(map(call, action.runs)))
        if isinstance(action, Either):
            return Branch(
                place(action.condition),
                _placed(action.then, offsets),
                _placed(action.otherwise, offsets),
            )
        return Repeat(place(action.condition), _placed(action.body, offsets))

    return tuple(map(step, actions))
