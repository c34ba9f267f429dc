"""What Resize does to each axis: its new extent, and the coordinate that each position reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from satura.ir import build, dims, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.extents import as_tensor, count_of, listed
from satura.onnx_io.operators.idioms import all_of, any_of, chosen, element
from satura.onnx_io.operators.positions import flattened

#: With a scale whose numerator is no larger, float32 gives the exact extent of any usual axis.
_EXACT_NUMERATOR = 64


@dataclass(frozen=True)
class Change:
    """How one axis changes. Its nodes are scalars, and float64 unless they are flags."""

    axis: int
    before: Dim
    after: Dim
    scale: Node
    #: The part of the axis that is read, as fractions of its length. None for all of it.
    region: tuple[Node, Node] | None = None
    #: Whether it turns out not to change, where only run time can tell.
    stays: Node | None = None

    @property
    def known_scale(self) -> float | None:
        return _number(self.scale)


def is_legacy(ctx: Context) -> bool:
    return ctx.op_type == "Upsample" or ctx.opset < 11


def transformation(ctx: Context) -> str:
    return str(ctx.attribute("coordinate_transformation_mode", "asymmetric"))


def changes(ctx: Context) -> list[Change]:
    """The axes that may not stay as they are."""
    x = ctx.input(0)
    axes = [build.axis_of(axis, x.rank) for axis in ctx.attribute("axes", range(x.rank))]
    require(len(set(axes)) == len(axes), f"axes {axes} repeat")
    scales, sizes = _given(ctx, 1 if is_legacy(ctx) else 2), _given(ctx, 3)
    if scales and sizes:  # one of them must turn out to be empty
        is_scaled = scales.tensor.is_static
        unused = dims.product((sizes if is_scaled else scales).shape)
        require_at_most(unused, 0, "scales and sizes cannot both be given")
        sizes = None if is_scaled else sizes
    found = _by_sizes(ctx, axes, sizes) if sizes else _by_scales(ctx, axes, scales)

    if transformation(ctx) == "tf_crop_and_resize" and (roi := _given(ctx, 1)):
        edges = _reals(ctx, listed(roi, 2 * len(axes), "numbers in roi"))
        found = [
            change if tuple(map(_number, region)) == (0, 1) else replace(change, region=region)
            for change, region in zip(found, zip(edges, edges[len(axes) :]))
        ]
    if any(change.region for change in found):
        return [change for change in found if change.region or change.known_scale != 1]

    found = [change for change in found if change.known_scale != 1]
    # ONNX Runtime copies a tensor that keeps its shape, and with `antialias` any such axis.
    same = [build.equal(as_tensor(change.before), change.after) for change in found]
    if found and not ctx.attribute("antialias", 0):
        same = [all_of(*same)] * len(found)
    changing = []
    for change, is_same in zip(found, same):
        stays = any_of(is_same, build.equal(change.scale, 1))
        if not stays.is_constant:
            changing.append(
                change if _is_whole(change.known_scale) else replace(change, stays=stays)
            )
        elif not ctx.number(stays):
            changing.append(change)
    return changing


def _given(ctx: Context, index: int) -> Node | None:
    """Opset 11 writes a missing operand as an empty one."""
    x = ctx.optional(index)
    return None if x is None or x.shape == (0,) else x


def _reals(ctx: Context, x: Node) -> list[Node]:
    """A vector's numbers as float64 scalars. Exporters join constants and computed ones."""
    if x.is_constant:
        return [build.constant(float(value), DType.F64) for value in ctx.array(x).flat]
    if isinstance(x.op, ops.Concat) and all(part.tensor.is_static for part in x.inputs):
        return [value for part in x.inputs for value in _reals(ctx, part)]
    return [build.cast(element(flattened(x), 0, i), DType.F64) for i in range(x.tensor.size)]


def _number(scalar: Node) -> float | None:
    return float(scalar.op.value) if isinstance(scalar.op, ops.Const) else None


def _is_whole(scale: float | None) -> bool:
    return scale is not None and scale.is_integer()


def _by_scales(ctx: Context, axes: list[int], scales: Node | None) -> list[Change]:
    if scales is None:
        require(ctx.attribute("scales") is not None, "either scales or sizes must be given")
        scales = build.constant(ctx.attribute("scales"), DType.F32)
    found = []
    for axis, scale in zip(axes, _reals(ctx, listed(scales, len(axes), "scales"))):
        extent, number = ctx.input(0).shape[axis], _number(scale)
        require(number is None or 0 < number < math.inf, f"scale {number} must be positive")
        exact = Fraction(number or 0)
        is_exact = number and (exact.denominator == 1 or exact.numerator <= _EXACT_NUMERATOR)
        if number == 1 or (is_exact and not isinstance(extent, int)):
            after = extent * exact.numerator // exact.denominator
        else:
            after = _scaled(ctx, extent, scale, 0)
        found.append(Change(axis, extent, after, scale))
    return found


