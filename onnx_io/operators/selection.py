"""Operators whose result has a size that depends on data.

Each computes its count as a tensor, and that defines a symbol.
"""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.bodies import Iteration, repeat
from satura.onnx_io.operators.extents import conformed, lengthened
from satura.onnx_io.operators.idioms import all_of, any_of, negated, padded_axis, require_rank
from satura.onnx_io.operators.positions import as_rows, flattened, scatter_flat
from satura.onnx_io.registry import converter

#: A larger limit on the boxes that NonMaxSuppression keeps is no limit, and would overflow a size.
_MOST_BOXES = 2**31 - 1


def _true_positions(ctx: Context, mask: Node) -> Node:
    """The flat positions at which `mask` holds, ascending."""
    ones = build.cast(flattened(mask), DType.I64)
    count = ctx.size(build.reduce(Combine.SUM, ones, [0]))
    # Each kept position goes to its rank, counted from 1; the others all land on slot 0.
    slots = build.mul(build.apply(ops.Cumulative(Combine.SUM, 0), ones), ones)
    blank = build.full((count + 1,), 0, DType.I64)
    packed = scatter_flat(Combine.LAST, blank, slots, build.iota(ones.shape[0]))
    return build.slice_axis(packed, 0, 1, count)


def _coordinates(positions: Node, shape: dims.Shape) -> list[Node]:
    """Flat positions as one coordinate per axis."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(build.binary(BinaryFn.REM, positions, size))
        positions = build.div(positions, size)
    return [positions, *reversed(coordinates)]


@converter("NonZero")
def non_zero(ctx: Context) -> Node:
    x = ctx.input(0)
    positions = _true_positions(ctx, x if x.dtype is DType.BOOL else negated(build.equal(x, 0)))
    if x.rank == 0:
        return build.full((0, positions.shape[0]), 0, DType.I64)
    return build.stack(_coordinates(positions, x.shape), 0)


@converter("Compress")
def compress(ctx: Context) -> Node:
    x, axis = ctx.input(0), ctx.attribute("axis")
    if axis is None:
        x, axis = flattened(x), 0
    condition = require_rank(ctx.input(1), "condition", 1)
    shared = dims.minimum(condition.shape[0], x.shape[build.axis_of(axis, x.rank)])
    return build.gather(x, _true_positions(ctx, build.slice_axis(condition, 0, 0, shared)), axis)


@converter("Unique")
def unique(ctx: Context) -> list[Node]:
    x, axis = ctx.input(0), ctx.attribute("axis")
    if axis is None:
        x, axis = flattened(x), 0
    rows = as_rows(build.move_axis(x, axis, 0), 1)
    size = rows.shape[0]
    if size == 0:
        return [x, *[build.full([0], 0, DType.I64)] * 3]

    order = _lexical_order(rows)
    is_first = any_of(build.equal(build.iota(size), 0), _changes(build.gather(rows, order)))
    starts = _true_positions(ctx, is_first)
    groups = build.apply(ops.Cumulative(Combine.SUM, 0), build.cast(is_first, DType.I64))
    ends = build.slice_axis(lengthened(starts, 0, 1, size), 0, 1, starts.shape[0])

    # The sort is stable, so a group starts with its earliest member.
    firsts, counts = build.gather(order, starts), build.sub(ends, starts)
    inverse = scatter_flat(Combine.LAST, order, order, build.sub(groups, 1))
    if not ctx.attribute("sorted"):
        by_appearance = _ascending(firsts)
        firsts, counts = build.gather(firsts, by_appearance), build.gather(counts, by_appearance)
        inverse = build.gather(_ascending(by_appearance), inverse)
    return [build.gather(x, firsts, axis), firsts, inverse, counts]


def _ascending(x: Node) -> Node:
    return build.apply(ops.ArgSort(descending=False), x)


def _lexical_order(rows: Node) -> Node:
    """Stable sorts by each column in turn, from the last to the first."""
    columns = rows.shape[1]

    def by_column(index: Node, state: Sequence[Node]) -> Iteration:
        keys = build.gather(build.gather(rows, build.sub(columns - 1, index), 1), state[0])
        return Iteration([build.gather(state[0], _ascending(keys))])

    return repeat(columns, [build.iota(rows.shape[0])], by_column)[0]


def _changes(rows: Node) -> Node:
    """Whether each row differs from the one before, or the first from zeros. NaN equals NaN."""
    above, below = build.slice_axis(padded_axis(rows, 0, 1, 0), 0, 0, rows.shape[0]), rows
    same = build.equal(above, below)
    if rows.dtype.is_float:
        same = any_of(same, all_of(*(build.unary(UnaryFn.IS_NAN, x) for x in (above, below))))
    return build.reduce(Combine.GREATEST, negated(same), [1], keepdims=False)


@converter("NonMaxSuppression")
def non_max_suppression(ctx: Context) -> Node:
    boxes, scores = require_rank(ctx.input(0), "boxes", 3), require_rank(ctx.input(1), "scores", 3)
    boxes = conformed(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
    scores = conformed(scores, (boxes.shape[0], scores.shape[1], boxes.shape[1]), "scores")
    most, overlap_limit, score_limit = (_optional_scalar(ctx, index) for index in (2, 3, 4))
    if most is None or scores.tensor.is_empty:
        return build.full((0, 3), 0, DType.I64)

    count = ctx.size(build.minimum(build.clip(most, 0, _MOST_BOXES), scores.shape[2]))
    is_number = negated(build.unary(UnaryFn.IS_NAN, scores))
    kept = ops.Suppress(count)(
        _edges(boxes, centred=ctx.attribute("center_point_box")),
        scores,
        build.less(score_limit, scores) if score_limit else is_number,
        overlap_limit or build.scalar(0, scores.dtype),
    )
    positions = _true_positions(ctx, build.less(-1, kept))
    image, label, _ = _coordinates(positions, kept.shape)
    return build.stack([image, label, build.gather(flattened(kept), positions)], 1)


def _optional_scalar(ctx: Context, index: int) -> Node | None:
    x = ctx.optional(index)
    if x is None or 0 in x.shape:
        return None
    is_one = not dims.differ(dims.product(x.shape), 1)
    require(is_one, f"input {index} must be one number, but is {x.type}")
    return build.reshape(x, ())


def _edges(boxes: Node, centred: bool) -> Node:
    """boxes[..., 4] as the low edges of both axes, and then the high ones."""
    first, second = build.split(boxes, 2, [2, 2])
    if centred:
        half = build.div(second, 2)
        return build.concat([build.sub(first, half), build.add(first, half)], 2)
    return build.concat([build.minimum(first, second), build.maximum(first, second)], 2)
