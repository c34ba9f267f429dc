"""Convolutions, products and activations that ONNX Runtime's optimizer has fused into one node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnx import helper

from satura.ir import build
from satura.ir.graph import Node
from satura.ir.ops import UnaryFn
from satura.ir.types import require, require_broadcast
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, with_extent
from satura.onnx_io.operators.idioms import require_rank
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.registry import converter, converters
from satura.onnx_io.signatures import Signature

#: The activations that may follow a convolution or a product, each with its parameters in order.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}

_CONV = {"auto_pad": str, "group": int} | dict.fromkeys(
    ("kernel_shape", "strides", "dilations", "pads"), list[int]
)
_MATMUL = {"alpha": float, "transA": int, "transB": int}
_GEMM = _MATMUL | {"beta": float}
_NO_VECTOR = "Not with `transA` where B is a vector"


def _standard(ctx: Context, op_type: str, *inputs: Node | None, **attributes: Any) -> Node:
    """The expansion of a standard operator. It takes its defaults from the model's opset."""
    given = {name: value for name, value in attributes.items() if value not in (None, ())}
    proto = helper.make_node(op_type, [], ctx.proto.output[:1], ctx.proto.name, **given)
    result = converters()["", op_type].convert(replace(ctx, proto=proto, inputs=inputs))
    assert isinstance(result, Node)
    return result


def _parameter_names(activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATIONS:
        raise Declined(f"activation {activation!r} is not supported")
    return _ACTIVATIONS[activation]


def _activated(ctx: Context, x: Node, activation: str, *parameters: float | None) -> Node:
    names = _parameter_names(activation)
    fits = len(parameters) >= len(names) and None not in parameters
    require(fits, f"activation {activation} needs {' and '.join(names)}")
    values: dict[str, Any] = dict(zip(names, parameters))
    match activation:
        case "Clip":
            return build.clip(x, values["min"], values["max"])
        case "ScaledTanh" | "ParametricSoftplus":
            fn = UnaryFn.TANH if activation == "ScaledTanh" else UnaryFn.SOFTPLUS
            return build.mul(build.unary(fn, build.mul(x, values["beta"])), values["alpha"])
    return _standard(ctx, activation, x, **values)


@converter(
    "FusedConv",
    domain=DOMAIN,
    limits="As `Conv`",
    signature=Signature(
        "X:T W:T B:T? Z:T?", 1, _CONV | {"activation": str, "activation_params": list[float]}
    ),
)
def fused_conv(ctx: Context) -> Node:
    y = _standard(ctx, "Conv", *ctx.inputs[:3], **{name: ctx.attribute(name) for name in _CONV})
    if summand := ctx.optional(3):
        y = build.add(y, conformed(summand, y.shape, "Z"))
    if (activation := ctx.attribute("activation")) is None:
        return y
    return _activated(ctx, y, activation, *ctx.attribute("activation_params", ()))


@converter(
    "FusedGemm",
    domain=DOMAIN,
    signature=Signature(
        "A:T B:T C:T?",
        1,
        _GEMM
        | {"activation": str}
        | {f"activation_{x}": float for x in ("alpha", "beta", "gamma")},
    ),
)
def fused_gemm(ctx: Context) -> Node:
    require_rank(ctx.input(0), "A", 2)
    y = _standard(ctx, "Gemm", *ctx.inputs, **{name: ctx.attribute(name) for name in _GEMM})
    if c := ctx.optional(2):
        rows = ctx.input(0).shape[1 if ctx.attribute("transA") else 0]
        columns = ctx.input(1).shape[0 if ctx.attribute("transB") else 1]
        require_broadcast(build.with_rank(c, 2).shape, (rows, columns))
    if (activation := ctx.attribute("activation")) is None:
        return y
    parameters = (ctx.attribute(f"activation_{name}") for name in _parameter_names(activation))
    return _activated(ctx, y, activation, *parameters)


@converter(
    "TransposeMatMul", domain=DOMAIN, limits=_NO_VECTOR, signature=Signature("A:T B:T", 1, _MATMUL)
)
@converter(
    "FusedMatMul",
    domain=DOMAIN,
    limits=_NO_VECTOR,
    signature=Signature("A:T B:T", 1, _MATMUL | {"transBatchA": int, "transBatchB": int}),
)
def fused_matmul(ctx: Context) -> Node:
    if ctx.attribute("transA") and ctx.input(0).rank > ctx.input(1).rank == 1:
        raise Declined("ONNX Runtime misreads a transposed matrix that multiplies a vector")

    def operand(x: Node, letter: str) -> Node:
        if ctx.attribute(f"transBatch{letter}"):
            fits = ctx.input(0).rank == ctx.input(1).rank > 2
            require(fits, f"transBatch{letter} needs operands of one rank, which is 3 or more")
            x = build.move_axis(x, 0, -2)
        return build.move_axis(x, -1, -2) if ctx.attribute(f"trans{letter}") and x.rank > 1 else x

    a, b = (widened(operand(x, letter)) for x, letter in zip(ctx.operands, "AB"))
    y, alpha = _standard(ctx, "MatMul", a, b), ctx.attribute("alpha", 1.0)
    return build.cast(y if alpha == 1 else build.mul(y, alpha), ctx.input(0).dtype)


@converter("Gelu", domain=DOMAIN, signature=Signature("X:T"))
@converter("BiasGelu", domain=DOMAIN, signature=Signature("A:T B:T"))
@converter("FastGelu", domain=DOMAIN, signature=Signature("X:T bias:T?"))
def gelu(ctx: Context) -> Node:
    x = widened(ctx.input(0))
    if bias := ctx.optional(1):
        x = with_extent(x, -1, require_rank(bias, "the bias", 1).shape[0])
        x = build.add(x, widened(conformed(bias, x.shape[-1:], "the bias")))
    fn = UnaryFn.GELU_TANH if ctx.op_type == "FastGelu" else UnaryFn.GELU
    return build.cast(build.unary(fn, x), ctx.input(0).dtype)


@converter("QuickGelu", domain=DOMAIN, signature=Signature("X:T", 1, {"alpha": float}))
def quick_gelu(ctx: Context) -> Node:
    return _standard(ctx, "Swish", ctx.input(0), alpha=ctx.attribute("alpha", 1.702))
