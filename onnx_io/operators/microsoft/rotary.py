"""Rotary position embedding, with tables of cosines and sines by position."""

from __future__ import annotations

from satura.ir import build, dims
from satura.ir.graph import Node
from satura.ir.ops import UnaryFn
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, with_extent
from satura.onnx_io.operators.idioms import checked_indices, require_rank
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.operators.microsoft.heads import split_heads
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature


@converter(
    "RotaryEmbedding",
    domain=DOMAIN,
    limits="The tables must be half as wide as `rotary_embedding_dim`",
    signature=Signature(
        "input:T position_ids:i64 cos_cache:T sin_cache:T",
        1,
        dict.fromkeys(
            ("interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim"), int
        )
        | {"scale": float},  # which no kernel reads
    ),
)
def rotary_embedding(ctx: Context) -> Node:
    given, ids = require_rank(ctx.input(0), "the input", 3, 4), ctx.input(1)
    cos, sin = require_rank(ctx.input(2), "cos_cache", 2), ctx.input(3)
    heads, width = ctx.attribute("num_heads", 0), ctx.attribute("rotary_embedding_dim", 0)
    require(heads >= 0 and width >= 0 and width % 2 == 0, "its sizes must be even and not negative")
    require(heads or not width, "rotary_embedding_dim needs num_heads")
    if given.rank == 4:
        x = build.move_axis(given, 1, 2)
    else:
        x = split_heads(given, heads or given.shape[2] // (2 * cos.shape[1]))
    if width and dims.differ(2 * cos.shape[1], width) and 2 * cos.shape[1] == x.shape[3]:
        raise Declined("ONNX Runtime misreads tables that are wider than the rotated part")
    cos = with_extent(cos, 1, (width or x.shape[3]) // 2)

    if require_rank(ids, "position_ids", 0, 1, 2).rank == 2:
        positions = conformed(ids, x.shape[:2], "position_ids")
    else:
        first = conformed(build.with_rank(ids, 1), [1], "position_ids of rank 1")
        positions = build.add(first, build.iota(x.shape[1], 1, 2))
    y = rotated(widened(x), positions, cos, sin, ctx.attribute("interleaved"))
    y = build.move_axis(y, 2, 1) if given.rank == 4 else build.reshape(y, given.shape)
    return build.cast(y, given.dtype)


def rotated(x: Node, positions: Node, cos: Node, sin: Node, interleaved: bool) -> Node:
    """Of x[batch, positions, heads, size], as many pairs turn as the tables have columns."""
    rows, pairs = require_rank(cos, "cos_cache", 2).shape
    require_at_most(2 * pairs, x.shape[3], "cos_cache is more than half as wide as a head")
    tables = cos, with_extent(require_rank(sin, "sin_cache", 2), 1, pairs)
    at = build.unsqueeze(checked_indices(positions, rows), [2])
    cos, sin = (widened(build.gather(table, at)) for table in tables)

    def paired(first: Node, second: Node) -> Node:
        shape = (*first.shape[:3], 2 * pairs)
        return (
            build.reshape(build.stack([first, second], 4), shape)
            if interleaved
            else build.concat([first, second], 3)
        )

    turning, rest = build.split(x, 3, (2 * pairs, x.shape[3] - 2 * pairs))
    if interleaved:
        real, imaginary = (build.slice_axis(x, 3, start, pairs, 2) for start in (0, 1))
    else:
        real, imaginary = build.split(x, 3, (pairs, pairs))
    # With whole rows of cosines and sines, each part of x is read once, and need not be stored.
    across = build.mul(paired(imaginary, real), paired(build.unary(UnaryFn.NEG, sin), sin))
    turned = build.add(build.mul(turning, paired(cos, cos)), across)
    return build.reshape(build.concat([turned, rest], 3), x.shape)
