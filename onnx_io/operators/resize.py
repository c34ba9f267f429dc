"""Resize and Upsample: one axis at a time, with sources and weights worked out in advance."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from satura.ir import build
from satura.ir.dims import Dim
from satura.ir.dtypes import Array
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import real
from satura.onnx_io.operators.idioms import chosen, fixed, one_of, repeated, total
from satura.onnx_io.registry import converter

#: Up to this many neighbours are terms of one fused sum; more are a reduction.
_SEPARATE_TAPS = 8
#: Sources and weights are tables with an entry for each output position of an axis.
_LONGEST_AXIS = 2**24
#: A coordinate this close to the middle of two pixels is a tie.
_TIE = 1e-6

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(float) - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(float) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """How one axis changes."""

    axis: int
    before: int
    after: int
    scale: float
    #: The part of the axis that is read, as fractions of its length.
    region: tuple[float, float]


@converter("Resize", "Upsample", limits=f"Axes of up to {_LONGEST_AXIS:,} elements")
def resize(ctx: Context) -> Node:
    x = ctx.input(0)
    mode = one_of(ctx, "mode", "nearest", "linear", "cubic")
    y = x if mode == "nearest" else real(x)
    crops = _transformation(ctx) == "tf_crop_and_resize"
    outside = []
    # Lookups along the last axis cannot use vectors, so it goes when the tensor is smallest.
    for change in sorted(_changes(ctx), key=lambda a: (a.scale > 1, -a.axis * (a.scale - 1))):
        if mode == "nearest":
            # In float32, as runtimes do: a rounding error decides which neighbour is nearest.
            sources = _sources(ctx, change, np.float32)
            y = _nearest(y, change, _rounding(ctx, change)(sources))
        else:
            sources = _sources(ctx, change, np.float64)
            y = _interpolated(ctx, y, change, sources, cubic=mode == "cubic")
        if crops:
            mask = build.constant((sources < 0) | (sources > change.before - 1))
            outside.append(build.along(mask, change.axis, x.rank))
    for mask in outside:
        y = build.where(mask, ctx.attribute("extrapolation_value"), y)
    if y.dtype.is_float and not x.dtype.is_float:
        y = build.clip(build.unary(UnaryFn.ROUND, y), *x.dtype.limits)
    return build.cast(y, x.dtype)


def _is_legacy(ctx: Context) -> bool:
    return ctx.op_type == "Upsample" or ctx.opset < 11


def _transformation(ctx: Context) -> str:
    return str(ctx.attribute("coordinate_transformation_mode", "asymmetric"))


def _rounding(ctx: Context, change: _Axis) -> Callable[[Array], Array]:
    if _is_legacy(ctx):
        return np.ceil if change.scale < 1 else np.floor
    return chosen(ctx, "nearest_mode", _ROUNDINGS)


def _given(ctx: Context, index: int) -> Node | None:
    """Opset 11 writes a missing operand as an empty one."""
    x = ctx.optional(index)
    return None if x is None or x.shape == (0,) else x


def _changes(ctx: Context) -> list[_Axis]:
    """The axes that do not stay as they are."""
    x = ctx.input(0)
    axes = [build.axis_of(axis, x.rank) for axis in ctx.attribute("axes", range(x.rank))]
    require(len(set(axes)) == len(axes), f"axes {axes} repeat")
    regions = [(0.0, 1.0)] * len(axes)
    if _transformation(ctx) == "tf_crop_and_resize" and (roi := _given(ctx, 1)):
        require(roi.shape == (2 * len(axes),), f"roi must hold {2 * len(axes)} numbers")
        starts, ends = ctx.array(roi).astype(float).reshape(2, -1).tolist()
        regions = list(zip(starts, ends))
    targets = _targets(ctx, [x.shape[axis] for axis in axes])
    return [
        _Axis(axis, fixed(x.shape[axis]), fixed(after), scale, region)
        for axis, (after, scale), region in zip(axes, targets, regions)
        if (after, scale, region) != (x.shape[axis], 1, (0, 1))
    ]


def _targets(ctx: Context, extents: list[Dim]) -> list[tuple[Dim, float]]:
    """The new extent and the scale of each resized axis."""
    scales, sizes = _given(ctx, 1 if _is_legacy(ctx) else 2), _given(ctx, 3)
    if sizes is None:
        factors = ctx.attribute("scales") if scales is None else ctx.array(scales).ravel().tolist()
        require(factors is not None, "either scales or sizes must be given")
        require(len(factors) == len(extents), f"there must be {len(extents)} scales")
        require(all(0 < s < math.inf for s in factors), f"scales {list(factors)} must be positive")
        return [
            (n if s == 1 else int(np.float32(s) * np.float32(fixed(n))), s)
            for n, s in zip(extents, factors)
        ]

    require(scales is None, "scales and sizes cannot both be given")
    wanted = ctx.dims(sizes)
    require(len(wanted) == len(extents), f"there must be {len(extents)} sizes")
    for have, want in zip(extents, wanted):
        require(have == want or (have != 0 and fixed(want) >= 0), f"cannot resize {have} to {want}")
    ratios = [1.0 if m == n else fixed(m) / fixed(n) for m, n in zip(wanted, extents)]
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    pick = chosen(ctx, "keep_aspect_ratio_policy", policies, default="stretch")
    if pick is None:
        return list(zip(wanted, ratios))
    return [(int(pick(ratios) * fixed(n) + 0.5), pick(ratios)) for n in extents]


def _sources(ctx: Context, change: _Axis, real: type[np.floating]) -> Array:
    """The input coordinate of each output position."""
    if max(change.before, change.after) > _LONGEST_AXIS:
        raise Declined(f"it resizes an axis of more than {_LONGEST_AXIS:,} elements")
    places, scale = np.arange(change.after, dtype=real), real(change.scale)
    last, steps = change.before - 1, max(change.after - 1, 1)
    match _transformation(ctx):
        case "asymmetric":
            return places / scale
        case "pytorch_half_pixel" if change.after == 1:
            return places
        case "half_pixel" | "pytorch_half_pixel":
            return (places + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            offset = change.before / 2 * (1 - change.after / (scale * change.before))
            return (offset + (places.astype(np.float64) + 0.5) / scale - 0.5).astype(real)
        case "tf_half_pixel_for_nn":
            return (places + 0.5) / scale
        case "align_corners":
            return places * last / steps
        case "tf_crop_and_resize":
            start, end = map(real, change.region)
            if change.after == 1:
                return places + (start + end) * last / 2
            return start * last + places * (end - start) * last / steps
        case other:
            raise InvalidIRError(f"{other!r} is not a coordinate transformation")


def _nearest(x: Node, change: _Axis, sources: Array) -> Node:
    return _taken(x, change.axis, np.clip(sources, 0, change.before - 1).astype(np.int64))


def _taken(x: Node, axis: int, sources: Array) -> Node:
    """`x` at the given positions of an axis, as a view where their pattern allows one."""
    count, size = len(sources), fixed(x.shape[axis])
    if count >= size > 0 and np.array_equal(sources, np.arange(size).repeat(count // size)):
        return repeated(x, axis, count // size)
    steps = np.unique(np.diff(sources))
    if len(steps) == 1 and steps[0] > 0:
        return build.slice_axis(x, axis, int(sources[0]), count, int(steps[0]))
    return build.gather(x, build.constant(sources), axis)


def _interpolated(ctx: Context, x: Node, change: _Axis, sources: Array, cubic: bool) -> Node:
    if change.after == 0:
        return build.slice_axis(x, change.axis, 0, 0)
    kernel = partial(_cubic, ctx.attribute("cubic_coeff_a")) if cubic else _triangle
    stretch = min(change.scale, 1) if ctx.attribute("antialias", 0) else 1
    reach = math.ceil((2 if cubic else 1) / stretch)
    taps = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    weights = kernel(np.abs(taps - sources) * stretch)
    if ctx.attribute("exclude_outside", 0):
        weights = np.where((taps < 0) | (taps >= change.before), 0, weights)
    sums = weights.sum(axis=0)
    weights = weights / np.where(sums == 0, 1, sums)
    taps = np.clip(taps, 0, change.before - 1)
    if len(taps) > _SEPARATE_TAPS:
        spread = weights.reshape(*weights.shape, *[1] * (x.rank - 1 - change.axis))
        terms = build.mul(
            build.gather(x, build.constant(taps), change.axis), build.constant(spread, x.dtype)
        )
        return build.reduce(Combine.SUM, terms, [change.axis], keepdims=False)
    return total(
        build.mul(
            _taken(x, change.axis, tap),
            build.along(build.constant(weight, x.dtype), change.axis, x.rank),
        )
        for tap, weight in zip(taps, weights)
        if weight.any() or not weights.any()
    )


def _triangle(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


def _cubic(a: float, distance: Array) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.select([distance <= 1, distance < 2], [near, far])
