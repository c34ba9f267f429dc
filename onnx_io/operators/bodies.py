"""Builds native loops and branches from Python functions that may read any outer value."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from satura.ir import build, dims, folding, ops
from satura.ir.conditions import recorded
from satura.ir.copying import copies
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node, postorder
from satura.ir.ops.control import COUNT, result_extent
from satura.ir.sizes import mentioned
from satura.ir.types import TensorType, TupleType, Type, symbols_of
from satura.onnx_io.context import Declined
from satura.onnx_io.frames import Frame
from satura.onnx_io.state import ACTIVE

#: A loop of at most this many iterations is written out, which lets its steps fuse.
UNROLLED_ITERATIONS = 2
#: A loop with a native form is written out only if that takes at most this many ONNX nodes.
SHORT_LOOP_NODES = 64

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


@dataclass(frozen=True)
class Traced:
    """A loop's step, applied to placeholders whose types fit every iteration."""

    label: str
    #: The iteration's number, then the state.
    parameters: Sequence[Node]
    iteration: Iteration
    frame: Frame

    @property
    def local_symbols(self) -> frozenset[str]:
        """Those that may change from one iteration to the next."""
        names = (name for x in self.parameters for name in symbols_of(x.type))
        return self.frame.defined.union(x for x in names if x.startswith(f"{self.label}/"))


def repeat(
    count: Dim | Node, state: Sequence[Node], step: Step, start: Node | None = None
) -> list[Node]:
    """The state after up to `count` steps, then the stacked values of every step.

    The state's extents may change. Whatever `step` computes from outer values alone is computed
    once, before the loop.
    """
    importing = ACTIVE.get()
    before = importing.converted
    loop = traced(state, step)
    is_short = (importing.converted - before) * UNROLLED_ITERATIONS <= SHORT_LOOP_NODES
    is_plain = start is None and loop.iteration.proceed is None and not loop.iteration.pinned
    if is_plain and is_short and isinstance(count, int) and 0 < count <= UNROLLED_ITERATIONS:
        return _unrolled(count, state, step)
    return looped(loop, count, state, start)


def traced(state: Sequence[Node], step: Step) -> Traced:
    """Each extent that a step changes gets a symbol, and then the step is tried again.

    The step is told of an axis that is never empty, so that its last row is exactly one row.
    """
    importing = ACTIVE.get()
    label, types = importing.label(), [x.tensor for x in state]
    filled = _filled_axes(state)
    while True:
        parameters = [placeholder(kind) for kind in (COUNT, *types)]
        with importing.nested() as frame:
            values = [_with_floor(x, i, filled) for i, x in enumerate(parameters[1:])]
            iteration = step(parameters[0], values)
        pairs = enumerate(zip(types, iteration.state, strict=True))
        wider = [_widened(kind, x, label, i) for i, (kind, x) in pairs]
        still_filled = filled & _filled_axes(iteration.state)
        if (wider, still_filled) == (types, filled):
            return Traced(label, parameters, iteration, frame)
        types, filled = wider, still_filled


def _filled_axes(state: Sequence[Node]) -> set[tuple[int, int]]:
    """The positions and axes that are certain not to be empty."""
    axes = ((i, axis, dim) for i, x in enumerate(state) for axis, dim in enumerate(x.shape))
    return {(i, axis) for i, axis, dim in axes if dims.at_least(dim, 1)}


def _with_floor(x: Node, position: int, filled: set[tuple[int, int]]) -> Node:
    axes = enumerate(x.shape)
    return build.reshape(x, [dims.maximum(n, 1) if (position, i) in filled else n for i, n in axes])


def _widened(before: TensorType, x: Node, label: str, position: int) -> TensorType:
    after = x.type
    if not isinstance(after, TensorType) or (x.dtype, x.rank) != (before.dtype, before.rank):
        raise Declined("a value changes its type or its rank from one iteration to the next")
    pairs = enumerate(zip(before.shape, after.shape))
    return before.with_shape(
        tuple(m if m == n else result_extent(label, position, axis) for axis, (m, n) in pairs)
    )


