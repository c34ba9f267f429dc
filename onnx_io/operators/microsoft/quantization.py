"""Conversions to and from quantized integers, and the operands that describe such integers."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir import build
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import TensorType, require
from satura.onnx_io.context import Context
from satura.onnx_io.operators import quantization
from satura.onnx_io.operators.extents import listed
from satura.onnx_io.operators.integer_products import Bytes
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature


def single(x: Node, role: str) -> Node:
    """An operand that must be one number, as a scalar."""
    return build.reshape(listed(x, 1, role), ())


@dataclass(frozen=True)
class Encoding:
    """The one scale and zero point of a tensor of bytes."""

    scale: Node
    zero_point: Node

    @staticmethod
    def at(ctx: Context, index: int, dtype: DType) -> Encoding:
        """From input `index` and the next, which may be left out."""
        return Encoding.of(ctx.input(index), ctx.optional(index + 1), dtype)

    @staticmethod
    def of(scale: Node, zero_point: Node | None, dtype: DType) -> Encoding:
        require(dtype in (DType.U8, DType.I8), f"expected bytes, found {dtype}")
        zero_point = zero_point or build.scalar(0, dtype)
        require(scale.dtype is DType.F32, f"a scale must be float32, not {scale.dtype}")
        require(zero_point.dtype is dtype, f"a zero point must be {dtype}, not {zero_point.dtype}")
        return Encoding(single(scale, "scale for a tensor"), single(zero_point, "zero point"))

    def decoded(self, ctx: Context, x: Node) -> Node:
        x = Bytes.of(x, self.zero_point).values
        return quantization.dequantized(ctx, x, self.scale, self.zero_point)

    def encoded(self, ctx: Context, x: Node) -> Node:
        steps = build.div(x, self.scale)
        return quantization.saturated(ctx, steps, self.zero_point, self.zero_point.dtype)


@converter(
    "QuantizeLinear",
    domain=DOMAIN,
    limits=quantization.QUANTIZE_LIMITS,
    signature=Signature("x:T y_scale:T y_zero_point?", attributes={"axis": int}),
)
def quantize_linear(ctx: Context) -> Node:
    return quantization.quantize_linear(ctx)


@converter(
    "DequantizeLinear",
    domain=DOMAIN,
    takes_any_type=True,
    limits="4-bit operands must be constants, or just quantized",
    signature=Signature("x x_scale:T x_zero_point?", attributes={"axis": int}),
)
def dequantize_linear(ctx: Context) -> Node:
    x, zero_point = ctx.input(0), ctx.optional(2)
    if isinstance(x.type, TensorType):
        require(x.dtype.is_integer, f"{x.type} is not quantized")
        fits = zero_point is None or zero_point.dtype is x.dtype
        require(fits, "a zero point must have its tensor's type")
    return quantization.dequantize_linear(ctx)
