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
from satura.onnx_io.operators.extents import (
    conformed,
    lengthened,
)
from satura.onnx_io.operators.idioms import (
    all_of,
    any_of,
    element,
    negated,
    padded_axis,
    require_rank,
)
from satura.onnx_io.operators.positions import (
    arg_extreme,
    as_rows,
    element_positions,
    flat_position,
    flattened,
    scatter_flat,
    take_along,
)
from satura.onnx_io.registry import converter

#: NonMaxSuppression does not count its candidates among at most this many boxes.
_FEW_BOXES = 32


def _true_positions(ctx: Context, mask: Node) -> Node:
    """The flat positions at which `mask` holds, ascending."""
    mask = flattened(mask)
    count = ctx.size(build.reduce(Combine.SUM, build.cast(mask, DType.I64), [0]))
    return _packed_positions(mask, count)


def _packed_positions(mask: Node, capacity: dims.Dim) -> Node:
    """The positions on the last axis at which `mask` holds, then zeros up to `capacity`."""
    axis, ones = mask.rank - 1, build.cast(mask, DType.I64)
    # Each kept position goes to its rank, counted from 1; the others all land on slot 0.
    slots = build.mul(build.apply(ops.Cumulative(Combine.SUM, axis), ones), ones)
    blank = build.full((*mask.shape[:-1], capacity + 1), 0, DType.I64)
    places = build.broadcast_to(build.iota(mask.shape[-1]), mask.shape)
    packed = scatter_flat(Combine.LAST, blank, element_positions(blank.shape, slots, axis), places)
    return build.slice_axis(packed, axis, 1, capacity)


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
    """Every class of every image picks its best remaining box in the same iteration."""
    boxes, scores = require_rank(ctx.input(0), "boxes", 3), require_rank(ctx.input(1), "scores", 3)
    boxes = conformed(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
    scores = conformed(scores, (boxes.shape[0], scores.shape[1], boxes.shape[1]), "scores")
    most, overlap_limit, score_limit = (_optional_scalar(ctx, index) for index in (2, 3, 4))
    if most is None or scores.tensor.is_empty:
        return build.full((0, 3), 0, DType.I64)

    order, is_candidate = _candidates(ctx, scores, score_limit)
    positions = flat_position([build.iota(boxes.shape[0], 0, 3), order], boxes.shape[:2])
    ranked = build.gather(as_rows(boxes, 2), positions)
    extents = _box_extents(ranked, centred=ctx.attribute("center_point_box"))
    threshold = overlap_limit or build.scalar(0, scores.dtype)

    def pick(index: Node, state: Sequence[Node]) -> Iteration:
        remaining, picked = state
        best = arg_extreme(Combine.GREATEST, build.cast(remaining, DType.I32), 2)
        is_best = all_of(remaining, build.equal(build.iota(order.shape[2], 2, 3), best))
        dropped = any_of(is_best, build.less(threshold, _overlap(extents, best)))
        remaining = all_of(remaining, negated(dropped))
        return Iteration([remaining, any_of(picked, is_best)], proceed=_greatest(remaining))

    state = [is_candidate, build.full(order.shape, False, DType.BOOL)]
    _, picked = repeat(most, state, pick, start=_greatest(is_candidate))
    positions = _true_positions(ctx, picked)
    image, label, _ = _coordinates(positions, order.shape)
    return build.stack([image, label, build.gather(flattened(order), positions)], 1)


def _greatest(x: Node) -> Node:
    return build.reduce(Combine.GREATEST, x, range(x.rank), keepdims=False)


def _candidates(ctx: Context, scores: Node, limit: Node | None) -> tuple[Node, Node]:
    """Each class's boxes from the best down, and whether each one's score is high enough.

    Only as many are kept as the fullest class needs.
    """
    kept = scores.shape[2]
    passes = build.less(limit, scores) if limit else negated(build.unary(UnaryFn.IS_NAN, scores))
    counts = build.reduce(Combine.SUM, build.cast(passes, DType.I32), [2])
    if limit and not dims.at_least(_FEW_BOXES, kept):
        kept = ctx.size(build.maximum(_greatest(counts), 0))
    boxes = _packed_positions(passes, kept)
    is_used = build.less(build.cast(build.iota(kept), DType.I32), counts)
    keys = build.where(is_used, take_along(scores, boxes, 2), -float("inf"))
    # The sort is stable, so the unused places stay at the end.
    return take_along(boxes, build.apply(ops.ArgSort(descending=True), keys), 2), is_used


def _optional_scalar(ctx: Context, index: int) -> Node | None:
    x = ctx.optional(index)
    if x is None or 0 in x.shape:
        return None
    is_one = not dims.differ(dims.product(x.shape), 1)
    require(is_one, f"input {index} must be one number, but is {x.type}")
    return build.reshape(x, ())


def _box_extents(boxes: Node, centred: bool) -> list[tuple[Node, Node]]:
    """The low and the high edge on each of the two axes of boxes[..., 4]."""
    columns = [element(boxes, -1, index) for index in range(4)]
    pairs = zip(columns[:2], columns[2:])
    if centred:
        halves = [(centre, build.div(size, 2)) for centre, size in pairs]
        return [(build.sub(centre, half), build.add(centre, half)) for centre, half in halves]
    return [(build.minimum(a, b), build.maximum(a, b)) for a, b in pairs]


def _overlap(extents: list[tuple[Node, Node]], chosen: Node) -> Node:
    """The intersection over union of every box with its class's `chosen` one."""

    def of_chosen(x: Node) -> Node:
        return take_along(x, chosen, 2)

    shared = [
        build.sub(build.minimum(high, of_chosen(high)), build.maximum(low, of_chosen(low)))
        for low, high in extents
    ]
    intersection = build.mul(*(build.maximum(side, 0) for side in shared))
    area = build.mul(*(build.sub(high, low) for low, high in extents))
    union = build.sub(build.add(area, of_chosen(area)), intersection)
    return build.where(build.less(0, intersection), build.div(intersection, union), 0)
