"""Sequences whose length is no number, kept as one tensor, and the loops that append to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from satura.ir import build, dims, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.ops.control import result_extent
from satura.ir.types import TensorType
from satura.onnx_io import literals
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.bodies import Traced, looped, placeholder
from satura.onnx_io.operators.idioms import fixed


@dataclass(frozen=True)
class Parts:
    """The rows of `whole`, or with `lengths` its consecutive parts along `axis`."""

    whole: Node
    axis: int = 0
    lengths: Node | None = None

    @staticmethod
    def of(sequence: Node) -> Parts | None:
        operands = literals.split_operands(sequence)
        return Parts(*operands) if operands else None

    def sequence(self, ctx: Context) -> Node:
        return literals.split_sequence(self.whole, self.axis, self.lengths, ctx.scope.state)

    @property
    def count(self) -> Dim:
        return (self.lengths or self.whole).shape[0]

    def at(self, ctx: Context, position: Node) -> Node:
        if self.lengths is None:
            return build.gather(self.whole, position)
        ends = build.apply(ops.Cumulative(Combine.SUM, 0), self.lengths)
        starts = build.sub(ends, self.lengths)
        start, size = (ctx.size(build.gather(x, position)) for x in (starts, self.lengths))
        return build.slice_axis(self.whole, self.axis, start, size)

    def joined(self, axis: int, is_new: bool) -> Node:
        """The items concatenated along `axis`, or stacked."""
        rows = self.whole
        if self.lengths is not None:
            if not is_new and build.axis_of(axis, rows.rank) == self.axis:
                return rows
            # Any other way of joining them needs parts of one length.
            front, (extent, *back) = rows.shape[: self.axis], rows.shape[self.axis :]
            rows = build.reshape(rows, (*front, self.count, extent // self.count, *back))
            rows = build.move_axis(rows, self.axis, 0)
        if is_new:
            return build.move_axis(rows, 0, axis)
        item = rows.tensor.with_shape(rows.shape[1:])
        axis = build.axis_of(axis, item.rank)
        result = item.with_dim(axis, self.count * item.shape[axis])
        return build.reshape(build.move_axis(rows, 0, axis), result.shape)


def items_of(ctx: Context, sequence: Node) -> Sequence[Node]:
    """The tensors of a sequence, for an operator that needs its length as a number."""
    if parts := Parts.of(sequence):
        return [parts.at(ctx, build.scalar(i, DType.I64)) for i in range(fixed(parts.count))]
    return ctx.items(sequence)


def appended(after: Node, before: Node) -> list[Node]:
    """The tensors that were put at the end of the sequence `before` to give `after`."""
    items: list[Node] = []
    while after is not before:
        is_insert = isinstance(after.op, ops.Onnx) and after.op.op_type == "SequenceInsert"
        if not is_insert or len(after.inputs) != 2:
            raise Declined("it does more to a sequence than append to it")
        after, item = after.inputs
        items.insert(0, item)
    return items


@dataclass(frozen=True)
class Growing:
    """A sequence that a loop carries."""

    initial: Sequence[Node]
    #: What each iteration appends.
    appended: Sequence[Node]

    def ragged_axis(self, local_symbols: frozenset[str]) -> int | None:
        """The axis on which the items may differ."""
        items = [*self.initial, *self.appended]
        if not self.appended or len({x.rank for x in items}) > 1:
            raise Declined("it carries a sequence whose items cannot be joined")
        axes = [
            axis
            for axis, extents in enumerate(zip(*(x.shape for x in items)))
            if len(set(extents)) > 1 or dims.symbols(extents[0]) & local_symbols
        ]
        if len(axes) > 1:
            raise Declined("it carries a sequence whose items may differ on several axes")
        return axes[0] if axes else None


def looped_with_lists(
    ctx: Context,
    loop: Traced,
    limit: Node,
    state: Sequence[Node],
    start: Node,
    sequences: Sequence[Growing],
) -> tuple[list[Node], list[Node]]:
    """The loop's own results, and the sequences after it.

    Items of one shape are stacked. Others are joined in a carried value, and their lengths stacked.
    """
    axes = [x.ragged_axis(loop.local_symbols) for x in sequences]
    iteration, initial = loop.iteration, list(state)
    parameters, carried, stacked = [*loop.parameters], [*iteration.state], [*iteration.stacked]
    for sequence, axis in zip(sequences, axes):
        stacked.append(_entries(sequence.appended, axis))
        if axis is not None:
            item: TensorType = sequence.appended[0].tensor
            extent = result_extent(loop.label, len(carried), axis)
            parameters.append(placeholder(item.with_dim(axis, extent)))
            carried.append(build.concat([parameters[-1], *sequence.appended], axis))
            empty = build.full(item.with_dim(axis, 0).shape, 0, item.dtype)
            initial.append(build.concat([empty, *sequence.initial], axis))
    iteration = replace(iteration, state=carried, stacked=stacked)
    outputs = looped(
        replace(loop, parameters=parameters, iteration=iteration), limit, initial, start
    )

    own_end = len(outputs) - len(sequences)
    wholes, finished = iter(outputs[len(state) : len(carried)]), []
    for sequence, axis, stack in zip(sequences, axes, outputs[own_end:]):
        entries = build.reshape(stack, (stack.shape[0] * stack.shape[1], *stack.shape[2:]))
        if sequence.initial:
            entries = build.concat([_entries(sequence.initial, axis), entries], 0)
        parts = Parts(entries) if axis is None else Parts(next(wholes), axis, entries)
        finished.append(parts.sequence(ctx))
    return [*outputs[: len(state)], *outputs[len(carried) : own_end]], finished


def _entries(items: Sequence[Node], axis: int | None) -> Node:
    """The items as rows, or their lengths along `axis`."""
    if axis is None:
        return build.stack(items, 0)
    return build.dims_tensor(x.shape[axis] for x in items)
