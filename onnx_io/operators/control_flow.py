"""If, Loop and Scan.

What is known while importing is inlined. What keeps its shapes becomes a native branch or loop.
The rest asks for the condition or the trip count, or is declined, and a session drives it.
"""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node
from satura.ir.types import TensorType, Type, agreed, require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.bodies import (
    Iteration,
    closed,
    effects,
    repeat,
    results,
    substituted,
)
from satura.onnx_io.operators.idioms import element, fixed, flipped
from satura.onnx_io.registry import converter

#: Branches with at most this many nodes between them are also offered as a selection.
_SELECTED_NODES = 48
#: A constant loop is written out if that takes at most this many ONNX nodes.
_SHORT_LOOP_NODES = 64
#: The same limit for a loop that has no native form, because its shapes change.
_LONG_LOOP_NODES = 4096


@converter("If", takes_any_type=True)
def if_(ctx: Context) -> list[Node]:
    condition = _scalar(ctx.input(0), DType.BOOL)
    if not condition.is_constant:
        then, otherwise = _native_body(ctx, "then_branch"), _native_body(ctx, "else_branch")
        if then and otherwise and _types(then.outputs) == _types(otherwise.outputs):
            return _branch(ctx, condition, then, otherwise)
    return ctx.inline("then_branch" if ctx.number(condition) else "else_branch")


def _branch(ctx: Context, condition: Node, then: Graph, otherwise: Graph) -> list[Node]:
    outputs = results(ops.If(then, otherwise)(condition, *ctx.captured))
    nodes = then.nodes() + otherwise.nodes()
    if len(nodes) <= _SELECTED_NODES and not effects(nodes):
        sides = (
            substituted(body.outputs, dict(zip(body.inputs, ctx.captured)))
            for body in (then, otherwise)
        )
        for output, a, b in zip(outputs, *sides):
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
        is_short = ctx.number(limit) <= _iterations_within(ctx, _SHORT_LOOP_NODES)
        if is_short and (outputs := _unrolled(ctx, ctx.number(limit), start, state)):
            return outputs

    counters = _counters(ctx, build.scalar(0, DType.I64))
    body = _native_body(ctx, "body", _types([*counters, *state]))
    if body and _types(body.outputs[1 : 1 + len(state)]) == _types(state):
        return _native_loop(ctx, body, limit, start, state)
    outputs = _unrolled(ctx, ctx.number(limit), start, state)
    if outputs is None:
        raise Declined("its shapes change from one iteration to the next")
    return outputs


def _native_loop(
    ctx: Context, body: Graph, limit: Node, start: Node, state: list[Node]
) -> list[Node]:
    def step(index: Node, values: Sequence[Node]) -> Iteration:
        outputs, pinned = _called(body, [*_counters(ctx, index), *values, *ctx.captured])
        proceed = _scalar(outputs[0], DType.BOOL)
        return Iteration(outputs[1 : 1 + len(state)], outputs[1 + len(state) :], proceed, pinned)

    if len(body.outputs) == 1 + len(state):
        return repeat(limit, state, step, start)

    # The stacked outputs have one row per iteration, so their number must be known.
    (proceed,) = substituted(body.outputs[:1], {body.inputs[1]: _counters(ctx, limit)[1]})
    if not (proceed.is_constant and ctx.number(proceed)) or ctx.optional(0) is None:
        raise Declined("the length of its outputs depends on when its condition ends it")
    return repeat(ctx.number(build.where(start, build.maximum(limit, 0), 0)), state, step)


def _unrolled(ctx: Context, limit: int, start: Node, state: list[Node]) -> list[Node] | None:
    """The loop written out; None if it is too long, or if data decides when it ends."""
    rows: list[list[Node]] = []
    proceed = ctx.number(start)
    while proceed and len(rows) < limit:
        if len(rows) == _iterations_within(ctx, _LONG_LOOP_NODES):
            return None
        counters = _counters(ctx, build.scalar(len(rows), DType.I64))
        flag, *outputs = ctx.inline("body", [*counters, *state])
        state = outputs[: len(state)]
        rows.append(outputs[len(state) :])
        if len(rows) < limit:
            if not flag.is_constant:
                return None
            proceed = ctx.number(flag)
    if not rows and len(ctx.attribute("body").output) > 1 + len(state):
        return None  # only the body can tell the type of an empty stack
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
    runs = [
        _scan(ctx, [element(x, 0, index) for x in ctx.operands], ctx.attribute("directions"))
        for index in range(fixed(ctx.operands[0].shape[0]))
    ]
    return [build.stack(column, 0) for column in zip(*runs)]


def _scan(ctx: Context, operands: list[Node], directions: Sequence[int] | None) -> list[Node]:
    carried = len(operands) - ctx.attribute("num_scan_inputs")
    require(0 <= carried < len(operands), "num_scan_inputs does not fit the inputs")
    state, scanned = operands[:carried], operands[carried:]
    axes = _each(ctx.attribute("scan_input_axes"), len(scanned))
    scanned = [build.move_axis(x, axis, 0) for x, axis in zip(scanned, axes)]
    backward = _each(directions, len(scanned))
    count = fixed(scanned[0].shape[0])
    for x in scanned:
        agreed(x.shape[0], count)

    def slices(index: Node) -> list[Node]:
        last = build.sub(count - 1, index)
        return [build.gather(x, last if back else index) for x, back in zip(scanned, backward)]

    kinds = [*_types(state), *(x.tensor.with_shape(x.shape[1:]) for x in scanned)]
    body = _native_body(ctx, "body", kinds)
    if body is None or _types(body.outputs[:carried]) != _types(state):
        raise Declined("its body has no native code")

    def step(index: Node, values: Sequence[Node]) -> Iteration:
        outputs, pinned = _called(body, [*values, *slices(index), *ctx.captured])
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


def _each(values: Sequence[int] | None, count: int) -> Sequence[int]:
    """An attribute with one entry per scanned tensor, which is 0 unless given."""
    require(not values or len(values) == count, f"{values} must have {count} entries")
    return values or [0] * count


def _native_body(ctx: Context, attribute: str, types: Sequence[Type] = ()) -> Graph | None:
    """A subgraph, if it is all primitives over tensors."""
    if not all(isinstance(kind, TensorType) for kind in (*types, *_types(ctx.captured))):
        return None
    try:
        body = ctx.body(attribute, types)
    except Declined:
        return None  # a body that does not fit these shapes is an error only if it runs
    if any(isinstance(x.op, ops.Onnx) for x in body.nodes()):
        return None
    if not all(isinstance(x.type, TensorType) for x in body.outputs):
        return None
    return closed(body.inputs, body.outputs)


def _called(body: Graph, arguments: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The outputs of `body` for `arguments`, and those of its own nodes that have effects."""
    copies = dict(zip(body.inputs, arguments, strict=True))
    outputs = substituted(body.outputs, copies)
    return outputs, [copies[x] for x in effects(body.nodes())]


def _stacked(rows: Sequence[Node]) -> Node:
    if not all(isinstance(x.type, TensorType) for x in rows):
        raise Declined("the shape of an output is not known")
    return build.stack(rows, 0)


def _scalar(x: Node, dtype: DType) -> Node:
    if not isinstance(x.type, TensorType):
        raise Declined("the type of its condition or trip count is not known")
    fits = x.dtype is dtype and not dims.differ(dims.product(x.shape), 1)
    require(fits, f"expected one {dtype} value, found {x.type}")
    return build.reshape(x, ())


def _types(nodes: Sequence[Node]) -> list[Type]:
    return [x.type for x in nodes]
