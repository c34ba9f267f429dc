"""What the rules for native code ask of float weights, layouts and typical sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from satura.ir import ops
from satura.ir.dims import Dim, Shape, ceil_div, product
from satura.ir.dtypes import Array, widened
from satura.ir.graph import Node, postorder
from satura.ir.ops.native.paired import NEGLIGIBLE, balanced
from satura.ir.types import Ints
from satura.rewrites.helpers.accuracy import is_short
from satura.rewrites.helpers.axes import keeps_order
from satura.rewrites.helpers.registry import Context, helper

#: Operators that leave a dense operand dense, as folding a scale or merging layers does.
_KEEP_DENSITY = (
    ops.Reshape,
    ops.Transpose,
    ops.Slice,
    ops.Concat,
    ops.Cast,
    ops.Binary,
    ops.MatMul,
)
_SAMPLES = 1024
#: An output ignores a tap whose weights are this much smaller than those of another.
_FAINT_TAP = 1 / 32
#: Within these bounds, a sum of squares stays far from float32's limits.
_SMALLEST, _LARGEST = 1e-9, 1e9


@helper("dense-weights", context=True)
def dense_weights(context: Context, w: Node) -> bool:
    """Judged by the constants that `w` is computed from, since it may be large."""
    if not w.is_constant or is_short(w):
        return False
    longest, found = max(w.tensor.extents), False
    for node in postorder([w], lambda x: x.inputs if x.tensor.size > longest else ()):
        if node.tensor.size <= longest or isinstance(node.op, ops.Const):
            limits = context.constants.limits(node)
            if limits is None or max(map(abs, limits)) > _LARGEST:
                return False
        if node.tensor.size <= longest:
            continue
        if isinstance(node.op, ops.Const):
            sample = widened(node.op.value.flat[:: node.tensor.size // _SAMPLES | 1])
            found = bool(np.mean((np.abs(sample) > _SMALLEST) & (sample % 1 != 0)) > 0.75)
            if not found:
                return False
        elif not isinstance(node.op, _KEEP_DENSITY):
            return False
    return found


@helper("dense-filters", context=True)
def dense_filters(context: Context, w: Node, groups: int) -> bool:
    return w.is_constant and not is_short(w) and context.constants.holds(_all_read(groups), w)


@functools.cache
def _all_read(groups: int) -> Callable[[Array], bool]:
    return lambda w: all(map(_reads_everything, np.array_split(w, groups)))


def _reads_everything(w: Array) -> bool:
    """Whether each output has weights for every input channel, and for most of them at each tap."""
    outputs, channels, *_ = w.shape
    if not np.isfinite(w).all():
        return False
    # With the taps outermost, each reduction below runs over long rows.
    by_channel = np.ascontiguousarray(w.reshape(outputs, channels, -1).transpose(1, 2, 0))
    whole, _ = balanced(by_channel.reshape(channels, -1), channels, w.size // channels)
    live = np.abs(by_channel).max(axis=0)
    counts = (np.abs(whole) >= NEGLIGIBLE).reshape(by_channel.shape)
    counts = counts[counts.any(axis=(1, 2))].compress(live.any(axis=0), axis=2)
    has_every_tap = (live >= _FAINT_TAP * live.max(axis=0)).all()
    return bool(
        counts.size and has_every_tap and counts.any(axis=1).all() and counts.mean(0).min() > 0.5
    )


@helper("subsampled")
def subsampled(x: Node, steps: Ints) -> Node:
    for axis, step in enumerate(steps):
        if step > 1:
            x = ops.Slice(axis, 0, ceil_div(x.shape[axis], step), step)(x)
    return x


@helper("permutation-across")
def permutation_across(source: Shape, result: Shape, perm: Ints) -> Ints | None:
    """It exists if the axes that a Reshape joins or splits together stay together, in order."""
    # An axis belongs to the run that starts at the last cut that both shapes have before it.
    starts = [[product(shape[:axis]) for axis in range(len(shape))] for shape in (source, result)]
    cuts = set(starts[0]) & set(starts[1])

    def runs(shape: Shape, before: list[Dim]) -> list[Dim]:
        found: list[Dim] = [0]  # leading axes of extent 1 stay in front
        for extent, start in zip(shape, before):
            found.append(start if extent != 1 and start in cuts else found[-1])
        return found[1:]

    of_source, of_result = runs(source, starts[0]), runs(result, starts[1])
    moved = [axis for axis in perm if source[axis] != 1]
    order = list(dict.fromkeys([0, *(of_source[axis] for axis in moved)]))
    if 0 in source or moved != sorted(moved, key=lambda axis: (order.index(of_source[axis]), axis)):
        return None
    return tuple(sorted(range(len(result)), key=lambda axis: order.index(of_result[axis])))


@helper("moves-elements")
def moves_elements(shape: Shape, perm: Ints) -> bool:
    return not keeps_order(shape, perm)


@helper("typical-elements", context=True)
def typical_elements(context: Context, x: Node) -> int:
    return context.typical.type(x.tensor).size


@helper("typical-extent", context=True)
def typical_extent(context: Context, x: Node, axis: int) -> int | None:
    return context.typical(x.shape[axis]) if 0 <= axis < x.rank else None
