"""Matrix products."""

from __future__ import annotations

from satura.ir import build
from satura.ir.graph import Node
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import real
from satura.onnx_io.operators.extents import with_extent
from satura.onnx_io.registry import converter


@converter("MatMul")
def matmul(ctx: Context) -> Node:
    return _product(ctx.input(0), ctx.input(1))


def _product(a: Node, b: Node) -> Node:
    """Packed weights need a constant depth, which they give to an operand that has none."""
    if a.rank and b.rank >= 2 and isinstance(b.shape[-2], int):
        a = with_extent(a, -1, b.shape[-2])
    return build.matmul(a, b)


@converter("Gemm")
def gemm(ctx: Context) -> Node:
    a, b, c = ctx.input(0), ctx.input(1), ctx.optional(2)
    alpha, beta = ctx.attribute("alpha"), ctx.attribute("beta")
    require(b.rank == 2, "its second input must be a matrix")
    if ctx.attribute("transA") and a.rank > 1:
        a = build.move_axis(a, -1, -2)
    if ctx.attribute("transB"):
        b = build.transpose(b, (1, 0))

    def scaled(x: Node, factor: float) -> Node:
        if not (a.dtype.is_float or (alpha.is_integer() and beta.is_integer())):
            x = real(x)
        return x if factor == 1 else build.mul(x, factor)

    result = scaled(_product(a, b), alpha)
    if c is not None and beta != 0:
        result = build.add(result, scaled(c, beta))
    return build.cast(result, a.dtype)
