"""Conversions between floats and linearly quantized integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from satura.ir import build, dims, ops
from satura.ir.codes import sign_flipped, unflipped
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.ops.blocks import BLOCK_UNIT
from satura.ir.types import TensorType, agreed, require, require_broadcast
from satura.onnx_io.context import Context, Declined, ValueNeeded
from satura.onnx_io.operators.blocks import CODES, block_zeros, packed_codes
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.idioms import repeated
from satura.onnx_io.registry import converter
from satura.onnx_io.source import source_of
from satura.onnx_io.tensors import OnnxType

#: The limits of the integer types that the IR lacks.
_SUB_BYTE_LIMITS: dict[int, tuple[int, int]] = {
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT2: (0, 3),
}

QUANTIZE_LIMITS = "To 8- and 16-bit integers, or to narrower ones that only DequantizeLinear reads"
DEQUANTIZE_LIMITS = "Float8 and sub-byte operands must be constants, or just quantized integers"


def is_zero(ctx: Context, zero_point: Node) -> bool:
    """Whether a zero point is known to be 0 throughout."""
    return zero_point.is_constant and not ctx.array(zero_point).any()


def saturated(ctx: Context, steps: Node, zero_point: Node | None, dtype: DType) -> Node:
    """The integer nearest to `steps`, moved by the zero point and clamped to `dtype`.

    NaN becomes the least value, as in ONNX Runtime.
    """
    require(dtype.is_integer, f"cannot quantize to {dtype}")
    if dtype is DType.I8:
        # Kernels take unsigned activations, and the readers of these undo the flip.
        zero_point = sign_flipped(build.cast(zero_point or build.scalar(0, dtype), dtype))
        return sign_flipped(saturated(ctx, steps, zero_point, DType.U8))
    value = widened(steps)
    is_shifted = zero_point is not None and not is_zero(ctx, zero_point)
    if is_shifted or value.dtype is not DType.F32 or dtype.bytes > 2:
        # float32 cannot hold the limits of a wider type.
        exact = DType.F32 if dtype.bytes <= 2 else DType.F64
        value = build.cast(build.unary(UnaryFn.ROUND, value), exact)
    if zero_point is not None and is_shifted:
        value = build.add(value, build.cast(zero_point, value.dtype))
    if dtype.bytes <= 2:
        return build.apply(ops.Saturate(dtype), value)
    least, greatest = dtype.limits
    value = build.where(build.less(least, value), value, least)
    return build.cast(build.where(build.less(value, greatest), value, greatest), dtype)


@converter("QuantizeLinear", limits=QUANTIZE_LIMITS)
def quantize_linear(ctx: Context, dtype: DType | None = None) -> Node:
    """`dtype` stands in for the node's own type."""
    x, scale, zero_point = _linear_operands(ctx)
    if dtype is None:
        dtype = zero_point.dtype if zero_point else ctx.dtype_attribute("output_dtype", DType.U8)
    precision = ctx.dtype_attribute("precision", scale.dtype if scale.dtype.is_float else DType.F64)
    steps = build.div(build.cast(x, precision), build.cast(scale, precision))
    return saturated(ctx, steps, zero_point, dtype)


@converter("DequantizeLinear", takes_any_type=True, limits=DEQUANTIZE_LIMITS)
def dequantize_linear(ctx: Context) -> Node:
    x, scale, zero_point = _linear_operands(ctx)
    value = _in_blocks(ctx) or dequantized(ctx, x, scale, zero_point)
    return build.cast(value, ctx.dtype_attribute("output_dtype", scale.dtype))


def dequantized(ctx: Context, x: Node, scale: Node, zero_point: Node | None) -> Node:
    """In float32."""
    if x.dtype is DType.I8 and unflipped(x):
        x, zero_point = sign_flipped(x), sign_flipped(zero_point or build.scalar(0, x.dtype))
    # However few, weights are not folded here: rules look for their bytes.
    is_weight = x.is_constant and x.rank >= 2 and x.dtype.bytes == 1
    steps = ops.Cast(DType.F32)(x) if is_weight else build.cast(x, DType.F32)
    if zero_point is not None and not is_zero(ctx, zero_point):
        steps = build.sub(steps, build.cast(zero_point, DType.F32))
    return build.mul(steps, build.cast(scale, DType.F32))


