"""Weights that are stored in half floats or in blocks of few bits, and lookups in them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from satura.ir import build, ops
from satura.ir.codes import dequantized_rows
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node, Trait
from satura.ir.ops.blocks import Levels
from satura.rewrites.helpers.builders import converted
from satura.rewrites.helpers.registry import Context, helper

#: Weights are tested in parts that stay in the cache, and most fail in the first.
_CHUNK = 1 << 14


@helper("narrows-exactly", context=True)
def narrows_exactly(context: Context, w: Node, half: DType) -> bool:
    """Judged by the constants that `w` is put together from, since it may be large."""
    if not w.is_constant or w.dtype is not DType.F32:
        return False
    if isinstance(w.op, ops.Cast):
        return w.inputs[0].dtype is half
    if isinstance(w.op, ops.Const):
        return context.constants.holds(_fits(half), w)
    is_view = w.op.has(Trait.REINDEXING) or isinstance(w.op, ops.Concat)
    return is_view and all(narrows_exactly(context, x, half) for x in w.inputs)


@functools.cache
def _fits(half: DType) -> Callable[[Array], bool]:
    def fits(values: Array) -> bool:
        flat = values.reshape(-1)
        parts = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
        with np.errstate(all="ignore"):
            return all((x.astype(half.numpy).astype(x.dtype) == x).all() for x in parts)

    return fits


@helper("narrowed", context=True)
def narrowed(context: Context, w: Node) -> Node:
    return ops.Cast(DType.F16)(w) if narrows_exactly(context, w, DType.F16) else w


@helper("rows-of-panels")
def rows_of_panels(panels: Node, indices: Node, table: Node) -> Node:
    (_, steps, width, group), (rows, depth) = panels.tensor.extents, table.tensor.extents
    row = build.unsqueeze(ops.WrapIndex(rows)(indices), [indices.rank])
    first = build.add(build.mul(build.div(row, width), (steps - 1) * width), row)
    places = build.add(first, build.constant(np.arange(steps) * width))
    groups = ops.Gather(0)(ops.Reshape((panels.tensor.size // group, group))(panels), places)
    whole = build.reshape(groups, (*indices.shape, steps * group))
    return converted(build.slice_axis(whole, indices.rank, 0, depth), table.dtype)


@helper("zero-panels")
def zero_panels(zeros: Node, width: int) -> Node:
    return zeros if zeros.shape == (1, 1) else ops.Panels(width)(ops.Transpose((1, 0))(zeros))


@helper("stacked-zeros")
def stacked_zeros(a: Node, b: Node) -> Node | None:
    if (1, 1) in (a.shape, b.shape):
        return a if a is b else None
    return ops.Concat(0)(a, b)


@helper("looked-up")
def looked_up(
    indices: Node, codes: Node, scales: Node, zeros: Node, bits: int, levels: Levels, depth: int
) -> Node:
    codes, scales = (ops.Gather(0)(x, indices) for x in (codes, scales))
    zeros = build.reshape(zeros, ()) if zeros.shape == (1, 1) else ops.Gather(0)(zeros, indices)
    return dequantized_rows(codes, scales, zeros, bits, levels, depth)
