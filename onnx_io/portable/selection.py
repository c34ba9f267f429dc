"""Chooses the ONNX nodes for one primitive. Both the cost model and the exporter go by this."""

from __future__ import annotations

import math
from collections.abc import Hashable

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn, Window
from satura.ir.types import Type
from satura.onnx_io import tensors
from satura.onnx_io.portable import composites, dimensions, views
from satura.onnx_io.portable.dialect import Call, Dialect, NotPortable, need
from satura.onnx_io.portable.operands import broadcasting, is_filled_with

#: Operators that are written as they are.
FINAL = (Call, ops.Onnx, ops.Result, ops.Input, ops.Const)

REDUCTIONS = {
    Combine.SUM: "ReduceSum",
    Combine.MEAN: "ReduceMean",
    Combine.PRODUCT: "ReduceProd",
    Combine.GREATEST: "ReduceMax",
    Combine.LEAST: "ReduceMin",
}


def select(dialect: Dialect, node: Node) -> Node:
    """An equal expression that is nearer to ONNX: a `Call`, or simpler primitives."""
    call, type, inputs = dialect.call, node.type, node.inputs
    match op := node.op:
        case ops.OnnxCall():
            return dialect.named(op, *inputs)
        case ops.Dims():
            return dimensions.computed(dialect, op)
        case ops.Fill():
            return build.full(op.shape, op.value, op.dtype)
        case ops.Iota(size):
            return call("Range", type, *(build.scalar(n, DType.I64) for n in (0, size, 1)))
        case ops.Reshape():
            return views.reshape(dialect, node)
        case ops.Transpose(perm):
            return call("Transpose", type, *inputs, perm=perm or None)
        case ops.Broadcast():
            return views.broadcast(dialect, node)
        case ops.Slice():
            return views.sliced(dialect, type, inputs[0], op)
        case ops.Concat(axis):
            return call("Concat", type, *inputs, axis=axis)
        case ops.Pad():
            return views.pad(dialect, node, op)
        case ops.Gather(axis):
            return call("Gather", type, *inputs, axis=axis)
        case ops.Unary(fn):
            return _unary(dialect, node, fn)
        case ops.Binary(fn):
            return _binary(dialect, node, fn)
        case ops.Where():
            return call("Where", type, *broadcasting(*inputs))
        case ops.Cast(dtype) | ops.Bitcast(dtype):
            op_type = "Cast" if isinstance(op, ops.Cast) else "BitCast"
            need(dialect.has(op_type, dtype), f"{op_type} to {dtype}")
            return call(op_type, type, *inputs, to=tensors.CODES[dtype])
        case ops.Reduce():
            return _reduction(dialect, type, inputs[0], op)
        case ops.Cumulative(Combine.SUM, axis):
            return call("CumSum", type, *inputs, build.scalar(axis, DType.I64))
        case ops.MatMul():
            return call("MatMul", type, *inputs)
        case ops.Conv() | ops.ConvTranspose():
            return _convolution(dialect, node, op)
        case ops.Pool(Combine.GREATEST, window):
            return _pool(dialect, "MaxPool", node, window)
        case ops.Pool(Combine.SUM, window):
            return build.mul(_pool(dialect, "AveragePool", node, window), math.prod(window.kernel))
        case ops.Softmax(axis):
            return composites.softmax(dialect, inputs[0], axis)
        case ops.LayerNorm() | ops.RMSNorm():
            return composites.normalization(dialect, node, op)
    raise NotPortable(f"ONNX has no {op.name}")


def _unary(dialect: Dialect, node: Node, fn: UnaryFn) -> Node:
    (x,) = node.inputs
    match fn:
        case UnaryFn.GELU | UnaryFn.GELU_TANH:
            return composites.gelu(dialect, x, fn)
        case UnaryFn.SILU:
            return composites.silu(x)
        case UnaryFn.HARD_SWISH:
            return composites.hard_swish(dialect, x)
        case UnaryFn.NOT if x.dtype.is_integer:
            return dialect.call("BitwiseNot", node.type, x)
    return dialect.call(fn.value, node.type, x)


def _binary(dialect: Dialect, node: Node, fn: BinaryFn) -> Node:
    a, b = broadcasting(*node.inputs)
    match fn:
        case BinaryFn.AND | BinaryFn.OR | BinaryFn.XOR if a.dtype.is_integer:
            return dialect.call(f"Bitwise{fn}", node.type, a, b)
        case BinaryFn.REM:
            need(a.dtype.is_float or a.dtype.bytes < 8, "exact 64-bit remainder in every runtime")
            return dialect.call("Mod", node.type, a, b, fmod=1)
        case BinaryFn.MOD:
            need(a.dtype.is_integer, "floored Mod of floats in every runtime")
    return dialect.call(fn.value, node.type, a, b)


def _reduction(dialect: Dialect, result: Type, x: Node, op: ops.Reduce) -> Node:
    is_global_pool = op.combine is Combine.MEAN and x.rank == 4 and op.axes == (2, 3)
    if is_global_pool and dialect.has("GlobalAveragePool", x.dtype):
        return dialect.call("GlobalAveragePool", result, x)
    # Runtimes recognise a normalization by its axis being -1.
    is_last = op.axes == (x.rank - 1,) and dialect.opset >= 11
    axes = (-1,) if is_last else op.axes
    op_type = REDUCTIONS[op.combine]
    return views.with_list(dialect, op_type, result, x, "axes", axes, keepdims=1)


def _convolution(dialect: Dialect, node: Node, op: ops.Conv | ops.ConvTranspose) -> Node:
    x, weights, bias = node.inputs
    window, attributes = op.window, _window_attributes(op.window)
    if min(window.before + window.after) < 0:
        extras = tuple(max(-n, 0) for n in window.after)
        fits = min(window.before) >= 0 and all(n < s for n, s in zip(extras, window.strides))
        need(fits, "ConvTranspose that extends its result so far")
        attributes["output_padding"] = extras
        attributes["pads"] = window.before + tuple(max(n, 0) for n in window.after)
    inputs = (x, weights) if is_filled_with(bias, 0) else node.inputs
    return dialect.call(op.name, node.type, *inputs, group=op.groups, **attributes)


def _pool(dialect: Dialect, op_type: str, node: Node, window: Window) -> Node:
    attributes = _window_attributes(window)
    margins = zip(window.before + window.after, window.kernel * 2)
    need(all(margin < extent for margin, extent in margins), "padding as wide as the window")
    need(len(window.kernel) <= 3, "pooling over more than three axes in every runtime")
    if set(window.dilations) == {1}:
        del attributes["dilations"]
    else:
        need(dialect.opset >= (10 if op_type == "MaxPool" else 19), "dilated pooling yet")
    if op_type == "AveragePool":
        attributes["count_include_pad"] = 1
    return dialect.call(op_type, node.type, node.inputs[0], **attributes)


def _window_attributes(window: Window) -> dict[str, Hashable]:
    return {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations,
        "pads": window.before + window.after,
    }
