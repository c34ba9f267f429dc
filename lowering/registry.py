"""The record of a kernel, and the table from each main operator to its record."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from satura.ir.dims import Dim
from satura.ir.graph import Node, Op
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Epilogue

OpT = TypeVar("OpT", bound=Op, covariant=True)


@dataclass(frozen=True)
class Workload(Generic[OpT]):
    """An operator with its types. For a time they hold numbers, and for flops maybe symbols."""

    op: OpT
    operands: tuple[TensorType, ...]
    result: TensorType

    @property
    def is_empty(self) -> bool:
        return not all(x.size for x in (*self.operands, self.result))


@dataclass(frozen=True, kw_only=True)
class KernelRecord:
    #: The main operators that it computes.
    operators: tuple[type[Op], ...]
    #: Writes the loops for a node of one of them, and hands each result to the epilogue.
    schedule: Callable[[KernelBuilder, Node, Any, Epilogue], None]
    #: The predicted time, with operands at hand. Infinity where the schedule does not apply.
    microseconds: Callable[[Target, Workload[Any]], float]
    #: The arithmetic of the operator's definition, which a cleverer algorithm does not all do.
    flops: Callable[[Workload[Any]], Dim] = lambda _: 0
    #: Whether `microseconds` includes reading constant operands from memory. If not, that is added.
    streams_weights: bool
    #: Whether operators may be fused after it. If not, it reads and writes its result in place.
    takes_epilogue: bool = True


def kernel_record(op: Op) -> KernelRecord | None:
    return _records().get(type(op))


@functools.cache
def _records() -> Mapping[type[Op], KernelRecord]:
    """Every `KernelRecord` that a module of `kernels` gives a name to."""
    package = importlib.import_module("satura.lowering.kernels")
    names = (f"{package.__name__}.{x.name}" for x in pkgutil.iter_modules(package.__path__))
    values = (x for name in names for x in vars(importlib.import_module(name)).values())
    records = (x for x in values if isinstance(x, KernelRecord))
    return {operator: record for record in records for operator in record.operators}
