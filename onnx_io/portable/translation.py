"""Turns an extracted graph into one whose every node is an ONNX node, an input or a weight."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir import interpreter, ops
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Graph, Node, postorder
from satura.ir.profile import Profile
from satura.onnx_io.model import Model
from satura.onnx_io.portable.cost import is_stored
from satura.onnx_io.portable.dialect import Dialect, NotPortable
from satura.onnx_io.portable.selection import FINAL, select
from satura.onnx_io.source import source_of


@dataclass(frozen=True)
class Translation:
    outputs: tuple[Node, ...]
    #: What to call nodes and weights, where something in the original suggests a name.
    hints: dict[Node, str]


def translate(graph: Graph, model: Model, profile: Profile) -> Translation:
    stored = _with_constants_stored(graph, model)
    hints = dict(stored.hints)
    dialect = Dialect(model.opsets, graph.inputs, profile)
    replacements: dict[Node, Node] = {}

    def following(node: Node) -> tuple[Node, ...]:
        if isinstance(node.op, FINAL):
            return node.inputs
        try:
            replacement = select(dialect, node)
        except NotPortable as error:
            raise InvalidIRError(f"{hints.get(node, node)!r} cannot be exported: {error}") from None
        replacements[node] = replacement
        _pass_on_hints(node, replacement, hints)
        return (replacement,)

    done: dict[Node, Node] = {}
    for node in postorder(stored.outputs, following):
        if node in replacements:
            done[node] = done[replacements[node]]
        else:
            done[node] = node.op(*(done[x] for x in node.inputs))
            if node in hints:
                hints.setdefault(done[node], hints[node])
    return Translation(tuple(done[x] for x in stored.outputs), hints)


def _pass_on_hints(node: Node, replacement: Node, hints: dict[Node, str]) -> None:
    """Names new nodes after the one that they replace, and trimmed weights after the whole."""
    for new in replacement.inputs:
        for old in node.inputs:
            if _is_same_weight(new, old) and old in hints:
                hints.setdefault(new, hints[old])
    if node in hints:
        for new in replacement, *replacement.inputs:
            if new.inputs:
                hints.setdefault(new, hints[node])


def _is_same_weight(a: Node, b: Node) -> bool:
    if not (isinstance(a.op, ops.Const) and isinstance(b.op, ops.Const)):
        return False
    return (
        a.op.value.size == b.op.value.size
        and ops.Const(b.op.value.reshape(a.tensor.extents)) == a.op
    )


def _with_constants_stored(graph: Graph, model: Model) -> Translation:
    """The graph with a `Const` for every constant that is to be a weight."""
    weights = {ops.Const(array): name for name, array in reversed(list(model.weights.items()))}
    hints: dict[Node, str] = {}
    done: dict[Node, Node] = {}
    for node in graph.nodes():
        op, hint = node.op, next(iter(graph.origins.get(node, ())), None)
        if isinstance(op, ops.Folded | ops.Const) or (not node.inputs and is_stored(node)):
            expression = op.expression if isinstance(op, ops.Folded) else node
            done[node] = ops.constant(interpreter.evaluate(expression))
            sources = [x for x in postorder([expression]) if x.op in weights]
            largest = max(sources, key=lambda x: x.tensor.bytes, default=None)
            hint = weights[largest.op] if largest else None  # type: ignore[index]
        else:
            done[node] = op(*(done[x] for x in node.inputs))
            hint = source_of(op).name if isinstance(op, ops.Onnx) else hint
        if hint:
            hints.setdefault(done[node], hint)
    return Translation(tuple(done[x] for x in graph.outputs), hints)
