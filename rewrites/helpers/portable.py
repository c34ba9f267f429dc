"""The helpers that portable.egg declares."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Window
from satura.ir.ops.named import Header
from satura.ir.types import Ints
from satura.onnx_io import calls
from satura.rewrites.helpers.builders import converted, reshaped, transposed
from satura.rewrites.helpers.readers import unshared
from satura.rewrites.helpers.registry import Context, helper

#: A chain of n Concats offers n lists, so their length is bounded.
_MAX_PARTS = 256


@helper("max-rank", context=True)
def max_rank(context: Context) -> int | None:
    return context.profile.max_rank if context.profile else None


@helper("widened")
def widened(x: Node) -> Node:
    return converted(x, x.dtype.arithmetic)


@helper("trimmed")
def trimmed(x: Node) -> Node:
    """Runtimes recognise a bias by its rank. Anything else would need a node to change that."""
    shape = tuple(itertools.dropwhile(lambda n: n == 1, x.shape))
    return reshaped(x, shape) if x.is_constant else x


@helper("without-axes")
def without_axes(shape: Shape, axes: Ints) -> Shape:
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


@helper("grown-axes")
def grown_axes(before: Shape, after: Shape) -> Shape:
    return tuple(1 if m == n else n for m, n in zip(before, after))


@helper("ints-sum")
def ints_sum(values: Ints) -> int:
    return sum(values)


@helper("first-nonzero")
def first_nonzero(values: Ints) -> int | None:
    return next((at for at, n in enumerate(values) if n), None)


@helper("is-pool-window")
def is_pool_window(window: Window) -> bool:
    margins = zip(window.before + window.after, window.kernel * 2)
    is_dense = set(window.dilations) == {1}
    return is_dense and len(window.kernel) <= 3 and all(margin < n for margin, n in margins)


@helper("around")
def around(x: Node, first: int, last: int) -> Node:
    return reshaped(x, _grouped(x.shape, [0, first, last, x.rank]))


@helper("coarsened")
def coarsened(x: Node, a: Node, b: Node, c: Node, kept: int) -> Node | None:
    rank = max(y.rank for y in (x, a, b, c))
    own, *others = ((1,) * (rank - y.rank) + y.shape for y in (x, a, b, c))
    columns = list(zip(*others))[: rank - kept]
    # Whether a symbol is 1, and so broadcasts, is not known.
    if any(len(set(column) - {1}) > 1 for column in columns):
        return None
    kinds = [(axis, [n == 1 for n in ns]) for axis, ns in enumerate(columns) if set(ns) != {1}]
    starts = [axis for (_, old), (axis, new) in itertools.pairwise(kinds) if new != old]
    return reshaped(x, _grouped(own, [0, *starts, *range(rank - kept, rank + 1)]))


@helper("transposed-in-steps")
def transposed_in_steps(x: Node, perm: Ints, limit: int) -> Node:
    shape, extents = tuple(x.shape[axis] for axis in perm), x.shape
    wanted = [axis for axis in perm if extents[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        blocks = _blocks(order, wanted)
        moved = sorted(blocks, key=lambda block: wanted.index(block[0]))
        if len(blocks) > limit:  # the first block that is out of place goes to its place
            to = next(at for at, block in enumerate(blocks) if block != moved[at])
            at = blocks.index(moved[to])
            parts = blocks[:to], blocks[to:at], blocks[at : at + 1], blocks[at + 1 :]
            blocks = [list(itertools.chain(*part)) for part in parts]
            moved = [blocks[0], blocks[2], blocks[1], blocks[3]]
            blocks, moved = ([block for block in xs if block] for xs in (blocks, moved))
        sizes = tuple(dims.product(extents[axis] for axis in block) for block in blocks)
        x = transposed(reshaped(x, sizes), tuple(map(blocks.index, moved)))
        order = list(itertools.chain(*moved))
    return reshaped(x, shape)


@helper("concat-of-all", context=True)
def concat_of_all(context: Context, a: Node, b: Node, c: Node, axis: int) -> Node | None:
    parts: list[Node] = []
    pending = [c, b, a]
    while pending and len(parts) + len(pending) <= _MAX_PARTS:
        x = pending.pop()
        if x.op == ops.Concat(axis) and not x.is_constant and unshared(context, x):
            pending += x.inputs[::-1]
        else:
            parts.append(x)
    if pending:
        return None
    newest, *_ = calls.signatures("", "Concat")[0]
    return calls.call(Header("", "Concat", (("axis", axis),)), newest, parts)


@helper("repetitions")
def repetitions(source: Shape, view: Shape, copies: Shape, result: Shape) -> Node | None:
    if len(source) != len(result) or len(source) < 3 or source[:2] != result[:2] or 0 in source:
        return None
    scales = [n // m for m, n in zip(source, result)]
    if not all(
        isinstance(k, int) and k > 0 and m * k == n for k, m, n in zip(scales, source, result)
    ):
        return None
    wanted = [pair for n, k in zip(source, scales) for pair in ((n, n), (1, k))]
    is_repeated = _runs(wanted) == _runs(list(zip(view, copies)))
    return (
        build.cast(build.dims_tensor(scales), DType.F32)
        if is_repeated and source != result
        else None
    )


def _runs(axes: Sequence[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    """A broadcast's extents before and after, with adjacent axes of one kind merged."""
    kinds = itertools.groupby((x for x in axes if x != (1, 1)), lambda x: x[0] == x[1])
    runs = (list(zip(*run)) for _, run in kinds)
    return [(dims.product(before), dims.product(after)) for before, after in runs]


def _grouped(shape: Shape, bounds: Sequence[int]) -> Shape:
    return tuple(dims.product(shape[start:stop]) for start, stop in itertools.pairwise(bounds))


def _blocks(order: Sequence[int], wanted: list[int]) -> list[list[int]]:
    """`order` in runs of axes that are also adjacent in `wanted`."""
    blocks: list[list[int]] = []
    for axis in order:
        if blocks and wanted.index(axis) == wanted.index(blocks[-1][-1]) + 1:
            blocks[-1].append(axis)
        else:
            blocks.append([axis])
    return blocks
