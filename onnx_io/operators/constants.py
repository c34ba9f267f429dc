"""Operators that make a tensor from attributes or from a shape."""

from __future__ import annotations

import numpy as np

from satura.ir import build, dims
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import UnaryFn
from satura.ir.types import require
from satura.onnx_io import literals, tensors
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import as_dim, as_tensor, steps_within
from satura.onnx_io.registry import converter


@converter("Constant")
def constant(ctx: Context) -> Node:
    require(len(ctx.proto.attribute) == 1, "it must have exactly one attribute")
    attribute, state = ctx.proto.attribute[0], ctx.scope.state
    match attribute.name:
        case "value" if attribute.t.data_type in tensors.DTYPES:
            return literals.tensor(attribute.t, state)
        case "value_float" | "value_floats":
            return build.constant(ctx.attribute(attribute.name), DType.F32)
        case "value_int" | "value_ints":
            return build.constant(ctx.attribute(attribute.name), DType.I64)
        case "sparse_value" if attribute.sparse_tensor.values.data_type in tensors.DTYPES:
            limit = state.model.limits.folded_bytes
            return build.constant(tensors.densified(attribute.sparse_tensor, limit))
    raise Declined("its element type is not supported")


@converter("ConstantOfShape")
def constant_of_shape(ctx: Context) -> Node:
    value = ctx.attribute("value", np.float32(0))
    if tensors.code_of(value) not in tensors.DTYPES:
        raise Declined(f"element type {value.dtype} is not supported")
    return build.broadcast_to(build.constant(value.reshape(())), ctx.shape(ctx.input(0)))


@converter("Range")
def range_(ctx: Context) -> Node:
    dtype = ctx.input(1).dtype
    start, limit, delta = (build.reshape(x, ()) for x in ctx.operands)
    if not dtype.is_float:
        start, limit, delta = (as_tensor(*ctx.elements(x)) for x in (start, limit, delta))
    first, end, step = map(as_dim, (start, limit, delta))
    require(step != 0, "its step is 0")
    if first is not None and end is not None and isinstance(step, int):
        count = dims.maximum(dims.ceil_div(end - first if step > 0 else first - end, abs(step)), 0)
    else:
        count = ctx.size(_range_length(start, limit, delta))
    values = build.cast(build.iota(count), limit.dtype.arithmetic)
    if step != 1:
        values = build.mul(values, widened(delta))
    if first != 0:
        values = build.add(values, widened(start))
    return build.cast(values, dtype)


def _range_length(*operands: Node) -> Node:
    """As an int64 scalar, which is negative where the range has no end."""
    wide = DType.F64 if operands[0].dtype.is_float else DType.I64
    start, limit, delta = (build.cast(x, wide) for x in operands)
    span = limit if as_dim(start) == 0 else build.sub(limit, start)
    if wide is DType.I64:
        if not dims.at_least(as_dim(delta) or 0, 1):
            span = build.mul(span, build.unary(UnaryFn.SIGN, delta))
        return steps_within(span, delta)
    count = build.unary(UnaryFn.CEIL, build.div(span, delta))
    is_finite = build.less(build.unary(UnaryFn.ABS, count), 2.0**63)
    return build.cast(build.where(is_finite, build.maximum(count, 0), -1), DType.I64)
