"""Operators that take tensors apart or join them."""

from __future__ import annotations

from satura.ir import build, dims
from satura.ir.conditions import Relation, assume
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.extents import as_dim, as_tensor, listed, steps_within
from satura.onnx_io.operators.idioms import any_of, fixed
from satura.onnx_io.registry import converter

# Exporters write "to the end" as the greatest int32 or int64, or nearly so.
_UNBOUNDED = 2**31 - 2
# ONNX Runtime reads these as "to the end" in either direction.
_TO_THE_END = (2**31 - 1, 2**63 - 1)

_SLICE_LISTS = ("starts", "ends", "steps")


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
    extent, sizes = x.shape[axis], ctx.attribute("split")
    if given and not given.tensor.is_empty:
        sizes = ctx.shape(listed(given, count, "parts"))
    if not sizes:
        chunk = dims.ceil_div(extent, count) if ctx.opset >= 18 else extent // count
        ends = [chunk * (index + 1) for index in range(count)]
        if ctx.opset >= 18:
            ends[-1] = extent
            if isinstance(extent, int):
                ends = [dims.minimum(end, extent) for end in ends]
        sizes = [end - start for start, end in zip([0, *ends], ends)]
        require_at_most(0, sizes[-1], f"{extent} elements do not make {count} parts")
    require(len(sizes) == count, f"it has {count} outputs for {len(sizes)} parts")
    assume(sum(sizes), Relation.EQUAL, extent, f"its parts do not add up to {extent}")
    return build.split(x, axis, sizes)


@converter("Slice")
def slice_(ctx: Context) -> Node:
    x, axes = ctx.input(0), ctx.ints_argument("axes", 3)
    if ctx.opset < 10:
        lists = [build.constant(ctx.attribute(name), DType.I64) for name in ("starts", "ends")]
    else:
        lists = [ctx.input(1), ctx.input(2)]
    axes = axes or tuple(range(fixed(dims.product(lists[0].shape))))
    steps = ctx.optional(4)
    lists.append(
        steps if steps and not steps.tensor.is_empty else build.full([len(axes)], 1, DType.I64)
    )
    columns = (ctx.elements(listed(y, len(axes), role)) for y, role in zip(lists, _SLICE_LISTS))
    for axis, start, end, step in zip(axes, *columns):
        axis = build.axis_of(axis, x.rank)
        require(step != 0, "a step is 0")
        if isinstance(start, Node) or isinstance(end, Node) or not isinstance(step, int):
            x = _computed_slice(ctx, x, axis, *map(as_tensor, (start, end, step)))
        else:
            x = _known_slice(x, axis, start, end, step)
    return x


def _known_slice(x: Node, axis: int, start: Dim, end: Dim, step: int) -> Node:
    # An axis of 2n - 1 elements shows that n >= 1, and so that a bound n - 1 is not negative.
    least = _least_values(x.shape)
    raised, lowered = (
        {name: dims.symbol(name) + sign * n for name, n in least.items()} for sign in (1, -1)
    )
    start, end, extent = (dims.substitute(dim, raised) for dim in (start, end, x.shape[axis]))
    first, size = (dims.substitute(dim, lowered) for dim in _span(start, end, step, extent))
    return build.slice_axis(x, axis, first, size, step)


def _least_values(shape: dims.Shape) -> dict[str, int]:
    """What some symbols must reach, since no extent is negative."""
    least: dict[str, int] = {}
    for extent in shape:
        match extent:
            case dims.Symbolic((((dims.Symbol(name),), factor), ((), offset))) if factor > 0:
                least[name] = max(least.get(name, 0), -(offset // factor))
    return least


def _span(start: Dim, end: Dim, step: int, extent: Dim) -> tuple[Dim, Dim]:
    """The first position of a slice, and its size."""
    if step > 0:
        first = 0 if start == 0 else _position(start, extent, 0, extent)
        distance = _position(end, extent, 0, extent) - first
        if first == 0:
            return 0, dims.ceil_div(distance, step)
    else:
        end = -end if end in _TO_THE_END else end
        first = _position(start, extent, 0, extent - 1)
        distance = first - _position(end, extent, -1, extent - 1)
    return first, dims.maximum(dims.ceil_div(distance, abs(step)), 0)


def _position(bound: Dim, extent: Dim, lowest: Dim, highest: Dim) -> Dim:
    """`bound` counted from the front, and clamped."""
    if isinstance(bound, int) and abs(bound) >= _UNBOUNDED and not isinstance(extent, int):
        return highest if bound > 0 else dims.minimum(lowest, highest)
    if dims.at_least(-1, bound):
        bound = dims.maximum(bound + extent, lowest)
    elif not dims.at_least(bound, 0):
        is_negative = dims.minimum(dims.maximum(-bound, 0), 1)
        bound = dims.maximum(bound + extent * is_negative, lowest)
    return dims.minimum(bound, highest)


def _computed_slice(ctx: Context, x: Node, axis: int, start: Node, end: Node, step: Node) -> Node:
    """`_known_slice` in tensor arithmetic, where a bound may be any int64 without overflow."""
    extent, stride = x.shape[axis], as_dim(step)
    is_backward = build.less(step, 0)

    def by_direction(backward: build.Operand, forward: build.Operand) -> Node:
        sides = [
            y if isinstance(y, Node) else build.scalar(y, DType.I64) for y in (backward, forward)
        ]
        return sides[stride > 0] if isinstance(stride, int) else build.where(is_backward, *sides)

    def position(bound: Node, lowest: build.Operand) -> Node:
        from_end = build.add(build.minimum(bound, 0), extent)
        from_front = build.where(build.less(bound, 0), from_end, bound)
        return build.clip(from_front, lowest, by_direction(extent - 1, extent))

    is_open = any_of(*(build.equal(end, value) for value in _TO_THE_END))
    first = position(start, 0)
    stop = position(by_direction(build.where(is_open, -extent - 1, end), end), by_direction(-1, 0))
    size = ctx.size(
        steps_within(by_direction(build.sub(first, stop), build.sub(stop, first)), step)
    )
    if not isinstance(stride, int):
        return build.gather(x, build.add(build.mul(build.iota(size), step), first), axis)
    if (known := as_dim(start)) is not None:
        offset = _position(known, extent, 0, extent if stride > 0 else extent - 1)
    else:
        offset = ctx.size(build.maximum(first, 0))
    return build.slice_axis(x, axis, offset, size, stride)
