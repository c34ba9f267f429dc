"""If, Loop and Scan.

What is known while importing is inlined, and the rest becomes a native branch or loop. Where ranks
differ or a body has no native code, the node asks for its condition or its trip count.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node, postorder
from satura.ir.sizes import conditions_of, mentioned
from satura.ir.types import TensorType, agreed, require
from satura.onnx_io.context import Context, Declined, ValueNeeded
from satura.onnx_io.frames import Frame
from satura.onnx_io.operators import lists
from satura.onnx_io.operators.bodies import (
    SHORT_LOOP_NODES,
    Iteration,
    closed,
    effects,
    operands_of,
    placeholder,
    repeat,
    results,
    traced,
)
from satura.onnx_io.operators.idioms import flipped
from satura.onnx_io.registry import converter
from satura.onnx_io.source import source_of
from satura.onnx_io.subgraphs import label

#: Branches with at most this many nodes between them are also offered as a selection.
_SELECTED_NODES = 48
#: A constant loop that carries a sequence is written out if that takes at most this many nodes.
_LISTING_LOOP_NODES = 512
#: A loop with no native form, such as one that reorders a sequence, is written out if that takes at
#: most this many ONNX nodes.
_LONG_LOOP_NODES = 4096
#: The same where an ONNX runtime is needed in any case, and could as well run the whole loop.
_FOREIGN_LOOP_NODES = 512


class _Unsupported(Declined):
    """A body holds a node that has no native code, whatever is known."""


@dataclass(frozen=True)
class _Branch:
    outputs: list[Node]
    nodes: list[Node]
    frame: Frame

    @property
    def may_always_run(self) -> bool:
        return not (self.frame.sizes or self.frame.conditions or _pinned(self.nodes))


@converter("If", takes_any_type=True)
def if_(ctx: Context) -> list[Node]:
    condition = _scalar(ctx.input(0), DType.BOOL)
    if not condition.is_constant and condition not in ctx.scope.state.known:
        try:
            return _native_if(ctx, condition)
        except Declined as declined:
            # The branch that is taken may be fine, but within a body nobody can say which that is.
            if isinstance(declined, ValueNeeded) and ctx.scope.state.frame.outer:
                raise
    return ctx.inline("then_branch" if ctx.number(condition) else "else_branch")


def _native_if(ctx: Context, condition: Node) -> list[Node]:
    state, outside = ctx.scope.state, _outside(ctx)
    sides = []
    for attribute in "then_branch", "else_branch":
        with state.nested() as frame:
            outputs = ctx.body(attribute)
            sides.append(_Branch(outputs, _own_nodes(ctx, outputs, outside), frame))
    then, otherwise = sides
    if [(x.dtype, x.rank) for x in then.outputs] != [(x.dtype, x.rank) for x in otherwise.outputs]:
        raise Declined("its branches differ in rank")

    nodes = then.nodes + otherwise.nodes
    operands = operands_of(nodes, then.outputs + otherwise.outputs)
    first, second = (closed(operands, side.outputs, side.frame) for side in sides)
    node = ops.If(first, second, state.label())(condition, *operands)
    outputs = results(node)
    is_cheap = len(nodes) <= _SELECTED_NODES and not node.op.defines(node.type)
    if is_cheap and then.may_always_run and otherwise.may_always_run:
        for output, a, b in zip(outputs, then.outputs, otherwise.outputs):
            ctx.spell(output, build.where(condition, a, b))
    return outputs


@converter("Loop", takes_any_type=True)
def loop(ctx: Context) -> list[Node]:
    limit, start = ctx.optional(0), ctx.optional(1)
    limit = _scalar(limit, DType.I64) if limit else build.scalar(2**63 - 1, DType.I64)
    start = _scalar(start, DType.BOOL) if start else build.constant(True)
    state = [ctx.input(index) for index in range(2, len(ctx.inputs))]
    formal = ctx.attribute("body")
    fits = len(formal.input) == 2 + len(state) and len(formal.output) > len(state)
    require(fits, f"the body does not fit {len(state)} carried values")

    if limit.is_constant and start.is_constant:
        # Written out, a loop leaves sequences of static length, which every operator can read.
        has_lists = not all(map(_is_tensor, state))
        is_short = ctx.number(limit) <= _iterations_within(ctx, SHORT_LOOP_NODES)
        if is_short or (ctx.optional(0) and has_lists):
            nodes = _LISTING_LOOP_NODES if has_lists else SHORT_LOOP_NODES
            with suppress(Declined):
                return _unrolled(ctx, limit, start, state, nodes)
    before = ctx.scope.state.converted
    try:
        with ctx.scope.state.attempt(label(ctx.proto)):
            return _native_loop(ctx, limit, start, state)
    except Declined as declined:
        if isinstance(declined, ValueNeeded) and not ctx.scope.state.departs():
            raise
        if isinstance(declined, _Unsupported) and not (limit.is_constant and start.is_constant):
            raise
        stays_foreign = isinstance(declined, _Unsupported) or ctx.scope.state.departs()
        nodes = _FOREIGN_LOOP_NODES if stays_foreign else _LONG_LOOP_NODES
        if ctx.scope.state.converted - before > nodes:  # as when a loop within was too long
            raise
        try:
            return _unrolled(ctx, limit, start, state, nodes)
        except ValueNeeded:
            raise
        except Declined:
            raise declined from None


def _native_loop(ctx: Context, limit: Node, start: Node, state: list[Node]) -> list[Node]:
    """The sequences among `state` must only be appended to."""
    outside = _outside(ctx)
    sequences = {i: placeholder(x.type) for i, x in enumerate(state) if not _is_tensor(x)}
    if sequences and ctx.scope.state.departs():
        raise Declined("it carries a sequence")
    appended: list[list[Node]] = []

    def step(index: Node, values: Sequence[Node]) -> Iteration:
        tensors = iter(values)
        arguments = [sequences.get(i) or next(tensors) for i in range(len(state))]
        flag, *outputs = ctx.body("body", [*_counters(ctx, index), *arguments])
        appended[:] = [lists.appended(outputs[i], before) for i, before in sequences.items()]
        carried = [x for i, x in enumerate(outputs[: len(state)]) if i not in sequences]
        stacked, proceed = outputs[len(state) :], _scalar(flag, DType.BOOL)
        roots = [proceed, *carried, *stacked, *(x for items in appended for x in items)]
        return Iteration(carried, stacked, proceed, _pinned(_own_nodes(ctx, roots, outside)))

    initial = [x for x in state if _is_tensor(x)]
    loop = traced(initial, step)
    growing = [lists.Growing(lists.items_of(ctx, state[i]), x) for i, x in zip(sequences, appended)]
    outputs, finished = lists.looped_with_lists(ctx, loop, limit, initial, start, growing)
    for position, sequence in zip(sequences, finished):
        outputs.insert(position, sequence)
    return outputs


def _unrolled(ctx: Context, limit: Node, start: Node, state: list[Node], nodes: int) -> list[Node]:
    """The loop written out, if that takes at most so many ONNX nodes, nested ones included."""
    rows: list[list[Node]] = []
    count, proceed = ctx.number(limit), ctx.number(start)
    importing, too_long = ctx.scope.state, Declined("it is too long to be written out")
    with importing.attempt(label(ctx.proto)), importing.at_most(nodes, too_long):
        while proceed and len(rows) < count:
            if len(rows) == _iterations_within(ctx, nodes):
                raise too_long
            counters = _counters(ctx, build.scalar(len(rows), DType.I64))
            flag, *outputs = ctx.inline("body", [*counters, *state])
            state = outputs[: len(state)]
            rows.append(outputs[len(state) :])
            if len(rows) < count:
                if not flag.is_constant:
                    raise Declined("data decides when it ends")
                proceed = ctx.number(flag)
        if not rows and len(ctx.attribute("body").output) > 1 + len(state):
            raise Declined("only its body can tell the type of an empty stack")
        return [*state, *(_stacked(column) for column in zip(*rows))]


def _counters(ctx: Context, index: Node) -> list[Node]:
    """The iteration's number and its condition, in the ranks that the body declares."""
    ranks = [len(value.type.tensor_type.shape.dim) for value in ctx.attribute("body").input[:2]]
    return [build.with_rank(x, rank) for x, rank in zip((index, build.constant(True)), ranks)]


