"""GroupQueryAttention: a decoder's attention with its rotary embedding and its cache."""

from __future__ import annotations

import math
from dataclasses import dataclass

from satura.ir import build, ops
from satura.ir.dims import Dim, maximum
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, count_of, lengthened, listed, with_extent
from satura.onnx_io.operators.idioms import all_of, between, checked_indices, require_rank
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.operators.microsoft.caches import Storage, appended, resident, shifted
from satura.onnx_io.operators.microsoft.heads import (
    head_count,
    joined_heads,
    score_bias,
    split_heads,
    with_scale,
)
from satura.onnx_io.operators.microsoft.rotary import rotated
from satura.onnx_io.operators.positions import flattened
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature

_SIGNATURE = Signature(
    "query:T key:T? value:T? past_key? past_value? seqlens_k:i32 total_sequence_length:i32 "
    "cos_cache:T? sin_cache:T? position_ids:i64? attention_bias:T? head_sink:T? "
    "k_scale:f32? v_scale:f32? q_norm_weight:T? k_norm_weight:T? query_seqlens:i32?",
    4,
    {
        **dict.fromkeys(("num_heads", "kv_num_heads", "causal", "local_window_size"), int),
        **dict.fromkeys(("do_rotary", "rotary_interleaved", "smooth_softmax", "qk_output"), int),
        **dict.fromkeys(("sliding_window_cache", "kv_cache_bit_width"), int),
        **dict.fromkeys(("scale", "softcap", "qk_norm_epsilon"), float),
        **dict.fromkeys(("q_norm_epsilon", "k_norm_epsilon"), float),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), str),
    },
)


@dataclass(frozen=True)
class _Step:
    """Where the queries stand. Each tensor is int64[batch, 1]."""

    queries: Dim
    #: No row has more tokens than this, the new ones included.
    total: Dim
    #: The position of a row's first query, and the one after its last that is not padding.
    start: Node
    end: Node


@converter(
    "GroupQueryAttention",
    domain=DOMAIN,
    limits="No float8 cache; `sliding_window_cache` not with an attention bias or `qk_output`",
    signature=_SIGNATURE,
)
def group_query_attention(ctx: Context) -> list[Node | None]:
    q, k, v = _operands(ctx)
    pasts = list(filter(None, (ctx.optional(3), ctx.optional(4))))
    require(len(pasts) != 1, "past_key and past_value go together")
    room = agreed(*(require_rank(x, "the past", 4).shape[2] for x in pasts)) if pasts else 0
    step = _step(ctx, q, k.shape[1], room)
    q, k = _embedded(ctx, q, step, "q", 14), _embedded(ctx, k, step, "k", 15)

    presents, seen = [], []
    for x, letter, index in (k, "k", 0), (v, "v", 1):
        storage = Storage.of(ctx, letter, ctx.optional(12 + index), k.shape[2], k.shape[3])
        present, held, first = _cached(ctx, step, storage.stored(x), ctx.optional(3 + index))
        presents.append(present)
        seen.append(storage.loaded(held))
    keys, values = seen
    visible = _visible(ctx, step, first, keys.shape[2])
    y, scores = _attend(ctx, build.move_axis(q, 2, 1), keys, values, visible)
    dtype = ctx.input(0).dtype
    return [build.cast(joined_heads(y), dtype), *presents, scores and build.cast(scores, dtype)]


def _operands(ctx: Context) -> list[Node]:
    """Queries, keys and values as [batch, positions, heads, size]."""
    heads, shared = head_count(ctx, "num_heads"), head_count(ctx, "kv_num_heads")
    require(heads % shared == 0, f"{heads} query heads cannot share {shared} key heads")
    query, key = widened(require_rank(ctx.input(0), "the query", 3)), ctx.optional(1)
    require(bool(key) == bool(ctx.optional(2)), "key and value go together")
    if key is None:
        size = split_heads(query, heads + 2 * shared).shape[3]
        query = with_extent(query, 2, (heads + 2 * shared) * size)
        parts = build.split(query, 2, (n * size for n in (heads, shared, shared)))
        return [split_heads(x, n) for x, n in zip(parts, (heads, shared, shared))]
    q = split_heads(query, heads)
    # A layer that reads the cache of another adds nothing to it.
    length = 0 if require_rank(key, "the key", 3).shape[1] == 0 else q.shape[1]
    shape = (q.shape[0], length, shared * q.shape[3])
    new = (conformed(x, shape, "key and value") for x in (key, ctx.input(2)))
    return [q, *(split_heads(widened(x), shared) for x in new)]


