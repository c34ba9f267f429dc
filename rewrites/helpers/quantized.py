"""Products and convolutions of bytes, and their requantization."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from satura.ir import build, dims, ops
from satura.ir.codes import sign_flipped
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.interpreter import evaluate
from satura.ir.ops import BinaryFn, Window
from satura.ir.ops.native.split import TABLE_UNIT, remainder_table
from satura.ir.ops.native.winograd import is_exact
from satura.ir.types import Ints
from satura.rewrites.helpers.builders import converted
from satura.rewrites.helpers.registry import Context, helper
from satura.rewrites.helpers.values import all_zeros

#: A run saves a quarter of the instructions at most, which entries for this share of steps undo.
_MOST_ENTRIES = 0.35
#: So many vectors of columns show whether the remainder is worth working out.
_SAMPLED_VECTORS = 2
#: Bytes times this factor round by a thousandth of a step.
_MOST_STEPS = 64
_WIDEST_STEP = 1e30

helper("flip-sign")(sign_flipped)


@helper("may-be-nonzero", context=True)
def may_be_nonzero(context: Context, x: Node) -> bool:
    """Only for rules that are true of zeros too."""
    return not all_zeros(context, x)


@helper("holds-values", context=True)
def holds_values(context: Context, dtype: DType, x: Node) -> bool:
    values, (least, greatest) = context.constants.elements(x), dtype.limits
    return values is not None and np.array_equal(values, np.clip(np.rint(values), least, greatest))


@helper("steps-safely", context=True)
def steps_safely(context: Context, scale: Node, step: Node) -> bool:
    scales, steps = context.constants.elements(scale), context.constants.elements(step)
    if scales is None or steps is None:
        return False
    least, greatest = float(np.abs(steps).min()), float(np.abs(steps).max())
    is_ordinary = least > 1 / _WIDEST_STEP and greatest < _WIDEST_STEP
    return is_ordinary and float(np.abs(scales).max()) <= _MOST_STEPS * least


@helper("keeps-ties", context=True)
def keeps_ties(context: Context, step: Node, zero: Node) -> bool:
    steps, zeros = context.constants.elements(step), context.constants.elements(zero)
    if steps is None or zeros is None:
        return False
    return not (zeros % 2).any() or not (np.abs(np.frexp(steps)[0]) == 0.5).any()


@helper("at-least", context=True)
def at_least(context: Context, x: Node, bound: Node) -> Node:
    is_idle = context.constants.uniform(bound) == x.dtype.limits[0]
    return x if is_idle else ops.Binary(BinaryFn.MAX)(x, bound)


@helper("winograd-is-exact", context=True)
def winograd_is_exact(context: Context, w: Node, tile: Ints) -> bool:
    return w.is_constant and context.constants.holds(_is_exact_for(tile), w)


@functools.cache
def _is_exact_for(tile: Ints) -> Callable[[Array], bool]:
    return functools.partial(is_exact, tile=tile)


@helper("remainder")
def remainder(matrices: Node, run: int, lanes: int) -> Node | None:
    ops.DensePart(run)(matrices)
    values = evaluate(matrices)
    sample = values[:1, :, : _SAMPLED_VECTORS * lanes]
    entries = len(remainder_table(sample, run, lanes)) // (1 + lanes)
    if entries > _MOST_ENTRIES * _SAMPLED_VECTORS * (values.shape[1] // 4) + _SAMPLED_VECTORS:
        return None
    table = remainder_table(np.ascontiguousarray(values), run, lanes)
    groups, depth, columns = values.shape
    vectors = groups * dims.ceil_div(columns, lanes)
    unit = (1 + lanes) * math.ceil(TABLE_UNIT * vectors * depth / 4)
    return ops.constant(np.pad(table, (0, unit - (len(table) - vectors - 1) % unit)))


@helper("centred", context=True)
def centred(context: Context, x: Node, zero: Node, dtype: DType) -> Node:
    if all_zeros(context, zero):
        return converted(x, dtype)
    spread = ops.Reshape(zero.shape + (1,) * (x.rank - zero.rank))(converted(zero, dtype))
    return ops.Binary(BinaryFn.SUB)(converted(x, dtype), spread)


@helper("surrounded")
def surrounded(x: Node, value: Node, window: Window) -> Node:
    pad = ops.Pad((0, *window.before, 0), (0, *window.after, 0))
    return pad(x, value) if any(window.before + window.after) else x


@helper("unpadded")
def unpadded(window: Window) -> Window:
    none = (0,) * len(window.kernel)
    return Window(window.kernel, window.strides, window.dilations, none, none)


@helper("extended")
def extended(x: Node, axis: int, unit: int) -> Node:
    after = [0] * x.rank
    after[axis] = -x.tensor.extent(axis) % unit
    return build.pad(x, [0] * x.rank, after)


@helper("always-holds-pixel")
def always_holds_pixel(window: Window, x: Node) -> bool:
    """Even an empty image has windows, if the padding on its two sides can fill one."""
    axes = zip(window.kernel, window.dilations, window.before, window.after, x.shape[2:])
    return all(
        dilation == 1
        and max(before, after) < size
        and (before + after < size or dims.at_least(extent, 1))
        for size, dilation, before, after, extent in axes
    )
