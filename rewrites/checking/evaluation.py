"""Evaluates the two sides of an equation on drawn inputs.

Every float operator is computed in float64, so that differences come from the rule and not from
NumPy's order of summation. Results are then rounded to their own type, or are not.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from satura.ir import dims, ops
from satura.ir.dtypes import Array, DType
from satura.ir.errors import InputError, InvalidIRError
from satura.ir.graph import Node, postorder
from satura.ir.ops.native.packed import Panels
from satura.ir.sizes import substituted
from satura.rewrites.checking.leaves import ordinary_values
from satura.rewrites.language.declarations import Fused

_SPECIAL_FLOATS = (np.nan, np.inf, -np.inf, 0.0, -0.0)


class Kind(Enum):
    """What the inputs of a draw are like."""

    ORDINARY = "ordinary"
    #: In the domain of log and sqrt, and of indices.
    POSITIVE = "positive"
    #: Whole numbers, so that there are ties and zeros.
    WHOLE = "whole"
    #: Small enough for an epsilon to matter.
    TINY = "tiny"
    #: Large enough for exp to overflow.
    LARGE = "large"
    #: With NaN, infinities and both zeros, or with an integer type's limits.
    SPECIAL = "special"


@dataclass(frozen=True)
class Draw:
    kind: Kind
    sizes: Mapping[str, int]
    inputs: Mapping[Node, Array]


class Undefined(Exception):
    """A term has no value for a draw: an index is out of range, say, or two symbols differ."""


def draw_inputs(nodes: Sequence[Node], kind: Kind, random: np.random.Generator) -> Draw:
    names = sorted({name for node in nodes for dim in node.shape for name in dims.symbols(dim)})
    sizes = {name: int(random.choice((1, 2, 3, 3, 4, 5))) for name in names}
    inputs = {
        node: _values(kind, random, node.dtype, _extents(node, sizes))
        for node in nodes
        if isinstance(node.op, ops.Input)
    }
    return Draw(kind, sizes, inputs)


def evaluate(root: Node, draw: Draw, rounded: bool) -> dict[Node, Array]:
    """The value of every node of a term, with floats as float64."""
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in postorder([root]):
            value = np.asarray(_apply(node, [values[x] for x in node.inputs], draw))
            if value.shape != _extents(node, draw.sizes):
                raise Undefined(f"{node.op.name} does not have the shape {node.type}")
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
        return substituted(node.op, draw.sizes).evaluate(*operands)
    except (InputError, InvalidIRError, IndexError, ValueError) as error:
        raise Undefined(str(error)) from None


def _extents(node: Node, sizes: Mapping[str, int]) -> tuple[int, ...]:
    try:
        extents = node.tensor.with_shape(tuple(dims.substitute(n, sizes) for n in node.shape))
    except (ValueError, ArithmeticError) as error:
        raise Undefined(str(error)) from None
    if any(extent < 0 for extent in extents.extents):
        raise Undefined(f"{node.type} has a negative size")
    return extents.extents


def _values(kind: Kind, random: np.random.Generator, dtype: DType, shape: Sequence[int]) -> Array:
    values = ordinary_values(random, dtype, shape)
    if dtype is DType.BOOL:
        return values
    if kind is Kind.SPECIAL:
        specials = np.array(_SPECIAL_FLOATS if dtype.is_float else (*dtype.limits, 0), dtype.numpy)
        replaced = random.random(shape) < random.choice((0.1, 0.7))
        return np.where(replaced, specials[random.integers(len(specials), size=shape)], values)
    if not dtype.is_float:
        return np.asarray(values % 2) if kind is Kind.POSITIVE else values
    wide = values.astype(np.float64)
    changed = {
        Kind.POSITIVE: np.abs(wide) + 0.125,
        Kind.WHOLE: np.rint(wide) + 0.0,
        Kind.TINY: wide * 1e-9,
        Kind.LARGE: wide * 100,
    }
    return np.asarray(changed.get(kind, wide)).astype(dtype.numpy)
