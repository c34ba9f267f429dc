"""Branches, loops, and sizes that data decides.

Bodies are closed: whatever they read from outside is an operand, bound to an input by position.
They see the symbols of the graph around them. An extent of a result that is known only afterwards
is a new symbol, which starts with the node's `label`.
"""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir import dims
from satura.ir.dims import Dim, Symbolic
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Graph, Op
from satura.ir.types import TensorType, TupleType, Type, require, symbols_of

FLAG = TensorType(DType.BOOL, ())
COUNT = TensorType(DType.I64, ())


@dataclass(frozen=True)
class Size(Op):
    """Gives the symbol `label` the value of an int64 scalar. A negative one is an error."""

    label: str

    foldable = False

    def infer(self, value: TensorType) -> TensorType:
        require(value == COUNT, "a size must be an int64 scalar")
        return value

    def evaluate(self, value: Array) -> Array:
        return value

    def defines(self, type: Type) -> frozenset[str]:
        return frozenset({self.label})


def result_extent(label: str, result: int, axis: int) -> Symbolic:
    return dims.symbol(f"{label}/{result}.{axis}")


class _Labelled(Op):
    label: str

    foldable = False

    def defines(self, type: Type) -> frozenset[str]:
        return frozenset(name for name in symbols_of(type) if self.owns(name))

    def owns(self, name: str | None) -> bool:
        return name is not None and name.startswith(f"{self.label}/")

    def extent(self, result: int, axis: int) -> Symbolic:
        """The new symbol for one axis of one result."""
        require(self.label, "a result's shape is known only afterwards, so it needs a label")
        return result_extent(self.label, result, axis)


@dataclass(frozen=True)
class If(_Labelled):
    """Operands: a bool scalar, then the inputs of both bodies."""

    then: Graph
    otherwise: Graph
    label: str = ""

    def infer(self, condition: TensorType, *captured: TensorType) -> TupleType:
        require(condition == FLAG, "the condition must be a bool scalar")
        for body in self.then, self.otherwise:
            require(tuple(x.type for x in body.inputs) == captured, "a branch's inputs do not fit")
        sides = [[x.tensor for x in body.outputs] for body in (self.then, self.otherwise)]
        require(_kinds(sides[0]) == _kinds(sides[1]), "the branches differ in type")
        local = self.then.defined | self.otherwise.defined
        return TupleType(
            tuple(
                a.with_shape(
                    tuple(
                        m if m == n and local.isdisjoint(dims.symbols(m)) else self.extent(i, axis)
                        for axis, (m, n) in enumerate(zip(a.shape, b.shape))
                    )
                )
                for i, (a, b) in enumerate(zip(*sides))
            )
        )


@dataclass(frozen=True)
class Loop(_Labelled):
    """Runs `body` while a flag holds, at most `limit` times.

    Operands: limit (int64 scalar), flag (bool scalar), `carried` initial values, invariants.
    Body inputs: the iteration (int64 scalar), the carried values, the invariants.
    Body outputs: the flag, the carried values, then values to stack.
    Results: the carried values, then each stack as [capacity, ...].

    Where a carried value's extent may change, the body's input has `extent(result, axis)`. A value
    to stack must have one shape in every iteration; after none, its unknown extents are 0.
    """

    body: Graph
    carried: int
    #: How often a loop with stacks runs, or None if that is known only afterwards.
    capacity: Dim | None
    label: str = ""

    def infer(self, limit: TensorType, flag: TensorType, *values: TensorType) -> TupleType:
        require((limit, flag) == (COUNT, FLAG), "the limit and the flag must be scalars")
        inputs, outputs = ([x.tensor for x in xs] for xs in (self.body.inputs, self.body.outputs))
        end = 1 + self.carried
        state = inputs[1:end]
        fits = inputs[:1] == [COUNT] and inputs[end:] == list(values[self.carried :])
        require(
            fits and self._holds(state, list(values[: self.carried])),
            "the body's inputs do not fit",
        )
        fits = outputs[:1] == [FLAG] and self._holds(state, outputs[1:end])
        require(fits, "a carried value changes its type")
        stacks = (self._stack(i, x) for i, x in enumerate(outputs[end:], self.carried))
        return TupleType((*state, *stacks))

    def _holds(self, state: list[TensorType], values: list[TensorType]) -> bool:
        return _kinds(state) == _kinds(values) and all(
            self.owns(dims.symbol_name(have)) or have == given
            for x, value in zip(state, values)
            for have, given in zip(x.shape, value.shape)
        )

    def _stack(self, result: int, row: TensorType) -> TensorType:
        def is_known(dim: Dim) -> bool:
            return not any(x in self.body.defined or self.owns(x) for x in dims.symbols(dim))

        count = self.extent(result, 0) if self.capacity is None else self.capacity
        rest = (n if is_known(n) else self.extent(result, i) for i, n in enumerate(row.shape, 1))
        return row.with_shape((count, *rest))


def _kinds(types: list[TensorType]) -> list[tuple[DType, int]]:
    return [(x.dtype, x.rank) for x in types]
