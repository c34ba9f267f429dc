"""What an operator needs of its dimensions, where only their values at run time can tell.

Type inference states each need through `assume`. One that is known to fail is an error at once.
The others are collected, and native code checks them before it touches a tensor.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.errors import InvalidIRError


class Relation(StrEnum):
    EQUAL = "=="
    AT_MOST = "<="
    #: The left side is 1, or equals the right.
    BROADCASTS = "broadcasts to"


@dataclass(frozen=True)
class Condition:
    left: Dim
    relation: Relation
    right: Dim
    #: What is wrong if it fails.
    reason: str = field(compare=False)

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols(self.left) | dims.symbols(self.right)

    @property
    def outcome(self) -> bool | None:
        """Whether it holds, or None if that depends on the symbols."""
        left, right = self.left, self.right
        if self.relation is Relation.AT_MOST:
            return dims.at_least(right, left) or (False if dims.at_least(left, right + 1) else None)
        if self.relation is Relation.BROADCASTS and not dims.is_never_one(left):
            return left in (1, right) or None
        return left == right or (False if dims.differ(left, right) else None)

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


_RECORDING: ContextVar[list[Condition] | None] = ContextVar("conditions", default=None)


def assume(left: Dim, relation: Relation, right: Dim, reason: str) -> None:
    """Raises InvalidIRError if the condition cannot hold."""
    if relation is Relation.BROADCASTS and left != 1 and (right == 1 or dims.is_never_one(left)):
        relation = Relation.EQUAL
    condition = Condition(left, relation, right, reason)
    if (outcome := condition.outcome) is False:
        raise InvalidIRError(reason)
    if outcome is None and (recording := _RECORDING.get()) is not None:
        recording.append(condition)


@contextmanager
def recorded() -> Iterator[list[Condition]]:
    """The open conditions that are assumed within the block."""
    found: list[Condition] = []
    token = _RECORDING.set(found)
    try:
        yield found
    finally:
        _RECORDING.reset(token)