def _in_blocks(ctx: Context) -> Node | None:
    """A constant matrix that can stay packed: one with blocks, or of under 8 bits."""
    try:
        values, scales, *zeros = map(ctx.array, ctx.operands)
    except ValueNeeded:
        return None
    code, block = CODES.get(values.dtype.name), ctx.attribute("block_size", 0)
    if code is None or values.ndim != 2 or not values.size or scales.size == 1:
        return None
    axis = build.axis_of(ctx.attribute("axis", 1), 2)
    offsets = [x.astype(np.float32) for x in zeros]
    if not block and code.bits < 8:  # each line along the other axis is one block
        scales, *offsets = (np.expand_dims(x, 1 - axis) for x in (scales, *offsets))
        axis, block = 1 - axis, dims.round_up(values.shape[1 - axis], BLOCK_UNIT)
    if not block or block % BLOCK_UNIT:
        return None
    order, shape = (1 - axis, axis), list(values.shape)
    shape[axis] = dims.ceil_div(shape[axis], block)
    require(all(x.shape == tuple(shape) for x in (scales, *offsets)), f"expected {shape} blocks")
    codes = packed_codes(code.of(values).transpose(order), code.bits, shape[axis] * block)
    scales = scales if scales.dtype == np.float16 else scales.astype(np.float32)
    zero = block_zeros((offsets[0].transpose(order) if zeros else np.zeros((1, 1))) + code.offset)
    dequantize = ops.DequantizeBlocks(code.bits, code.levels, values.shape[axis])
    return build.transpose(dequantize(codes, ops.constant(scales.transpose(order)), zero), order)


def _linear_operands(ctx: Context) -> tuple[Node, Node, Node | None]:
    """The tensor, and its scale and zero point in shapes that broadcast to it."""
    x, zero_point = _in_known_type(ctx, ctx.input(0)), ctx.optional(2)

    def spread(parameter: Node) -> Node:
        parameter = _in_known_type(ctx, parameter)
        size = dims.product(parameter.shape)
        if size == 1 or (not isinstance(size, int) and ctx.attribute("axis", 1) >= x.rank):
            return build.reshape(parameter, ())
        axis = build.axis_of(ctx.attribute("axis", 1), x.rank)
        block = ctx.attribute("block_size", 0)
        if not block:
            require(parameter.rank == 1, f"{parameter.type} needs a block_size")
            require_broadcast(parameter.shape, (x.shape[axis],))
            return build.along(parameter, axis, x.rank)
        require(block > 0 and parameter.rank == x.rank, f"{parameter.type} has no such blocks")
        agreed(parameter.shape[axis], (x.shape[axis] + block - 1) // block)
        return build.slice_axis(repeated(parameter, axis, block), axis, 0, x.shape[axis])

    return x, spread(ctx.input(1)), zero_point and spread(zero_point)


def _in_known_type(ctx: Context, x: Node) -> Node:
    """A value of a type that the IR lacks, such as int4 or float8, in one that holds it."""
    if isinstance(x.type, TensorType):
        return x
    is_quantized = isinstance(x.op, ops.Onnx) and x.op.op_type == "QuantizeLinear"
    code = x.type.proto.tensor_type.elem_type if isinstance(x.type, OnnxType) else 0
    if is_quantized and code in _SUB_BYTE_LIMITS:
        assert isinstance(x.op, ops.Onnx)
        producer = replace(ctx, proto=source_of(x.op).proto, inputs=x.inputs)
        return build.clip(quantize_linear(producer, DType.I8), *_SUB_BYTE_LIMITS[code])
    try:
        values = ctx.array(x)
    except ValueNeeded:
        raise Declined(f"only constants can have type {x.type}") from None
    return build.constant(values.astype(np.int8 if "int" in values.dtype.name else np.float32))


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(ctx: Context) -> list[Node]:
    return dynamically_quantized(ctx, ctx.input(0))


def dynamically_quantized(ctx: Context, x: Node) -> list[Node]:
    """uint8 that span the range of `x` and 0, then their scale and their zero point."""
    low = build.minimum(build.reduce(Combine.LEAST, x, range(x.rank)), 0)
    high = build.maximum(build.reduce(Combine.GREATEST, x, range(x.rank)), 0)
    scale = build.where(build.equal(low, high), 1, build.div(build.sub(high, low), 255))
    zero_point = saturated(ctx, build.div(build.unary(UnaryFn.NEG, low), scale), None, DType.U8)
    y = saturated(ctx, build.div(x, scale), zero_point, DType.U8)
    return [y, build.reshape(scale, ()), build.reshape(zero_point, ())]