def looped(
    loop: Traced, count: Dim | Node, state: Sequence[Node], start: Node | None = None
) -> list[Node]:
    """`repeat`, for a step that has been traced."""
    iteration, true = loop.iteration, build.constant(True)
    proceed, start = iteration.proceed or true, start or true
    outputs = [proceed, *iteration.state, *iteration.stacked]
    sizes = loop.frame.needed(outputs)
    inside = {*loop.parameters, *iteration.pinned, *sizes}
    invariants = _invariants([*sizes, *outputs], inside, loop.local_symbols)
    body = closed([*loop.parameters, *invariants], outputs, loop.frame)

    limit = count if isinstance(count, Node) else build.scalar(count, DType.I64)
    capacity: Dim | None = 0
    if iteration.stacked:
        capacity = _trip_count(limit, start) if proceed is true else None
    op = ops.Loop(body, len(state), capacity, loop.label)
    return results(op(limit, start, *state, *invariants))


def _trip_count(limit: Node, start: Node) -> Dim | None:
    count = build.where(start, build.maximum(limit, 0), 0)
    if (known := folding.known_dims(count)) is not None:
        return known.item()
    importing = ACTIVE.get()
    return None if importing.departs() else importing.size(count)


def results(node: Node) -> list[Node]:
    """Each result of a loop or a branch that has just been made."""
    assert isinstance(node.type, TupleType)
    if node.op.defines(node.type):
        importing = ACTIVE.get()
        if importing.departs():
            raise Declined("the shapes of its results are known only afterwards")
        importing.frame.sizes.append(node)
    return [ops.Result(index)(node) for index in range(len(node.type.items))]


def closed(inputs: Sequence[Node], outputs: Sequence[Node], frame: Frame) -> Graph:
    """The graph from `inputs` to `outputs`, which were built in `frame`.

    Equal bodies are one object, so that importing a model twice gives the same nodes.
    """
    parameters = tuple(ops.Input(f"body.{i}", x.type)() for i, x in enumerate(inputs))
    needed = frame.needed(outputs)
    with recorded():  # the conditions of the copies hold only within the body
        new = copies([*outputs, *needed], dict(zip(inputs, parameters)))
    values, sizes = (tuple(new[x] for x in roots) for roots in (outputs, needed))
    names = tuple(f"result.{i}" for i in range(len(values)))
    importing = ACTIVE.get()
    casts = frozenset(new[x] for x in importing.implied_casts.intersection(new))
    origins = {
        y: importing.origins[x] for x, y in new.items() if y.inputs and x in importing.origins
    }
    graph = Graph(parameters, values, names, {}, origins, sizes, frame.conditions, casts)
    key = parameters, values, sizes, frozenset(frame.conditions), casts, frozenset(origins.items())
    return _BODIES.setdefault(key, graph)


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


def _invariants(roots: Sequence[Node], inside: set[Node], symbols: frozenset[str]) -> list[Node]:
    """The outer values that a body reads. `symbols` have values only within it."""
    nodes = postorder(roots)
    for node in nodes:
        if any(x in inside for x in node.inputs) or (symbols and symbols & mentioned(node)):
            inside.add(node)
    return operands_of([x for x in nodes if x in inside], roots)


def operands_of(nodes: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """What a body of `nodes` reads from outside, apart from what it can compute itself."""
    inside, read = set(nodes), (*(x for node in nodes for x in node.inputs), *roots)
    return list(dict.fromkeys(x for x in read if x not in inside and not folding.is_known(x)))


def placeholder(kind: Type) -> Node:
    return ops.Input(f"placeholder.{next(_PLACEHOLDERS)}", kind)()


_PLACEHOLDERS = itertools.count()
_BODIES: weakref.WeakValueDictionary[object, Graph] = weakref.WeakValueDictionary()
