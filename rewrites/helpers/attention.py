"""Builds attention and its masks. `keep` is false where a score is hidden by a Where."""

from __future__ import annotations

from satura.ir import dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.rewrites.helpers.registry import Context, helper
from satura.rewrites.helpers.values import all_ones, scalar


@helper("attention", context=True)
def attention(
    context: Context,
    q: Node,
    keys: Node,
    values: Node,
    mask: Node,
    keep: Node,
    scale: float,
    zero_nan: bool,
) -> Node:
    if _is_idle(context, keep):
        return ops.Attention(scale, zero_nan)(q, keys, values, mask)
    return ops.MaskedAttention(scale, zero_nan)(q, keys, values, mask, keep)


@helper("keep-all")
def keep_all(like: Node) -> Node:
    return ops.Fill(1.0, DType.BOOL, (1,) * like.rank)()


@helper("kept", context=True)
def kept(context: Context, keep: Node, x: Node) -> Node:
    return x if _is_idle(context, keep) else ops.Where()(keep, x, scalar(0.0, x))


@helper("keep-both", context=True)
def keep_both(context: Context, a: Node, b: Node) -> Node:
    if _is_idle(context, a):
        return b
    return a if _is_idle(context, b) else ops.Binary(ops.BinaryFn.AND)(a, b)


def _is_idle(context: Context, keep: Node) -> bool:
    return dims.product(keep.shape) == 1 and all_ones(context, keep)
