"""ONNX nodes for composite operators.

Where the opset has no such operator, it is spelled out in exactly the form that runtimes fuse
back into one kernel.
"""

from __future__ import annotations

import math

from satura.ir import build, dims, interpreter, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.onnx_io.portable.dialect import Dialect, need
from satura.onnx_io.portable.operands import is_filled_with, trimmed


def gelu(dialect: Dialect, x: Node, fn: UnaryFn) -> Node:
    is_tanh = fn is UnaryFn.GELU_TANH
    if dialect.has("Gelu", x.dtype):
        return dialect.call("Gelu", x.type, x, approximate="tanh" if is_tanh else None)
    _need_full_precision(x)
    if is_tanh:
        cubic = build.add(x, build.mul(build.binary(BinaryFn.POW, x, 3), 0.044715))
        curve = build.unary(UnaryFn.TANH, build.mul(cubic, math.sqrt(2 / math.pi)))
        return build.mul(build.mul(x, 0.5), build.add(curve, 1))
    curve = build.unary(UnaryFn.ERF, build.div(x, math.sqrt(2)))
    return build.mul(build.mul(x, build.add(curve, 1)), 0.5)


def silu(x: Node) -> Node:
    return build.mul(x, build.unary(UnaryFn.SIGMOID, x))


def hard_swish(dialect: Dialect, x: Node) -> Node:
    if dialect.has("HardSwish", x.dtype):
        return dialect.call("HardSwish", x.type, x)
    return build.mul(x, dialect.call("HardSigmoid", x.type, x, alpha=1 / 6, beta=0.5))


def softmax(dialect: Dialect, x: Node, axis: int) -> Node:
    need(dialect.opset >= 13 or dims.product(x.shape[axis + 1 :]) == 1, "one-axis Softmax yet")
    return dialect.call("Softmax", x.type, x, axis=axis)


def normalization(dialect: Dialect, node: Node, op: ops.LayerNorm | ops.RMSNorm) -> Node:
    x, scale, *bias = node.inputs
    bias = [b for b in bias if not is_filled_with(b, 0)]
    op_type = "LayerNormalization" if isinstance(op, ops.LayerNorm) else "RMSNormalization"
    # Many runtimes take a scale and a bias only in the shape of the normalized axes.
    normalized = (1,) * op.axis + x.shape[op.axis :]
    fits = all(dim == 1 for operand in node.inputs[1:] for dim in operand.shape[: op.axis])
    if fits and dialect.has(op_type, x.dtype) and x.dtype is not DType.F64:
        affine = [trimmed(_spread(operand, normalized)) for operand in (scale, *bias)]
        affine = [build.with_rank(operand, max(operand.rank, 1)) for operand in affine]
        return dialect.call(op_type, x.type, x, *affine, axis=op.axis - x.rank, epsilon=op.epsilon)

    _need_full_precision(x)
    axes = range(op.axis, x.rank)
    if isinstance(op, ops.LayerNorm):
        x = build.sub(x, build.reduce(Combine.MEAN, x, axes))
    variance = build.reduce(Combine.MEAN, build.binary(BinaryFn.POW, x, 2), axes)
    result = build.div(x, build.unary(UnaryFn.SQRT, build.add(variance, op.epsilon)))
    if not is_filled_with(scale, 1):
        result = build.mul(result, scale)
    return build.add(result, bias[0]) if bias else result


def _spread(operand: Node, shape: dims.Shape) -> Node:
    whole = build.broadcast_to(operand, shape)
    is_known = isinstance(operand.op, ops.Const) and whole.is_constant
    return ops.constant(interpreter.evaluate(whole)) if is_known else whole


def _need_full_precision(x: Node) -> None:
    """Spelled out in a half type, the steps would each round, and squares would overflow."""
    need(x.dtype.arithmetic is x.dtype, f"such operator for {x.dtype}")
