"""A program: kernel calls in order, over inputs, outputs, weights and arenas.

Arena 0 holds the values of constant size, and belongs to the caller. Where shapes hold symbols,
steps give those their values, check them, and reserve further arenas for what depends on them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import takewhile

from satura.ir.calls import Fault, Work
from satura.ir.conditions import Condition
from satura.ir.dims import Dim
from satura.ir.graph import Node
from satura.ir.loops.syntax import Kernel
from satura.ir.types import TensorType


class Space(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    ARENA = "arena"
    #: The caller's table of int64: the extents of each input in turn, then those of each output.
    SHAPE = "shape"
    #: A value that is yet to be given its place in the arena. A finished program has none.
    SLOT = "slot"


@dataclass(frozen=True)
class Place:
    """`position` is a byte offset in an arena, and otherwise a number in the program's list."""

    space: Space
    position: Dim
    arena: int = 0

    @property
    def number(self) -> int:
        assert isinstance(self.position, int)
        return self.position


@dataclass(frozen=True)
class Call:
    kernel: Kernel
    arguments: tuple[Place, ...]
    #: The names of the ONNX nodes that it computes. They are users' text.
    origins: tuple[str, ...] = ()
    work: Work = field(default_factory=Work)
    #: The value of the graph that it stores. Copies and loop counters have none.
    value: Node | None = None
    #: The value of each of the kernel's sizes.
    sizes: tuple[Dim, ...] = ()
    #: How often one run is predicted to make it: at each trip of its loops, and not at all in the
    #: cheaper arm of a branch. `work` is for one time.
    runs: int = 1
    #: Whether data decides that number, so that it is a guess.
    runs_vary: bool = False

    @property
    def microseconds(self) -> float:
        """Its share of a run's predicted time."""
        return self.runs * self.work.microseconds


@dataclass(frozen=True)
class Concurrent:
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


@dataclass(frozen=True)
class Define:
    """Gives a symbol a value, or the int64 at a place. In a loop it may have had another."""

    name: str
    value: Dim | Place


@dataclass(frozen=True)
class Require:
    """Ends the run with `fault` unless the condition holds, and nothing in it overflows."""

    condition: Condition
    fault: Fault
    #: The names of the ONNX nodes that need it.
    origins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reserve:
    """Makes an arena at least this large, or ends the run. It keeps its contents, but may move."""

    arena: int
    bytes: Dim


@dataclass(frozen=True)
class Lend:
    """Tells the caller where an output lies whose size data has decided."""

    output: int
    place: Place


Step = Call | Concurrent | Branch | Repeat | Define | Require | Reserve | Lend


@dataclass(frozen=True)
class Allocation:
    """A range of an arena, live from call `first` to call `last` in the order of `calls()`."""

    offset: Dim
    bytes: Dim
    first: int
    last: int
    arena: int = 0
    #: Its offset and its bytes at typical sizes, with the arenas laid end to end.
    typical: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Program:
    inputs: tuple[tuple[str, TensorType], ...]
    outputs: tuple[tuple[str, TensorType], ...]
    #: Constant nodes, not yet evaluated. Each is passed by its own pointer, so that the
    #: programs of one model can share the ones that they have in common.
    weights: tuple[Node, ...]
    steps: tuple[Step, ...]
    #: Of arena 0.
    arena_bytes: int
    allocations: tuple[Allocation, ...] = ()

    @property
    def is_dynamic(self) -> bool:
        """Whether it has sizes, and so needs the table of shapes."""
        return any(isinstance(step, Define) for step in all_steps(self.steps))

    @property
    def arenas(self) -> int:
        return 1 + max(
            (x.arena for x in all_steps(self.steps) if isinstance(x, Reserve)), default=0
        )

    @property
    def typical_bytes(self) -> int:
        """Of all arenas, at typical sizes."""
        return max([self.arena_bytes, *(sum(x.typical) for x in self.allocations)])

    def prologue(self) -> tuple[Step, ...]:
        """The first steps, which depend on nothing but the inputs' shapes."""

        def is_early(step: Step) -> bool:
            if isinstance(step, Define) and isinstance(step.value, Place):
                return step.value.space is Space.SHAPE
            return isinstance(step, Define | Require)

        return tuple(takewhile(is_early, self.steps))

    def lent_outputs(self) -> tuple[int, ...]:
        """Those whose shapes the prologue cannot tell, so that the caller has no room for them."""
        return tuple(step.output for step in self.steps if isinstance(step, Lend))

    def requirements(self) -> list[Require]:
        return [step for step in all_steps(self.steps) if isinstance(step, Require)]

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
            case Concurrent(calls):
                yield from calls
            case Repeat(_, body):
                yield from all_steps(body)
            case Branch(_, then, otherwise):
                yield from all_steps(then + otherwise)


def rewritten(steps: Iterable[Step], new: Callable[[Step], Iterable[Step]]) -> tuple[Step, ...]:
    """`new(step)` in the place of each step, those in branches and loops first."""

    def inside_out(step: Step) -> Iterable[Step]:
        match step:
            case Branch(condition, then, otherwise):
                step = Branch(condition, rewritten(then, new), rewritten(otherwise, new))
            case Repeat(condition, body):
                step = Repeat(condition, rewritten(body, new))
        return new(step)

    return tuple(x for step in steps for x in inside_out(step))


def moved(step: Step, to: Callable[[Place], Place]) -> Step:
    """`step` over other places. The steps in a branch or a loop stay as they are."""

    def call(step: Call) -> Call:
        return replace(step, arguments=tuple(map(to, step.arguments)))

    match step:
        case Call():
            return call(step)
        case Concurrent(calls):
            return Concurrent(tuple(map(call, calls)))
        case Branch(condition) | Repeat(condition):
            return replace(step, condition=to(condition))
        case Define(name, Place() as place):
            return Define(name, to(place))
        case Lend(output, place):
            return Lend(output, to(place))
    return step
