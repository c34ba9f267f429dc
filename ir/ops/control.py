"""Branches and loops whose values keep their shapes.

Bodies are closed: whatever they read from outside is an operand, bound to an input by position.
"""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Op
from satura.ir.types import TensorType, TupleType, require

_FLAG = TensorType(DType.BOOL, ())
_COUNT = TensorType(DType.I64, ())


@dataclass(frozen=True)
class If(Op):
    """Operands: a bool scalar, then the inputs of both bodies."""

    then: Graph
    otherwise: Graph

    foldable = False

    def infer(self, condition: TensorType, *captured: TensorType) -> TupleType:
        require(condition == _FLAG, "the condition must be a bool scalar")
        for body in self.then, self.otherwise:
            require(tuple(x.type for x in body.inputs) == captured, "a branch's inputs do not fit")
        results = tuple(x.type for x in self.then.outputs)
        require(
            results == tuple(x.type for x in self.otherwise.outputs), "the branches differ in type"
        )
        return TupleType(results)


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` while a flag holds, at most `limit` times.

    Operands: limit (int64 scalar), flag (bool scalar), `carried` initial values, invariants.
    Body inputs: the iteration (int64 scalar), the carried values, the invariants.
    Body outputs: the flag, the carried values, then values to stack.
    Results: the carried values, then each stack as [capacity, ...]. A loop with stacks must run
    exactly `capacity` times.
    """

    body: Graph
    carried: int
    capacity: int

    foldable = False

    def infer(self, limit: TensorType, flag: TensorType, *values: TensorType) -> TupleType:
        require((limit, flag) == (_COUNT, _FLAG), "the limit and the flag must be scalars")
        require(
            tuple(x.type for x in self.body.inputs) == (_COUNT, *values),
            "the body's inputs do not fit",
        )
        state, outputs = values[: self.carried], tuple(x.tensor for x in self.body.outputs)
        require(outputs[: 1 + self.carried] == (_FLAG, *state), "a carried value changes its type")
        stacks = (x.with_shape((self.capacity, *x.shape)) for x in outputs[1 + self.carried :])
        return TupleType((*state, *stacks))
