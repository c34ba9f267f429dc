"""Attention, QAttention and MultiHeadAttention. The first two project their input themselves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from satura.ir import build, dims, ops
from satura.ir.conditions import Relation, assume
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, count_of, with_extent
from satura.onnx_io.operators.idioms import all_of, any_of, checked_indices, element, require_rank
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.operators.microsoft.heads import (
    by_head,
    head_count,
    joined_heads,
    score_bias,
    with_scale,
)
from satura.onnx_io.operators.microsoft.integer_products import (
    left_operand,
    per_column,
    right_operand,
    scaled_product,
)
from satura.onnx_io.operators.microsoft.quantization import single
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature

_ATTRIBUTES = {"num_heads": int, "unidirectional": int, "scale": float, "mask_filter_value": float}
#: What the score of a later key gets. That of padding gets `mask_filter_value`.
_HIDDEN = float(np.finfo(np.float32).min)


@converter(
    "Attention",
    domain=DOMAIN,
    limits="Not with `do_rotary` or a mask of rank 4",
    signature=Signature(
        "input:T weights:T bias:T? mask_index:i32? past:T? attention_bias:T? "
        "past_sequence_length:i32?",
        2,
        _ATTRIBUTES
        | dict.fromkeys(("do_rotary", "rotary_embedding_dim", "past_present_share_buffer"), int)
        | {"qkv_hidden_sizes": list[int]},
    ),
)
def attention(ctx: Context) -> list[Node | None]:
    x, weights = _projected(ctx)
    y = build.matmul(widened(x), widened(weights))
    if bias := ctx.optional(2):
        y = build.add(y, widened(conformed(bias, y.shape[2:], "the bias")))
    mask, past = ctx.optional(3), ctx.optional(4)
    length = ctx.input(6) if past and ctx.attribute("past_present_share_buffer") else None
    return _self_attention(ctx, y, x.dtype, mask, past, ctx.optional(5), length)


@converter(
    "QAttention",
    domain=DOMAIN,
    limits="Not with `do_rotary`, a mask of rank 4 or a past that is a buffer",
    signature=Signature(
        "input weight bias:T input_scale:T weight_scale:T mask_index:i32? input_zero_point? "
        "weight_zero_point? past:T?",
        2,
        _ATTRIBUTES | dict.fromkeys(("do_rotary", "past_present_share_buffer"), int),
    ),
)
def quantized_attention(ctx: Context) -> list[Node | None]:
    (x, weights), bias, past = _projected(ctx), ctx.input(2), ctx.optional(8)
    if past and ctx.attribute("past_present_share_buffer"):
        raise Declined("it has no input that says how much of the past is in use")
    scale = build.mul(
        widened(single(ctx.input(3), "input_scale")),
        widened(per_column(ctx.input(4), weights.shape[1], "weight_scale")),
    )
    operands = left_operand(x, ctx.optional(6)), right_operand(weights, ctx.optional(7))
    y = scaled_product(ctx, *operands, scale, bias)
    return _self_attention(ctx, y, bias.dtype, ctx.optional(5), past)


def _self_attention(
    ctx: Context,
    projection: Node,
    dtype: DType,
    mask: Node | None,
    past: Node | None,
    bias: Node | None = None,
    length: Node | None = None,
) -> list[Node | None]:
    """`projection` has queries, keys and values side by side."""
    if ctx.attribute("do_rotary") or (mask and mask.rank == 4):
        raise Declined("do_rotary and masks of rank 4 are defined only by kernels for GPUs")
    parts = build.split(projection, 2, _widths(ctx))
    q, *new = (by_head(x, head_count(ctx, "num_heads")) for x in parts)
    pasts = []
    if past:
        past = with_extent(require_rank(past, "past", 5), 0, 2)
        pasts = [element(past, 0, index) for index in (0, 1)]
    presents, used = _cached(ctx, new, pasts, length)
    keys, values = (build.slice_axis(x, 2, 0, used + new[0].shape[2]) for x in presents)
    y, _ = _attend(ctx, q, keys, values, used, mask, bias)
    present = build.cast(build.stack(presents, 0), dtype) if ctx.wants(1) else None
    return [build.cast(y, dtype), present]


def _projected(ctx: Context) -> tuple[Node, Node]:
    """The input and the weights that it is multiplied by."""
    x = require_rank(ctx.input(0), "the input", 3)
    weights = with_extent(ctx.input(1), 1, sum(_widths(ctx)))
    return with_extent(x, 2, weights.shape[0]), weights


def _widths(ctx: Context) -> Shape:
    """Those of the queries, the keys and the values."""
    weights = require_rank(ctx.input(1), "weights", 2)
    sizes = ctx.attribute("qkv_hidden_sizes") or (weights.shape[1] // 3,) * 3
    fits = (
        len(sizes) == 3 and sizes[0] == sizes[1] and not dims.differ(sum(sizes), weights.shape[1])
    )
    require(fits, f"{weights.type} does not hold queries, keys and values of sizes {list(sizes)}")
    return sizes


@converter(
    "MultiHeadAttention",
    domain=DOMAIN,
    limits="`cache_indirection` only with no mask and no attention bias",
    signature=Signature(
        "query:T key:T? value:T? bias:T? key_padding_mask:i32? attention_bias:T? past_key:T? "
        "past_value:T? past_sequence_length:i32? cache_indirection:i32?",
        4,
        _ATTRIBUTES,
    ),
)
def multi_head_attention(ctx: Context) -> list[Node]:
    q, *new = _operands(ctx)
    pasts = list(filter(None, (ctx.optional(6), ctx.optional(7))))
    require(len(pasts) != 1, "past_key and past_value go together")
    presents, used = _cached(ctx, new, pasts, ctx.optional(8))
    keys, values = (build.slice_axis(x, 2, 0, used + new[0].shape[2]) for x in presents)
    if pasts and ctx.optional(8) and (beams := ctx.optional(9)):
        if ctx.optional(4) or ctx.optional(5):
            raise Declined("with beams, ONNX Runtime reads masks in another layout")
        keys, values = (_from_beams(x, beams, used, q.shape[2]) for x in (keys, values))
    y, scores = _attend(ctx, q, keys, values, used, ctx.optional(4), ctx.optional(5))
    return [build.cast(x, ctx.input(0).dtype) for x in (y, *presents, scores)]


def _operands(ctx: Context) -> list[Node]:
    """Queries, keys and values by head, in whichever way they were packed."""
    heads, query, key = head_count(ctx, "num_heads"), ctx.input(0), ctx.optional(1)

    def unpacked(x: Node, count: int) -> list[Node]:
        x = conformed(x, (*x.shape[:2], heads, count, x.shape[-1]), "a packed operand")
        return [build.reshape(element(x, 3, i), (*x.shape[:2], -1)) for i in range(count)]

    if key is None:
        given = unpacked(query, 3)
    else:
        given = [query, *(unpacked(key, 2) if key.rank == 5 else (key, ctx.input(2)))]
    require_rank(given[0], "the query", 3)
    require(given[1].rank == given[2].rank in (3, 4), "key and value must both have rank 3 or 4")
    given = list(map(widened, given))
    if bias := ctx.optional(3):
        sizes = [x.shape[2] if x.rank == 3 else heads * x.shape[3] for x in given]
        parts = build.split(widened(conformed(bias, [sum(sizes)], "the bias")), 0, sizes)
        # Keys and values that come by head are from a cache, and have had theirs.
        given = [build.add(x, part) if x.rank == 3 else x for x, part in zip(given, parts)]
    q, k, v = (by_head(x, heads) if x.rank == 3 else x for x in given)
    k = conformed(k, (*q.shape[:2], k.shape[2], q.shape[3]), "the keys, by head,")
    return [q, k, conformed(v, (*k.shape[:3], v.shape[3]), "the values, by head,")]


def _cached(
    ctx: Context, new: Sequence[Node], pasts: Sequence[Node], length: Node | None
) -> tuple[list[Node], Dim]:
    """The present keys and values, and how many come before the new ones.

    With a `length`, each past is a buffer of which so much is in use, and it keeps its size.
    """
    if not pasts:
        return list(new), 0
    size = agreed(*(require_rank(x, "the past", 4).shape[2] for x in pasts))
    used = count_of(ctx, length, "past_sequence_length") if length else size
    presents = []
    for x, past in zip(new, pasts):
        past = widened(conformed(past, x.tensor.with_dim(2, size).shape, "the past"))
        parts = [build.slice_axis(past, 2, 0, used), x]
        if length:
            require_at_most(end := used + x.shape[2], size, "the cache is full")
            parts.append(build.slice_axis(past, 2, end, size - end))
        presents.append(build.concat(parts, 2))
    return presents, used


def _from_beams(x: Node, beams: Node, used: Dim, queries: Dim) -> Node:
    """In a step of beam search, each old position comes from the beam that `beams` names."""
    batch, heads, length, size = x.shape
    groups, width, room = require_rank(beams, "cache_indirection", 3).shape
    require_at_most(length, room, "cache_indirection is shorter than the cache")
    beams = build.reshape(
        build.slice_axis(beams, 2, 0, length), (agreed(batch, groups * width), length)
    )
    row, position = build.iota(batch, 0, 2), build.iota(length, 1, 2)
    first = build.mul(build.div(row, width), width)
    is_moved = all_of(build.less(position, used), build.equal(build.scalar(queries, DType.I64), 1))
    beam = build.where(is_moved, build.cast(beams, DType.I64), build.sub(row, first))
    source = build.add(first, checked_indices(beam, width))
    head = build.add(build.mul(build.unsqueeze(source, [1]), heads), build.iota(heads, 1, 3))
    rows = build.reshape(x, (batch * heads * length, size))
    return build.gather(rows, build.add(build.mul(head, length), position))


def _attend(
    ctx: Context, q: Node, keys: Node, values: Node, past: Dim, mask: Node | None, bias: Node | None
) -> tuple[Node, Node]:
    """The result with its heads joined, and the scores before the softmax."""
    shape = (*q.shape[:3], keys.shape[2])
    added = build.full((1, 1, 1, 1), 0, q.dtype)
    if mask:
        padding = ctx.attribute("mask_filter_value", -10000.0)
        added = build.where(_unpadded(ctx, mask, shape), added, padding)
    if ctx.attribute("unidirectional"):
        query, key = build.iota(shape[2], 2, 4), build.iota(shape[3], 3, 4)
        is_seen = build.less_or_equal(key, build.add(query, past))
        if shape[3] != past + shape[2]:  # the last query sees all keys, however many
            is_seen = any_of(is_seen, build.equal(query, shape[2] - 1))
        added = build.where(is_seen, added, _HIDDEN)
    if bias:
        added = build.add(score_bias(bias, shape), added)
    (q, scale), keys = with_scale(ctx, q), build.move_axis(keys, 2, 3)
    y = ops.Attention(scale, zero_nan=False)(q, keys, values, added)
    scores = build.add(build.mul(build.matmul(q, keys), scale), added)
    y = build.reshape(y, (*shape[:3], values.shape[3]))
    return joined_heads(y), build.reshape(scores, shape)


def _unpadded(ctx: Context, mask: Node, scores: Shape) -> Node:
    """Which keys count, as bools that broadcast to the scores."""
    batch, _, queries, keys = scores
    if require_rank(mask, "the mask", 1, 2, 3).rank == 1:
        return _between_ends(mask, batch, keys)
    if mask.rank == 3:
        return build.less(
            0, build.unsqueeze(conformed(mask, (batch, queries, keys), "the mask"), [1])
        )
    if ctx.op_type != "MultiHeadAttention" and mask.shape[1] != keys:  # one column hides nothing
        is_single = build.equal(build.scalar(mask.shape[1], DType.I64), 1)
        counts = build.broadcast_to(any_of(build.less(0, mask), is_single), (batch, keys))
    else:
        counts = build.less(0, conformed(mask, (batch, keys), "the mask"))
    return build.unsqueeze(counts, [1, 2])


def _between_ends(mask: Node, batch: Dim, keys: Dim) -> Node:
    """The mask has the end of each row's keys, then nothing, their starts, or offsets for a GPU."""
    (length,), key = mask.shape, build.iota(keys, 3, 4)
    misfit = (length - batch) * (length - 2 * batch) * (length - 3 * batch - 2)
    reason = "a mask of rank 1 must have batch, 2 * batch or 3 * batch + 2 elements"
    assume(misfit, Relation.EQUAL, 0, reason)
    mask = build.cast(mask, DType.I64)
    counts = build.less(key, build.along(build.slice_axis(mask, 0, 0, batch), 0, 4))
    if length == batch or dims.differ(length, 2 * batch):
        return counts
    starts = build.along(build.slice_axis(mask, 0, length - batch, batch), 0, 4)
    has_starts = build.equal(build.scalar(length, DType.I64), 2 * batch)
    return all_of(counts, build.less_or_equal(build.where(has_starts, starts, 0), key))
