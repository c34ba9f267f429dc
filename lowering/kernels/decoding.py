"""Attention for a few queries, as in a step of generation: keys and values are read in place.

Packing them would take longer than the products themselves, which wait for the cache.
"""

from __future__ import annotations

import math

from satura.ir import dims
from satura.ir.dims import ceil_div, round_up
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, minimum
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.target import Target
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.scores import Operands
from satura.lowering.scheduling.streams import Reader, contiguous_axis
from satura.lowering.scheduling.tasks import parallel_items
from satura.lowering.scheduling.vectors import (
    Coordinates,
    lane_sums,
    lanes_below,
    literal,
    masked_vectors,
    vectors,
)

#: With more queries than this, packing a head once is quicker than reading it for each.
MOST_QUERIES = 3
#: To read a vector of a key or a value from the cache, and to multiply it.
_CYCLES_PER_VECTOR = 1.5
#: To sum across the lanes, and for the softmax.
_CYCLES_PER_KEY = 3
#: Vectors of the result that stay in registers.
_MOST_VECTORS = 8


def cycles_per_query(target: Target, depth: int, length: int, features: int) -> float:
    vectors = sum(math.ceil(n / lanes_of(target)) for n in (depth, features))
    return 100 + length * (_CYCLES_PER_VECTOR * vectors + _CYCLES_PER_KEY)


def attend_in_place(b: KernelBuilder, x: Operands, epilogue: Epilogue) -> None:
    *rows, depth = x.q.shape
    sizes = map(b.typical, (depth, *x.values.shape[-2:]))
    with parallel_items(
        b, rows, cycles_per_query(b.target, *sizes), dims.product(rows) * x.length
    ) as query:
        q = b.scratch("query", x.q.dtype, (round_up(depth, b.lanes),))
        scores = b.scratch("scores", x.q.dtype, (round_up(x.length, b.lanes),))
        with masked_vectors(b, depth, b.lanes) as (at, mask):
            b.write(q, at, x.scaled_query(Reader(b, b.lanes, mask).value(x.q, (*query, at))))
        is_by_key = contiguous_axis(b, x.keys) == x.keys.rank - 1
        (_score_across if is_by_key else _score_along)(b, x, query[:-1], q, scores)
        shift = x.mask_scores(b, query, scores, Index())
        factor = b.let(ex.splat(x.weigh(b, scores, Index(), shift), b.lanes))
        _sum_values(b, x, query, scores, factor, epilogue)


def _score_along(
    b: KernelBuilder, x: Operands, head: Coordinates, q: Buffer, scores: Buffer
) -> None:
    """The lanes run along one key, and those of a vector of keys are then summed together."""
    lanes, lane = b.lanes, Index.lane(b.lanes)
    partial = b.scratch("partial", q.dtype, (lanes, lanes))
    with b.loop("v", ceil_div(x.length, lanes)) as group:
        with b.loop("key", lanes) as i:
            key = minimum(group * lanes + i, x.length - 1)
            total = b.local("dot", literal(0, q.dtype, lanes))[0]
            for at, mask, _ in vectors(b, x.q.shape[-1], lanes, _MOST_VECTORS):
                value = Reader(b, lanes, mask).value(x.keys, (*head, at, key))
                summed = ex.fma(ex.read(q, at, lanes), value, total)
                b.assign(total, ex.select(mask, summed, total) if mask else summed)
            b.write(partial, i * lanes + lane, total)
        rows = [b.let(ex.read(partial, row * lanes + lane, lanes)) for row in range(lanes)]
        b.write(scores, group * lanes + lane, lane_sums(b, rows))


def _score_across(
    b: KernelBuilder, x: Operands, head: Coordinates, q: Buffer, scores: Buffer
) -> None:
    """Each lane has a key of its own."""
    with masked_vectors(b, x.length, b.lanes) as (key, mask):
        total = b.local("dot", literal(0, q.dtype, b.lanes))[0]
        with b.loop("i", x.q.shape[-1]) as i:
            value = Reader(b, b.lanes, mask).value(x.keys, (*head, i, key))
            b.assign(total, ex.fma(ex.read(q, i, b.lanes), value, total))
        b.write(scores, key, total)


def _sum_values(
    b: KernelBuilder,
    x: Operands,
    query: Coordinates,
    weights: Buffer,
    factor: Expr,
    epilogue: Epilogue,
) -> None:
    lanes, features = b.lanes, x.values.shape[-1]
    needed = math.ceil(b.typical(features) / lanes)
    count = math.ceil(needed / math.ceil(needed / _MOST_VECTORS))
    with b.loop("part", ceil_div(features, count * lanes)) as part:
        sums = b.local("acc", literal(0, weights.dtype, lanes), count)
        with b.loop("key", x.length) as key:
            weight = b.let(ex.read(weights, key, lanes))
            with b.unroll("j", count) as j:
                at = (part * count + j) * lanes + Index.lane(lanes)
                reader = Reader(b, lanes, lanes_below(b, at, features, lanes))
                value = reader.value(x.values, (*query[:-1], key, at))
                b.assign(sums[j], ex.fma(weight, value, sums[j]))
        with b.unroll("j", count) as j:
            at = (part * count + j) * lanes + Index.lane(lanes)
            epilogue.put((*query, at), ex.mul(sums[j], factor), lanes_below(b, at, features, lanes))
