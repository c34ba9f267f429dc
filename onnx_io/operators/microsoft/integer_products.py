"""Matrix products of quantized integers, and the LSTM that is made of them."""

from __future__ import annotations

from satura.ir import build, dims
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators import recurrent
from satura.onnx_io.operators.extents import conformed, listed, with_extent
from satura.onnx_io.operators.idioms import element, require_rank
from satura.onnx_io.operators.integer_products import Bytes, integer_product, parameter
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.operators.microsoft.quantization import Encoding, single
from satura.onnx_io.operators.quantization import dynamically_quantized, saturated
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature


def per_column(x: Node, columns: Dim, role: str) -> Node:
    """A parameter of a matrix: one number, or one for each column."""
    x = parameter(x)
    return conformed(x, [columns], role) if x.rank else x


def right_operand(values: Node, zero_point: Node | None) -> Bytes:
    """Matrices with one zero point, one for each column, or one for each column of each."""
    require(values.rank, "a product needs vectors or matrices")
    if zero_point and parameter(zero_point).rank:
        *batch, _, columns = build.with_rank(values, max(values.rank, 2)).shape
        shape = (*batch, 1, columns) if zero_point.rank > 1 else (columns,)
        require(values.rank > 1, "a vector must have one zero point")
        zero_point = conformed(zero_point, shape, "the zero point of B")
    return Bytes.of(values, zero_point)


def left_operand(values: Node, zero_point: Node | None) -> Bytes:
    require(values.rank, "a product needs vectors or matrices")
    return Bytes.of(values, zero_point and single(zero_point, "zero point of A"))


def scaled_product(ctx: Context, a: Bytes, b: Bytes, scale: Node, bias: Node | None = None) -> Node:
    """In floats, as MatMulInteger, Cast, Mul and Add give it."""
    sums, scale = integer_product(ctx, a, b), parameter(scale)
    if a.values.rank == 1 and scale.rank > 1:
        scale = build.squeeze(scale, [-2])
    y = build.mul(build.cast(sums, DType.F32), _spread(scale, sums, "the scales"))
    if bias is None:
        return y
    if scale.rank > 1 and a.values.rank > 1 and scale.shape[-2] != 1:
        raise Declined("with a scale for each row, ONNX Runtime's kernel scales the bias too")
    columns = b.values.shape[-1] if b.values.rank > 1 else 1
    return build.add(y, parameter(build.cast(listed(bias, columns, "biases"), DType.F32)))


def _spread(x: Node, over: Node, role: str) -> Node:
    """`x`, which must broadcast to `over` without enlarging it."""
    pairs = zip(reversed(x.shape), reversed(over.shape))
    fits = x.rank <= over.rank and not any(
        dims.differ(n, 1) and dims.differ(n, m) for n, m in pairs
    )
    require(fits, f"{role} must broadcast to {list(over.shape)}, not be {x.type}")
    return x


def _dynamic_product(
    ctx: Context, x: Node, b: Bytes, scale: Node, bias: Node | None = None
) -> Node:
    values, x_scale, zero_point = dynamically_quantized(ctx, x)
    return scaled_product(ctx, left_operand(values, zero_point), b, build.mul(x_scale, scale), bias)


@converter(
    "MatMulIntegerToFloat",
    domain=DOMAIN,
    limits="No bias with a scale for each row",
    signature=Signature("A B a_scale:T b_scale:T a_zero_point? b_zero_point? bias:T?"),
)
def matmul_integer_to_float(ctx: Context) -> Node:
    a, b = left_operand(ctx.input(0), ctx.optional(4)), right_operand(ctx.input(1), ctx.optional(5))
    # The fusion that writes this node may swap the scales, so only their product has a meaning.
    scale = build.mul(*(build.cast(ctx.input(index), DType.F32) for index in (2, 3)))
    return build.cast(scaled_product(ctx, a, b, scale, ctx.optional(6)), ctx.input(2).dtype)


