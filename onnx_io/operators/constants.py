"""Operators that make a tensor from attributes or from a shape."""

from __future__ import annotations

import math

import numpy as np

from satura.ir import build, dims
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import require
from satura.onnx_io import literals, tensors
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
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
    start, limit, delta = (build.reshape(x, ()) for x in ctx.operands)
    step = ctx.number(ctx.input(2))
    require(step != 0, "its step is 0")
    if start.dtype.is_float:
        span = ctx.number(ctx.input(1)) - ctx.number(ctx.input(0))
        count: dims.Dim = max(math.ceil(span / step), 0)
    else:
        (first,), (end,) = ctx.dims(ctx.input(0)), ctx.dims(ctx.input(1))
        distance = end - first if step > 0 else first - end
        count = dims.maximum((distance + abs(step) - 1) // abs(step), 0)
    values = build.cast(build.iota(count), limit.dtype.arithmetic)
    if step != 1:
        values = build.mul(values, widened(delta))
    if not start.is_constant or ctx.number(start) != 0:
        values = build.add(values, widened(start))
    return build.cast(values, limit.dtype)
