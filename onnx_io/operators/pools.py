"""Pooling."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from satura.ir import build, dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn, Window
from satura.ir.types import Ints, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.idioms import fixed_shape
from satura.onnx_io.operators.positions import padded_extents
from satura.onnx_io.operators.windows import Sliding, sliding
from satura.onnx_io.registry import converter

# The indices of a maximum take a few nodes for each tap of the window.
_MOST_INDEXED_TAPS = 1024


@dataclass(frozen=True)
class _Pooling:
    #: With the padding that the node asks for.
    written: Sliding
    #: With further padding at the end, for windows that reach past that.
    window: Window
    #: How many of those windows there are in the result.
    counts: Shape

    def pooled(self, combine: Combine, x: Node) -> Node:
        image = self.written.prepared(x, combine.identity(x.dtype))
        return self.trimmed(build.apply(ops.Pool(combine, self.window), image))

    def trimmed(self, y: Node) -> Node:
        for axis, count in enumerate(self.counts, 2):
            y = build.slice_axis(y, axis, 0, count)
        return y


def _pooling(ctx: Context, x: Node) -> _Pooling:
    written = sliding(ctx, x, ctx.attribute("kernel_shape"))
    window, ends = written.window, []
    for extent in x.shape[2:]:
        require_at_most(dims.minimum(x.shape[0], 1), extent, "the image is empty")
    spatial = written.prepared(x).shape[2:]
    is_same = ctx.attribute("auto_pad", "").startswith("SAME")
    axes = zip(spatial, window.before, window.after, window.spans, window.strides)
    for extent, front, back, span, stride in axes:
        if is_same:
            ends.append((back, (extent + front + back - span) // stride + 1))
        elif ctx.attribute("ceil_mode"):
            ends.append(_ceil_end(extent + front, back, span, stride))
        else:
            ends.append(_floor_end(extent, front, back, span, stride))
    after, counts = zip(*ends)
    for count in counts:
        require_at_most(0, count, "the window exceeds its input")
    return _Pooling(written, replace(window, after=after), counts)


def _ceil_end(length: Dim, back: int, span: int, stride: int) -> tuple[int, Dim]:
    """The padding at the end of an axis, and its number of windows. `length` ends before that."""
    # A window that would start in the padding at the end is left out.
    after = max(back, min(back + stride - 1, span - 1))
    count = (length + after - span) // stride + 1
    needed = (count - 1) * stride + span - length
    return max(back, needed) if isinstance(needed, int) else after, count


def _floor_end(extent: Dim, front: int, back: int, span: int, stride: int) -> tuple[int, Dim]:
    """Like `_ceil_end`. ONNX divides toward zero, so a window that nearly fits gives a result."""
    room = extent + front + back - span
    if stride == 1 or front + back + 1 >= span or dims.at_least(room, 0):
        return back, room // stride + 1
    count = dims.maximum(room // stride + 1, dims.minimum(dims.ceil_div(room, stride) + 1, 1))
    if isinstance(room, int):
        return back + -room % stride, count
    return back + min(stride - 1, span - front - back - 1), count


@converter("MaxPool", limits=f"Indices for windows of up to {_MOST_INDEXED_TAPS} taps")
def max_pool(ctx: Context) -> list[Node]:
    x = ctx.input(0)
    pooling = _pooling(ctx, x)
    greatest = pooling.pooled(Combine.GREATEST, x)
    if not ctx.wants(1):
        return [greatest]
    return [greatest, _indices_of(greatest, x, pooling, ctx.attribute("storage_order"))]


def _indices_of(greatest: Node, x: Node, pooling: _Pooling, column_major: bool) -> Node:
    """The flat position in `x` of the first maximum in each window."""
    window = pooling.window
    if math.prod(window.kernel) > _MOST_INDEXED_TAPS:
        raise Declined(f"its indices are supported for windows of up to {_MOST_INDEXED_TAPS} taps")
    order = (0, 1, *(range(x.rank - 1, 1, -1) if column_major else range(2, x.rank)))
    stored = build.reshape(build.iota(dims.product(x.shape)), (x.shape[axis] for axis in order))
    sides = (0, 0, *window.before), (0, 0, *window.after)
    values, positions = (
        build.pad(pooling.written.prepared(y, filling), *sides, filling)
        for y, filling in ((x, 0), (build.transpose(stored, order), -1))
    )

    def read(padded: Node, tap: Ints) -> Node:
        for axis, (at, dilation, stride) in enumerate(
            zip(tap, window.dilations, window.strides), 2
        ):
            padded = build.slice_axis(padded, axis, at * dilation, greatest.shape[axis], stride)
        return padded

    result = build.full(greatest.shape, -1, DType.I64)
    for tap in reversed(list(itertools.product(*map(range, window.kernel)))):
        value, position = read(values, tap), read(positions, tap)
        wins = build.equal(value, greatest)
        if x.dtype.is_float:
            wins = build.binary(BinaryFn.OR, wins, build.unary(UnaryFn.IS_NAN, value))
        wins = build.binary(BinaryFn.AND, wins, build.less_or_equal(0, position))
        result = build.where(wins, position, result)
    return result


@converter(
    "AveragePool",
    limits="Not with dilations, `count_include_pad` and a window that `ceil_mode` adds",
)
def average_pool(ctx: Context) -> Node:
    x = widened(ctx.input(0))
    pooling = _pooling(ctx, x)
    total = pooling.pooled(Combine.SUM, x)
    return build.cast(
        build.mul(total, build.div(1, _divisors(ctx, x, pooling))), ctx.input(0).dtype
    )


def window_sums(ctx: Context, x: Node) -> Node:
    return _pooling(ctx, x).pooled(Combine.SUM, x)


def _divisors(ctx: Context, x: Node, pooling: _Pooling) -> Node:
    """The sum, over the same windows, of 1 wherever an element counts."""
    written, margins = pooling.written.window, pooling.window
    ones = build.full((1, 1, *x.shape[2:]), 1, x.dtype)
    whole = build.scalar(math.prod(margins.kernel), x.dtype)
    if not ctx.attribute("count_include_pad"):
        is_padded = any(margins.before + margins.after) or pooling.written.shifts
        return pooling.pooled(Combine.SUM, ones) if is_padded else whole

    beyond = tuple(needed - given for needed, given in zip(margins.after, written.after))
    if not any(beyond):
        return whole
    if max(margins.dilations) > 1 and ctx.attribute("ceil_mode"):
        if not ones.tensor.is_static:
            ones = build.full(fixed_shape(ones.shape), 1, x.dtype)
            return _divisors(ctx, ones, _pooling(ctx, ones))
        raise Declined(
            "the standard and ONNX Runtime disagree on the divisor of a dilated window "
            "that ceil_mode moves past the padding"
        )
    counted = padded_extents(written, pooling.written.prepared(ones).shape[2:])
    margins = replace(margins, before=(0,) * len(beyond), after=beyond)
    ones = build.full((1, 1, *counted), 1, x.dtype)
    return pooling.trimmed(build.apply(ops.Pool(Combine.SUM, margins), ones))


@converter("LpPool", "GlobalLpPool")
def lp_pool(ctx: Context) -> Node:
    x, p = widened(ctx.input(0)), ctx.attribute("p")
    powers = build.binary(BinaryFn.POW, build.unary(UnaryFn.ABS, x), p)
    if ctx.op_type == "LpPool":
        total = _pooling(ctx, x).pooled(Combine.SUM, powers)
    else:
        total = build.reduce(Combine.SUM, powers, range(2, x.rank))
    return build.cast(build.binary(BinaryFn.POW, total, 1 / p), ctx.input(0).dtype)


@converter("GlobalAveragePool", "GlobalMaxPool")
def global_pool(ctx: Context) -> Node:
    combine = Combine.MEAN if ctx.op_type == "GlobalAveragePool" else Combine.GREATEST
    return build.reduce(combine, ctx.input(0), range(2, ctx.input(0).rank))
