"""The discrete Fourier transform: matrix products for a known length, a loop for any other."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from satura.ir import build, dims
from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.bodies import Iteration, repeat
from satura.onnx_io.operators.extents import lengthened
from satura.onnx_io.operators.idioms import element

#: Up to this length one dense product does the transform; longer ones are factored.
_DENSE_LENGTH = 512
#: The matrix for a prime length cannot be factored, and takes 16 bytes per squared length.
_LONGEST_PRIME = 4099

#: The real and the imaginary part.
Complex = tuple[Node, Node]


def transform(ctx: Context, x: Node, sign: int, bins: Dim) -> Node:
    """The first `bins` frequencies of x[..., points, 1 or 2], as [..., bins, 2]."""
    length, parts = x.shape[-2:]
    for low, high in (1, parts), (parts, 2):
        require_at_most(
            low, high, f"the last axis must hold a real or a complex number, not {parts}"
        )
    if not isinstance(parts, int):
        x = lengthened(x, -1, 2 - parts)
    if not (isinstance(length, int) and isinstance(bins, int)):
        return _bluestein(ctx, x, sign, bins)
    first = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length > _DENSE_LENGTH and first > 1:
        return build.slice_axis(_factored(ctx, x, sign, first, length // first), -2, 0, bins)
    return _bluestein(ctx, x, sign, bins) if length > _LONGEST_PRIME else _dense(x, sign, bins)


def _dense(x: Node, sign: int, bins: int) -> Node:
    batch, length, parts = x.shape[:-2], x.tensor.extent(-2), x.tensor.extent(-1)
    cos, sin = _roots(length, bins, sign, length)
    by_part = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)][:parts], 1)
    matrix = build.constant(by_part.reshape(length * parts, bins * 2), x.dtype)
    rows = build.reshape(x, (dims.product(batch), length * parts))
    return build.reshape(build.matmul(rows, matrix), (*batch, bins, 2))


def _factored(ctx: Context, x: Node, sign: int, first: int, second: int) -> Node:
    """One Cooley-Tukey step: transforms of `first` points, a rotation, then of `second` points."""
    batch = x.shape[:-2]
    grid = build.move_axis(build.reshape(x, (*batch, first, second, x.shape[-1])), -3, -2)
    inner = transform(ctx, grid, sign, first)
    cos, sin = (build.constant(t, x.dtype) for t in _roots(second, first, sign, first * second))
    rotated = _times((element(inner, -1, 0), element(inner, -1, 1)), (cos, sin))
    outer = transform(ctx, build.move_axis(build.stack(rotated, -1), -3, -2), sign, second)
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


def _bluestein(ctx: Context, x: Node, sign: int, bins: Dim) -> Node:
    """Bluestein's algorithm: a convolution with a chirp, by transforms of a power-of-two length.

    Three transforms and three products round more than one would, so it works in float64.
    """
    length, wide = x.shape[-2], build.cast(lengthened(x, -1, 2 - x.shape[-1]), DType.F64)
    powers = build.constant(2 ** np.arange(62), DType.I64)
    doublings = build.cast(build.less(powers, 2 * length - 1), DType.I64)
    stages = build.reduce(Combine.SUM, doublings, [0], keepdims=False)
    size = ctx.size(build.binary(BinaryFn.SHIFT_LEFT, 1, stages))

    def chirp(places: Node, direction: int) -> Complex:
        half_turns = build.binary(BinaryFn.REM, build.mul(places, places), 2 * length)
        return _turned(half_turns, 2 * length, direction)

    places = build.iota(size)
    signal = _times((element(wide, -1, 0), element(wide, -1, 1)), chirp(build.iota(length), sign))
    real, imaginary = (lengthened(part, -1, size - length) for part in signal)
    # Distances wrap around. Those of `length` or more meet only zeros.
    kernel = chirp(build.minimum(places, build.sub(size, places)), -sign)
    spectrum = _times(_radix_two((real, imaginary), stages, -1), _radix_two(kernel, stages, -1))
    real, imaginary = (
        build.div(build.slice_axis(part, -1, 0, bins), size)
        for part in _radix_two(spectrum, stages, 1)
    )
    return build.cast(
        build.stack(_times((real, imaginary), chirp(build.iota(bins), sign)), -1), x.dtype
    )


def _radix_two(x: Complex, stages: Node, sign: int) -> Complex:
    """Stockham's transform of the last axis, which has 2 ** stages points."""
    size = x[0].shape[-1]
    places = build.iota(size)
    roots = _turned(places, size, sign)

    def stage(index: Node, state: Sequence[Node]) -> Iteration:
        def at(parts: Sequence[Node], positions: Node) -> Complex:
            return build.gather(parts[0], positions, -1), build.gather(parts[1], positions, -1)

        # Transforms of `half` points, from the two halves of the axis, join in pairs.
        half = build.binary(BinaryFn.SHIFT_LEFT, 1, index)
        whole = build.mul(half, 2)
        within = build.binary(BinaryFn.AND, places, build.sub(whole, 1))
        start = build.binary(BinaryFn.SHIFT_RIGHT, build.sub(places, within), 1)
        first = build.add(start, build.binary(BinaryFn.AND, places, build.sub(half, 1)))
        rotation = at(roots, build.mul(within, build.div(size, whole)))
        odd = _times(at(state, build.add(first, size // 2)), rotation)
        return Iteration([build.add(*pair) for pair in zip(at(state, first), odd)])

    real, imaginary = repeat(stages, x, stage)
    return real, imaginary


def _turned(steps: Node, turn: Dim, sign: int) -> Complex:
    """exp(sign * 2 pi i * steps / turn)"""
    angles = build.mul(build.div(build.cast(steps, DType.F64), turn), sign * 2 * math.pi)
    return build.unary(UnaryFn.COS, angles), build.unary(UnaryFn.SIN, angles)


def _times(a: Complex, b: Complex) -> Complex:
    return (
        build.sub(build.mul(a[0], b[0]), build.mul(a[1], b[1])),
        build.add(build.mul(a[0], b[1]), build.mul(a[1], b[0])),
    )
