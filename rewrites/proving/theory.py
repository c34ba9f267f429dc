"""What tensors, operators and helpers mean to the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import z3

from satura.ir.dtypes import Array
from satura.ir.graph import Node
from satura.rewrites.proving.case import Case, Term


@dataclass(frozen=True, eq=False)
class Tensor:
    #: Empty for a leaf, which stands for any tensor. None for a literal.
    operands: Sequence[Tensor] | None = field(default=(), kw_only=True)


T = TypeVar("T", bound=Tensor)


class Theory(ABC, Generic[T]):
    """The meanings in one case. A method raises OutOfReach for what it has none of."""

    #: Whether a relation's row is traced to the rules that add it.
    derives_rows: ClassVar[bool]

    def __init__(self, case: Case) -> None:
        self.case = case
        #: By their names in the rule language. A guard gives a fact, and a function a value.
        self.meanings: dict[str, Callable[..., Any]] = {
            "constant": self.constant,
            "model-constant": self.constant,
            "varying": lambda x: True,
        }
        self.constants: set[Tensor] = set()

    def constant(self, x: Tensor) -> bool:
        """That changes no value, and matters only to a counterexample."""
        self.constants.add(x)
        return all(map(self.constant, x.operands or ()))

    @abstractmethod
    def claim(self) -> str:
        """What it is to prove every case."""

    @abstractmethod
    def free(self, sort: str, operator: str, position: int, arguments: Sequence[Any]) -> Any:
        """Any value of `sort` that may stand there, beside the `arguments` that are not None."""

    @abstractmethod
    def equal(self, a: Any, b: Any) -> Term:
        """What follows if a rule finds two values, other than vectors, to be equal."""

    @abstractmethod
    def agree(self, left: T, right: T) -> Term:
        """The goal for the two sides of an equation."""

    @abstractmethod
    def example(self, name: str, leaf: T, model: z3.ModelRef) -> tuple[Node, Array | None]:
        """A real tensor for a leaf, with its value if that is an input's and matters."""

    def preferences(self) -> list[Term]:
        """Facts that make a counterexample easier to read."""
        return []

    def generalized(self, fact: Term) -> Term:
        """An easier fact, which can hold wherever this one does."""
        return fact
