"""Facts that tell whether constants may be combined ahead of time, and what indices select."""

from __future__ import annotations

import itertools
import math

import ml_dtypes
import numpy as np

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Node, Trait
from satura.ir.ops import BinaryFn
from satura.rewrites.helpers.registry import Context, helper
from satura.rewrites.helpers.values import all_near, contents

#: Bounds loosen with each step, and shared operands would be visited again and again.
_MAX_BOUNDED_DEPTH = 8


@helper("number", context=True)
def number(context: Context, x: Node) -> float | None:
    return context.constants.uniform(x) if dims.product(x.shape) == 1 else None


@helper("is-number", context=True)
def is_number(context: Context, x: Node, value: float) -> bool:
    return dims.product(x.shape) == 1 and all_near(context, x, value)


@helper("all-moderate", context=True)
def all_moderate(context: Context, x: Node) -> bool:
    if not x.is_constant or not x.dtype.is_float:  # integers wrap, which no rule minds
        return x.is_constant
    return magnitude(context, x) <= math.sqrt(largest(x.dtype))


@helper("all-small", context=True)
def all_small(context: Context, x: Node) -> bool:
    if not x.is_constant or not x.dtype.is_float:
        return x.is_constant
    return magnitude(context, x) <= _absorbing(x.dtype)


@helper("folds-safely", context=True)
def folds_safely(context: Context, fn: BinaryFn, a: Node, b: Node) -> bool:
    if not (a.is_constant and b.is_constant):
        return False
    if not a.dtype.is_float:
        return True
    if fn in (BinaryFn.ADD, BinaryFn.SUB):
        a = context.constants.computed(a)  # a bound on a product of weights is far too loose
        total = ops.Binary(fn)(a, b)
        is_known = context.constants.limits(a) is not None
        is_lossy = not is_known or _cancels(context, a, total) or _swallows(context, a, b)
        return magnitude(context, total) <= largest(a.dtype) and not is_lossy
    result = _value(context, ops.Binary(fn)(a, b))
    left, right = _value(context, a), _value(context, b)
    if result is None or left is None or right is None or not np.isfinite(result).all():
        return False
    if fn not in (BinaryFn.MUL, BinaryFn.DIV):
        return True
    is_normal = np.abs(result) >= float(ml_dtypes.finfo(a.dtype.numpy).smallest_normal)
    return bool((is_normal | (left == 0) | (right == 0)).all())


@helper("indexes", context=True)
def indexes(context: Context, indices: Node, size: Dim) -> bool:
    limits = context.constants.limits(indices)
    return limits is not None and dims.at_least(size, int(max(-limits[0], limits[1] + 1)))


@helper("progression", context=True)
def progression(context: Context, indices: Node, size: Dim) -> Shape | None:
    values = contents(context, indices) if indices.dtype in (DType.I32, DType.I64) else None
    # The first and the last element exist unless the axis is empty, when no model can read them.
    at_an_end = values in ((0,), (-1,)) and size != 0
    if not values or not (at_an_end or indexes(context, indices, size)):
        return None
    positions = [value + size if value < 0 else value for value in values]
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    evenly = all(b - a == step for a, b in itertools.pairwise(positions))
    return (positions[0], len(positions), step) if evenly and step != 0 else None


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).max)


def _absorbing(dtype: DType) -> float:
    """Adding more than this takes over half of the digits of a number near 1."""
    return 1 / math.sqrt(float(ml_dtypes.finfo(dtype.numpy).eps))


def _cancels(context: Context, term: Node, total: Node) -> bool:
    """Whether a large term vanishes in the total, as in (x + c) - c, which is a way to round x."""
    if all_small(context, term):
        return False
    before, after = _value(context, term), _value(context, total)
    if before is None or after is None:
        return True
    return bool((np.abs(before) / _absorbing(term.dtype) > np.maximum(np.abs(after), 1)).any())


def _swallows(context: Context, a: Node, b: Node) -> bool:
    """Whether b is an epsilon beside a. In (x + a) + b it is all that is left where x = -a."""
    return 0 < magnitude(context, b) * _absorbing(a.dtype) < magnitude(context, a)


def magnitude(context: Context, x: Node, depth: int = 0) -> float:
    """A bound on the size of a constant's elements, even if it is too costly to compute now."""
    if limits := context.constants.limits(x):
        return max(map(abs, limits))
    if depth > _MAX_BOUNDED_DEPTH or context.constants.value(x) is not None:  # NaN, or empty
        return math.inf
    bounds = (magnitude(context, operand, depth + 1) for operand in x.inputs)
    match x.op:
        case op if op.has(Trait.REINDEXING) or isinstance(op, ops.Concat):
            return max(bounds)
        case ops.Binary(BinaryFn.ADD | BinaryFn.SUB):
            return sum(bounds)
        case ops.Binary(BinaryFn.MUL):
            return math.prod(bounds)
        case ops.MatMul():
            return x.inputs[0].tensor.extents[-1] * math.prod(bounds)
    return math.inf


def _value(context: Context, x: Node) -> Array | None:
    value = context.constants.value(x)
    return None if value is None else widened(value)
