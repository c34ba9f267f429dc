"""Quantized matrix products and convolutions, exact, on the uint8 by int8 product."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir import build, dims, ops
from satura.ir.codes import sign_flipped
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import with_extent
from satura.onnx_io.operators.quantization import is_zero, saturated
from satura.onnx_io.operators.windows import FIXED_FILTERS, convolving, filters_of
from satura.onnx_io.registry import converter


@dataclass(frozen=True)
class Bytes:
    """Integers that stand for `values - zero_point`."""

    values: Node
    zero_point: Node

    @staticmethod
    def of(values: Node, zero_point: Node | None) -> Bytes:
        require(values.dtype in (DType.U8, DType.I8), f"expected bytes, found {values.type}")
        zero_point = zero_point or build.scalar(0, values.dtype)
        require(zero_point.dtype is values.dtype, "a zero point must have its tensor's type")
        return Bytes(values, parameter(zero_point))

    def as_type(self, dtype: DType) -> Bytes:
        """Flipping the top bit moves values and zero point alike by 128."""
        if self.values.dtype is dtype:
            return self
        return Bytes(sign_flipped(self.values), sign_flipped(self.zero_point))

    def centred(self, dtype: DType) -> Node:
        return build.sub(build.cast(self.values, dtype), build.cast(self.zero_point, dtype))


def parameter(x: Node) -> Node:
    """A scale or zero point for a whole tensor becomes a scalar."""
    return build.reshape(x, ()) if dims.product(x.shape) == 1 else x


def _per_row(x: Node) -> Node:
    return build.unsqueeze(x, [1]) if x.rank == 1 else x


def _product(ctx: Context, a: Bytes, b: Bytes) -> Node:
    """(a - za)(b - zb) = ab - za colsum(b) - zb rowsum(a - za), in int32."""
    a, b = a.as_type(DType.U8), b.as_type(DType.I8)
    if isinstance(depth := b.values.shape[-2], int):  # packed weights need a constant one
        a = Bytes(with_extent(a.values, -1, depth), a.zero_point)
    result = build.apply(ops.ByteMatMul(), a.values, b.values)
    if not is_zero(ctx, a.zero_point):
        columns = build.reduce(Combine.SUM, build.cast(b.values, DType.I32), [-2])
        result = build.sub(result, build.mul(build.cast(a.zero_point, DType.I32), columns))
    if not is_zero(ctx, b.zero_point):
        rows = build.reduce(Combine.SUM, a.centred(DType.I32), [-1])
        result = build.sub(result, build.mul(rows, build.cast(b.zero_point, DType.I32)))
    return result


def integer_product(ctx: Context, a: Bytes, b: Bytes) -> Node:
    """With NumPy's treatment of vectors."""
    if b.values.rank == 1:
        column = Bytes(build.unsqueeze(b.values, [1]), b.zero_point)
        return build.squeeze(integer_product(ctx, a, column), [-1])
    if a.values.rank == 1:
        row = Bytes(build.unsqueeze(a.values, [0]), a.zero_point)
        return build.squeeze(integer_product(ctx, row, b), [-2])
    return _product(ctx, Bytes(a.values, _per_row(a.zero_point)), b)


def _requantized(ctx: Context, sums: Node, input_scale: Node) -> Node:
    """Inputs 4, 6 and 7 of both QLinear operators are the weights' and the result's parameters."""
    weight_scale, scale, zero_point = (parameter(ctx.input(index)) for index in (4, 6, 7))
    # In float16, the product of two small scales would underflow.
    factor = build.div(build.mul(widened(input_scale), widened(weight_scale)), widened(scale))
    steps = build.mul(build.cast(sums, DType.F32), build.cast(factor, DType.F32))
    return saturated(ctx, steps, zero_point, zero_point.dtype)


@converter("MatMulInteger")
def matmul_integer(ctx: Context) -> Node:
    a, b = (Bytes.of(ctx.input(index), ctx.optional(2 + index)) for index in (0, 1))
    return integer_product(ctx, a, b)


@converter("QLinearMatMul")
def qlinear_matmul(ctx: Context) -> Node:
    a, b = (Bytes.of(ctx.input(index), ctx.input(2 + index)) for index in (0, 3))
    return _requantized(ctx, integer_product(ctx, a, b), _per_row(parameter(ctx.input(1))))


@converter("ConvInteger", limits=FIXED_FILTERS)
def conv_integer(ctx: Context) -> Node:
    x, w = (Bytes.of(ctx.input(index), ctx.optional(2 + index)) for index in (0, 1))
    return build.move_axis(_convolution(ctx, x, w), -1, 1)


@converter("QLinearConv", limits=FIXED_FILTERS)
def qlinear_conv(ctx: Context) -> Node:
    x, w = (Bytes.of(ctx.input(index), ctx.input(2 + index)) for index in (0, 3))
    sums = _convolution(ctx, x, w)
    if bias := ctx.optional(8):
        sums = build.add(sums, bias)
    return build.move_axis(_requantized(ctx, sums, parameter(ctx.input(1))), -1, 1)


def _convolution(ctx: Context, x: Bytes, w: Bytes) -> Node:
    """The int32 sums with channels last, so that consecutive layers need no transposes."""
    is_one = not dims.differ(dims.product(x.zero_point.shape), 1)
    require(is_one, "the input must have one zero point")
    x, w = x.as_type(DType.U8), Bytes(filters_of(w.values), w.zero_point).as_type(DType.I8)
    (filters, channels, *kernel), groups = w.values.tensor.extents, ctx.attribute("group", 1)
    require(groups > 0 and filters % groups == 0, f"{filters} filters make no {groups} groups")
    slide = convolving(ctx, image := with_extent(x.values, 1, channels * groups), tuple(kernel))
    zero_point = build.reshape(x.zero_point, ())
    pixels = build.move_axis(slide.prepared(image, zero_point), 1, -1)
    offsets = build.broadcast_to(w.zero_point, [filters])
    return build.apply(ops.ByteConv(slide.window, groups), pixels, zero_point, w.values, offsets)
