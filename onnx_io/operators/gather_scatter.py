"""Gathers and scatters by element, by coordinate tuple and by sequence position."""

from __future__ import annotations

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine
from satura.ir.types import require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.extents import conformed, count_of, with_extent
from satura.onnx_io.operators.idioms import chosen, element, fixed, one_of, require_rank
from satura.onnx_io.operators.positions import (
    as_rows,
    checked,
    element_positions,
    flat_position,
    flattened,
)
from satura.onnx_io.registry import converter

_REDUCTIONS = {
    "none": Combine.LAST,
    "add": Combine.SUM,
    "mul": Combine.PRODUCT,
    "max": Combine.GREATEST,
    "min": Combine.LEAST,
    "mean": Combine.MEAN,
}
#: On bool, a sum is "or" and a product is "and".
_LOGICAL = {Combine.SUM: Combine.GREATEST, Combine.PRODUCT: Combine.LEAST}


@converter("GatherElements")
def gather_elements(ctx: Context) -> Node:
    return build.gather(flattened(ctx.input(0)), _element_positions(ctx))


@converter("ScatterElements", "Scatter")
def scatter_elements(ctx: Context) -> Node:
    data, updates, positions = ctx.input(0), ctx.input(2), _element_positions(ctx)
    updates = conformed(updates, positions.shape, "updates")
    return _scatter(ctx, data, data.rank, positions, updates)


def _element_positions(ctx: Context) -> Node:
    data = ctx.input(0)
    indices = require_rank(ctx.input(1), "indices", data.rank)
    axis = build.axis_of(ctx.attribute("axis"), data.rank)
    for i, (have, used) in enumerate(zip(data.shape, indices.shape)):
        if i != axis:
            require_at_most(used, have, f"indices {indices.type} exceed {data.type} on axis {i}")
    return element_positions(data.shape, checked(indices, data.shape[axis]), axis)


@converter("GatherND", limits="Compiled for the length of an index tuple")
def gather_nd(ctx: Context) -> Node:
    data = ctx.input(0)
    positions, leading = _tuple_positions(data, ctx.input(1), ctx.attribute("batch_dims", 0))
    rows = build.reshape(data, (dims.product(data.shape[:leading]), *data.shape[leading:]))
    return build.gather(rows, positions)


@converter("ScatterND")
def scatter_nd(ctx: Context) -> Node:
    data, indices, updates = ctx.input(0), ctx.input(1), ctx.input(2)
    if indices.rank and not isinstance(indices.shape[-1], int):  # the ranks tell a tuple's length
        indices = with_extent(indices, -1, data.rank + indices.rank - 1 - updates.rank)
    positions, leading = _tuple_positions(data, indices, 0)
    updates = conformed(updates, positions.shape + data.shape[leading:], "updates")
    return _scatter(ctx, data, leading, positions, updates)


def _tuple_positions(data: Node, indices: Node, batch: int) -> tuple[Node, int]:
    """The flat positions that coordinate tuples name, and how many axes of `data` they span."""
    require(0 <= batch < indices.rank, f"indices {indices.type} need more than {batch} axes")
    leading = batch + fixed(indices.shape[-1])
    require(leading <= data.rank, f"indices {indices.type} name more axes than {data.type} has")
    if leading == 0:
        return build.full(indices.shape[:-1], 0, DType.I64), 0
    for axis in range(batch):
        indices = with_extent(indices, axis, data.shape[axis])
    coordinates = [
        build.iota(indices.shape[axis], axis, indices.rank - 1)
        if axis < batch
        else checked(element(indices, -1, axis - batch), data.shape[axis])
        for axis in range(leading)
    ]
    positions = flat_position(coordinates, data.shape[:leading])
    return build.broadcast_to(positions, indices.shape[:-1]), leading


def _scatter(ctx: Context, data: Node, leading: int, positions: Node, updates: Node) -> Node:
    combine = chosen(ctx, "reduction", _REDUCTIONS, default="none")
    if data.dtype is DType.BOOL:
        combine = _LOGICAL.get(combine, combine)
    operands = as_rows(data, leading), flattened(positions), as_rows(updates, positions.rank)
    if combine is Combine.MEAN:
        return build.reshape(_scatter_mean(*operands), data.shape)
    return build.reshape(build.apply(ops.Scatter(combine), *operands), data.shape)


def _scatter_mean(data: Node, rows: Node, updates: Node) -> Node:
    """The mean includes the row's own value, and rounds down for integers."""
    wide = DType.F64 if data.dtype.is_float else DType.I64 if data.dtype.is_signed else DType.U64
    add = ops.Scatter(Combine.SUM)
    sums = add(build.cast(data, wide), rows, build.cast(updates, wide))
    own, added = (build.full((x.shape[0], 1), 1, wide) for x in (data, updates))
    counts = add(own, rows, added)
    if not wide.is_float:
        sums = build.sub(sums, build.binary(BinaryFn.MOD, sums, counts))
    return build.cast(build.div(sums, counts), data.dtype)


@converter("TensorScatter")
def tensor_scatter(ctx: Context) -> Node:
    cache, update, starts = ctx.input(0), ctx.input(1), ctx.optional(2)
    axis = build.axis_of(ctx.attribute("axis"), cache.rank)
    require(axis > 0, "the sequence axis cannot be the batch axis")
    require_rank(update, "update", cache.rank)
    update = conformed(update, cache.tensor.with_dim(axis, update.shape[axis]).shape, "update")

    leading, capacity = axis + 1, cache.shape[axis]
    places = build.iota(update.shape[axis], axis, leading)
    if starts is not None:
        places = build.add(places, build.along(with_extent(starts, 0, update.shape[0]), 0, leading))
    if one_of(ctx, "mode", "linear", "circular") == "circular":
        places = build.binary(BinaryFn.MOD, places, capacity)
    places = build.broadcast_to(checked(places, capacity), update.shape[:leading])
    positions = element_positions(cache.shape[:leading], places, axis)
    return _scatter(ctx, cache, leading, positions, update)


@converter("OneHot")
def one_hot(ctx: Context) -> Node:
    indices, values = build.cast(ctx.input(0), DType.I64), conformed(ctx.input(2), [2], "values")
    depth = count_of(ctx, ctx.input(1), "depth")
    axis = build.axis_of(ctx.attribute("axis"), indices.rank + 1)
    if ctx.opset >= 11:
        indices = build.where(build.less(indices, 0), build.add(indices, depth), indices)
    hot = build.equal(build.unsqueeze(indices, [axis]), build.iota(depth, axis, indices.rank + 1))
    return build.where(hot, element(values, 0, 1), element(values, 0, 0))


@converter("ReverseSequence")
def reverse_sequence(ctx: Context) -> Node:
    x, time, batch = ctx.input(0), ctx.attribute("time_axis"), ctx.attribute("batch_axis")
    require({time, batch} == {0, 1} and x.rank >= 2, "time and batch must be the first two axes")
    return reversed_sequences(x, ctx.input(1), time, batch)


def reversed_sequences(x: Node, lengths: Node, time: int, batch: int) -> Node:
    """Each sequence backward up to its length, and as it is from there."""
    lengths = conformed(lengths, [x.shape[batch]], "sequence_lens")
    lengths, steps = build.along(lengths, batch, 2), build.iota(x.shape[time], time, 2)
    mirrored = build.sub(build.sub(lengths, 1), steps)
    sources = checked(build.where(build.less(steps, lengths), mirrored, steps), x.shape[time])
    rows = build.gather(as_rows(x, 2), element_positions(x.shape[:2], sources, time))
    return build.reshape(rows, x.shape)
