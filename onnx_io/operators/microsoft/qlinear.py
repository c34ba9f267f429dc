"""Operators from bytes to bytes.

Most become what DequantizeLinear, the float operator and QuantizeLinear would, so that the same
rules serve both ways to write a quantized model.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from satura.ir import build
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators import integer_products, pools
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.operators.microsoft.quantization import Encoding
from satura.onnx_io.operators.norms import softmax_over
from satura.onnx_io.operators.windows import FIXED_FILTERS
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature

_UNARY = "X X_scale:f32 X_zero_point? Y_scale:f32 Y_zero_point?"
_BINARY = "A A_scale:f32 A_zero_point? B B_scale:f32 B_zero_point? C_scale:f32 C_zero_point?"
_WHERE = (
    "condition:bool X x_scale:f32 x_zero_point Y y_scale:f32 y_zero_point z_scale:f32 z_zero_point"
)
_CONV = "x x_scale:f32 x_zero_point w w_scale:f32 w_zero_point y_scale:f32 y_zero_point B:i32?"
_WINDOW = {"auto_pad": str, "kernel_shape": list[int], "pads": list[int], "strides": list[int]}
_POOL = {**_WINDOW, "ceil_mode": int}
_LAYOUT = {"channels_last": int}


def _operand(ctx: Context, index: int, dtype: DType) -> Node:
    """Input `index` as floats. Its scale and its zero point come after it."""
    return Encoding.at(ctx, index + 1, dtype).decoded(ctx, ctx.input(index))


def _mapped(ctx: Context, x: Node, function: Callable[[Node], Node]) -> Node:
    """For a node with the inputs of `_UNARY`, of which `x` stands for the first."""
    before, after = (Encoding.at(ctx, index, x.dtype) for index in (1, 3))
    return after.encoded(ctx, function(before.decoded(ctx, x)))


def _required(ctx: Context, name: str) -> None:
    require(ctx.attribute(name) is not None, f"attribute {name!r} is missing")


@converter("QLinearAdd", "QLinearMul", domain=DOMAIN, signature=Signature(_BINARY))
def qlinear_binary(ctx: Context) -> Node:
    fn, dtype = BinaryFn(ctx.op_type.removeprefix("QLinear")), ctx.input(0).dtype
    y = build.binary(fn, _operand(ctx, 0, dtype), _operand(ctx, 3, dtype))
    return Encoding.at(ctx, 6, dtype).encoded(ctx, y)


@converter("QLinearWhere", domain=DOMAIN, signature=Signature(_WHERE))
def qlinear_where(ctx: Context) -> Node:
    dtype = ctx.input(1).dtype
    y = build.where(ctx.input(0), _operand(ctx, 1, dtype), _operand(ctx, 4, dtype))
    return Encoding.at(ctx, 7, dtype).encoded(ctx, y)


@converter(
    "QLinearConcat",
    domain=DOMAIN,
    signature=Signature("Y_scale:f32 Y_zero_point", attributes={"axis": int}, is_variadic=True),
)
def qlinear_concat(ctx: Context) -> Node:
    count, axis, dtype = len(ctx.inputs), ctx.attribute("axis"), ctx.input(1).dtype
    require(count >= 5 and count % 3 == 2, "each part must come with a scale and a zero point")
    require(isinstance(axis, int), "attribute 'axis' must be an integer")
    parts = [_operand(ctx, index, dtype) for index in range(2, count, 3)]
    return Encoding.at(ctx, 0, dtype).encoded(ctx, build.concat(parts, axis))


@converter("QLinearSigmoid", domain=DOMAIN, signature=Signature(_UNARY))
def qlinear_sigmoid(ctx: Context) -> Node:
    return _mapped(ctx, ctx.input(0), lambda x: build.unary(UnaryFn.SIGMOID, x))


@converter(
    "QLinearLeakyRelu", domain=DOMAIN, signature=Signature(_UNARY, attributes={"alpha": float})
)
def qlinear_leaky_relu(ctx: Context) -> Node:
    alpha = ctx.attribute("alpha", 0.01)
    return _mapped(
        ctx, ctx.input(0), lambda x: build.where(build.less(x, 0), build.mul(x, alpha), x)
    )


@converter(
    "QLinearSoftmax",
    domain=DOMAIN,
    signature=Signature(_UNARY, attributes={"axis": int, "opset": int}),
)
def qlinear_softmax(ctx: Context) -> Node:
    _required(ctx, "opset")
    x = _operand(ctx, 0, ctx.input(0).dtype)
    axis = build.axis_of(ctx.attribute("axis", -1), x.rank)
    y = softmax_over(x, range(axis, x.rank if ctx.attribute("opset") < 13 else axis + 1))
    # The kernel divides 1 into a whole number of steps: 254, for a scale of 1 / 255 in float32.
    result = Encoding.at(ctx, 3, ctx.input(0).dtype)
    steps = build.unary(UnaryFn.FLOOR, build.div(1, result.scale))
    return replace(result, scale=build.div(1, steps)).encoded(ctx, y)


def _on_image(ctx: Context, channels_last: bool, function: Callable[[Node], Node]) -> Node:
    """Applies a function of images that have their channels first to the first input."""
    x = ctx.input(0)
    require(x.rank >= 3, f"{x.type} is not a batch of images")
    axis = -1 if channels_last else 1
    return build.move_axis(function(build.move_axis(x, axis, 1)), 1, axis)


def _pooled(ctx: Context, pool: Callable[[Node], Node]) -> Node:
    return _on_image(ctx, ctx.attribute("channels_last"), lambda x: _mapped(ctx, x, pool))


@converter(
    "QLinearGlobalAveragePool", domain=DOMAIN, signature=Signature(_UNARY, attributes=_LAYOUT)
)
def qlinear_global_average_pool(ctx: Context) -> Node:
    return _pooled(ctx, lambda x: build.reduce(Combine.MEAN, x, range(2, x.rank)))


@converter(
    "QLinearAveragePool",
    domain=DOMAIN,
    signature=Signature(_UNARY, attributes={**_POOL, **_LAYOUT, "count_include_pad": int}),
)
def qlinear_average_pool(ctx: Context) -> Node:
    _required(ctx, "kernel_shape")
    if not ctx.attribute("count_include_pad"):
        return _pooled(ctx, lambda x: pools.average_pool(replace(ctx, inputs=(x,))))
    # Unlike AveragePool, it counts what `ceil_mode` adds beyond the padding too.
    taps = build.scalar(math.prod(ctx.attribute("kernel_shape")), DType.F32)
    return _pooled(ctx, lambda x: build.mul(pools.window_sums(ctx, x), build.div(1, taps)))


@converter(
    "NhwcMaxPool",
    domain=DOMAIN,
    signature=Signature("x", attributes={**_POOL, "dilations": list[int]}),
)
def nhwc_max_pool(ctx: Context) -> Node:
    _required(ctx, "kernel_shape")
    return _on_image(ctx, True, lambda x: pools.max_pool(replace(ctx, inputs=(x,)))[0])


@converter(
    "QLinearConv",
    domain=DOMAIN,
    limits=FIXED_FILTERS,
    signature=Signature(
        _CONV, attributes={**_WINDOW, **_LAYOUT, "dilations": list[int], "group": int}
    ),
)
def qlinear_conv(ctx: Context) -> Node:
    def convolved(x: Node) -> Node:
        return integer_products.qlinear_conv(replace(ctx, inputs=(x, *ctx.inputs[1:])))

    return _on_image(ctx, ctx.attribute("channels_last"), convolved)