def _iterations_within(ctx: Context, nodes: int) -> int:
    return nodes // max(1, len(ctx.attribute("body").node))


@converter("Scan", limits="No `sequence_lens` (opset 8)")
def scan(ctx: Context) -> list[Node]:
    if ctx.opset >= 9:
        return _scan(ctx, ctx.operands, ctx.attribute("scan_input_directions"))
    # Opset 8 puts a batch axis in front of everything.
    if ctx.optional(0) is not None:
        raise Declined("sequence_lens is not supported")

    def run(index: Node, _: Sequence[Node]) -> Iteration:
        operands = [build.gather(x, index) for x in ctx.operands]
        return Iteration([], _scan(ctx, operands, ctx.attribute("directions")))

    return repeat(_common_length(ctx.operands), [], run)


def _scan(ctx: Context, operands: list[Node], directions: Sequence[int] | None) -> list[Node]:
    carried = len(operands) - ctx.attribute("num_scan_inputs")
    require(0 <= carried < len(operands), "num_scan_inputs does not fit the inputs")
    state, scanned = operands[:carried], operands[carried:]
    axes = _each(ctx.attribute("scan_input_axes"), len(scanned))
    scanned = [build.move_axis(x, axis, 0) for x, axis in zip(scanned, axes)]
    backward = _each(directions, len(scanned))
    count, outside = _common_length(scanned), _outside(ctx, *state, *scanned)

    def step(index: Node, values: Sequence[Node]) -> Iteration:
        last = build.sub(count - 1, index)
        rows = [build.gather(x, last if back else index) for x, back in zip(scanned, backward)]
        outputs = ctx.body("body", [*values, *rows])
        nodes = _own_nodes(ctx, outputs, outside)
        pinned = _pinned([x for x in nodes if x not in rows])
        return Iteration(outputs[:carried], outputs[carried:], pinned=pinned)

    outputs = repeat(count, state, step)
    stacks = outputs[carried:]
    layouts = zip(
        _each(ctx.attribute("scan_output_directions"), len(stacks)),
        _each(ctx.attribute("scan_output_axes"), len(stacks)),
    )
    return outputs[:carried] + [
        build.move_axis(flipped(x, 0) if back else x, 0, axis)
        for x, (back, axis) in zip(stacks, layouts)
    ]


