"""Operators on the last two axes as matrices: triangles, identities and determinants."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import agreed, require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.bodies import Iteration, repeat
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.idioms import require_rank
from satura.onnx_io.operators.positions import arg_extreme, take_along
from satura.onnx_io.registry import converter


def _diagonals(x: Node) -> Node:
    """The diagonal that each element lies on: its column minus its row."""
    require(x.rank >= 2, f"expected matrices, found {x.type}")
    return build.sub(build.iota(x.shape[-1], 1, 2), build.iota(x.shape[-2], 0, 2))


@converter("Trilu")
def trilu(ctx: Context) -> Node:
    x, k = ctx.input(0), ctx.optional(1)
    sides = (_diagonals(x), build.reshape(k, ()) if k else build.scalar(0, DType.I64))
    kept = build.less_or_equal(*(sides[::-1] if ctx.attribute("upper") else sides))
    return build.where(kept, x, 0)


@converter("EyeLike")
def eye_like(ctx: Context) -> Node:
    x = require_rank(ctx.input(0), "the input", 2)
    ones = build.equal(_diagonals(x), ctx.attribute("k"))
    return build.cast(ones, ctx.dtype_attribute("dtype", x.dtype))


@converter("Det")
def det(ctx: Context) -> Node:
    """Gaussian elimination with partial pivoting."""
    x = widened(ctx.input(0))
    require(x.rank >= 2, f"expected matrices, found {x.type}")
    size = agreed(x.shape[-1], x.shape[-2])
    x = build.reshape(x, (*x.shape[:-2], size, size))
    ones = build.full((*x.shape[:-2], 1, 1), 1, x.dtype)
    if size == 0:
        return build.cast(build.squeeze(ones, [-1, -2]), ctx.input(0).dtype)
    rows = build.iota(size, -2, x.rank)

    def eliminate(index: Node, state: Sequence[Node]) -> Iteration:
        matrix, product = state
        here = build.reshape(index, [1])
        magnitudes = build.unary(UnaryFn.ABS, build.gather(matrix, here, -1))
        candidates = build.where(build.less(rows, index), -1, magnitudes)
        best = arg_extreme(Combine.GREATEST, candidates, x.rank - 2)
        pivot_row = take_along(matrix, build.broadcast_to(best, (*best.shape[:-1], size)), -2)
        pivot = build.gather(pivot_row, here, -1)

        # The current row takes the pivot row's place; later steps read no row up to this one.
        matrix = build.where(build.equal(rows, best), build.gather(matrix, here, -2), matrix)
        divisor = build.where(build.equal(pivot, 0), 1, pivot)
        factors = build.div(build.gather(matrix, here, -1), divisor)
        signed = build.where(build.equal(best, index), pivot, build.unary(UnaryFn.NEG, pivot))
        matrix = build.sub(matrix, build.mul(factors, pivot_row))
        return Iteration([matrix, build.mul(product, signed)])

    _, product = repeat(size, [x, ones], eliminate)
    return build.cast(build.squeeze(product, [-1, -2]), ctx.input(0).dtype)
