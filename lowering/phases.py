"""The stretches of a graph's steps between the moments at which symbols get their values.

A phase starts by checking all that has just become known, and by reserving an arena for the values
whose sizes have. So no kernel runs, and no memory is taken, on sizes that were not checked.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from satura.ir import dims
from satura.ir.calls import Fault
from satura.ir.conditions import Condition, Relation
from satura.ir.errors import InvalidIRError, LimitError
from satura.ir.loops.index import LARGEST, Index
from satura.ir.loops.program import Place, Require, Reserve, Step
from satura.ir.types import TensorType, symbols_of
from satura.lowering.sequencer import Sequencer


@dataclass
class _Phase:
    arena: int
    checks: dict[Condition, Require] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)


class Phases:
    def __init__(self, sequencer: Sequencer, pending: Iterable[str]) -> None:
        """`pending` are the symbols that the graph defines. All others have their values."""
        self._sequencer = sequencer
        self._phases = [_Phase(sequencer.arena())]
        self._starts: dict[str, int | None] = dict.fromkeys(pending)
        self._shapes: set[dims.Shape] = set()

    def add(self, steps: Iterable[Step]) -> None:
        self._phases[-1].steps += steps

    def defined(self, symbols: frozenset[str]) -> None:
        if symbols:
            self._starts |= dict.fromkeys(symbols, len(self._phases))
            self._phases.append(_Phase(self._sequencer.arena()))

    def slot(self, type: TensorType, origins: tuple[str, ...] = ()) -> Place:
        self.admit(type, origins)
        return self._sequencer.slot(type, self._phase(symbols_of(type)).arena)

    def admit(self, type: TensorType, origins: tuple[str, ...]) -> None:
        """Checks that a tensor of this type can exist."""
        if type.shape not in self._shapes:
            self._shapes.add(type.shape)
            for check in size_checks(type, origins):
                self._phase(check.condition.symbols).checks.setdefault(check.condition, check)

    def require(self, conditions: Mapping[Condition, tuple[str, ...]]) -> None:
        """They are checked before the sizes of tensors, since they say more about the cause."""
        checks = [
            Require(x, Fault.WRONG_SHAPE, origins)
            for x, origins in conditions.items()
            if not _is_certain(x)
        ]
        for phase in self._phases:
            own = {x.condition: x for x in checks if self._phase(x.condition.symbols) is phase}
            phase.checks = own | {k: x for k, x in phase.checks.items() if k not in own}

    def steps(self) -> list[Step]:
        """The memory plan gives each `Reserve` its size."""
        parts = ((*x.checks.values(), Reserve(x.arena, 0), *x.steps) for x in self._phases)
        return [step for part in parts for step in part]

    def _phase(self, symbols: frozenset[str]) -> _Phase:
        """The first in which all of `symbols` have their values."""
        starts = {name: self._starts.get(name, 0) for name in symbols}
        if missing := sorted(name for name, start in starts.items() if start is None):
            raise InvalidIRError(f"{missing} are needed to compute themselves")
        return self._phases[max(filter(None, starts.values()), default=0)]


def size_checks(type: TensorType, origins: tuple[str, ...], subject: str = "") -> list[Require]:
    """No extent is negative, and their product is within what indices can hold."""
    # Native code and NumPy also multiply the other extents of an empty tensor.
    bound = dims.product(dims.maximum(dim, 1) for dim in type.shape)
    checks = [
        *(
            Require(
                Condition(0, Relation.AT_MOST, dim, f"{type} has a negative extent"),
                Fault.WRONG_SHAPE,
                origins,
            )
            for dim in type.shape
        ),
        Require(
            Condition(bound, Relation.AT_MOST, LARGEST, f"no memory can hold {type}"),
            Fault.TOO_LARGE,
            origins,
        ),
    ]
    if checks[-1].condition.outcome is False:
        subject = subject or "".join(f"node {name!r}" for name in origins[:1]) or "a tensor"
        raise LimitError(
            f"{subject} has shape {list(type.shape)}, which no machine's memory can hold"
        )
    return [check for check in checks if not _is_certain(check.condition)]


def _is_certain(condition: Condition) -> bool:
    """Indices can prove more than dimensions, since they reason through minima and quotients."""
    if condition.relation is Relation.AT_MOST and condition.right != LARGEST:
        return Index.of(condition.left).at_most(condition.right)
    return bool(condition.outcome)
