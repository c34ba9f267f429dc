"""The executable definition of a valid program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.errors import InvalidIRError
from satura.ir.loops.kernel_verifier import verify_kernel
from satura.ir.loops.program import (
    Allocation,
    Branch,
    Call,
    Concurrent,
    Define,
    Lend,
    Place,
    Program,
    Repeat,
    Require,
    Reserve,
    Space,
    Step,
    all_steps,
)
from satura.ir.loops.syntax import Buffer, Kernel
from satura.ir.loops.walk import written_buffers
from satura.ir.types import require


def verify_program(program: Program) -> None:
    """Raises InvalidIRError unless the kernels are valid, and their arguments fit and are apart."""
    kernels = program.kernels()
    require(len({kernel.name for kernel in kernels}) == len(kernels), "two kernels share a name")
    require(all(node.is_constant for node in program.weights), "a weight is not constant")
    for kernel in kernels:
        verify_kernel(kernel)
    written = {kernel: written_buffers(kernel) for kernel in kernels}
    for number, call in enumerate(program.calls()):
        try:
            _verify_call(call, written[call.kernel], program)
        except InvalidIRError as error:
            raise InvalidIRError(f"call {number} of {call.kernel.name}: {error}") from None
    for step in all_steps(program.steps):
        if isinstance(step, Concurrent):
            _verify_concurrent(step.calls, written, program)
        elif isinstance(step, Branch | Repeat):
            _span(step.condition, 1, program)
    _verify_sizes(program.steps, set())
    _verify_allocations(program)


class _Span(NamedTuple):
    """Bytes of an arena, or of one of the program's tensors."""

    block: Place
    start: Dim
    stop: Dim

    def overlaps(self, other: _Span) -> bool:
        """Whether that is certain. For sizes that are symbols, the interpreter finds out."""
        pairs = itertools.product((self.stop, other.stop), (self.start, other.start))
        return self.block == other.block and all(dims.at_least(a, b + 1) for a, b in pairs)


def _span(place: Place, size: Dim, program: Program) -> _Span:
    require(place.space is not Space.SLOT, "a slot has no place in the arena")
    room: Dim
    if place.space is Space.ARENA:
        span = _Span(Place(Space.ARENA, 0, place.arena), place.position, place.position + size)
        room = span.stop if place.arena else program.arena_bytes
    else:
        named = {Space.INPUT: program.inputs, Space.OUTPUT: program.outputs}.get(place.space)
        count = len(program.weights if named is None else named)
        require(0 <= place.number < count, f"there is no {place.space} {place.position}")
        type = program.weights[place.number].tensor if named is None else named[place.number][1]
        span, room = _Span(place, 0, size), type.elements * type.dtype.bytes
    leaves = dims.at_least(-1, span.start) or dims.at_least(span.stop, room + 1)
    require(not leaves, f"{size} bytes do not fit at {place.space} {place.position}")
    return span


def _spans(call: Call, program: Program) -> dict[Buffer, _Span]:
    """A parameter whose size depends on the kernel's symbols counts as empty."""
    sizes = (x.bytes if isinstance(x.bytes, int) else 0 for x in call.kernel.parameters)
    arguments = zip(call.kernel.parameters, call.arguments, sizes)
    return {buffer: _span(place, size, program) for buffer, place, size in arguments}


def _verify_call(call: Call, written: set[Buffer], program: Program) -> None:
    parameters = call.kernel.parameters
    require(len(call.arguments) == len(parameters), f"expected {len(parameters)} arguments")
    require(len(call.sizes) == len(call.kernel.sizes), f"expected {len(call.kernel.sizes)} sizes")
    spans = _spans(call, program)
    for buffer, place in zip(parameters, call.arguments):
        start = spans[buffer].start
        is_aligned = not isinstance(start, int) or start % buffer.dtype.bytes == 0
        require(is_aligned, f"{buffer.name} is misaligned")
        is_writable = place.space in (Space.ARENA, Space.OUTPUT)
        require(is_writable or buffer not in written, f"{buffer.name} is a read-only {place.space}")
    for a, b in itertools.permutations(parameters, 2):
        if a in written:
            require(not spans[a].overlaps(spans[b]), f"{a.name} is written and overlaps {b.name}")


def _verify_sizes(steps: Sequence[Step], known: set[str | int]) -> None:
    """`known` holds the symbols that have a value and the arenas that are reserved, and grows."""

    def use(values: Iterable[Dim | Place]) -> None:
        for value in values:
            needed: set[str | int] = {*dims.symbols(getattr(value, "position", value))}
            needed |= {value.arena} - {0} if isinstance(value, Place) else set()
            require(needed <= known, f"{value} is used before {needed - known} is set")

    for step in steps:
        match step:
            case Call():
                use((*step.sizes, *step.arguments))
            case Concurrent(calls):
                require(not any(call.sizes for call in calls), "calls side by side have no sizes")
            case Define(name, value):
                use([value])
                known.add(name)
            case Require(condition):
                use([condition.left, condition.right])
            case Reserve(arena, size):
                use([size])
                known.add(arena)
            case Lend(_, place):
                use([place])
            case Branch(_, then, otherwise):
                arms = set(known), set(known)
                for arm, seen in zip((then, otherwise), arms):
                    _verify_sizes(arm, seen)
                known |= arms[0] & arms[1]
            case Repeat(_, body):
                _verify_sizes(body, set(known))


def _verify_concurrent(
    calls: tuple[Call, ...], written: dict[Kernel, set[Buffer]], program: Program
) -> None:
    touched = [
        [(span, buffer in written[call.kernel]) for buffer, span in _spans(call, program).items()]
        for call in calls
    ]
    for first, second in itertools.combinations(touched, 2):
        for (a, writes_a), (b, writes_b) in itertools.product(first, second):
            require(
                not ((writes_a or writes_b) and a.overlaps(b)), "calls side by side share memory"
            )


def _verify_allocations(program: Program) -> None:
    live: list[tuple[Allocation, _Span]] = []
    for allocation in sorted(program.allocations, key=lambda allocation: allocation.first):
        span = _span(
            Place(Space.ARENA, allocation.offset, allocation.arena), allocation.bytes, program
        )
        live = [entry for entry in live if entry[0].last >= allocation.first]
        for other, other_span in live:
            if span.overlaps(other_span):
                raise InvalidIRError(f"{allocation} and {other} overlap while both are live")
        live.append((allocation, span))
