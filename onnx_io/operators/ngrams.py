"""TfIdfVectorizer over integer tokens."""

from __future__ import annotations

import numpy as np

from satura.ir import build, dims, ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.idioms import all_of, fixed, one_of, require_rank, total
from satura.onnx_io.registry import converter

#: Every n-gram of the text is compared with every one of the pool, where a runtime would hash.
_LARGEST_POOL = 4096
#: Each skip takes a few nodes. Where more are allowed, the length of the text bounds them.
_MOST_SKIPS = 64


@converter(
    "TfIdfVectorizer",
    limits=f"Integer tokens; up to {_LARGEST_POOL} n-grams, which in mode IDF share no column",
)
def tf_idf_vectorizer(ctx: Context) -> Node:
    x = require_rank(ctx.input(0), "X", 1, 2)
    tokens = build.cast(build.with_rank(x, 2), DType.I64)
    pool, columns = np.array(ctx.attribute("pool_int64s", ())), ctx.attribute("ngram_indexes")
    if len(columns) > _LARGEST_POOL:
        raise Declined(f"its pool has more than {_LARGEST_POOL} n-grams")
    by_length = list(enumerate(np.split(pool, ctx.attribute("ngram_counts"))))[1:]
    require(all(len(part) % n == 0 for n, part in by_length), "ngram_counts does not fit the pool")
    counts = build.concat([_matches(ctx, tokens, part.reshape(-1, n)) for n, part in by_length], 1)
    fits = counts.shape[1] == len(columns) and min(columns, default=-1) >= 0
    require(fits, "ngram_indexes must give a column to each n-gram of the pool")

    mode = one_of(ctx, "mode", "TF", "IDF", "TFIDF")
    if mode == "IDF":
        if len(set(columns)) < len(columns):
            raise Declined("in mode IDF, several n-grams share a column")
        counts = build.minimum(counts, 1)
    if mode != "TF" and (weights := ctx.attribute("weights")):
        counts = build.mul(counts, build.constant(weights, DType.F32))
    blank = build.full((max(columns) + 1, tokens.shape[0]), 0, DType.F32)
    placed = ops.Scatter(Combine.SUM)(
        blank, build.constant(columns, DType.I64), build.transpose(counts, (1, 0))
    )
    y = build.transpose(placed, (1, 0))
    return y if x.rank == 2 else build.squeeze(y, [0])


def _matches(ctx: Context, tokens: Node, grams: Array) -> Node:
    """How often each of grams[count, length] occurs in each row, with any allowed skip."""
    (count, length), width = grams.shape, tokens.shape[1]
    found = [build.full((tokens.shape[0], count), 0, DType.F32)]
    if not ctx.attribute("min_gram_length") <= length <= ctx.attribute("max_gram_length"):
        return found[0]
    widest = 1 if length == 1 else ctx.attribute("max_skip_count") + 1
    if length > 1 and (isinstance(width, int) or widest > _MOST_SKIPS + 1):
        widest = min(widest, fixed(width) // (length - 1))
    for stride in range(1, widest + 1):
        starts = dims.maximum(width - stride * (length - 1), 0)
        same = [
            build.equal(
                build.unsqueeze(build.slice_axis(tokens, 1, place * stride, starts), [2]),
                build.constant(grams[:, place].copy(), DType.I64),
            )
            for place in range(length)
        ]
        found.append(build.reduce(Combine.SUM, build.cast(all_of(*same), DType.F32), [1], False))
    return total(found)