def _scaled(ctx: Context, extent: Dim, scale: Node, bias: float) -> Dim:
    """floor(extent * scale + bias), with the product in float32 as in ONNX Runtime."""
    product = build.mul(build.cast(scale, DType.F32), extent)
    count = build.add(build.cast(product, DType.F64), bias)
    is_valid = all_of(build.less(0, scale), build.less(count, 2.0**63))
    return count_of(ctx, build.cast(build.where(is_valid, count, -1), DType.I64), "a new extent")


def _by_sizes(ctx: Context, axes: list[int], sizes: Node) -> list[Change]:
    found = []
    for axis, size in zip(axes, ctx.elements(listed(sizes, len(axes), "sizes"))):
        have, want = ctx.input(0).shape[axis], ctx.size(size) if isinstance(size, Node) else size
        for low, high in (0, want), (dims.minimum(want, 1), have):
            require_at_most(low, high, f"cannot resize {have} to {want}")
        found.append(Change(axis, have, want, _ratio(want, have)))
    policies = {"stretch": None, "not_larger": build.minimum, "not_smaller": build.maximum}
    pick = chosen(ctx, "keep_aspect_ratio_policy", policies, default="stretch")
    if pick is None:
        return found
    scale = reduce(pick, (change.scale for change in found))
    return [replace(c, after=_scaled(ctx, c.before, scale, 0.5), scale=scale) for c in found]


def _ratio(want: Dim, have: Dim) -> Node:
    """It is 1 for an empty axis."""
    if want == have:
        return build.scalar(1, DType.F64)
    if isinstance(times := want // have, int) and times * have == want:
        return build.scalar(times, DType.F64)
    ratio = build.div(build.scalar(want, DType.F64), have)
    return build.where(build.equal(as_tensor(have), 0), 1, ratio)


def coordinates(ctx: Context, change: Change, real: DType) -> Node:
    """The input coordinate of each output position, computed in `real` and given as float64."""
    places = build.cast(build.iota(change.after), real)
    found = _transformed(transformation(ctx), change, places)
    return build.cast(
        build.where(change.stays, places, found) if change.stays else found, DType.F64
    )


def _transformed(name: str, change: Change, places: Node) -> Node:
    real = places.dtype
    scale, last = build.cast(change.scale, real), build.scalar(change.before - 1, real)
    steps = build.scalar(dims.maximum(change.after - 1, 1), real)
    is_single = build.equal(as_tensor(change.after), 1)
    centres = _quotient(build.add(places, 0.5), scale)
    match name:
        case "asymmetric":
            return _quotient(places, scale)
        case "half_pixel":
            return build.sub(centres, 0.5)
        case "pytorch_half_pixel":
            return build.where(is_single, 0, build.sub(centres, 0.5))
        case "half_pixel_symmetric":
            before = build.scalar(change.before, real)
            covered = _quotient(build.scalar(change.after, real), build.mul(scale, before))
            offset = build.mul(build.mul(before, 0.5), build.sub(1, covered))
            offset, places, scale = (build.cast(x, DType.F64) for x in (offset, places, scale))
            centres = build.div(build.add(places, 0.5), scale)
            return build.cast(build.sub(build.add(offset, centres), 0.5), real)
        case "tf_half_pixel_for_nn":
            return centres
        case "align_corners":
            return _quotient(build.mul(places, last), steps)
        case "tf_crop_and_resize":
            whole = build.scalar(0, real), build.scalar(1, real)
            start, end = (build.cast(edge, real) for edge in change.region or whole)
            middle = build.mul(build.mul(build.add(start, end), last), 0.5)
            spread = _quotient(build.mul(build.mul(places, build.sub(end, start)), last), steps)
            return build.where(is_single, middle, build.add(build.mul(start, last), spread))
    raise InvalidIRError(f"{name!r} is not a coordinate transformation")


def _quotient(a: Node, b: Node) -> Node:
    """By way of float64, it keeps its last bit even if a rule multiplies by the reciprocal."""
    return build.cast(build.div(build.cast(a, DType.F64), build.cast(b, DType.F64)), a.dtype)
