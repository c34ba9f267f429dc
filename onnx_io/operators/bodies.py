"""Builds native loops and branches from Python functions that may read any outer value."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from satura.ir import build, folding, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node, postorder
from satura.ir.types import TensorType, TupleType, Type

#: A loop of at most this many iterations is written out, which lets its steps fuse.
UNROLLED_ITERATIONS = 2

_COUNT = TensorType(DType.I64, ())

#: Operators that may fail, never end, or differ between two runs.
_EFFECTS = (ops.Gather, ops.Scatter, ops.WrapIndex, ops.Random, ops.Loop, ops.If, ops.Onnx)


@dataclass(frozen=True)
class Iteration:
    """What one pass through a loop gives."""

    state: Sequence[Node]
    stacked: Sequence[Node] = ()
    #: Whether another iteration may follow; None for always.
    proceed: Node | None = None
    #: Nodes that must stay in the loop even if no iteration changes their operands.
    pinned: Collection[Node] = ()


#: From the iteration's number and the state.
Step = Callable[[Node, Sequence[Node]], Iteration]


def repeat(
    count: int | Node, state: Sequence[Node], step: Step, start: Node | None = None
) -> list[Node]:
    """The state after up to `count` steps, then the stacked values of every step.

    Only a loop that runs exactly `count` times, a plain number, can stack. Whatever `step`
    computes from outer values alone is computed once, before the loop.
    """
    parameters = [_placeholder(kind) for kind in (_COUNT, *(x.type for x in state))]
    iteration = step(parameters[0], parameters[1:])
    is_plain = start is None and iteration.proceed is None and not iteration.pinned
    if is_plain and isinstance(count, int) and 0 < count <= UNROLLED_ITERATIONS:
        return _unrolled(count, state, step)

    true = build.constant(True)
    outputs = [iteration.proceed or true, *iteration.state, *iteration.stacked]
    invariants = _invariants(outputs, {*parameters, *iteration.pinned})
    body = closed([*parameters, *invariants], outputs)
    limit = count if isinstance(count, Node) else build.scalar(count, DType.I64)
    capacity = count if iteration.stacked and isinstance(count, int) else 0
    return results(ops.Loop(body, len(state), capacity)(limit, start or true, *state, *invariants))


def results(node: Node) -> list[Node]:
    """Each result of a loop or a branch."""
    assert isinstance(node.type, TupleType)
    return [ops.Result(index)(node) for index in range(len(node.type.items))]


def closed(inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    """The graph from `inputs` to `outputs`.

    Equal bodies are one object, so that importing a model twice gives the same nodes.
    """
    parameters = tuple(ops.Input(f"body.{i}", x.type)() for i, x in enumerate(inputs))
    values = tuple(substituted(outputs, dict(zip(inputs, parameters))))
    names = tuple(f"result.{i}" for i in range(len(values)))
    return _BODIES.setdefault((parameters, values), Graph(parameters, values, names))


def substituted(outputs: Sequence[Node], replacements: dict[Node, Node]) -> list[Node]:
    """`outputs` computed from other values. `replacements` gains every node on the way."""
    for node in postorder(outputs, lambda x: () if x in replacements else x.inputs):
        if node not in replacements:
            replacements[node] = node.op(*(replacements[x] for x in node.inputs))
    return [replacements[x] for x in outputs]


def effects(nodes: Iterable[Node]) -> list[Node]:
    """The nodes that must run only when, and as often as, the model says."""
    return [x for x in nodes if isinstance(x.op, _EFFECTS)]


def _unrolled(count: int, state: Sequence[Node], step: Step) -> list[Node]:
    rows = []
    for index in range(count):
        iteration = step(build.scalar(index, DType.I64), state)
        state = iteration.state
        rows.append(iteration.stacked)
    return [*state, *(build.stack(column, 0) for column in zip(*rows))]


def _invariants(outputs: Sequence[Node], inside: set[Node]) -> list[Node]:
    """The outer values that a body reads, apart from those that it can compute itself."""
    read: list[Node] = []
    for node in postorder(outputs):
        if node in inside or any(x in inside for x in node.inputs):
            inside.add(node)
            read += node.inputs
    outer = (x for x in (*read, *outputs) if x not in inside and not folding.is_known(x))
    return list(dict.fromkeys(outer))


def _placeholder(kind: Type) -> Node:
    return ops.Input(f"placeholder.{next(_PLACEHOLDERS)}", kind)()


_PLACEHOLDERS = itertools.count()
_BODIES: weakref.WeakValueDictionary[tuple[tuple[Node, ...], ...], Graph] = (
    weakref.WeakValueDictionary()
)
