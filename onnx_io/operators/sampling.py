"""Operators that read an image at coordinates that come from data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from satura.ir import build, dims, ops
from satura.ir.conditions import Relation, assume
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import agreed, require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import polynomial, real, widened
from satura.onnx_io.operators.extents import as_tensor, conformed, count_of, listed, with_extent
from satura.onnx_io.operators.idioms import (
    all_of,
    between,
    chosen,
    element,
    fixed,
    one_of,
    require_rank,
    total,
)
from satura.onnx_io.operators.positions import as_rows, checked, flat_position
from satura.onnx_io.operators.windows import written_window
from satura.onnx_io.registry import converter

_CUBIC_A = -0.75


@dataclass(frozen=True)
class _Tap:
    """One neighbour of each sample along one axis. Outside the image, it reads zero."""

    #: A whole number, still as a float.
    place: Node
    weight: Node


def _linear_taps(coordinate: Node) -> list[_Tap]:
    low = build.unary(UnaryFn.FLOOR, coordinate)
    fraction = build.sub(coordinate, low)
    return [_Tap(low, build.sub(1, fraction)), _Tap(build.add(low, 1), fraction)]


def _nearest_taps(coordinate: Node) -> list[_Tap]:
    return [_Tap(build.unary(UnaryFn.ROUND, coordinate), build.scalar(1, coordinate.dtype))]


def _cubic_taps(coordinate: Node) -> list[_Tap]:
    def near(distance: Node) -> Node:
        return polynomial(distance, _CUBIC_A + 2, -(_CUBIC_A + 3), 0, 1)

    def far(distance: Node) -> Node:
        return polynomial(build.add(distance, 1), *(_CUBIC_A * c for c in (1, -5, 8, -4)))

    low, high = _linear_taps(coordinate)
    weights = far(high.weight), near(high.weight), near(low.weight), far(low.weight)
    return [_Tap(build.add(low.place, step), w) for step, w in enumerate(weights, start=-1)]


def _weighted_corners(x: Node, image: Node, taps: Sequence[Sequence[_Tap]]) -> Iterator[Node]:
    """The terms of an interpolation of x[images, channels, *spatial], each [*samples, channels].

    `image` and the taps of each spatial axis broadcast to the shape of the samples.
    """
    spatial = x.shape[2:]
    rows = as_rows(build.move_axis(x, 1, -1), x.rank - 1)
    for corner in itertools.product(*taps):
        inside = [between(tap.place, 0, size - 1) for tap, size in zip(corner, spatial)]
        places = [
            build.cast(build.where(is_inside, tap.place, 0), DType.I64)
            for tap, is_inside in zip(corner, inside)
        ]
        values = build.gather(rows, flat_position([image, *places], (x.shape[0], *spatial)))
        weight = build.unsqueeze(reduce(build.mul, (tap.weight for tap in corner)), [-1])
        yield build.where(build.unsqueeze(all_of(*inside), [-1]), build.mul(values, weight), 0)


_INTERPOLATIONS = {
    "nearest": _nearest_taps,
    "linear": _linear_taps,
    "bilinear": _linear_taps,
    "cubic": _cubic_taps,
    "bicubic": _cubic_taps,
}


@converter("GridSample")
def grid_sample(ctx: Context) -> Node:
    x = real(ctx.input(0))
    require(x.rank > 2, f"X must have spatial axes, but is {x.type}")
    grid = build.cast(require_rank(ctx.input(1), "grid", x.rank), x.dtype)
    grid = with_extent(with_extent(grid, 0, x.shape[0]), -1, x.rank - 2)
    interpolation = chosen(ctx, "mode", _INTERPOLATIONS)
    padding = one_of(ctx, "padding_mode", "zeros", "border", "reflection")
    corners = bool(ctx.attribute("align_corners"))

    def taps(axis: int, size: Dim) -> list[_Tap]:
        # The grid lists its coordinates from the last axis to the first.
        shifted = build.add(element(grid, -1, x.rank - 3 - axis), 1)
        if corners:
            coordinate = build.mul(build.div(shifted, 2), size - 1)
        else:
            coordinate = build.div(build.sub(build.mul(shifted, size), 1), 2)
        return [
            _Tap(_padded_place(tap.place, size, padding, corners), tap.weight)
            for tap in interpolation(coordinate)
        ]

    image = build.iota(grid.shape[0], 0, x.rank - 1)
    samples = total(_weighted_corners(x, image, [taps(*axis) for axis in enumerate(x.shape[2:])]))
    return build.cast(build.move_axis(samples, -1, 1), ctx.input(0).dtype)


def _padded_place(place: Node, size: Dim, padding: str, corners: bool) -> Node:
    """The pixel that stands in for a place outside the image."""
    if padding == "zeros":
        return place
    if padding == "border" or size == 1:
        return build.clip(place, 0, size - 1)
    # The mirrors stand on the outer pixels' centres with `corners`, else on their edges.
    period = dims.maximum(2 * (size - 1), 1) if corners else 2 * size
    phase = build.binary(BinaryFn.MOD, place, period)
    return build.minimum(phase, build.sub(period if corners else period - 1, phase))


@converter("AffineGrid")
def affine_grid(ctx: Context) -> Node:
    theta, size = widened(require_rank(ctx.input(0), "theta", 3)), ctx.input(1)
    given = dims.product(size.shape)
    rank = given - 2 if isinstance(given, int) else fixed(theta.shape[1])
    require(rank in (2, 3), "it makes grids of 2 or 3 axes")
    batch, _, *sides = ctx.elements(listed(size, rank + 2, "sizes"))
    if not isinstance(batch, Node):
        agreed(batch, theta.shape[0])
    theta = conformed(theta, (theta.shape[0], rank, rank + 1), "theta")

    def column(index: int) -> Node:
        return build.unsqueeze(element(theta, 2, index), range(1, rank + 1))

    terms = []
    for axis, side in enumerate(count_of(ctx, as_tensor(x), "a size") for x in sides):
        doubled = build.cast(build.mul(build.iota(side, 1 + axis, rank + 2), 2), theta.dtype)
        if ctx.attribute("align_corners"):
            fraction = build.div(doubled, dims.maximum(side - 1, 1))
        else:
            fraction = build.div(build.add(doubled, 1), side)
        # The matrix lists the axes from the last to the first.
        terms.append(build.mul(build.sub(fraction, 1), column(rank - 1 - axis)))
    return build.cast(total([column(rank), *terms]), ctx.input(0).dtype)


@converter("RoiAlign")
def roi_align(ctx: Context) -> Node:
    x = widened(require_rank(ctx.input(0), "X", 4))
    regions = build.mul(_regions(ctx.input(1), 4), ctx.attribute("spatial_scale"))
    images = conformed(ctx.input(2), regions.shape[:1], "batch_indices")
    regions = with_extent(regions, 0, images.shape[0])
    image = build.along(checked(images, x.shape[0]), 0, 3)
    bins = ctx.attribute("output_height"), ctx.attribute("output_width")
    require(min(bins) > 0, "the output must have a positive size")
    averages = one_of(ctx, "mode", "avg", "max") == "avg"
    half_pixel = ctx.attribute("coordinate_transformation_mode") == "half_pixel"
    ratio = ctx.attribute("sampling_ratio")

    operands, counts = [], []
    for axis, (count, extent) in enumerate(zip(bins, x.shape[2:])):
        low, high = (build.along(element(regions, 1, first - axis), 0, 3) for first in (1, 3))
        length = build.sub(high, low)
        size = build.div(length if half_pixel else build.maximum(length, 1), count)
        offsets = build.mul(build.cast(build.iota(count, 1, 3), x.dtype), size)
        start = build.add(build.sub(low, 0.5) if half_pixel else low, offsets)
        counts.append(build.full(size.shape, ratio, x.dtype) if ratio > 0 else _samples(size))
        used = build.cast(counts[-1], DType.I64)
        greatest = build.maximum(build.reduce(Combine.GREATEST, used, range(3)), 0)
        steps = build.cast(build.iota(ratio if ratio > 0 else ctx.size(greatest), 2, 3), x.dtype)
        place = build.add(start, build.div(build.mul(build.add(steps, 0.5), size), counts[-1]))
        places, weights = _neighbours(place, extent)
        if axis == 0:  # the images lie one below the other
            places = build.where(
                build.less(places, 0), -1, build.add(places, build.mul(image, extent))
            )
        operands += [places, weights, build.reshape(build.mul(used, 2), size.shape[:1])]

    pixels = build.reshape(
        build.move_axis(x, 1, -1), (x.shape[0] * x.shape[2], x.shape[3], x.shape[1])
    )
    pooled = ops.PoolRegions(Combine.SUM if averages else Combine.GREATEST)(pixels, *operands)
    samples = build.unsqueeze(build.mul(*counts), [-1])
    pooled = build.where(
        build.less(0, samples), build.div(pooled, samples) if averages else pooled, 0
    )
    return build.cast(build.move_axis(pooled, -1, 1), ctx.input(0).dtype)


def _neighbours(place: Node, extent: Dim) -> tuple[Node, Node]:
    """The two pixels around each sample of the last axis, or -1 for none, and their weights."""
    # Up to one pixel outside the image reads the edge; beyond that, zero.
    taps = _linear_taps(
        build.where(between(place, -1, extent), build.clip(place, 0, extent - 1), -2)
    )
    shape = (*place.shape[:-1], 2 * place.shape[-1])
    places = build.reshape(build.stack([tap.place for tap in taps], 3), shape)
    places = build.cast(build.where(between(places, 0, extent - 1), places, -1), DType.I64)
    return places, build.reshape(build.stack([tap.weight for tap in taps], 3), shape)


def _samples(bin_size: Node) -> Node:
    """About one sample for each pixel. A region that is not finite has none."""
    is_usual = between(bin_size, 0, 2**24)
    return build.where(is_usual, build.unary(UnaryFn.CEIL, bin_size), 0)


def _regions(regions: Node, columns: int) -> Node:
    return widened(with_extent(require_rank(regions, "rois", 2), 1, columns))


@converter("MaxRoiPool")
def max_roi_pool(ctx: Context) -> Node:
    x = widened(require_rank(ctx.input(0), "X", 4))
    regions, bins = _regions(ctx.input(1), 5), ctx.attribute("pooled_shape")
    require(len(bins) == 2 and min(bins) > 0, "pooled_shape must be two positive numbers")
    scaled = build.mul(regions, ctx.attribute("spatial_scale"))
    magnitude = build.unary(UnaryFn.FLOOR, build.add(build.unary(UnaryFn.ABS, scaled), 0.5))
    edges = build.mul(build.unary(UnaryFn.SIGN, scaled), magnitude)  # ties round away from zero

    pooled = build.gather(x, build.cast(element(regions, 1, 0), DType.I64))
    occupied = []
    for axis, count in enumerate(bins):
        # [regions, channels, other axis, bins, pixels], reduced over the pixels of each bin.
        low, high = (build.along(element(edges, 1, first - axis), 0, 5) for first in (2, 4))
        size = build.div(build.maximum(build.add(build.sub(high, low), 1), 1), count)
        index = build.cast(build.iota(count, 3, 5), x.dtype)
        pixels = build.sub(build.cast(build.iota(x.shape[2 + axis], 4, 5), x.dtype), low)
        inside = all_of(
            build.less_or_equal(build.unary(UnaryFn.FLOOR, build.mul(index, size)), pixels),
            build.less(pixels, build.unary(UnaryFn.CEIL, build.mul(build.add(index, 1), size))),
        )
        values = build.unsqueeze(build.move_axis(pooled, 2, 3), [3])
        values = build.where(inside, values, -math.inf)
        pooled = build.reduce(Combine.GREATEST, values, [4], keepdims=False)
        occupied.append(build.reduce(Combine.GREATEST, inside, [4], keepdims=False))
    has_pixels = all_of(build.move_axis(occupied[0], 3, 2), occupied[1])
    return build.cast(build.where(has_pixels, pooled, 0), ctx.input(0).dtype)


@converter("DeformConv", limits="Compiled for the shape of the kernel")
def deform_conv(ctx: Context) -> Node:
    """Samples every tap of every window, then multiplies by the filters."""
    x, w, offsets = (widened(ctx.input(index)) for index in range(3))
    window = written_window(ctx, x, w.shape[2:])
    batch, rank, groups = x.shape[0], x.rank - 2, ctx.attribute("group")
    offset_groups, output = ctx.attribute("offset_group"), window.output(x.shape[2:])
    channels, filters = agreed(x.shape[1], w.shape[1] * groups), w.shape[0]
    for count, parts in (channels, offset_groups), (channels, groups), (filters, groups):
        require(parts > 0, "there must be at least one group")
        assume(count % parts, Relation.EQUAL, 0, f"{count} channels do not make {parts} groups")

    # Samples are [images, *kernel, *output], where each offset group counts as an image.
    images, sample_rank = batch * offset_groups, 1 + 2 * rank
    offsets = build.reshape(offsets, (images, *window.kernel, rank, *output))
    taps = []
    for axis in range(rank):
        tap = build.iota(window.kernel[axis], 1 + axis, sample_rank)
        place = build.iota(output[axis], 1 + rank + axis, sample_rank)
        usual = build.add(
            build.mul(tap, window.dilations[axis]),
            build.sub(build.mul(place, window.strides[axis]), window.before[axis]),
        )
        moved = build.add(build.cast(usual, x.dtype), element(offsets, 1 + rank, axis))
        taps.append(_linear_taps(moved))
    planes = build.reshape(x, (images, channels // offset_groups, *x.shape[2:]))
    samples = total(_weighted_corners(planes, build.iota(images, 0, sample_rank), taps))
    if mask := ctx.optional(4):
        samples = build.mul(samples, build.reshape(widened(mask), (*samples.shape[:-1], 1)))

    depth = channels // groups * dims.product(window.kernel)
    patches = build.reshape(
        build.move_axis(samples, -1, 1), (batch, groups, depth, dims.product(output))
    )
    y = build.matmul(build.reshape(w, (groups, filters // groups, depth)), patches)
    y = build.reshape(y, (batch, filters, *output))
    if bias := ctx.optional(3):
        y = build.add(y, build.along(widened(bias), 1, y.rank))
    return build.cast(y, ctx.input(0).dtype)
