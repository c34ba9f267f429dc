"""Resize and Upsample, one axis at a time. Known extents make sources and weights constants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from satura.ir import build, interpreter, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import polynomial, real
from satura.onnx_io.operators.idioms import between, chosen, element, one_of, repeated, total
from satura.onnx_io.operators.resize_axes import (
    Change,
    changes,
    coordinates,
    is_legacy,
    transformation,
)
from satura.onnx_io.registry import converter

#: Up to this many neighbours are terms of one fused sum; more are a reduction.
_SEPARATE_TAPS = 8
#: Sources and weights are tables with an entry for each output position of an axis.
_LONGEST_AXIS = 2**24
#: A coordinate this close to the middle of two pixels is a tie.
_TIE = 1e-6

_floor, _ceil = partial(build.unary, UnaryFn.FLOOR), partial(build.unary, UnaryFn.CEIL)

_ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "round_prefer_floor": lambda x: _ceil(build.sub(x, 0.5 + _TIE)),
    "round_prefer_ceil": lambda x: _floor(build.add(x, 0.5 + _TIE)),
    "floor": _floor,
    "ceil": _ceil,
}


@converter("Resize", "Upsample", limits=f"Fixed axes of up to {_LONGEST_AXIS:,} elements")
def resize(ctx: Context) -> Node:
    x = ctx.input(0)
    mode = one_of(ctx, "mode", "nearest", "linear", "cubic")
    y = x if mode == "nearest" else real(x)
    # In float32, as runtimes do: a rounding error decides which neighbour is nearest.
    precision = DType.F32 if mode == "nearest" else DType.F64
    inside = []
    for change in sorted(changes(ctx), key=_sort_key):
        if any(isinstance(n, int) and n > _LONGEST_AXIS for n in (change.before, change.after)):
            raise Declined(f"it resizes an axis of more than {_LONGEST_AXIS:,} elements")
        sources = coordinates(ctx, change, precision)
        if mode == "nearest":
            y = _nearest(ctx, y, change, sources)
        else:
            y = _interpolated(ctx, y, change, sources, cubic=mode == "cubic")
        if transformation(ctx) == "tf_crop_and_resize":
            mask = _folded(between(coordinates(ctx, change, DType.F32), 0, change.before - 1))
            inside.append(build.along(mask, change.axis, x.rank))
    for mask in inside:
        y = build.where(mask, y, ctx.attribute("extrapolation_value"))
    if y.dtype.is_float and not x.dtype.is_float:
        y = build.clip(build.unary(UnaryFn.ROUND, y), *x.dtype.limits)
    return build.cast(y, x.dtype)


def _sort_key(change: Change) -> tuple[bool, float]:
    """Lookups along the last axis cannot use vectors, so it goes when the tensor is smallest."""
    scale = 2 if change.known_scale is None else change.known_scale  # most networks enlarge
    return scale > 1, -change.axis * (scale - 1)


def _folded(table: Node) -> Node:
    return build.constant(interpreter.evaluate(table)) if table.is_constant else table


def _positions(whole: Node, extent: Dim) -> Node:
    """Whole float64 numbers as indices into an axis, whose edges stand in for what lies beyond."""
    return _folded(build.clip(build.cast(build.clip(whole, 0, 2.0**62), DType.I64), 0, extent - 1))


def _nearest(ctx: Context, x: Node, change: Change, sources: Node) -> Node:
    def positions(change: Change, sources: Node) -> Node:
        if is_legacy(ctx):
            whole = build.where(build.less(change.scale, 1), _ceil(sources), _floor(sources))
        else:
            whole = chosen(ctx, "nearest_mode", _ROUNDINGS)(sources)
        return _positions(whole, change.before)

    times = change.known_scale or 0.0
    is_periodic = transformation(ctx) not in ("align_corners", "tf_crop_and_resize")
    if not sources.is_constant and is_periodic and times.is_integer() and 0 < times <= 2**16:
        # Every pixel is treated alike, so a short axis shows whether each is simply repeated.
        sample = replace(change, before=3, after=3 * int(times))
        taken = interpreter.evaluate(positions(sample, coordinates(ctx, sample, DType.F32)))
        if _is_repetition(taken, 3) and change.after == change.before * int(times):
            return repeated(x, change.axis, int(times))
    return _taken(x, change.axis, positions(change, sources))


def _is_repetition(sources: Array, size: int) -> bool:
    count = len(sources)
    return count >= size > 0 and np.array_equal(sources, np.arange(size).repeat(count // size))


def _taken(x: Node, axis: int, positions: Node) -> Node:
    """`x` at the given positions of an axis, as a view where their pattern allows one."""
    if isinstance(positions.op, ops.Const) and isinstance(size := x.shape[axis], int):
        sources = positions.op.value
        if _is_repetition(sources, size):
            return repeated(x, axis, len(sources) // size)
        steps = np.unique(np.diff(sources))
        if len(steps) == 1 and steps[0] > 0:
            return build.slice_axis(x, axis, int(sources[0]), len(sources), int(steps[0]))
    return build.gather(x, positions, axis)


def _interpolated(ctx: Context, x: Node, change: Change, sources: Node, cubic: bool) -> Node:
    if change.after == 0:
        return build.slice_axis(x, change.axis, 0, 0)
    kernel = partial(_cubic, ctx.attribute("cubic_coeff_a")) if cubic else _triangle
    stretch = build.scalar(1, DType.F64)
    if ctx.attribute("antialias", 0):
        # An empty result has a scale of 0, and needs no wide window.
        stretch = build.where(build.less(0, change.scale), build.minimum(change.scale, 1), 1)
    reach = ctx.size(build.cast(_ceil(build.div(2 if cubic else 1, stretch)), DType.I64))
    offsets = build.cast(build.sub(build.iota(2 * reach, 0, 2), reach - 1), DType.F64)
    places = build.add(_floor(sources), offsets)
    weights = kernel(build.mul(build.unary(UnaryFn.ABS, build.sub(places, sources)), stretch))
    if ctx.attribute("exclude_outside", 0):
        weights = build.where(between(places, 0, change.before - 1), weights, 0)
    if ctx.attribute("exclude_outside", 0) or ctx.attribute("antialias", 0):
        sums = build.reduce(Combine.SUM, weights, [0])
        weights = build.div(weights, build.where(build.equal(sums, 0), 1, sums))
    weights, taps = _folded(build.cast(weights, x.dtype)), _positions(places, change.before)

    if not isinstance(reach, int) or 2 * reach > _SEPARATE_TAPS:
        spread = build.reshape(weights, (*weights.shape, *[1] * (x.rank - 1 - change.axis)))
        terms = build.mul(build.gather(x, taps, change.axis), _folded(spread))
        return build.reduce(Combine.SUM, terms, [change.axis], keepdims=False)
    rows = [[_folded(element(table, 0, i)) for table in (taps, weights)] for i in range(2 * reach)]
    used = [row for row in rows if not isinstance(row[1].op, ops.Const) or row[1].op.value.any()]
    return total(
        build.mul(_taken(x, change.axis, tap), build.along(weight, change.axis, x.rank))
        for tap, weight in used or rows
    )


def _triangle(distance: Node) -> Node:
    return build.maximum(build.sub(1, distance), 0)


def _cubic(a: float, distance: Node) -> Node:
    near = polynomial(distance, a + 2, -(a + 3), 0, 1)
    far = build.mul(polynomial(distance, 1, -5, 8, -4), a)
    outer = build.where(build.less(distance, 2), far, 0)
    return build.where(build.less_or_equal(distance, 1), near, outer)
