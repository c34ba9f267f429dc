"""Attention with grouped heads, a key/value cache, and causal, windowed or given masks."""

from __future__ import annotations

import math

from satura.ir import build, ops
from satura.ir.conditions import Relation, assume
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, lengthened, with_extent
from satura.onnx_io.operators.idioms import all_of, repeated, require_rank
from satura.onnx_io.operators.norms import softmax_along
from satura.onnx_io.registry import converter


@converter("Attention")
def attention(ctx: Context) -> list[Node | None]:
    q = _by_head(ctx, ctx.input(0), "q_num_heads")
    keys, values = (_by_head(ctx, ctx.input(index), "kv_num_heads") for index in (1, 2))
    past_keys, past_values = ctx.optional(4), ctx.optional(5)
    require(bool(past_keys) == bool(past_values), "past_key and past_value go together")
    if past_keys and past_values:
        keys, values = build.concat([past_keys, keys], 2), build.concat([past_values, values], 2)

    keys = with_extent(keys, 0, q.shape[0])
    values = conformed(values, (*keys.shape[:3], values.shape[3]), "V")
    heads, shared = q.shape[1], keys.shape[1]
    reason = f"{heads} query heads cannot share {shared} key heads"
    require_at_most(1, shared, reason)
    assume(heads % shared, Relation.EQUAL, 0, reason)

    def for_each_head(x: Node) -> Node:
        return with_extent(repeated(x, 1, heads // shared), 1, heads)

    bias = _bias(ctx, q, keys.shape[2])
    y, stages = _attend(
        ctx,
        q,
        build.transpose(for_each_head(keys), (0, 1, 3, 2)),
        build.cast(for_each_head(values), q.dtype),
        bias,
    )
    if ctx.input(0).rank == 3:
        y = build.reshape(build.move_axis(y, 1, 2), (y.shape[0], y.shape[2], heads * y.shape[3]))
    mode = ctx.attribute("qk_matmul_output_mode")
    require(0 <= mode < len(stages), f"there is no qk_matmul_output_mode {mode}")
    return [y, keys, values, stages[mode]]


def _by_head(ctx: Context, x: Node, attribute: str) -> Node:
    """[batch, heads, positions, size]"""
    if require_rank(x, "each of Q, K and V", 3, 4).rank == 4:
        return x
    heads = ctx.attribute(attribute, 0)
    require(heads > 0, f"operands of rank 3 need {attribute}")
    return build.move_axis(build.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _attend(
    ctx: Context, q: Node, keys: Node, values: Node, bias: Node | None
) -> tuple[Node, list[Node]]:
    """The result, and the scores after each stage: product, cap, bias and softmax."""
    scale = ctx.attribute("scale")
    if scale is None:
        size = agreed(q.shape[3], keys.shape[2])
        if isinstance(size, int):
            scale = 1 / math.sqrt(max(size, 1))
        else:
            divisor = build.unary(UnaryFn.SQRT, build.scalar(size, q.dtype.arithmetic))
            q, scale = build.cast(build.div(widened(q), divisor), q.dtype), 1.0
    cap, precision = ctx.attribute("softcap"), ctx.dtype_attribute("softmax_precision", q.dtype)
    is_half = q.dtype is not q.dtype.arithmetic
    if is_half:  # scaling each side keeps the product from overflowing
        root = math.sqrt(abs(scale))
        product = build.matmul(build.mul(q, math.copysign(root, scale)), build.mul(keys, root))
    else:
        product = build.mul(build.matmul(q, keys), scale)
    capped = product
    if cap > 0:
        capped = build.mul(build.unary(UnaryFn.TANH, build.div(product, cap)), cap)
    biased = build.add(capped, bias) if bias else capped
    weights = build.cast(softmax_along(build.cast(biased, precision), 3), q.dtype)

    if is_half or cap > 0 or precision is not q.dtype or ctx.wants(3):
        y = build.matmul(weights, values)
    else:
        mask = bias or build.full((1, 1, 1, 1), 0, q.dtype)
        y = ops.Attention(scale, zero_nan=False)(q, keys, values, mask)
    if bias and _may_hide_every_key(ctx):
        sees_no_key = build.equal(build.reduce(Combine.GREATEST, bias, [3]), -math.inf)
        y, weights = build.where(sees_no_key, 0, y), build.where(sees_no_key, 0, weights)
    return y, [product, capped, biased, weights]


def _may_hide_every_key(ctx: Context) -> bool:
    """A causal mask alone always leaves a query the first key."""
    return bool(ctx.optional(3) or ctx.optional(6)) or ctx.attribute("left_window_size", -1) >= 0


def _bias(ctx: Context, q: Node, length: Dim) -> Node | None:
    """What is added to the scores, with -inf for each key that a query must not see."""
    mask, past_keys, valid = ctx.optional(3), ctx.optional(4), ctx.optional(6)
    key, query = build.iota(length, 3, 4), build.iota(q.shape[2], 2, 4)
    visible = []
    if past_keys:
        query = build.add(query, past_keys.shape[2])
    elif valid:
        query = build.add(query, build.sub(build.along(valid, 0, 4), q.shape[2]))
    if valid:
        visible.append(build.less(key, build.along(valid, 0, 4)))
    if ctx.attribute("is_causal"):
        visible.append(build.less_or_equal(key, query))
    if (left := ctx.attribute("left_window_size", -1)) >= 0:
        visible.append(build.less_or_equal(build.sub(query, key), left))
    if (right := ctx.attribute("right_window_size", -1)) >= 0:
        visible.append(build.less_or_equal(build.sub(key, query), right))

    bias = None
    if mask and mask.dtype is DType.BOOL:
        visible.append(_extended(mask, length, False))
    elif mask:
        bias = _extended(build.cast(mask, q.dtype), length, -math.inf)
    if not visible:
        return bias
    return build.where(all_of(*visible), bias or build.scalar(0, q.dtype), -math.inf)


def _extended(mask: Node, length: Dim, hidden: float) -> Node:
    """A mask that is shorter than the keys hides the rest of them."""
    mask = build.with_rank(mask, 4)
    require_at_most(mask.shape[3], length, f"the mask is longer than the {length} keys")
    return lengthened(mask, 3, length - mask.shape[3], hidden)
