"""Convolution and pooling."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn, Window
from satura.ir.types import Ints, require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.registry import converter

# The indices of a maximum take a few nodes for each tap of the window.
_MOST_INDEXED_TAPS = 1024


def window_of(ctx: Context, x: Node, kernel: dims.Shape) -> Window:
    """The window that the node's attributes describe, with `auto_pad` worked out for `x`."""
    window, mode = _written_window(ctx, x, kernel), _auto_pad(ctx)
    if not mode.startswith("SAME"):
        return window
    totals = []
    for extent, stride, span in zip(x.shape[2:], window.strides, window.spans):
        reach = ((extent + stride - 1) // stride - 1) * stride + span
        totals.append(_fixed(reach - extent))
    # Windows that stop this far short of the end start at 0 in TensorFlow, later in ONNX Runtime.
    if min(totals) < (-1 if ctx.op_type.endswith("Pool") else -2):
        raise Declined(
            "runtimes disagree on SAME padding for a stride so much wider than the window"
        )
    totals = [max(total, 0) for total in totals]
    return _with_padding(window, totals, extra_after=mode == "SAME_UPPER")


def _written_window(ctx: Context, x: Node, kernel: dims.Shape) -> Window:
    rank = x.rank - 2
    pads = ctx.attribute("pads") or (0,) * 2 * rank
    window = Window(
        tuple(map(_fixed, kernel)),
        ctx.attribute("strides") or (1,) * rank,
        ctx.attribute("dilations") or (1,) * rank,
        pads[:rank],
        pads[rank:],
    )
    window.check(rank)
    return _with_padding(window, [0] * rank, True) if _auto_pad(ctx) == "VALID" else window


def _auto_pad(ctx: Context) -> str:
    mode = ctx.attribute("auto_pad") or "NOTSET"
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"no auto_pad is {mode!r}")
    return mode


def _with_padding(window: Window, totals: list[int], extra_after: bool) -> Window:
    less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    before, after = (less, more) if extra_after else (more, less)
    return replace(window, before=before, after=after)


def _fixed(dim: dims.Dim) -> int:
    if not isinstance(dim, int):
        raise Declined("its window depends on a dimension that is not fixed")
    return dim


@converter("Conv", limits="`auto_pad` SAME must leave at most 2 trailing elements unread")
def conv(ctx: Context) -> Node:
    x, w = ctx.input(0), ctx.input(1)
    window = window_of(ctx, x, w.shape[2:])
    return build.apply(ops.Conv(window, ctx.attribute("group")), x, w, _bias(ctx, w.shape[0]))


@converter("ConvTranspose")
def conv_transpose(ctx: Context) -> Node:
    x, w, groups, mode = ctx.input(0), ctx.input(1), ctx.attribute("group"), _auto_pad(ctx)
    window, spatial = _written_window(ctx, x, w.shape[2:]), x.shape[2:]
    extras = ctx.attribute("output_padding") or (0,) * len(spatial)
    wanted = ctx.attribute("output_shape", ())[-len(spatial) :]
    if not wanted and mode.startswith("SAME"):
        wanted = tuple(extent * stride for extent, stride in zip(spatial, window.strides))
    if wanted:
        axes = list(zip(spatial, window.strides, window.spans, extras, wanted, strict=True))
        totals = [_fixed((n - 1) * s + span + extra - size) for n, s, span, extra, size in axes]
        window = _with_padding(window, [max(n, 0) for n in totals], mode == "SAME_UPPER")
        if ctx.attribute("output_shape"):  # a result that is too short grows at its end
            extras = tuple(extra - min(total, 0) for extra, total in zip(extras, totals))
    window = replace(window, after=tuple(n - e for n, e in zip(window.after, extras, strict=True)))
    return build.apply(ops.ConvTranspose(window, groups), x, w, _bias(ctx, w.shape[1] * groups))


def _bias(ctx: Context, channels: dims.Dim) -> Node:
    _fixed(ctx.input(1).shape[0])
    return ctx.optional(2) or ops.Fill(0.0, ctx.input(0).dtype, (channels,))()