def _step(ctx: Context, q: Node, added: Dim, room: Dim) -> _Step:
    """Lengths that do not fit the cache are an error at run time."""
    batch, queries = q.shape[:2]
    total = count_of(ctx, ctx.input(6), "total_sequence_length")
    if room == 0:
        total = agreed(added, total)

    def by_row(x: Node, role: str) -> Node:
        return build.cast(build.reshape(listed(x, batch, f"of {role}"), (batch, 1)), DType.I64)

    last, fits = by_row(ctx.input(5), "seqlens_k"), []
    count = most = build.minimum(build.add(last, 1), queries)
    is_sliding = ctx.attribute("sliding_window_cache")
    if not is_sliding:
        require_at_most(added, total, "total_sequence_length is less than the number of new keys")
    if given := ctx.optional(16):
        count = by_row(given, "query_seqlens")
        fits.append(between(count, 0, most))
        if not is_sliding:
            fits.append(build.less(build.sub(last, count), room))
    elif not is_sliding:
        require_at_most(
            total, room + added, "total_sequence_length exceeds the past and the new keys"
        )
    end = build.add(checked_indices(last, total, *fits), 1)
    return _Step(queries, total, build.sub(end, count), end)


def _embedded(ctx: Context, x: Node, step: _Step, letter: str, norm_index: int) -> Node:
    """Queries or keys after their norm and their rotation."""
    if weight := ctx.optional(norm_index):
        epsilon = ctx.attribute(f"{letter}_norm_epsilon", ctx.attribute("qk_norm_epsilon", 1e-6))
        weight = widened(conformed(weight, x.shape[3:], f"{letter}_norm_weight"))
        x = build.apply(ops.RMSNorm(3, epsilon), x, build.with_rank(weight, 4))
    if ctx.attribute("do_rotary") != 1 or x.shape[1] == 0:
        return x
    cos, sin = ctx.optional(7), ctx.optional(8)
    require(cos and sin, "do_rotary needs cos_cache and sin_cache")
    assert cos and sin
    return rotated(x, _positions(ctx, step), cos, sin, ctx.attribute("rotary_interleaved") == 1)


def _positions(ctx: Context, step: _Step) -> Node:
    offsets, ids = build.iota(step.queries, 1, 2), ctx.optional(9)
    if ids is None:
        positions = build.add(step.start, offsets)
        # The padding of a chunk may reach beyond the tables.
        return build.minimum(positions, step.total - 1) if ctx.optional(16) else positions
    ids = with_extent(require_rank(ids, "position_ids", 2), 0, step.start.shape[0])
    require_at_most(step.queries, ids.shape[1], "position_ids is shorter than the query")
    # Longer rows are read as if they had the query's length.
    shape = ids.shape[0], step.queries
    ids = build.reshape(build.slice_axis(flattened(ids), 0, 0, shape[0] * shape[1]), shape)
    if ctx.optional(16):
        return ids
    # A prompt counts on from the very first id, in all its rows.
    first = build.slice_axis(build.slice_axis(ids, 0, 0, 1), 1, 0, 1)
    is_prompt = build.equal(build.scalar(step.queries, DType.I64), step.total)
    return build.where(is_prompt, build.add(first, offsets), ids)


def _cached(ctx: Context, step: _Step, new: Node, past: Node | None) -> tuple[Node, Node, Node]:
    """The present cache, what the queries choose from, and the position at which that starts."""
    batch, added, heads, size = new.shape
    origin = build.full((1, 1), 0, DType.I64)
    if past:
        require(past.dtype is new.dtype, f"the past must be {new.dtype}, not {past.dtype}")
        past = conformed(past, (batch, heads, past.shape[2], size), "the past")
    if past is None or past.shape[2] == 0:
        return build.move_axis(new, 2, 1), build.move_axis(new, 2, 1), origin
    room, kept = past.shape[2], step.start if added != 0 else step.end
    count = build.sub(step.end, step.start) if ctx.optional(16) else added
    if not ctx.attribute("sliding_window_cache"):
        # The places follow from `total` and not from this cache, so that all layers share them.
        used = appended(ctx, past, new, kept, count, step.total)
        present = lengthened(used, 2, maximum(room, step.total) - step.total)
        return present, build.slice_axis(present, 2, 0, step.total), origin

    if ctx.optional(10) or ctx.wants(3):
        raise Declined("its sliding cache comes with an attention bias or with qk_output")
    window = ctx.attribute("local_window_size", -1)
    require(window > 0, "sliding_window_cache needs a local_window_size")
    require_at_most(window, room, "the cache is shorter than local_window_size")
    old = resident(kept, window, room)
    both, first = appended(ctx, past, new, old, count, room + added), build.sub(kept, old)
    dropped = build.sub(build.sub(step.end, resident(step.end, window, room)), first)
    return shifted(both, dropped, room), both, first


