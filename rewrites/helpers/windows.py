"""Sliding windows, and the filters that go with them."""

from __future__ import annotations

import dataclasses
import operator

from satura.ir import build, ops
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Window
from satura.ir.types import Ints
from satura.rewrites.helpers.axes import add, all_equal
from satura.rewrites.helpers.builders import broadcasted, reshaped
from satura.rewrites.helpers.registry import helper


@helper("spans")
def spans(window: Window) -> Ints:
    return window.spans


@helper("is-pointwise")
def is_pointwise(window: Window) -> bool:
    return all_equal(window.kernel + window.strides, 1) and not any(window.before + window.after)


@helper("padded-window")
def padded_window(window: Window, before: Ints, after: Ints) -> Window | None:
    if any(before[:2] + after[:2]):  # the batch and the channels
        return None
    return dataclasses.replace(
        window, before=add(window.before, before[2:]), after=add(window.after, after[2:])
    )


@helper("covering-window")
def covering_window(a: Window, b: Window) -> Window | None:
    """The window that has the taps of both, if they give results of one shape."""
    if a.strides != b.strides or _shrinkage(a) != _shrinkage(b):
        return None
    before, after = tuple(map(max, a.before, b.before)), tuple(map(max, a.after, b.after))
    for dilations in a.dilations, b.dilations:
        reach = add(_shrinkage(a), add(before, after))
        kernel = tuple(n // step + 1 for n, step in zip(reach, dilations))
        window = Window(kernel, a.strides, dilations, before, after)
        if _margins(a, window) and _margins(b, window):
            return window
    return None


@helper("widened-filter")
def widened_filter(w: Node, window: Window, wider: Window) -> Node | None:
    if not (margins := _margins(window, wider)):
        return None
    return build.pad(w, (0, 0, *margins[0]), (0, 0, *margins[1]))


@helper("identity-filter")
def identity_filter(w: Node, window: Window, groups: int) -> Node | None:
    outputs, inputs, *_ = w.tensor.extents
    ones, zeros = (1,) * (w.rank - 2), (0,) * (w.rank - 2)
    if outputs != inputs * groups or window.strides != ones or any(_shrinkage(window)):
        return None
    own_input = build.binary(BinaryFn.MOD, build.iota(outputs, 0, w.rank), inputs)
    centre = build.cast(build.equal(own_input, build.iota(inputs, 1, w.rank)), w.dtype)
    return widened_filter(centre, Window(ones, ones, ones, zeros, zeros), window)


@helper("by-group")
def by_group(values: Node, w: Node, groups: int) -> Node:
    """Axis 1 of a filter counts channels within a group, and axis 0 tells which group that is."""
    filters, channels, *_ = w.tensor.extents
    taps = (1,) * (w.rank - 2)
    if groups == 1 or values.tensor.size == 1:
        return reshaped(values, (1, values.tensor.size, *taps))
    grouped = reshaped(values, (groups, 1, channels))
    repeated = broadcasted(grouped, (groups, filters // groups, channels))
    return ops.Reshape((filters, channels, *taps))(repeated)


def _shrinkage(window: Window) -> Ints:
    """How much shorter than its input each axis of the result is, before striding."""
    axes = zip(window.spans, window.before, window.after)
    return tuple(span - 1 - before - after for span, before, after in axes)


def _margins(window: Window, wider: Window) -> tuple[Ints, Ints] | None:
    """The taps that `wider` has before and after those of `window`, if it has all of those."""
    if any(n > 1 and a != b for n, a, b in zip(window.kernel, window.dilations, wider.dilations)):
        return None
    before, after = (
        tuple(map(operator.sub, outer, inner))
        for outer, inner in ((wider.before, window.before), (wider.after, window.after))
    )
    steps = wider.dilations
    if any(gap < 0 or gap % step for gap, step in zip(before + after, steps * 2)):
        return None
    return tuple(map(operator.floordiv, before, steps)), tuple(map(operator.floordiv, after, steps))
