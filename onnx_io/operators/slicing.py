"""Operators that take tensors apart, join them or extend them."""

from __future__ import annotations

from satura.ir import build, dims
from satura.ir.dims import Dim
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context, ValueNeeded
from satura.onnx_io.registry import converter

# Exporters write "to the end" as the greatest int32 or int64, or nearly so.
_UNBOUNDED = 2**31 - 2


@converter("Gather")
def gather(ctx: Context) -> Node:
    return build.gather(ctx.input(0), ctx.input(1), ctx.attribute("axis"))


@converter("Concat")
def concat(ctx: Context) -> Node:
    return build.concat(ctx.operands, ctx.attribute("axis", 1))


@converter("Split")
def split(ctx: Context) -> list[Node]:
    x, given, count = ctx.input(0), ctx.optional(1), ctx.output_count
    axis = build.axis_of(ctx.attribute("axis", 0), x.rank)
    extent = x.shape[axis]
    sizes = ctx.shape(given) if given else ctx.attribute("split")
    if not sizes:
        chunk = (extent + count - 1) // count if ctx.opset >= 18 else extent // count
        ends = [chunk * (index + 1) for index in range(count)]
        if ctx.opset >= 18:
            ends = [*(dims.minimum(end, extent) for end in ends[:-1]), extent]
        sizes = [end - start for start, end in zip([0, *ends], ends)]
    require(len(sizes) == count, f"it has {count} outputs for {len(sizes)} parts")
    require(not dims.differ(sum(sizes), extent), f"its parts do not add up to {extent}")
    return build.split(x, axis, sizes)


@converter("Slice")
def slice_(ctx: Context) -> Node:
    x = ctx.input(0)
    starts, ends = _bounds(ctx, "starts", 1), _bounds(ctx, "ends", 2)
    axes = ctx.ints_argument("axes", 3) or range(len(starts))
    steps = ctx.ints_argument("steps", 4) or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    require(all(steps), "a step is 0")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        extent = x.shape[build.axis_of(axis, x.rank)]
        if step > 0:
            first, stop = _position(start, extent, 0, extent), _position(end, extent, 0, extent)
            distance = stop - first
        else:
            # ONNX Runtime reads the greatest integer as "to the end" in either direction.
            end = -end if end in (2**31 - 1, 2**63 - 1) else end
            first = _position(start, extent, 0, extent - 1)
            distance = first - _position(end, extent, -1, extent - 1)
        size = dims.maximum((distance + abs(step) - 1) // abs(step), 0)
        x = build.slice_axis(x, axis, first, size, step)
    return x


def _bounds(ctx: Context, name: str, index: int) -> dims.Shape:
    """Starts or ends, of each of which it is known whether it counts from the end."""
    if ctx.opset < 10:
        return ctx.attribute(name)
    bounds = ctx.dims(ctx.input(index))
    if not all(dims.at_least(bound, 0) or dims.at_least(-1, bound) for bound in bounds):
        raise ValueNeeded(ctx.input(index))
    return bounds


def _position(bound: Dim, extent: Dim, lowest: Dim, highest: Dim) -> Dim:
    """`bound` counted from the front, and clamped."""
    if isinstance(bound, int) and abs(bound) >= _UNBOUNDED and not isinstance(extent, int):
        return highest if bound > 0 else dims.minimum(lowest, highest)
    if not dims.at_least(bound, 0):
        bound = dims.maximum(bound + extent, lowest)
    return dims.minimum(bound, highest)


@converter("Pad")
def pad(ctx: Context) -> Node:
    x, mode = ctx.input(0), ctx.attribute("mode")
    require(mode in ("constant", "edge", "reflect", "wrap"), f"there is no mode {mode!r}")
    amounts = ctx.ints_argument("paddings" if ctx.opset < 2 else "pads", 1) or ()
    axes = [build.axis_of(axis, x.rank) for axis in ctx.ints_argument("axes", 3) or range(x.rank)]
    require(len(amounts) == 2 * len(axes), f"it needs {2 * len(axes)} amounts")

    before, after = [0] * x.rank, [0] * x.rank
    for axis, front, back in zip(axes, amounts, amounts[len(axes) :]):
        before[axis], after[axis] = front, back
    if mode == "constant":
        value = ctx.optional(2) or ctx.attribute("value", 0)
        x = build.pad(x, (max(n, 0) for n in before), (max(n, 0) for n in after), value)
    for axis, (front, back) in enumerate(zip(before, after)):
        start = max(-front, 0)
        x = build.slice_axis(x, axis, start, x.shape[axis] - start - max(-back, 0))
        if mode != "constant":
            x = _extended(x, axis, max(front, 0), max(back, 0), mode)
    return x


def _extended(x: Node, axis: int, front: int, back: int, mode: str) -> Node:
    """`x` with borders that repeat its own elements."""
    extent = x.shape[axis]
    if not front and not back:
        return x
    require(extent != 0, f"an empty axis cannot be padded in mode {mode!r}")
    if mode == "edge" or extent == 1:
        borders = [
            build.broadcast_to(build.slice_axis(x, axis, at, 1), x.tensor.with_dim(axis, n).shape)
            for at, n in ((0, front), (extent - 1, back))
        ]
    elif mode == "reflect" and dims.at_least(extent - 1, max(front, back)):
        borders = [
            build.slice_axis(x, axis, at, n, -1) for at, n in ((front, front), (extent - 2, back))
        ]
    elif mode == "wrap" and dims.at_least(extent, max(front, back)):
        borders = [
            build.slice_axis(x, axis, at, n) for at, n in ((extent - front, front), (0, back))
        ]
    else:  # a border may go round the axis more than once
        positions = build.sub(build.iota(front + extent + back), front)
        if mode == "wrap":
            return build.gather(x, build.binary(BinaryFn.MOD, positions, extent), axis)
        phase = build.binary(BinaryFn.MOD, positions, dims.maximum(2 * extent - 2, 1))
        from_last = build.unary(UnaryFn.ABS, build.sub(phase, extent - 1))
        return build.gather(x, build.sub(extent - 1, from_last), axis)
    return build.concat([borders[0], x, borders[1]], axis)
