"""Convolution, and where the windows of a convolution or a pool lie."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

from satura.ir import build, dims, ops
from satura.ir.dims import Dim
from satura.ir.graph import Node
from satura.ir.ops import Window
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.extents import conformed, with_extent
from satura.onnx_io.operators.idioms import fixed, fixed_shape
from satura.onnx_io.registry import converter

FIXED_FILTERS = "Compiled for the shape of the weights"

Amount = TypeVar("Amount", int, Dim)


@dataclass(frozen=True)
class Sliding:
    """A window, and the padding that its numbers cannot express because a symbol decides it."""

    window: Window
    #: For each such axis: the most padding before and after, and how much less there is before.
    shifts: tuple[tuple[int, int, int, Dim], ...] = ()

    def prepared(self, x: Node, value: build.Operand = 0) -> Node:
        """The image that `window` slides over, with `value` in that padding."""
        before, after = [0] * x.rank, [0] * x.rank
        for axis, front, back, _ in self.shifts:
            before[axis], after[axis] = front, back + front
        image = build.pad(x, before, after, value)
        for axis, front, back, shift in self.shifts:
            image = build.slice_axis(image, axis, shift, x.shape[axis] + front + back)
        return image


def sliding(ctx: Context, x: Node, kernel: dims.Shape) -> Sliding:
    """The window that the node's attributes describe, with `auto_pad` worked out for `x`."""
    window, mode = written_window(ctx, x, kernel), _auto_pad(ctx)
    if not mode.startswith("SAME"):
        return Sliding(window)
    # Windows that stop further short of the end start at 0 in TensorFlow, later in ONNX Runtime.
    undisputed = -1 if ctx.op_type.endswith("Pool") else -2
    sides, shifts = [], []
    for axis, (extent, stride, span) in enumerate(
        zip(x.shape[2:], window.strides, window.spans), 2
    ):
        total = span - stride + -extent % stride
        if span - stride < undisputed and (total := fixed(total)) < undisputed:
            raise Declined(
                "runtimes disagree on SAME padding for a stride so much wider than the window"
            )
        # Padding by the most that any extent needs gives the same number of windows.
        widest = max(total, 0) if isinstance(total, int) else span - 1
        front = _front(widest, mode)
        if isinstance(total, int) or front == _front(max(span - stride, 0), mode):
            sides.append((front, widest - front))
        else:
            sides.append((0, 0))
            needed = _front(total if span >= stride else dims.maximum(total, 0), mode)
            shifts.append((axis, front, widest - front, front - needed))
    before, after = zip(*sides)
    return Sliding(replace(window, before=before, after=after), tuple(shifts))


def _front(total: Amount, mode: str) -> Amount:
    """The part of an axis's padding that goes before it."""
    return (total if mode == "SAME_UPPER" else total + 1) // 2


def convolving(ctx: Context, x: Node, kernel: dims.Shape) -> Sliding:
    """Like `sliding`. A convolution, unlike a pool, must have room for one window."""
    result = sliding(ctx, x, kernel)
    for count in result.window.output(result.prepared(x).shape[2:]):
        require_at_most(1, count, "the window exceeds its input")
    return result


def written_window(ctx: Context, x: Node, kernel: dims.Shape) -> Window:
    """The window with no padding where `auto_pad` decides that."""
    rank = x.rank - 2
    pads = (_auto_pad(ctx) == "NOTSET" and ctx.attribute("pads")) or (0,) * 2 * rank
    window = Window(
        fixed_shape(kernel),
        ctx.attribute("strides") or (1,) * rank,
        ctx.attribute("dilations") or (1,) * rank,
        pads[:rank],
        pads[rank:],
    )
    window.check(rank)
    return window


def _auto_pad(ctx: Context) -> str:
    mode = ctx.attribute("auto_pad") or "NOTSET"
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"no auto_pad is {mode!r}")
    return mode


@converter(
    "Conv", limits=f"{FIXED_FILTERS}; `auto_pad` SAME must leave at most 2 trailing elements unread"
)
def conv(ctx: Context) -> Node:
    w, groups = filters_of(ctx.input(1)), ctx.attribute("group")
    x = _image(ctx, w.shape[1] * groups)
    slide = convolving(ctx, x, w.shape[2:])
    return build.apply(ops.Conv(slide.window, groups), slide.prepared(x), w, _bias(ctx, w.shape[0]))


@converter("ConvTranspose", limits=FIXED_FILTERS)
def conv_transpose(ctx: Context) -> Node:
    w, groups, mode = filters_of(ctx.input(1)), ctx.attribute("group"), _auto_pad(ctx)
    x = _image(ctx, w.shape[0])
    window, spatial = written_window(ctx, x, w.shape[2:]), x.shape[2:]
    extras = ctx.attribute("output_padding") or (0,) * len(spatial)
    wanted = ctx.attribute("output_shape", ())[-len(spatial) :]
    require(len(extras) == len(wanted or spatial) == len(spatial), "its lists differ in length")

    sides, crops = [], []
    for axis, (n, stride, span) in enumerate(zip(spatial, window.strides, window.spans)):
        front, back, extra = window.before[axis], window.after[axis], extras[axis]
        if wanted:
            total = (n - 1) * stride + span + extra - wanted[axis]
            # A result that is too short grows at its end.
            if isinstance(total, int):
                front = _front(max(total, 0), mode)
                back = total - front
            else:
                front, back = 0, 1 - stride
                crops.append((2 + axis, _front(dims.maximum(total, 0), mode), wanted[axis]))
        elif mode.startswith("SAME"):
            front = _front(surplus := max(span + extra - stride, 0), mode)
            back = surplus - front
        sides.append((front, back - extra))
    before, after = zip(*sides)
    op = ops.ConvTranspose(replace(window, before=before, after=after), groups)
    y = build.apply(op, x, w, _bias(ctx, w.shape[1] * groups))
    for axis, start, size in crops:
        y = build.slice_axis(y, axis, start, size)
    for size in y.shape[2:]:
        require_at_most(1, size, "the padding leaves nothing of the result")
    return y


def filters_of(w: Node) -> Node:
    """Kernels pack a convolution's weights by their shape, so that must be known."""
    return w if w.tensor.is_static else build.reshape(w, fixed_shape(w.shape))


def _image(ctx: Context, channels: Dim) -> Node:
    """Kernels are tuned on a constant number of channels, which the weights tell."""
    x = ctx.input(0)
    is_told = x.shape[1:2] == (channels,)
    return x if is_told or ctx.scope.state.departs() else with_extent(x, 1, channels)


def _bias(ctx: Context, channels: Dim) -> Node:
    if given := ctx.optional(2):
        return conformed(given, [channels], "the bias")
    return ops.Fill(0.0, ctx.input(0).dtype, (channels,))()
