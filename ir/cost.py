"""What extraction asks of a cost model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from satura.ir.graph import Op
from satura.ir.types import TensorType, Type


@dataclass(frozen=True)
class Value:
    """What is known of an operand or a result when an operator is priced."""

    type: Type
    is_constant: bool = False
    #: Whether it lives inside a kernel, between Load and Store, and never reaches memory.
    is_fused: bool = False


class CostModel(Protocol):
    """Prices are predicted microseconds; `math.inf` marks what the back end cannot emit."""

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        """The price of one application, without that of its operands."""

    def constant(self, type: TensorType) -> float:
        """The price of keeping a constant, whether it was given or is folded."""
