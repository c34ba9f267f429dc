"""A program before its memory is planned: steps over slots that have a size and no address."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir.graph import Node
from satura.ir.loops.program import Place, Work
from satura.ir.loops.syntax import Kernel


@dataclass(eq=False)
class Slot:
    bytes: int
    #: Known from the start for inputs, outputs and weights; the others go in the arena.
    place: Place | None = None


@dataclass(frozen=True)
class Run:
    kernel: Kernel
    slots: tuple[Slot, ...]
    origins: tuple[str, ...]
    work: Work
    value: Node | None = None


@dataclass(frozen=True)
class Abreast:
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Either:
    condition: Slot
    then: list[Action]
    otherwise: list[Action]


@dataclass(frozen=True)
class While:
    condition: Slot
    body: list[Action]
    #: Slots that each iteration adds to, though nothing writes them before the loop.
    kept: tuple[Slot, ...]


Action = Run | Abreast | Either | While
