"""The range of a tensor's values, by interval arithmetic over the operators that compute it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Trait, postorder
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import TensorType
from satura.rewrites.helpers.registry import Context, helper


class Range(NamedTuple):
    """The bounds hold for every element that is not NaN."""

    low: float
    high: float
    may_be_nan: bool = True

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


ANY_FLOAT = Range(-math.inf, math.inf)
_RISING = (
    *(UnaryFn.RELU, UnaryFn.SIGN, UnaryFn.FLOOR, UnaryFn.CEIL, UnaryFn.ROUND),
    *(UnaryFn.SQRT, UnaryFn.SIGMOID, UnaryFn.TANH, UnaryFn.ERF, UnaryFn.EXP, UnaryFn.SOFTPLUS),
)
#: The results of library functions, which may be off by a few steps, but never leave these.
IMAGES = {
    UnaryFn.SIGMOID: (0.0, 1.0),
    UnaryFn.TANH: (-1.0, 1.0),
    UnaryFn.ERF: (-1.0, 1.0),
    UnaryFn.SIN: (-1.0, 1.0),
    UnaryFn.COS: (-1.0, 1.0),
    UnaryFn.EXP: (0.0, math.inf),
    UnaryFn.SOFTPLUS: (0.0, math.inf),
}


@helper("lower-bound", context=True)
def lower_bound(context: Context, x: Node) -> float | None:
    low = range_of(context, x).low
    return low if math.isfinite(low) else None


@helper("upper-bound", context=True)
def upper_bound(context: Context, x: Node) -> float | None:
    high = range_of(context, x).high
    return high if math.isfinite(high) else None


@helper("no-nan", context=True)
def no_nan(context: Context, x: Node) -> bool:
    return not range_of(context, x).may_be_nan


def range_of(context: Context, x: Node) -> Range:
    known = context.ranges
    for node in postorder([x], lambda y: () if y in known or y.is_constant else y.inputs):
        if node not in known:
            known[node] = _range(context, node) if isinstance(node.type, TensorType) else ANY_FLOAT
    return Range(*known[x])


def _range(context: Context, node: Node) -> Range:
    found: Range | None
    if node.is_constant or isinstance(node.op, ops.Fill):
        limits = context.constants.limits(node)
        found = limits and Range(*limits, may_be_nan=False)
    else:
        with np.errstate(all="ignore"):
            found = _computed(node, [Range(*context.ranges[x]) for x in node.inputs])
    if node.dtype.is_float:
        return found or ANY_FLOAT
    least, greatest = node.dtype.limits
    if not found or not least <= found.low <= found.high <= greatest:  # it may wrap
        found = Range(least, greatest)
    # An f64 rounds a long integer, perhaps inwards.
    low, high = (
        float(x) if abs(x) < 2**53 else math.nextafter(x, outwards)
        for x, outwards in zip(found, (-math.inf, math.inf))
    )
    return Range(low, high, may_be_nan=False)


def _computed(node: Node, operands: Sequence[Range]) -> Range | None:
    match node.op:
        case ops.Unary(fn) if fn is not UnaryFn.NOT:
            return _unary(fn, operands[0], node.dtype)
        case ops.Binary(BinaryFn.MUL) if node.inputs[0] is node.inputs[1]:
            size = _unary(UnaryFn.ABS, operands[0], node.dtype)
            square = size and _corners(node, size, size)
            return square and square._replace(may_be_nan=operands[0].may_be_nan)
        case ops.Binary(BinaryFn.ADD | BinaryFn.SUB | BinaryFn.MUL | BinaryFn.MAX | BinaryFn.MIN):
            return _corners(node, *operands)
        case ops.Binary(BinaryFn.DIV) if (
            node.dtype.is_float and not operands[1].low <= 0 <= operands[1].high
        ):
            return _corners(node, *operands)
        case ops.Cast(dtype) if dtype.is_float:
            return _rounded(operands[0][:2], dtype, operands[0].may_be_nan)
        case ops.Cast(dtype) if dtype.is_integer and not node.inputs[0].dtype.is_float:
            return operands[0]
        case ops.Softmax():
            return Range(0.0, 1.0)
        case ops.Where():
            return _hull(operands[1:])
        case ops.Concat() | ops.Pad():
            return _hull(operands)
        case ops.Reduce(Combine.GREATEST | Combine.LEAST, axes):
            is_filled = all(isinstance(n := node.inputs[0].shape[x], int) and n for x in axes)
            return operands[0] if is_filled else None
        case ops.Reduce(Combine.SUM | Combine.MEAN) if node.dtype.is_float:
            low, high, _ = operands[0]
            return Range(0.0 if low >= 0 else -math.inf, 0.0 if high <= 0 else math.inf)
        case ops.Gather():
            return operands[0]
    return operands[0] if node.op.has(Trait.REINDEXING) else None


def _unary(fn: UnaryFn, x: Range, dtype: DType) -> Range | None:
    low, high, may_be_nan = x
    if fn in IMAGES:
        return Range(*IMAGES[fn], may_be_nan or not (fn in _RISING or x.is_finite))
    if fn is UnaryFn.NEG:
        return Range(-high, -low, may_be_nan)
    if fn is UnaryFn.ABS:
        return Range(max(low, -high, 0.0), max(-low, high), may_be_nan)
    if fn is UnaryFn.SQRT:
        low, high, may_be_nan = max(low, 0.0), max(high, 0.0), may_be_nan or low < 0
    if fn not in _RISING:
        return None
    return _rounded(ops.Unary(fn).evaluate(np.array([low, high])).tolist(), dtype, may_be_nan)


def _corners(node: Node, a: Range, b: Range) -> Range | None:
    """For a function that rises or falls with each operand."""
    pairs = np.array(list(itertools.product(a[:2], b[:2])), np.float64)
    values = node.op.evaluate(*pairs.T)
    is_selection = node.op in (ops.Binary(BinaryFn.MAX), ops.Binary(BinaryFn.MIN))
    if not node.dtype.is_float and not is_selection and np.abs(values).max() >= 2**53:
        return None
    if np.isnan(values).any():
        # Zero times an infinity: beside that corner lie zero and the other corners.
        if node.op != ops.Binary(BinaryFn.MUL):
            return None
        values = np.where(np.isnan(values), 0, values)
    may_be_nan = a.may_be_nan or b.may_be_nan or not (is_selection or (a.is_finite and b.is_finite))
    return _rounded(values.tolist(), node.dtype, may_be_nan)


def _rounded(values: Sequence[float], dtype: DType, may_be_nan: bool) -> Range:
    """Rounding keeps the order. Half floats may also be left in float32, between operators."""
    if dtype.is_float:
        formats = {dtype.numpy, dtype.arithmetic.numpy}
        values = [float(np.float64(x).astype(kind)) for x in values for kind in formats]
    return Range(min(values), max(values), may_be_nan)


def _hull(parts: Sequence[Range]) -> Range:
    return functools.reduce(
        lambda a, b: Range(min(a.low, b.low), max(a.high, b.high), a.may_be_nan or b.may_be_nan),
        parts,
    )
