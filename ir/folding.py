"""Computes small constants and shape arithmetic while a graph is being built."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from satura.ir import dims, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.errors import InputError
from satura.ir.graph import Node, Trait
from satura.ir.ops import BinaryFn, Combine, UnaryFn

#: Larger constants stay expressions, and extraction decides whether to store them.
SMALL_ELEMENTS = 1024

_INDEX_TYPES = (DType.I64, DType.I32)


class _Undecided(Exception):
    """The answer depends on the value of a symbol."""


def fold(node: Node) -> Node:
    """A leaf that equals `node` if its operands are known and it is small; otherwise `node`."""
    if not _is_small(node) or isinstance(node.op, ops.Const):
        return node
    try:
        if not node.is_constant:
            return _fold_shape_arithmetic(node)
        # A lookup reads only what it returns, so its table may be of any size.
        is_lookup = node.op.has(Trait.SELECTING)
        operands = [
            x.op.value
            for x in node.inputs
            if isinstance(x.op, ops.Const) and (is_lookup or _is_small(x))
        ]
        if len(operands) < len(node.inputs):
            return node
        with np.errstate(all="ignore"):
            return ops.constant(np.array(node.op.evaluate(*operands)).astype(node.dtype.numpy))
    except (_Undecided, InputError):  # a bad index is an error only if the node is ever run
        return node


def is_known(node: Node) -> bool:
    """Whether `node` depends on nothing but constants and dimensions."""
    return node.is_constant or known_dims(node) is not None


def known_dims(node: Node) -> Array | None:
    """The elements of a small integer tensor as an object array of dimensions, if known."""
    match node.op:
        case ops.Dims(values, extents):
            return np.array(values, object).reshape(extents)
        case ops.Const(value) if not node.dtype.is_float and _is_small(node):
            return value.astype(object)
        case ops.Cast(DType.I32) if isinstance(node.inputs[0].op, ops.Dims):
            return known_dims(node.inputs[0])  # TensorFlow computes its shapes in int32
    return None


def from_dims(values: Array, dtype: DType = DType.I64) -> Node:
    """The tensor that holds an object array of dimensions."""
    if not any(isinstance(value, dims.Symbolic) for value in values.flat):
        return ops.constant(values.astype(np.int64).astype(dtype.numpy))
    node = ops.Dims(tuple(values.flat), values.shape)()
    return node if dtype is DType.I64 else ops.Cast(dtype)(node)


def _is_small(node: Node) -> bool:
    return node.tensor.is_static and node.tensor.size <= SMALL_ELEMENTS


def _fold_shape_arithmetic(node: Node) -> Node:
    operands = [x for x in map(known_dims, node.inputs) if x is not None]
    if not operands or len(operands) < len(node.inputs):
        return node
    if node.dtype not in (*_INDEX_TYPES, DType.BOOL):
        return node
    match node.op:
        case ops.Slice(start=dims.Symbolic()):
            return node
        case op if op.has(Trait.VIEW):
            result = op.evaluate(*operands)
        case ops.Gather() if node.inputs[1].is_constant:
            result = node.op.evaluate(operands[0], operands[1].astype(np.int64))
        case ops.Where():
            result = np.where(operands[0].astype(bool), *operands[1:])
        case ops.Cast(dtype) if dtype in _INDEX_TYPES:
            result = operands[0]
        case ops.Unary(UnaryFn.NEG):
            result = -operands[0]
        case ops.Binary(fn) if fn in _BINARY:
            result = np.frompyfunc(_BINARY[fn], 2, 1)(*operands)
        case ops.Reduce(Combine.SUM | Combine.PRODUCT as combine, axes):
            ufunc = np.add if combine is Combine.SUM else np.multiply
            result = reduce(lambda x, axis: ufunc.reduce(x, axis, keepdims=True), axes, operands[0])
        case _:
            return node
    result = np.asarray(result, object)
    if any(isinstance(value, int) and not -(2**63) <= value < 2**63 for value in result.flat):
        return node
    return from_dims(result, node.dtype)


def _quotient(a: Dim, b: Dim) -> Dim:
    """Division toward zero, which is floor division when it is exact or nothing is negative."""
    if b == 0:
        raise _Undecided
    floor = a // b
    if floor * b == a or (dims.at_least(a, 0) and dims.at_least(b, 0)):
        return floor
    raise _Undecided


def _modulus(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise _Undecided
    return a - a // b * b


def _less_or_equal(a: Dim, b: Dim) -> bool:
    if dims.at_least(b, a):
        return True
    if dims.at_least(a, b + 1):
        return False
    raise _Undecided


def _equal(a: Dim, b: Dim) -> bool:
    if a == b:
        return True
    if dims.at_least(a, b + 1) or dims.at_least(b, a + 1):
        return False
    raise _Undecided


_BINARY: dict[BinaryFn, Callable[[Dim, Dim], Dim]] = {
    BinaryFn.ADD: operator.add,
    BinaryFn.SUB: operator.sub,
    BinaryFn.MUL: operator.mul,
    BinaryFn.DIV: _quotient,
    BinaryFn.MOD: _modulus,
    BinaryFn.REM: lambda a, b: a - _quotient(a, b) * b,
    BinaryFn.MAX: dims.maximum,
    BinaryFn.MIN: dims.minimum,
    BinaryFn.EQUAL: _equal,
    BinaryFn.LESS: lambda a, b: not _less_or_equal(b, a),
    BinaryFn.LESS_OR_EQUAL: _less_or_equal,
}
