"""Operators whose result has a size that depends on data.

Each computes its count as a tensor and asks for that value. A session runs the graph up to the
count, and specialises the rest on it.
"""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims, folding, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import agreed, require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.bodies import Iteration, repeat
from satura.onnx_io.operators.idioms import (
    all_of,
    any_of,
    element,
    fixed,
    fixed_shape,
    negated,
    padded_axis,
    require_rank,
)
from satura.onnx_io.operators.positions import (
    arg_extreme,
    as_rows,
    flattened,
    scatter_flat,
    take_along,
)
from satura.onnx_io.registry import converter


def _true_positions(ctx: Context, mask: Node) -> Node:
    """The flat positions at which `mask` holds, ascending."""
    mask = flattened(mask)
    ones = build.cast(mask, DType.I64)
    count = ctx.number(build.reduce(Combine.SUM, ones, [0]))
    # Each kept position goes to its rank, counted from 1; the others all land on slot 0.
    slots = build.mul(build.apply(ops.Cumulative(Combine.SUM, 0), ones), ones)
    blank = build.full([count + 1], 0, DType.I64)
    packed = scatter_flat(Combine.LAST, blank, slots, build.iota(mask.shape[0]))
    return build.slice_axis(packed, 0, 1, count)


def _coordinates(positions: Node, shape: dims.Shape) -> list[Node]:
    """Flat positions as one coordinate per axis."""
    strides = (dims.product(shape[axis + 1 :]) for axis in range(len(shape)))
    return [
        build.binary(BinaryFn.REM, build.div(positions, stride), size)
        for stride, size in zip(strides, shape)
    ]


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
    positions = _true_positions(ctx, require_rank(ctx.input(1), "condition", 1))
    if axis is None:
        return build.gather(flattened(x), positions)
    return build.gather(x, positions, axis)


@converter("Unique")
def unique(ctx: Context) -> list[Node]:
    x, axis = ctx.input(0), ctx.attribute("axis")
    if axis is None:
        x, axis = flattened(x), 0
    rows = as_rows(build.move_axis(x, axis, 0), 1)
    size = fixed(rows.shape[0])
    if size == 0:
        return [x, *[build.full([0], 0, DType.I64)] * 3]

    order = _lexical_order(rows)
    is_first = padded_axis(_changes(build.gather(rows, order)), 0, 1, 0, True)
    starts = _true_positions(ctx, is_first)
    groups = build.apply(ops.Cumulative(Combine.SUM, 0), build.cast(is_first, DType.I64))
    ends = build.slice_axis(padded_axis(starts, 0, 0, 1, size), 0, 1, starts.shape[0])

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
    columns = fixed(rows.shape[1])

    def by_column(index: Node, state: Sequence[Node]) -> Iteration:
        keys = build.gather(build.gather(rows, build.sub(columns - 1, index), 1), state[0])
        return Iteration([build.gather(state[0], _ascending(keys))])

    return repeat(columns, [build.iota(rows.shape[0])], by_column)[0]


def _changes(rows: Node) -> Node:
    """Whether each row after the first differs from the one before. NaN equals NaN."""
    above, below = (build.slice_axis(rows, 0, start, rows.shape[0] - 1) for start in (0, 1))
    same = build.equal(above, below)
    if rows.dtype.is_float:
        same = any_of(same, all_of(*(build.unary(UnaryFn.IS_NAN, x) for x in (above, below))))
    return build.reduce(Combine.GREATEST, negated(same), [1], keepdims=False)


@converter("NonMaxSuppression")
def non_max_suppression(ctx: Context) -> Node:
    """Every class of every image picks its best remaining box in the same iteration."""
    boxes, scores = require_rank(ctx.input(0), "boxes", 3), require_rank(ctx.input(1), "scores", 3)
    for have, want in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4)):
        agreed(have, want)
    images, classes, count = fixed_shape(scores.shape)
    most, overlap_limit, score_limit = (_optional_scalar(ctx, index) for index in (2, 3, 4))
    if most is None or 0 in scores.shape:
        return build.full((0, 3), 0, DType.I64)

    capacity = max(0, min(count, ctx.number(most))) if folding.is_known(most) else count
    extents = _box_extents(boxes, centred=ctx.attribute("center_point_box"))
    threshold = overlap_limit or build.scalar(0, scores.dtype)

    def pick(index: Node, state: Sequence[Node]) -> Iteration:
        remaining, picks = state
        ranked = build.where(remaining, scores, -float("inf"))
        tied = all_of(remaining, build.equal(ranked, build.reduce(Combine.GREATEST, ranked, [2])))
        best = arg_extreme(Combine.GREATEST, build.cast(tied, DType.I32), 2)
        found = take_along(remaining, best, 2)
        is_slot = all_of(found, build.equal(build.iota(capacity, 2, 3), index))
        dropped = any_of(
            build.equal(build.iota(count, 2, 3), best),
            build.less(threshold, _overlap(extents, best)),
        )
        remaining = all_of(remaining, negated(dropped))
        proceed = build.reduce(Combine.GREATEST, remaining, range(3), keepdims=False)
        return Iteration([remaining, build.where(is_slot, best, picks)], proceed=proceed)

    if score_limit is None:
        candidates = negated(build.unary(UnaryFn.IS_NAN, scores))
    else:
        candidates = build.less(score_limit, scores)
    nothing = build.full((images, classes, capacity), -1, DType.I64)
    _, picks = repeat(build.minimum(most, capacity), [candidates, nothing], pick)
    positions = _true_positions(ctx, build.less_or_equal(0, picks))
    image, label, _ = _coordinates(positions, picks.shape)
    return build.stack([image, label, build.gather(flattened(picks), positions)], 1)


def _optional_scalar(ctx: Context, index: int) -> Node | None:
    x = ctx.optional(index)
    if x is None or 0 in x.shape:
        return None
    require(dims.product(x.shape) == 1, f"input {index} must be one number, but is {x.type}")
    return build.reshape(x, ())


def _box_extents(boxes: Node, centred: bool) -> list[tuple[Node, Node]]:
    """The low and the high edge on each of the two axes, as [images, 1, boxes]."""
    columns = [build.unsqueeze(element(boxes, 2, index), [1]) for index in range(4)]
    pairs = zip(columns[:2], columns[2:])
    if centred:
        halves = [(centre, build.div(size, 2)) for centre, size in pairs]
        return [(build.sub(centre, half), build.add(centre, half)) for centre, half in halves]
    return [(build.minimum(a, b), build.maximum(a, b)) for a, b in pairs]


def _overlap(extents: list[tuple[Node, Node]], chosen: Node) -> Node:
    """The intersection over union of every box with its class's `chosen` one."""

    def of_chosen(x: Node) -> Node:
        places = take_along(build.squeeze(x, [1]), build.squeeze(chosen, [2]), 1)
        return build.unsqueeze(places, [2])

    shared = [
        build.sub(build.minimum(high, of_chosen(high)), build.maximum(low, of_chosen(low)))
        for low, high in extents
    ]
    intersection = build.mul(*(build.maximum(side, 0) for side in shared))
    area = build.mul(*(build.sub(high, low) for low, high in extents))
    union = build.sub(build.add(area, of_chosen(area)), intersection)
    return build.where(build.less(0, intersection), build.div(intersection, union), 0)
