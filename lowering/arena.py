"""Places every intermediate value in an arena, where values that never live together overlap.

Which value lies above which is decided at typical sizes. Each then starts where the highest of
those below it ends, which keeps them apart at any size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from satura.ir import dims
from satura.ir.dims import Dim, round_up
from satura.ir.estimates import Estimate
from satura.ir.loops.program import (
    Allocation,
    Branch,
    Call,
    Concurrent,
    Define,
    Lend,
    Place,
    Repeat,
    Reserve,
    Space,
    Step,
    moved,
    rewritten,
)
from satura.ir.native import ALIGNMENT, aligned
from satura.ir.types import TensorType

#: The first and the last call that needs each slot.
Spans = dict[Place, tuple[int, int]]


@dataclass(frozen=True)
class MemoryPlan:
    steps: tuple[Step, ...]
    #: Of arena 0.
    bytes: int
    allocations: tuple[Allocation, ...]


def plan_arenas(
    steps: Sequence[Step], slots: Mapping[Place, TensorType], typical: Estimate
) -> MemoryPlan:
    spans = _lifetimes(steps)
    sizes = {x: round_up(slots[x].elements * slots[x].dtype.bytes, ALIGNMENT) for x in spans}
    conflicts = _conflicts(spans)
    usual = {x: typical.type(slots[x]).bytes for x in spans}
    packed = _pack(conflicts, usual)
    layouts: dict[int, _Layout] = defaultdict(_Layout)
    offsets: dict[Place, Dim] = {}
    for slot in sorted(spans, key=packed.__getitem__):
        ends = (offsets[x] + sizes[x] for x in conflicts[slot] if x in offsets)
        offsets[slot] = layouts[slot.arena].above(ends, slot.arena)
        layouts[slot.arena].ends.append(offsets[slot] + sizes[slot])

    def place(slot: Place) -> Place:
        return Place(Space.ARENA, offsets[slot], slot.arena) if slot in offsets else slot

    def planned(step: Step) -> list[Step]:
        if not isinstance(step, Reserve):
            return [moved(step, place)]
        if step.arena not in layouts:
            return []
        layout = layouts[step.arena]
        defines = (Define(name, value) for value, name in layout.names.items())
        return [*defines, Reserve(step.arena, _highest(layout.ends))]

    starts, end = {}, 0
    for arena in sorted(layouts):
        starts[arena] = end
        end += max(packed[x] + aligned(usual[x]) for x in spans if x.arena == arena)
    allocations = tuple(
        Allocation(
            offsets[x],
            slots[x].elements * slots[x].dtype.bytes,
            *span,
            x.arena,
            (starts[x.arena] + packed[x], usual[x]),
        )
        for x, span in spans.items()
    )
    constant = _highest(layouts[0].ends)
    assert isinstance(constant, int)
    return MemoryPlan(rewritten(steps, planned), constant, allocations)


@dataclass
class _Layout:
    """One arena. Names keep its offsets short, and fixed while a loop's sizes change."""

    names: dict[Dim, str] = field(default_factory=dict)
    ends: list[Dim] = field(default_factory=list)

    def above(self, ends: Iterable[Dim], arena: int) -> Dim:
        offset = _highest(ends)
        if isinstance(offset, int):
            return offset
        return dims.symbol(self.names.setdefault(offset, f"?offset{arena}.{len(self.names)}"))


def _highest(ends: Iterable[Dim]) -> Dim:
    """Ends are never negative, though their terms need not show it."""
    distinct = sorted(set(ends), key=str)
    if len(distinct) < 2:
        return distinct[0] if distinct else 0
    # A chain would nest as deep as there are ends, and each layer's cache may bring several.
    half = len(distinct) // 2
    return dims.maximum(_highest(distinct[:half]), _highest(distinct[half:]))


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
                case Concurrent(calls):
                    touch(
                        [x for call in calls for x in call.arguments], time, time + len(calls) - 1
                    )
                    time += len(calls)
                case Define(_, Place() as place) | Lend(_, place):
                    touch([place], time, time)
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


def _conflicts(spans: Spans) -> dict[Place, list[Place]]:
    """For each slot, the others of its arena that are live at some time when it is."""
    conflicts: dict[Place, list[Place]] = {slot: [] for slot in spans}
    live: list[Place] = []
    for slot in sorted(spans, key=lambda slot: spans[slot][0]):
        live = [other for other in live if spans[other][1] >= spans[slot][0]]
        for other in (other for other in live if other.arena == slot.arena):
            conflicts[slot].append(other)
            conflicts[other].append(slot)
        live.append(slot)
    return conflicts


def _pack(conflicts: Mapping[Place, list[Place]], sizes: Mapping[Place, int]) -> dict[Place, int]:
    """Largest first, each at the lowest offset that is free for its whole life."""
    offsets: dict[Place, int] = {}
    for slot in sorted(conflicts, key=lambda slot: -sizes[slot]):
        offset = 0
        for start, size in sorted(
            (offsets[x], aligned(sizes[x])) for x in conflicts[slot] if x in offsets
        ):
            if offset + aligned(sizes[slot]) <= start:
                break
            offset = max(offset, start + size)
        offsets[slot] = offset
    return offsets
