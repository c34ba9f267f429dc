"""DFT, STFT and the mel filter bank."""

from __future__ import annotations

import math

import numpy as np

from satura.ir import build, dims
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import count_of, lengthened, with_extent
from satura.onnx_io.operators.fourier import transform
from satura.onnx_io.operators.idioms import flipped, require_rank
from satura.onnx_io.registry import converter


@converter("DFT")
def dft(ctx: Context) -> Node:
    x, given_length, given_axis = widened(ctx.input(0)), ctx.optional(1), ctx.optional(2)
    axis = build.axis_of(
        ctx.number(given_axis) if given_axis else ctx.attribute("axis", -2), x.rank
    )
    require(axis < x.rank - 1, "the last axis holds the real and imaginary parts")
    inverse, onesided = ctx.attribute("inverse"), ctx.attribute("onesided")
    x = build.move_axis(x, axis, -2)
    size = x.shape[-2]
    usual_length = 2 * (size - 1) if inverse and onesided else size
    length = count_of(ctx, given_length, "dft_length") if given_length else usual_length
    require_at_most(1, length, f"cannot transform {length} points")

    if inverse and onesided:
        y = transform(ctx, _hermitian(_resized(x, length // 2 + 1), length), 1, length)
        y = build.slice_axis(y, -1, 0, 1)
    else:
        y = transform(ctx, _resized(x, length), 1 if inverse else -1, _bins(length, onesided))
    if inverse:
        y = build.div(y, length)
    return build.cast(build.move_axis(y, -2, axis), ctx.input(0).dtype)


@converter("STFT")
def stft(ctx: Context) -> Node:
    signal = widened(ctx.input(0))
    signal = build.unsqueeze(signal, [2]) if signal.rank == 2 else require_rank(signal, "signal", 3)
    step = count_of(ctx, ctx.input(1), "frame_step")
    window, given_length = ctx.optional(2), ctx.optional(3)
    usual_length = require_rank(window, "window", 1).shape[0] if window else signal.shape[1]
    length = count_of(ctx, given_length, "frame_length") if given_length else usual_length
    if window:
        length = agreed(window.shape[0], length)
    for positive in step, length:
        require_at_most(1, positive, "frames must have a positive length and step")
    require_at_most(length, signal.shape[1], "the frame is longer than the signal")

    starts = build.mul(build.iota((signal.shape[1] - length) // step + 1, 0, 2), step)
    frames = build.gather(signal, build.add(starts, build.iota(length, 1, 2)), 1)
    if window:
        frames = build.mul(frames, build.reshape(widened(window), (length, 1)))
    y = transform(ctx, frames, -1, _bins(length, ctx.attribute("onesided")))
    return build.cast(y, ctx.input(0).dtype)


def _bins(length: Dim, onesided: bool) -> Dim:
    return length // 2 + 1 if onesided else length


def _resized(x: Node, length: Dim) -> Node:
    """Cut or padded with zeros to `length` points."""
    longer = lengthened(x, -2, dims.maximum(length - x.shape[-2], 0))
    return build.slice_axis(longer, -2, 0, length)


def _hermitian(half: Node, length: Dim) -> Node:
    """The whole spectrum of a real signal, from its first half."""
    mirror = flipped(build.slice_axis(half, -2, 1, (length - 1) // 2), -2)
    conjugate = build.slice_axis(build.constant([1, -1], half.dtype), 0, 0, half.shape[-1])
    return with_extent(build.concat([half, build.mul(mirror, conjugate)], -2), -2, length)


@converter("MelWeightMatrix", limits="Compiled for the values of its inputs")
def mel_weight_matrix(ctx: Context) -> Node:
    """Triangles whose corners are evenly spaced on the mel scale, then rounded down to bins."""
    filters, length, rate, low, high = (ctx.number(ctx.input(index)) for index in range(5))
    is_valid = filters >= 0 and length > 0 and rate > 0 and 0 <= low <= high
    require(is_valid, "the sizes and the rate must be positive, and the edges must ascend")
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), filters + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.maximum(np.where(bins < centre, rising, falling), 0))
    return build.constant(weights, ctx.dtype_attribute("output_datatype", DType.F32))