def _pooling_windows(ctx: Context, x: Node) -> tuple[Window, Window]:
    """The window as padded by the node, and with the further padding that `ceil_mode` implies."""
    window = window_of(ctx, x, ctx.attribute("kernel_shape"))
    if not ctx.attribute("ceil_mode"):
        return window, window
    after = []
    axes = zip(x.shape[2:], window.before, window.after, window.spans, window.strides)
    for extent, front, back, span, stride in axes:
        shortfall = 0 if stride == 1 else (span - _fixed(extent) - front - back) % stride
        # A window that would start in the padding at the end is left out.
        last_start = extent + front + back + shortfall - span
        is_dropped = shortfall and dims.at_least(last_start, extent + front)
        after.append(back if is_dropped else back + shortfall)
    return window, replace(window, after=tuple(after))


@converter("MaxPool", limits=f"Indices for windows of up to {_MOST_INDEXED_TAPS} taps")
def max_pool(ctx: Context) -> list[Node]:
    x = ctx.input(0)
    _, window = _pooling_windows(ctx, x)
    greatest = build.apply(ops.Pool(Combine.GREATEST, window), x)
    if not ctx.wants(1):
        return [greatest]
    return [greatest, _indices_of(greatest, x, window, ctx.attribute("storage_order"))]


def _indices_of(greatest: Node, x: Node, window: Window, column_major: bool) -> Node:
    """The flat position in `x` of the first maximum in each window."""
    if math.prod(window.kernel) > _MOST_INDEXED_TAPS:
        raise Declined(f"its indices are supported for windows of up to {_MOST_INDEXED_TAPS} taps")
    order = (0, 1, *(range(x.rank - 1, 1, -1) if column_major else range(2, x.rank)))
    stored = build.reshape(build.iota(dims.product(x.shape)), (x.shape[axis] for axis in order))
    sides = (0, 0, *window.before), (0, 0, *window.after)
    values, positions = build.pad(x, *sides), build.pad(build.transpose(stored, order), *sides, -1)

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
    written, window = _pooling_windows(ctx, x)
    total = build.apply(ops.Pool(Combine.SUM, window), x)

    # The divisor is the sum, over the same windows, of 1 wherever an element counts.
    counted, margins = x.shape[2:], window
    if ctx.attribute("count_include_pad"):
        counted = tuple(n + lo + hi for n, lo, hi in zip(counted, written.before, written.after))
        beyond = tuple(whole - given for whole, given in zip(window.after, written.after))
        if any(beyond) and max(window.dilations) > 1:
            raise Declined(
                "the standard and ONNX Runtime disagree on the divisor of a dilated window "
                "that ceil_mode moves past the padding"
            )
        margins = replace(window, before=(0,) * len(beyond), after=beyond)
    if any(margins.before + margins.after):
        ones = build.full((1, 1, *counted), 1, x.dtype)
        counts = build.apply(ops.Pool(Combine.SUM, margins), ones)
    else:
        counts = build.scalar(math.prod(window.kernel), x.dtype)
    return build.cast(build.mul(total, build.div(1, counts)), ctx.input(0).dtype)


@converter("LpPool", "GlobalLpPool")
def lp_pool(ctx: Context) -> Node:
    x, p = widened(ctx.input(0)), ctx.attribute("p")
    powers = build.binary(BinaryFn.POW, build.unary(UnaryFn.ABS, x), p)
    if ctx.op_type == "LpPool":
        total = build.apply(ops.Pool(Combine.SUM, _pooling_windows(ctx, x)[1]), powers)
    else:
        total = build.reduce(Combine.SUM, powers, range(2, x.rank))
    return build.cast(build.binary(BinaryFn.POW, total, 1 / p), ctx.input(0).dtype)


@converter("GlobalAveragePool", "GlobalMaxPool")
def global_pool(ctx: Context) -> Node:
    combine = Combine.MEAN if ctx.op_type == "GlobalAveragePool" else Combine.GREATEST
    return build.reduce(combine, ctx.input(0), range(2, ctx.input(0).rank))
