"""The constructors of tensors that stand for the IR's own operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from satura.ir import ops
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node, Op
from satura.ir.types import TensorType
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.syntax import Expr, Form

#: NumPy can hold no more axes.
_MAX_RANK = 64


@dataclass(frozen=True, eq=False)
class Operator:
    """A constructor of tensors. Its other parameters are the fields of `op_class`, in order."""

    name: str
    parameters: tuple[str, ...]
    op_class: type[Op]
    fields: tuple[str, ...]

    def expressions(self, form: Form) -> Sequence[Expr]:
        """What `form` gives for each parameter."""
        return form.exactly(len(self.parameters))

    def op(self, arguments: Sequence[Any]) -> Op:
        return self.op_class(*[x for x in arguments if not isinstance(x, Node)])

    def build(self, *arguments: Any) -> Node:
        attributes: list[Any] = []
        operands: list[Node] = []
        for argument in arguments:
            (operands if type(argument) is Node else attributes).append(argument)
        node = self.op_class(*attributes)(*operands)
        if not operands or isinstance(node.op, ops.Broadcast | ops.Reshape):
            _require_possible(node.tensor)
        return node

    def arguments(self, node: Node) -> list[Any]:
        """The inverse of `build`."""
        operands, fields = iter(node.inputs), iter(self.fields)
        return [
            next(operands) if sort == TENSOR else getattr(node.op, next(fields))
            for sort in self.parameters
        ]


def _require_possible(type: TensorType) -> None:
    """For a shape that a rule spelled out."""
    if type.rank > _MAX_RANK or any(isinstance(dim, int) and dim < 0 for dim in type.shape):
        raise InvalidIRError(f"no tensor can have the shape of {str(type)[:100]}")
