"""Pad, with amounts of either sign."""

from __future__ import annotations

from satura.ir import build, dims
from satura.ir.dims import Dim, Shape
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.extents import listed, padded
from satura.onnx_io.registry import converter


@converter("Pad")
def pad(ctx: Context) -> Node:
    x, mode = ctx.input(0), ctx.attribute("mode")
    require(mode in ("constant", "edge", "reflect", "wrap"), f"there is no mode {mode!r}")
    before, after = _amounts(ctx, x.rank)
    extents = [n + front + back for n, front, back in zip(x.shape, before, after)]
    if mode == "constant":
        value = ctx.optional(2) or ctx.attribute("value", 0)
        x = padded(x, tuple(map(_positive, before)), tuple(map(_positive, after)), value)
    for axis, (front, back, extent) in enumerate(zip(before, after, extents)):
        start = _positive(-front)
        kept = extent if mode == "constant" else x.shape[axis] - start - _positive(-back)
        require_at_most(0, kept, f"it removes more elements than axis {axis} has")
        x = build.slice_axis(x, axis, start, kept)
        if mode != "constant":
            x = _extended(x, axis, _positive(front), _positive(back), extent, mode)
    return x


def _amounts(ctx: Context, rank: int) -> tuple[Shape, Shape]:
    named = ctx.ints_argument("axes", 3)
    axes = range(rank) if named is None else [build.axis_of(axis, rank) for axis in named]
    if given := ctx.optional(1):
        amounts = ctx.dims(listed(given, 2 * len(axes), "amounts"))
    else:
        amounts = ctx.attribute("paddings" if ctx.opset < 2 else "pads", ())
        require(len(amounts) == 2 * len(axes), f"there must be {2 * len(axes)} amounts")
    before, after = (dict(zip(axes, side)) for side in (amounts, amounts[len(axes) :]))
    return tuple(before.get(i, 0) for i in range(rank)), tuple(after.get(i, 0) for i in range(rank))


def _positive(amount: Dim) -> Dim:
    return dims.maximum(amount, 0)


def _extended(x: Node, axis: int, front: Dim, back: Dim, total: Dim, mode: str) -> Node:
    """`x` with borders that repeat its own elements, which make `total` elements in all."""
    extent = x.shape[axis]
    if front == back == 0:
        return x
    reason = f"an empty axis cannot be padded in mode {mode!r}"
    require_at_most(dims.minimum(front + back, 1), extent, reason)
    if not (isinstance(front, int) and isinstance(back, int)):
        return build.gather(x, _sources(extent, front, total, mode), axis)

    widest = max(front, back)
    if mode == "edge" or extent == 1:
        borders = [
            build.broadcast_to(build.slice_axis(x, axis, at, 1), x.tensor.with_dim(axis, n).shape)
            for at, n in ((0, front), (extent - 1, back))
        ]
    elif mode == "reflect" and not dims.at_least(widest, extent):
        # ONNX Runtime asks for this too, and it lets the borders be views.
        require_at_most(
            widest + 1, extent, f"axis {axis} is too short to reflect {widest} elements"
        )
        borders = [
            build.slice_axis(x, axis, at, n, -1) for at, n in ((front, front), (extent - 2, back))
        ]
    elif mode == "wrap" and dims.at_least(extent, widest):
        borders = [
            build.slice_axis(x, axis, at, n) for at, n in ((extent - front, front), (0, back))
        ]
    else:
        return build.gather(x, _sources(extent, front, total, mode), axis)
    return build.concat([borders[0], x, borders[1]], axis)


def _sources(extent: Dim, front: Dim, total: Dim, mode: str) -> Node:
    """The element that each position repeats. A border may go round the axis more than once."""
    positions = build.sub(build.iota(total), front)
    if mode == "edge":
        return build.clip(positions, 0, extent - 1)
    if mode == "wrap":
        return build.binary(BinaryFn.MOD, positions, extent)
    phase = build.binary(BinaryFn.MOD, positions, dims.maximum(2 * extent - 2, 1))
    return build.sub(extent - 1, build.unary(UnaryFn.ABS, build.sub(phase, extent - 1)))
