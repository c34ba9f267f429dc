"""Non-maximum suppression, which looks only at as many boxes as it takes to keep enough.

Nothing is sorted. The scores are in blocks whose greatest are noted, so finding the next best box
reads those and one block. That box is then compared with all that are kept, a vector at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from satura.ir import ops
from satura.ir.dims import Dim, ceil_div, round_up
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten, minimum
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.sort_keys import sort_key
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    across_lanes,
    below,
    first_lane,
    lanes_below,
    literal,
    vectors,
)

#: The key of a box that is not eligible, or has had its turn.
_GONE, _GREATEST = map(int, DType.I32.limits)
#: Cycles per vector of scores, and per box that is looked at. Data decides how many of those there
#: are, so it is a guess.
_SCORE_CYCLES, _BOX_CYCLES, _USUAL_BOXES = 4, 200, 50


def _build(b: KernelBuilder, node: Node, op: ops.Suppress, epilogue: Epilogue) -> None:
    boxes, scores, _, limit = node.inputs
    out, length = epilogue.destination.buffer, scores.shape[2]
    size = round_up(math.isqrt(b.typical(length)) + 1, b.lanes)
    blocks = b.derive("blocks", ceil_div(length, size))
    each = _row_cycles(b.target, b.typical.type(scores.tensor))
    with parallel_items(b, node.shape[:2], each, scores.tensor.elements) as row:
        keys = b.scratch("keys", DType.I32, (blocks, size))
        tops = b.scratch("tops", DType.I32, (blocks,))
        kept = b.scratch("kept", DType.F32, (5, op.most))
        start, eligible = flatten((*row, Index()), node.shape), _fill(b, node, row, keys, tops)
        for i, mask, _ in vectors(b, op.most, b.lanes):
            b.write(out, start + i, literal(-1, DType.I64, b.lanes), mask)
        count = b.local("count", literal(0, DType.I64))[0]
        with (
            b.loop("turn", b.index(eligible, 0, length)),
            b.when(ex.less(count, ex.count(op.most))),
        ):
            best = minimum(_take_best(b, keys, tops), length - 1)
            reader, place = Reader(b, 1), b.index(count, 0, op.most - 1, "place")
            box = [reader.value(boxes, (row[0], best, Index.of(i))) for i in range(4)]
            box.append(b.let(ex.mul(ex.sub(box[2], box[0]), ex.sub(box[3], box[1]))))
            with b.when(_is_clear(b, box, kept, place, reader.value(limit, ()))):
                for field, value in enumerate(box):
                    b.write(kept, field * Index.of(op.most) + place, value)
                b.write(out, start + place, ex.position(best))
                b.assign(count, ex.add(count, 1))


def _fill(b: KernelBuilder, node: Node, row: Coordinates, keys: Buffer, tops: Buffer) -> Expr:
    """Gives how many boxes are eligible."""
    (_, scores, eligible, _), (blocks, size) = node.inputs, keys.extents
    count = b.local("eligible", literal(0, DType.I32, b.lanes))[0]
    with b.loop("block", blocks) as block:
        for i, _, _ in vectors(b, size, b.lanes):
            at = block * size + i
            mask = lanes_below(b, at, scores.shape[2], b.lanes)
            reader = Reader(b, b.lanes, mask)
            counts = reader.value(eligible, (*row, at))
            counts = b.let(ex.apply(Fn.AND, counts, mask) if mask else counts)
            key = sort_key(b, reader.value(scores, (*row, at)))
            b.write(keys, at, ex.select(counts, key, _GONE))
            b.assign(count, ex.add(count, ex.convert(counts, DType.I32)))
        b.write(tops, block, first_lane(_greatest(b, keys, block * size, size)))
    return ex.convert(first_lane(across_lanes(b, Combine.SUM, count)), DType.I64)


def _take_best(b: KernelBuilder, keys: Buffer, tops: Buffer) -> Index:
    blocks, size = keys.extents
    top = _greatest(b, tops, Index(), blocks)
    block = _first(b, tops, Index(), blocks, top)
    best = block * size + _first(b, keys, block * size, size, top)
    b.write(keys, best, literal(_GONE, DType.I32))
    b.write(tops, block, first_lane(_greatest(b, keys, block * size, size)))
    return best


def _read(b: KernelBuilder, keys: Buffer, start: Index, count: Dim) -> Iterator[tuple[Index, Expr]]:
    for i, mask, _ in vectors(b, count, b.lanes):
        key = ex.read(keys, start + i, b.lanes, mask)
        yield i, ex.select(mask, key, _GONE) if mask else key


def _greatest(b: KernelBuilder, keys: Buffer, start: Index, count: Dim) -> Expr:
    top = b.local("top", literal(_GONE, DType.I32, b.lanes))[0]
    for _, key in _read(b, keys, start, count):
        b.assign(top, ex.larger(top, key))
    return across_lanes(b, ex.larger, top)


def _first(b: KernelBuilder, keys: Buffer, start: Index, count: Dim, wanted: Expr) -> Index:
    """Where a key is that is known to be there."""
    first = b.local("first", literal(_GREATEST, DType.I32, b.lanes))[0]
    for i, key in _read(b, keys, start, count):
        place = ex.position(minimum(i, _GREATEST), b.lanes, DType.I32)
        b.assign(first, ex.smaller(first, ex.select(ex.equal(key, wanted), place, _GREATEST)))
    found = ex.convert(first_lane(across_lanes(b, ex.smaller, first)), DType.I64)
    return b.index(found, 0, count - 1)


def _is_clear(b: KernelBuilder, box: list[Expr], kept: Buffer, count: Index, limit: Expr) -> Expr:
    """Whether a box overlaps none of the first `count` too much. Its fifth number is its area."""
    own = [b.let(ex.splat(x, b.lanes)) for x in (*box, limit)]
    clashes = b.local("clashes", literal(0, DType.I32, b.lanes))[0]
    with b.loop("v", (count + b.lanes - 1) // b.lanes) as step:
        i = step * b.lanes + Index.lane(b.lanes)
        mask = b.let(below(i, count, b.lanes))
        other = [ex.read(kept, Index.of(kept.extents[1]) * n + i, b.lanes, mask) for n in range(5)]
        sides = (
            ex.sub(ex.smaller(own[axis + 2], other[axis + 2]), ex.larger(own[axis], other[axis]))
            for axis in range(2)
        )
        shared = b.let(ex.mul(*(ex.larger(side, 0) for side in sides)))
        overlap = ex.div(shared, ex.sub(ex.add(own[4], other[4]), shared))
        clash = ex.apply(Fn.AND, mask, ex.less(own[5], overlap))
        b.assign(clashes, ex.select(clash, 1, clashes))
    return ex.equal(first_lane(across_lanes(b, ex.larger, clashes)), 0)


def _row_cycles(target: Target, scores: TensorType) -> float:
    length = scores.extents[2]
    return 1 + _SCORE_CYCLES * length / lanes_of(target) + _BOX_CYCLES * min(length, _USUAL_BOXES)


def _microseconds(target: Target, work: Workload[ops.Suppress]) -> float:
    rows = math.prod(work.result.extents[:2])
    return parallel_microseconds(target, rows * _row_cycles(target, work.operands[1]), rows)


SUPPRESS = KernelRecord(
    operators=(ops.Suppress,),
    schedule=_build,
    microseconds=_microseconds,
    streams_weights=False,
    takes_epilogue=False,
)