def _common_length(tensors: Sequence[Node]) -> dims.Dim:
    return functools.reduce(agreed, (x.shape[0] for x in tensors))


def _each(values: Sequence[int] | None, count: int) -> Sequence[int]:
    """An attribute with one entry per scanned tensor, which is 0 unless given."""
    require(not values or len(values) == count, f"{values} must have {count} entries")
    return values or [0] * count


def _outside(ctx: Context, *others: Node) -> set[Node]:
    """The nodes that are computed whether or not a subgraph runs."""
    return set(postorder([*ctx.operands, *ctx.outer.values(), *others]))


def _own_nodes(ctx: Context, outputs: Sequence[Node], outside: set[Node]) -> list[Node]:
    """Those of the subgraph that is being built. Declines one that is not all primitives."""
    roots = [*ctx.scope.state.frame.needed(outputs), *outputs]
    reached = postorder(roots, lambda x: () if x in outside else x.inputs)
    nodes = [x for x in reached if x not in outside]
    for node in nodes:
        if isinstance(node.op, ops.Onnx) and node.op.op_type != "Constant":
            source = source_of(node.op)
            if source.needs and all(_is_known_before(ctx, x, outside) for x in source.needs):
                raise ValueNeeded(*source.needs)
            is_lasting = not source.needs and node.inputs and all(map(_is_tensor, node.inputs))
            kind = _Unsupported if is_lasting and _is_tensor(node) else Declined
            raise kind(f"its body holds {node.op.op_type} {source.name!r}: {source.reason}")
    if not all(map(_is_tensor, outputs)):
        raise Declined("its body gives a value that is not a tensor of known rank")
    return nodes


def _is_known_before(ctx: Context, value: Node, outside: set[Node]) -> bool:
    """Whether a value of a body can be computed without running the body."""
    state = ctx.scope.state
    reached = postorder([value], lambda x: () if x in outside else x.inputs)
    own = [x for x in reached if x not in outside]
    # The body's own symbols are those that no frame around it and no input gives.
    assert state.frame.outer is not None
    defined = (x.op.defines(x.type) for x in state.frame.outer.visible_sizes())
    visible = frozenset().union(*defined, *map(mentioned, outside))
    is_plain = not _pinned(own) and not any(isinstance(x.op, ops.Input) for x in own)
    return is_plain and all(mentioned(x) <= visible for x in own)


def _pinned(nodes: Sequence[Node]) -> list[Node]:
    """Those that could fail where the model would not have run them."""

    def may_be_negative(x: Node) -> bool:
        return _is_tensor(x) and not all(dims.at_least(dim, 0) for dim in x.shape)

    return [*effects(nodes), *(x for x in nodes if conditions_of(x) or may_be_negative(x))]


def _stacked(rows: Sequence[Node]) -> Node:
    if not all(isinstance(x.type, TensorType) for x in rows):
        raise Declined("the shape of an output is not known")
    return build.stack(rows, 0)


def _scalar(x: Node, dtype: DType) -> Node:
    if isinstance(x.op, ops.Onnx) and x.op.op_type == "Squeeze" and source_of(x.op).needs:
        x = x.inputs[0]  # its rank is not known, and does not matter for one element
    if not isinstance(x.type, TensorType):
        raise Declined("the type of its condition or trip count is not known")
    fits = x.dtype is dtype and not dims.differ(dims.product(x.shape), 1)
    require(fits, f"expected one {dtype} value, found {x.type}")
    return build.reshape(x, ())


def _is_tensor(x: Node) -> bool:
    return isinstance(x.type, TensorType)
