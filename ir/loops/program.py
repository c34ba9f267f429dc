"""A program: kernel calls in order, over inputs, outputs, weights and one arena."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from satura.ir.graph import Node
from satura.ir.loops.syntax import Kernel
from satura.ir.types import TensorType


class Space(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    ARENA = "arena"
    #: A value that is yet to be given its place in the arena. A finished program has none.
    SLOT = "slot"


@dataclass(frozen=True)
class Place:
    """`position` is a byte offset in the arena, and otherwise a number in the program's list."""

    space: Space
    position: int


@dataclass(frozen=True)
class Work:
    """What the cost model expects of a call."""

    microseconds: float = 0.0
    flops: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Call:
    kernel: Kernel
    arguments: tuple[Place, ...]
    #: The names of the ONNX nodes that it computes. They are users' text.
    origins: tuple[str, ...] = ()
    work: Work = Work()
    #: The value of the graph that it stores. Copies and loop counters have none.
    value: Node | None = None


@dataclass(frozen=True)
class Together:
    """Calls that may run side by side, each on one thread. None writes what another touches."""

    calls: tuple[Call, ...]


@dataclass(frozen=True)
class Branch:
    """Runs one of two lists of steps, by the bool at `condition`."""

    condition: Place
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


@dataclass(frozen=True)
class Repeat:
    """Runs `body` for as long as the bool at `condition` holds."""

    condition: Place
    body: tuple[Step, ...]


Step = Call | Together | Branch | Repeat


@dataclass(frozen=True)
class Allocation:
    """A range of the arena, live from call `first` to call `last` in the order of `calls()`."""

    offset: int
    bytes: int
    first: int
    last: int


@dataclass(frozen=True)
class Program:
    inputs: tuple[tuple[str, TensorType], ...]
    outputs: tuple[tuple[str, TensorType], ...]
    #: Constant nodes, not yet evaluated. Each is passed by its own pointer, so that programs
    #: for different shapes can share the ones that they have in common.
    weights: tuple[Node, ...]
    steps: tuple[Step, ...]
    arena_bytes: int
    allocations: tuple[Allocation, ...] = ()

    def calls(self) -> list[Call]:
        """Every call, in the order in which it is written."""
        return [step for step in all_steps(self.steps) if isinstance(step, Call)]

    def kernels(self) -> list[Kernel]:
        """The distinct kernels. Their names are distinct, and hold only letters, digits and _."""
        return list(dict.fromkeys(call.kernel for call in self.calls()))


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step at any depth, in the order in which it is written."""
    for step in steps:
        yield step
        match step:
            case Together(calls):
                yield from calls
            case Repeat(_, body):
                yield from all_steps(body)
            case Branch(_, then, otherwise):
                yield from all_steps(then + otherwise)


def with_places(steps: Iterable[Step], moved: Callable[[Place], Place]) -> tuple[Step, ...]:
    """The same steps over other places."""

    def call(step: Call) -> Call:
        return replace(step, arguments=tuple(map(moved, step.arguments)))

    def visit(step: Step) -> Step:
        match step:
            case Call():
                return call(step)
            case Together(calls):
                return Together(tuple(map(call, calls)))
            case Branch(condition, then, otherwise):
                return Branch(moved(condition), *(with_places(x, moved) for x in (then, otherwise)))
            case Repeat(condition, body):
                return Repeat(moved(condition), with_places(body, moved))

    return tuple(map(visit, steps))
