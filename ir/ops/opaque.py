"""ONNX nodes as they were written, and the results of nodes that have several."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from satura.ir.graph import Op
from satura.ir.types import TupleType, Type, require


@dataclass(frozen=True)
class Onnx(Op):
    """An ONNX node, which no rule looks into.

    It is either a spelling of primitives that were expanded from it, or the only form of an
    operator that has no expansion. `source` belongs to `onnx_io`, which reads it on export.
    """

    op_type: str
    source: Hashable
    type: Type
    #: The symbols of `type` that only running the node gives a value to.
    fresh: frozenset[str] = frozenset()

    foldable = False
    takes_any_type = True

    def infer(self, *operands: Type) -> Type:
        return self.type

    def defines(self, type: Type) -> frozenset[str]:
        return self.fresh


@dataclass(frozen=True)
class Result(Op):
    index: int

    takes_any_type = True

    def infer(self, results: TupleType) -> Type:
        fits = isinstance(results, TupleType) and 0 <= self.index < len(results.items)
        require(fits, f"there is no result {self.index}")
        return results.items[self.index]

    def evaluate(self, results: tuple[Any, ...]) -> Any:
        return results[self.index]
