"""The facts that accuracy.egg declares.

Moving a shift or a scale across a sum adds an error in proportion to the terms, not to the result.
That is harmless if the original has already rounded at that size, and ruinous where it was exact:
x - 1e6 is, for an input x near 1e6.
"""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from satura.ir import ops
from satura.ir.dtypes import DType, widened
from satura.ir.graph import Node, Trait, postorder
from satura.ir.ops import BinaryFn, UnaryFn
from satura.rewrites.helpers.folding import largest, magnitude
from satura.rewrites.helpers.registry import Context, helper
from satura.rewrites.helpers.uses import EXACT, ROUNDING

#: A rewrite may meet a term this many times the size of those that the original rounds.
_MODEST = 16
#: Multiples of this are short: whole numbers, halves, and the taps of binomial filters.
_GRID = 2.0**-8
_SAMPLES = 1024
#: How far back a value's origin is looked for.
_MAX_DEPTH = 12

_DENSE = (ops.MatMul, ops.Conv, ops.ConvTranspose)
_NORMS = (ops.LayerNorm, ops.RMSNorm)
_BOUNDED = (UnaryFn.SIGMOID, UnaryFn.TANH, UnaryFn.ERF, UnaryFn.SIN, UnaryFn.COS)


@helper("inexact")
def inexact(x: Node) -> bool:
    return not x.dtype.is_float or _rounds(x, _MAX_DEPTH)


@helper("absorbs", context=True)
def absorbs(context: Context, x: Node, shift: Node) -> bool:
    if not x.dtype.is_float:
        return shift.is_constant
    size = _size(context, x, _MAX_DEPTH)
    return shift.is_constant and 0 < size < math.inf and magnitude(context, shift) <= _MODEST * size


@helper("adds-safely", context=True)
def adds_safely(context: Context, a: Node, b: Node) -> bool:
    if not a.dtype.is_float:
        return True
    first, second = context.constants.value(a), context.constants.value(b)
    if first is None or second is None:
        return False
    with np.errstate(all="ignore"):
        lost = widened(first + second) - widened(first) - widened(second)
        allowed = _MODEST * float(ml_dtypes.finfo(a.dtype.numpy).eps) * np.abs(widened(second))
        return bool((np.abs(lost) <= allowed).all())


@helper("scales-exactly", context=True)
def scales_exactly(context: Context, x: Node) -> bool:
    if not x.dtype.is_float:
        return True
    values = context.constants.elements(x)
    return values is not None and bool((np.abs(np.frexp(widened(values))[0]) == 0.5).all())


@helper("is-wide")
def is_wide(x: Node) -> bool:
    return x.dtype is not DType.F16


@helper("has-headroom")
def has_headroom(x: Node) -> bool:
    return is_wide(x) and inexact(x)


@helper("multiplies-safely", context=True)
def multiplies_safely(context: Context, a: Node, b: Node) -> bool:
    if not (a.is_constant and b.is_constant) or not a.dtype.is_float:
        return a.is_constant and b.is_constant
    size = magnitude(context, a)
    if not size * magnitude(context, b) * max(b.tensor.extents, default=1) <= largest(a.dtype):
        return False
    # A scale may shrink one channel, which then has no larger one to hide behind.
    factors = None if is_wide(a) else context.constants.elements(b)
    least = magnitude(context, b)
    if factors is not None and sum(n > 1 for n in b.tensor.extents) < 2:
        least = float(np.abs(factors).min(initial=least, where=factors != 0))
    return is_wide(a) or size * least >= _MODEST * float(np.finfo(np.float16).smallest_normal)


def is_short(constant: Node) -> bool:
    """Whether its products with whole numbers may be exact, judged by what it is computed from."""
    for node in postorder([constant]):
        if isinstance(node.op, ops.Const | ops.Fill) and node.dtype.is_float:
            values = np.asarray(node.op.value)
            sample = widened(values.flat[:: values.size // _SAMPLES | 1])
            if (np.fmod(sample[np.isfinite(sample)], _GRID) != 0).any():
                return False
    return True


def _rounds(x: Node, depth: int) -> bool:
    if x.is_constant or not x.inputs or not depth or not x.dtype.is_float:
        return False

    def earlier() -> bool:
        return any(_rounds(y, depth - 1) for y in _varying(x))

    match x.op:
        case ops.MatMul() | ops.Conv() | ops.ConvTranspose():
            return not any(y.is_constant and is_short(y) for y in x.inputs[:2]) or earlier()
        case ops.LayerNorm() | ops.RMSNorm() | ops.Softmax() | ops.Attention() | ops.BlockMatMul():
            return True
        case ops.Unary(fn):
            return earlier() if fn in EXACT else fn not in ROUNDING
        case ops.Binary(BinaryFn.MUL | BinaryFn.DIV):
            return any(y.is_constant and not is_short(y) for y in x.inputs) or earlier()
        case ops.Binary(BinaryFn.ADD | BinaryFn.SUB) | ops.Reduce() | ops.Pool():
            return earlier()
        case ops.Concat():
            return all(_rounds(y, depth - 1) for y in x.inputs)
    return x.op.has(Trait.REINDEXING | Trait.SELECTING) and _rounds(x.inputs[0], depth - 1)


def _size(context: Context, x: Node, depth: int) -> float:
    """About what the terms that make up `x` come to, if their inputs are near 1. 0 if unknown."""
    if x.is_constant or not x.inputs or not depth:
        return 0
    constants = [y for y in x.inputs[:2] if y.is_constant]
    if isinstance(x.op, _DENSE):
        if len(constants) != 1 or not _rounds(x, depth):
            return 0
        return _MODEST * magnitude(context, constants[0])  # a sum of many terms
    if isinstance(x.op, _NORMS):
        return magnitude(context, constants[0]) if constants else 0
    match x.op:
        case ops.Softmax():
            return 1
        case ops.Unary(fn) if fn in _BOUNDED:
            return 1
        case ops.Unary(UnaryFn.RELU | UnaryFn.NEG | UnaryFn.SILU) | ops.Pool() | ops.Reduce():
            return _size(context, x.inputs[0], depth - 1)
        case ops.Binary(BinaryFn.MUL) if constants:
            size = _size(context, _varying(x)[0], depth - 1)
            return size and size * magnitude(context, constants[0])
        case ops.Binary(BinaryFn.ADD | BinaryFn.SUB):
            return max(_size(context, y, depth - 1) for y in _varying(x))
    if x.op.has(Trait.REINDEXING | Trait.SELECTING):
        return _size(context, x.inputs[0], depth - 1)
    return 0


def _varying(x: Node) -> list[Node]:
    return [y for y in x.inputs if not y.is_constant]