def _visible(ctx: Context, step: _Step, first: Node, keys: Dim) -> Node:
    """[batch, 1, queries or 1, keys]"""
    start, end, first = (build.unsqueeze(x, [2, 3]) for x in (step.start, step.end, first))
    query = build.add(start, build.iota(step.queries, 2, 4))
    key = build.add(first, build.iota(keys, 3, 4))
    if ctx.attribute("causal", 1):
        end = build.minimum(end, build.add(query, 1))
    if (window := ctx.attribute("local_window_size", -1)) < 0:
        return build.less(key, end)
    require(ctx.attribute("causal", 1), "local_window_size needs causal attention")
    return all_of(build.less(key, end), build.less(build.sub(query, window), key))


def _attend(
    ctx: Context, q: Node, keys: Node, values: Node, visible: Node
) -> tuple[Node, Node | None]:
    """The result by head, and the scores or the weights if the node gives them."""
    (batch, heads, queries, _), (_, shared, length, _) = q.shape, keys.shape
    shape, given = (batch, heads, queries, length), ctx.optional(10)
    bias = score_bias(given, shape) if given else build.scalar(0, q.dtype)
    mask = build.where(visible, bias, -math.inf)
    if sink := _sink(ctx, q):
        # It is the score of one more key, whose value is zero. At the front it leaves the keys
        # that a causal mask hides at the end, where the kernel skips them.
        rows = build.common_shape(mask.shape[:3], sink.shape[:3])
        parts = (build.broadcast_to(x, (*rows, x.shape[3])) for x in (sink, mask))
        mask = build.concat(list(parts), 3)
        keys, values = (build.pad(x, (0, 0, 1, 0), (0, 0, 0, 0)) for x in (keys, values))

    def grouped(x: Node) -> Node:
        """Broadcasting then repeats each key head for the queries that share it."""
        if x.shape[1] == 1:
            return build.unsqueeze(x, [2])
        x = build.broadcast_to(x, x.tensor.with_dim(1, heads).shape)
        return build.reshape(x, (x.shape[0], shared, heads // shared, *x.shape[2:]))

    def by_head(x: Node) -> Node:
        return build.reshape(x, (batch, heads, *x.shape[3:]))

    (q, scale), mask, cap = with_scale(ctx, grouped(q)), grouped(mask), ctx.attribute("softcap", 0)
    keys, values = build.move_axis(build.unsqueeze(keys, [2]), 3, 4), build.unsqueeze(values, [2])
    scores = build.mul(build.matmul(q, keys), scale / cap if cap > 0 else scale)
    if cap > 0:
        scores = build.mul(build.unary(UnaryFn.TANH, scores), cap)
    scores = build.add(scores, mask)
    weights = ops.Softmax(4)(scores)
    if cap > 0 or ctx.wants(3):
        y = build.matmul(weights, values)
    else:
        y = ops.Attention(scale, zero_nan=False)(q, keys, values, mask)
    if not sink and (given or ctx.attribute("local_window_size", -1) >= 0):
        sees_no_key = build.equal(build.reduce(Combine.GREATEST, mask, [4]), -math.inf)
        y = build.where(sees_no_key, 0, y)
    if not ctx.wants(3):
        return by_head(y), None
    require((stage := ctx.attribute("qk_output")) in (1, 2), "its fourth output needs qk_output")
    shown = build.slice_axis(
        by_head(scores if stage == 1 else weights), 3, 1 if sink else 0, length
    )
    return by_head(y), build.where(visible, shown, 0)


def _sink(ctx: Context, q: Node) -> Node | None:
    """A further score in each softmax, by head."""
    if sink := ctx.optional(11):
        return build.along(widened(conformed(sink, q.shape[1:2], "head_sink")), 1, 4)
    return build.full((1, 1, 1, 1), 0, q.dtype) if ctx.attribute("smooth_softmax") == 1 else None
