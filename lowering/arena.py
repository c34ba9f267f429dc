"""Places every intermediate value in one arena, where values that never live together overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from satura.ir.loops.program import (
    Allocation,
    Branch,
    Call,
    Place,
    Repeat,
    Space,
    Step,
    Together,
    with_places,
)
from satura.ir.native import aligned

#: The first and the last call that needs each slot.
Spans = dict[Place, tuple[int, int]]


@dataclass(frozen=True)
class MemoryPlan:
    steps: tuple[Step, ...]
    bytes: int
    allocations: tuple[Allocation, ...]


def plan_arena(steps: Sequence[Step], sizes: Mapping[Place, int]) -> MemoryPlan:
    """`sizes` holds the bytes of each slot."""
    spans = _lifetimes(steps)
    offsets = _pack(spans, sizes)
    allocations = tuple(Allocation(offsets[x], sizes[x], *span) for x, span in spans.items())
    size = max((offset + aligned(sizes[slot]) for slot, offset in offsets.items()), default=0)
    placed = with_places(steps, lambda x: Place(Space.ARENA, offsets[x]) if x in offsets else x)
    return MemoryPlan(placed, size, allocations)


def _lifetimes(steps: Sequence[Step]) -> Spans:
    spans: Spans = {}
    loops: list[tuple[int, int]] = []

    def touch(places: Sequence[Place], start: int, end: int) -> None:
        for slot in (x for x in places if x.space is Space.SLOT):
            first, last = spans.get(slot, (start, end))
            spans[slot] = first, max(last, end)

    def trace(steps: Sequence[Step], time: int) -> int:
        for step in steps:
            match step:
                case Call(_, arguments):
                    touch(arguments, time, time)
                    time += 1
                case Together(calls):
                    touch(
                        [x for call in calls for x in call.arguments], time, time + len(calls) - 1
                    )
                    time += len(calls)
                case Branch(condition, then, otherwise):
                    touch([condition], time, time)
                    time = trace(otherwise, trace(then, time))
                case Repeat(condition, body):
                    touch([condition], time, time)
                    start, time = time, trace(body, time)
                    loops.append((start, time - 1))
        return time

    trace(steps, 0)
    # What enters a loop is read in each iteration, and what leaves it may be written in each.
    for start, end in loops:
        for slot, (first, last) in spans.items():
            if first < start <= last or first <= end < last:
                spans[slot] = min(first, start), max(last, end)
    return spans


def _pack(spans: Spans, sizes: Mapping[Place, int]) -> dict[Place, int]:
    """Largest first, each at the lowest offset that is free for its whole life."""
    rivals: dict[Place, list[Place]] = defaultdict(list)
    live: list[Place] = []
    for slot in sorted(spans, key=lambda slot: spans[slot][0]):
        live = [other for other in live if spans[other][1] >= spans[slot][0]]
        for other in live:
            rivals[slot].append(other)
            rivals[other].append(slot)
        live.append(slot)
    offsets: dict[Place, int] = {}
    for slot in sorted(spans, key=lambda slot: -sizes[slot]):
        offset = 0
        for start, size in sorted(
            (offsets[x], aligned(sizes[x])) for x in rivals[slot] if x in offsets
        ):
            if offset + aligned(sizes[slot]) <= start:
                break
            offset = max(offset, start + size)
        offsets[slot] = offset
    return offsets
