"""What the attention operators share. A tensor by head is [batch, heads, positions, size]."""

from __future__ import annotations

import math

from satura.ir import build, dims
from satura.ir.dims import Dim, Shape
from satura.ir.graph import Node
from satura.ir.ops import UnaryFn
from satura.ir.types import require, require_broadcast
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed
from satura.onnx_io.operators.idioms import require_rank


def head_count(ctx: Context, name: str) -> int:
    count = ctx.attribute(name, 0)
    require(count > 0, f"attribute {name!r} must be a positive number")
    return int(count)


def split_heads(x: Node, heads: Dim) -> Node:
    """[batch, positions, heads, size]"""
    fits = heads != 0 and not dims.differ(x.shape[2] % heads, 0)
    require(fits, f"{x.type} cannot be split into {heads} heads")
    return build.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


def by_head(x: Node, heads: int) -> Node:
    return build.move_axis(split_heads(x, heads), 2, 1)


def joined_heads(y: Node) -> Node:
    batch, heads, length, size = y.shape
    return build.reshape(build.move_axis(y, 1, 2), (batch, length, heads * size))


def with_scale(ctx: Context, q: Node) -> tuple[Node, float]:
    """The queries and the factor of their scores. One that is no constant goes into them."""
    size = q.shape[-1]
    if scale := ctx.attribute("scale"):
        return q, scale
    if isinstance(size, int):
        return q, 1 / math.sqrt(max(size, 1))
    return build.div(q, build.unary(UnaryFn.SQRT, build.scalar(size, q.dtype))), 1.0


def score_bias(bias: Node, scores: Shape) -> Node:
    """It may be one for the whole batch, or for all heads."""
    require_broadcast(require_rank(bias, "attention_bias", 4).shape[:2], scores[:2])
    return widened(conformed(bias, (*bias.shape[:2], *scores[2:]), "attention_bias"))
