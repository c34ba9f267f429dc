"""Fourier transforms as matrix products, and the mel filter bank."""

from __future__ import annotations

import math

import numpy as np

from satura.ir import build, dims
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.types import agreed, require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.idioms import (
    element,
    fixed,
    flipped,
    padded_axis,
    require_rank,
)
from satura.onnx_io.registry import converter

#: Up to this length one dense product does the transform; longer ones are factored.
_DENSE_LENGTH = 512
#: The matrix for a prime length cannot be factored, and takes 16 bytes per squared length.
_LONGEST_PRIME = 4099
_LIMITS = f"No prime factor of the length over {_LONGEST_PRIME}"


@converter("DFT", limits=_LIMITS)
def dft(ctx: Context) -> Node:
    x, given_length, given_axis = widened(ctx.input(0)), ctx.optional(1), ctx.optional(2)
    axis = build.axis_of(
        ctx.number(given_axis) if given_axis else ctx.attribute("axis", -2), x.rank
    )
    require(axis < x.rank - 1, "the last axis holds the real and imaginary parts")
    inverse, onesided = ctx.attribute("inverse"), ctx.attribute("onesided")
    x = build.move_axis(x, axis, -2)
    size = fixed(x.shape[-2])
    usual_length = 2 * (size - 1) if inverse and onesided else size
    length = ctx.number(given_length) if given_length else usual_length
    require(length > 0, f"cannot transform {length} points")

    if inverse and onesided:
        y = _transform(_hermitian(_resized(x, length // 2 + 1), length), 1, length)
        y = build.slice_axis(y, -1, 0, 1)
    else:
        y = _transform(_resized(x, length), 1 if inverse else -1, _bins(length, onesided))
    if inverse:
        y = build.div(y, length)
    return build.cast(build.move_axis(y, -2, axis), ctx.input(0).dtype)


@converter("STFT", limits=_LIMITS)
def stft(ctx: Context) -> Node:
    signal = widened(ctx.input(0))
    signal = build.unsqueeze(signal, [2]) if signal.rank == 2 else require_rank(signal, "signal", 3)
    step, window, given_length = ctx.number(ctx.input(1)), ctx.optional(2), ctx.optional(3)
    usual_length = require_rank(window, "window", 1).shape[0] if window else signal.shape[1]
    length = ctx.number(given_length) if given_length else fixed(usual_length)
    require(step > 0 and length > 0, "frames must have a positive length and step")
    require(not dims.at_least(length, signal.shape[1] + 1), "the frame is longer than the signal")

    starts = build.mul(build.iota((signal.shape[1] - length) // step + 1, 0, 2), step)
    frames = build.gather(signal, build.add(starts, build.iota(length, 1, 2)), 1)
    if window:
        agreed(window.shape[0], length)
        frames = build.mul(frames, build.along(widened(window), 2, 4))
    y = _transform(frames, -1, _bins(length, ctx.attribute("onesided")))
    return build.cast(y, ctx.input(0).dtype)


def _bins(length: int, onesided: bool) -> int:
    return length // 2 + 1 if onesided else length


def _resized(x: Node, length: int) -> Node:
    """Cut or padded with zeros to `length` points."""
    longer = padded_axis(x, -2, 0, max(0, length - fixed(x.shape[-2])))
    return build.slice_axis(longer, -2, 0, length)


def _hermitian(half: Node, length: int) -> Node:
    """The whole spectrum of a real signal, from its first half."""
    mirror = flipped(build.slice_axis(half, -2, 1, (length - 1) // 2), -2)
    conjugate = build.constant([1, -1][: fixed(half.shape[-1])], half.dtype)
    return build.concat([half, build.mul(mirror, conjugate)], -2)


def _transform(x: Node, sign: int, bins: int) -> Node:
    """The first `bins` frequencies of x[..., points, 1 or 2], as [..., bins, 2]."""
    batch, (length, parts) = x.shape[:-2], map(fixed, x.shape[-2:])
    require(parts in (1, 2), f"the last axis must hold a real or a complex number, not {parts}")
    first = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length > _DENSE_LENGTH and first > 1:
        return build.slice_axis(_factored(x, sign, first, length // first), -2, 0, bins)
    if length > _LONGEST_PRIME:
        raise Declined(f"its length has the prime factor {length}, over {_LONGEST_PRIME}")
    cos, sin = _roots(length, bins, sign, length)
    by_part = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)][:parts], 1)
    matrix = build.constant(by_part.reshape(length * parts, bins * 2), x.dtype)
    rows = build.reshape(x, (dims.product(batch), length * parts))
    return build.reshape(build.matmul(rows, matrix), (*batch, bins, 2))


def _factored(x: Node, sign: int, first: int, second: int) -> Node:
    """One Cooley-Tukey step: transforms of `first` points, a rotation, then of `second` points."""
    batch = x.shape[:-2]
    grid = build.move_axis(build.reshape(x, (*batch, first, second, x.shape[-1])), -3, -2)
    inner = _transform(grid, sign, first)
    real, imaginary = element(inner, -1, 0), element(inner, -1, 1)
    cos, sin = (build.constant(t, x.dtype) for t in _roots(second, first, sign, first * second))
    rotated = [
        build.sub(build.mul(real, cos), build.mul(imaginary, sin)),
        build.add(build.mul(real, sin), build.mul(imaginary, cos)),
    ]
    outer = _transform(build.move_axis(build.stack(rotated, -1), -3, -2), sign, second)
    return build.reshape(build.move_axis(outer, -3, -2), (*batch, first * second, 2))


def _roots(rows: int, columns: int, sign: int, length: int) -> tuple[Array, Array]:
    """exp(sign * 2 pi i * row * column / length), exact at quarter turns."""
    turns = np.arange(length)
    angles = sign * 2 * np.pi * turns / length
    index = np.outer(np.arange(rows), np.arange(columns)) % length
    cos, sin = (
        np.where(4 * turns % length, t, np.rint(t)) for t in (np.cos(angles), np.sin(angles))
    )
    return cos[index], sin[index]


@converter("MelWeightMatrix")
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