@converter(
    "DynamicQuantizeMatMul",
    domain=DOMAIN,
    limits="No bias with a scale for each row",
    signature=Signature("A:f32 B b_scale:f32 b_zero_point? bias:f32?"),
)
def dynamic_quantize_matmul(ctx: Context) -> Node:
    b = right_operand(ctx.input(1), ctx.optional(3))
    return _dynamic_product(ctx, ctx.input(0), b, ctx.input(2), ctx.optional(4))


@converter(
    "QGemm",
    domain=DOMAIN,
    signature=Signature(
        "A a_scale:f32 a_zero_point B b_scale:f32 b_zero_point C:i32? y_scale:f32? y_zero_point?",
        attributes={"alpha": float, "transA": int, "transB": int},
    ),
)
def qgemm(ctx: Context) -> Node:
    def matrix(index: int, name: str) -> Node:
        x = require_rank(ctx.input(index), name, 2)
        return build.transpose(x, (1, 0)) if ctx.attribute(f"trans{name}") else x

    a, b = matrix(0, "A"), matrix(3, "B")
    left = Encoding.at(ctx, 1, a.dtype)
    sums = integer_product(ctx, Bytes.of(a, left.zero_point), right_operand(b, ctx.input(5)))
    if bias := ctx.optional(6):
        sums = build.add(sums, _spread(bias, sums, "C"))
    factor = build.mul(
        build.mul(left.scale, ctx.attribute("alpha", 1.0)),
        per_column(ctx.input(4), b.shape[1], "the scale of B"),
    )
    if scale := ctx.optional(7):
        factor = build.div(factor, single(scale, "scale of Y"))
    y = build.mul(build.cast(sums, DType.F32), factor)
    if (zero_point := ctx.optional(8)) is None:
        return y
    require(zero_point.dtype in (DType.U8, DType.I8), f"expected bytes, found {zero_point.type}")
    return saturated(ctx, y, single(zero_point, "zero point of Y"), zero_point.dtype)


@converter("MatMulInteger16", domain=DOMAIN, signature=Signature("A B"))
def matmul_integer16(ctx: Context) -> Node:
    a, b = ctx.input(0), ctx.input(1)
    require({a.dtype, b.dtype} <= {DType.I16, DType.U16}, "expected 16-bit integers")
    dtype = DType.I32 if a.dtype.is_signed or b.dtype.is_signed else DType.U32
    if a.rank and b.rank >= 2:
        a = with_extent(a, -1, b.shape[-2])
    return build.matmul(build.cast(a, dtype), build.cast(b, dtype))


@converter(
    "DynamicQuantizeLSTM",
    domain=DOMAIN,
    limits="A batch shares its scales, as it does in ONNX Runtime on one thread",
    signature=Signature(
        "X:f32 W R B:f32? sequence_lens:i32? initial_h:f32? initial_c:f32? P:f32? "
        "W_scale:f32 W_zero_point R_scale:f32 R_zero_point",
        outputs=3,
        needs_first=False,
        attributes={
            **{"activations": list[str], "direction": str, "clip": float},
            **{"activation_alpha": list[float], "activation_beta": list[float]},
            **{"hidden_size": int, "input_forget": int},
        },
    ),
)
def dynamic_quantize_lstm(ctx: Context) -> list[Node]:
    def product(rows: Node, matrix: Node, index: int, direction: int) -> Node:
        def of_direction(x: Node, role: str) -> Node:
            shape = (ctx.input(index).shape[0], matrix.shape[1])[: require_rank(x, role, 1, 2).rank]
            return element(conformed(x, shape, role), 0, direction)

        name = "W" if index == 1 else "R"
        scale = of_direction(ctx.input(6 + 2 * index), f"{name}_scale")
        zero_point = of_direction(ctx.input(7 + 2 * index), f"{name}_zero_point")
        return _dynamic_product(ctx, rows, Bytes.of(matrix, zero_point), scale)

    return recurrent.lstm(ctx, product)
