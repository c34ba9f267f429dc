"""What extraction asks of a cost model."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from satura.ir.graph import Graph, Node, Op
from satura.ir.types import TensorType, Type


@dataclass(frozen=True)
class Value:
    """What is known of an operand or a result when an operator is priced."""

    type: Type
    is_constant: bool = False
    #: Whether it lives inside a kernel, between Load and Store, and never reaches memory.
    is_fused: bool = False
    #: What an `ExportCostModel` has said of the nodes on either side of it.
    link: Hashable = None


class CostModel(Protocol):
    """Prices are predicted microseconds; `math.inf` marks what the back end cannot emit."""

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        """The price of one application, without that of its operands."""

    def constant(self, type: TensorType) -> float:
        """The price of keeping a constant, whether it was given or is folded."""


@runtime_checkable
class ExportCostModel(CostModel, Protocol):
    """For a model that another runtime will run, which fuses some neighbours by itself."""

    def link(
        self,
        type: Type,
        writers: Collection[tuple[Op, tuple[Hashable, ...]]],
        readers: Collection[Op],
        consumers: int,
    ) -> Hashable:
        """What the prices of a value's writer and readers depend on, if anything.

        `writers` are all its forms, each with the links of its operands, and `readers` all that
        read it in any form. It has so many `consumers` in the input graph, or 0 if a rule made it.
        """

    def refusal(self, graph: Graph, node: Node) -> str:
        """What to tell the user of a value of `graph` that has no form with a finite price."""
