"""Evaluates the two sides of an equation on drawn inputs.

Every float operator is computed in float64, so that differences come from the rule and not from
NumPy's order of summation. Results are then rounded to their own type, or are not.
"""

from __future__ import annotations

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, InvalidIRError
from satura.ir.graph import Node, postorder
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.ops.native.packed import Panels
from satura.ir.sizes import substituted
from satura.rewrites.checking.draws import Draw, Undefined, extents_of
from satura.rewrites.language.declarations import Fused

#: Which of two zeros these return is not specified.
EITHER_ZERO = (ops.Binary(BinaryFn.MAX), ops.Binary(BinaryFn.MIN), ops.Unary(UnaryFn.RELU))


def evaluate(root: Node, draw: Draw, rounded: bool, zero: float = 0.0) -> dict[Node, Array]:
    """The value of every node of a term, with floats as float64. `zero` wins against the other."""
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in postorder([root]):
            operands = [values[x] for x in node.inputs]
            value = np.asarray(_apply(node, operands, draw))
            if value.shape != extents_of(node, draw.sizes):
                raise Undefined(f"{node.op.name} does not have the shape {node.type}")
            if node.op in EITHER_ZERO and node.dtype.is_float:
                a, b, *_ = *operands, np.zeros(())
                value = np.where((a == b) & (np.signbit(a) != np.signbit(b)), zero, value)
            if rounded or not node.dtype.is_float:
                value = value.astype(node.dtype.numpy)
            # A copy is contiguous, so NumPy takes the same code path on both sides.
            values[node] = value.astype(np.float64 if node.dtype.is_float else value.dtype, "C")
    return values


def _apply(node: Node, operands: list[Array], draw: Draw) -> Array:
    match node.op:
        case ops.Input():
            return draw.inputs[node]
        case Fused():
            return operands[0]
        case ops.Bitcast() | Panels():  # what these give depends on their operand's width
            operands = [operands[0].astype(node.inputs[0].dtype.numpy)]
        case ops.Cast(dtype) if dtype.is_integer and node.inputs[0].dtype.is_float:
            least, greatest = dtype.limits
            if not ((operands[0] > least - 1) & (operands[0] < greatest + 1)).all():
                raise Undefined(f"a value is out of range for {dtype}")
    try:
        op = substituted(node.op, draw.sizes)
        if op != node.op:  # what was assumed of its symbols may be false of these numbers
            op.infer(*(x.tensor.with_shape(y.shape) for x, y in zip(node.inputs, operands)))
        return op.evaluate(*operands)
    except (InputError, InvalidIRError, IndexError, ValueError) as error:
        raise Undefined(str(error)) from None
