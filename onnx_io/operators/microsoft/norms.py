"""Normalizations, alone or after a residual sum or the lookup of embeddings."""

from __future__ import annotations

from collections.abc import Callable

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, with_extent
from satura.onnx_io.operators.idioms import checked_indices, require_rank, total
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.operators.microsoft.quantization import Encoding
from satura.onnx_io.operators.norms import NORM_ATTRIBUTES, rms_normalization, statistics
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature

_EPSILON = 1e-12


@converter("SimplifiedLayerNormalization", signature=Signature("X:T scale:V", 2, NORM_ATTRIBUTES))
def simplified_layer_normalization(ctx: Context) -> list[Node]:
    axis, epsilon = ctx.attribute("axis", -1), ctx.attribute("epsilon", 1e-5)
    _, inverse = statistics(ctx.input(0), axis, epsilon, centred=False)
    stash = ctx.dtype_attribute("stash_type", DType.F32)
    return [rms_normalization(ctx), build.cast(inverse, stash)]


@converter(
    "SkipLayerNormalization",
    domain=DOMAIN,
    signature=Signature("input:T skip:T gamma:T beta:T? bias:T?", 4, {"epsilon": float}),
)
@converter(
    "SkipSimplifiedLayerNormalization",
    domain=DOMAIN,
    signature=Signature("input:T skip:T gamma:T bias:T?", 4, {"epsilon": float}),
)
def skip_layer_normalization(ctx: Context) -> list[Node]:
    centred, dtype = ctx.op_type == "SkipLayerNormalization", ctx.input(0).dtype
    x, gamma = require_rank(ctx.input(0), "the input", 2, 3), require_rank(ctx.input(2), "gamma", 1)
    x = widened(with_extent(x, -1, gamma.shape[0]))
    skip = build.with_rank(require_rank(ctx.input(1), "skip", 2, 3), 3)
    skip = widened(conformed(skip, (skip.shape[0], *x.shape[-2:]), "skip"))
    # The bias comes first, where it can join the product that made the input.
    if bias := ctx.optional(4 if centred else 3):
        x = build.add(x, _per_feature(bias, x, "the bias"))
    skip = build.broadcast_to(skip, x.shape) if x.rank == 3 else build.reshape(skip, x.shape)
    x, epsilon = build.add(x, skip), ctx.attribute("epsilon", _EPSILON)
    if centred:
        y = _layer_norm(x, gamma, ctx.optional(3), epsilon)
    else:
        y = build.apply(ops.RMSNorm(x.rank - 1, epsilon), x, _per_feature(gamma, x, "gamma"))
    saved = (build.cast(value, DType.F32) for value in statistics(x, -1, epsilon, centred))
    return [build.cast(y, dtype), *saved, build.cast(x, dtype)]


@converter(
    "EmbedLayerNormalization",
    domain=DOMAIN,
    signature=Signature(
        "input_ids:i32 segment_ids:i32? word_embedding:T position_embedding:T "
        "segment_embedding:T? gamma:T beta:T mask:i32? position_ids:i32?",
        3,
        {"epsilon": float, "mask_index_type": int},
    ),
)
def embed_layer_normalization(ctx: Context) -> list[Node]:
    y, counts, x = _embedded(ctx, lambda _, values: widened(values), ctx.optional(8))
    return [build.cast(y, ctx.input(2).dtype), counts, build.cast(x, ctx.input(2).dtype)]


@converter(
    "QEmbedLayerNormalization",
    domain=DOMAIN,
    signature=Signature(
        "input_ids:i32 segment_ids:i32? word_embedding position_embedding segment_embedding? "
        "gamma beta mask:i32? word_scale position_scale segment_scale? gamma_scale beta_scale "
        "word_zero_point position_zero_point segment_zero_point? gamma_zero_point beta_zero_point",
        2,
        {"epsilon": float},
    ),
)
def quantized_embed_layer_normalization(ctx: Context) -> list[Node]:
    def decoded(index: int, values: Node) -> Node:
        encoding = Encoding.of(ctx.input(index + 6), ctx.input(index + 11), values.dtype)
        return encoding.decoded(ctx, values)

    return _embedded(ctx, decoded, None)[:2]


def _embedded(
    ctx: Context, decoded: Callable[[int, Node], Node], positions: Node | None
) -> list[Node]:
    """The norm, the length of each row, and the sum that was normalized.

    `decoded` makes floats of values from the input of some index, so a table stays as it is.
    """
    ids, words = require_rank(ctx.input(0), "input_ids", 2), ctx.input(2)
    (batch, length), width = ids.shape, require_rank(words, "word_embedding", 2).shape[1]

    def table(index: int) -> Node:
        return with_extent(require_rank(ctx.input(index), "each embedding", 2), 1, width)

    def rows(index: int, indices: Node) -> Node:
        return decoded(
            index, build.gather(table(index), checked_indices(indices, table(index).shape[0]))
        )

    if positions:
        positions = with_extent(require_rank(positions, "position_ids", 2), 1, length)
        places = rows(3, build.broadcast_to(positions, ids.shape))
    else:
        require_at_most(length, table(3).shape[0], "there are more tokens than position embeddings")
        places = decoded(3, build.slice_axis(table(3), 0, 0, length))
    terms = [rows(2, ids), places]
    segments = ctx.optional(1)
    require(bool(segments) == bool(ctx.optional(4)), "segment_ids and its embedding go together")
    if segments:
        terms.append(rows(4, conformed(segments, ids.shape, "segment_ids")))
    x = with_extent(total(terms), 2, agreed(width, require_rank(ctx.input(5), "gamma", 1).shape[0]))
    gamma, beta = (decoded(index, ctx.input(index)) for index in (5, 6))
    y = _layer_norm(x, gamma, beta, ctx.attribute("epsilon", _EPSILON))

    counts = build.full((batch,), 0, DType.I32)
    if mask := ctx.optional(7):
        ones = build.cast(build.equal(conformed(mask, ids.shape, "the mask"), 1), DType.I32)
        counts = build.reduce(Combine.SUM, ones, [1], keepdims=False)
    return [y, counts, x]


def _per_feature(operand: Node, x: Node, role: str) -> Node:
    return build.with_rank(widened(conformed(operand, x.shape[-1:], role)), x.rank)


def _layer_norm(x: Node, gamma: Node, beta: Node | None, epsilon: float) -> Node:
    scale = _per_feature(gamma, x, "gamma")
    bias = _per_feature(beta, x, "beta") if beta else ops.Fill(0.0, x.dtype, scale.shape)()
    return build.apply(ops.LayerNorm(x.rank - 1, epsilon), x, scale, bias)
