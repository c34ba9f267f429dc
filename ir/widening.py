"""Retypes a graph so that float16 results stay in float32 between operators.

ONNX Runtime's CPU provider does the same, and models come to rely on it: a sum of squares may pass
65504 on its way to a root. A value is still rounded where its type can be seen: at an output, at a
Cast that the model wrote, and on its way into a Bitcast, a body or a foreign node.

bfloat16 is left as it is: it has float32's range, and no reference skips its rounding.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node, Op, Trait, postorder
from satura.ir.types import TensorType


def with_float32_between(graph: Graph) -> Graph:
    """A graph with the same inputs and types of outputs."""
    return _Widening(graph).result()


def is_float16(x: Node) -> bool:
    return isinstance(x.type, TensorType) and x.dtype is DType.F16


def is_widened(x: Node) -> bool:
    """Whether it is a float16 value in float32."""
    return isinstance(x.op, ops.Cast) and x.dtype is DType.F32 and is_float16(x.inputs[0])


class _Widening:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        #: Each value in its own type, and in the type in which it is computed.
        self._own: dict[Node, Node] = {}
        self._wide: dict[Node, Node] = {}
        #: The float16 values that their own type holds exactly.
        self._exact: set[Node] = set()
        #: All but the constants that are taken as they are.
        self._computed: set[Node] = set()

    def result(self) -> Graph:
        graph, own, wide = self._graph, self._own, self._wide
        for node in postorder(chain(graph.roots, graph.spellings, *graph.spellings.values())):
            own[node], wide[node] = self._forms(node)
        if all(own[x] is x and not is_float16(x) for x in own):
            return graph
        origins = {
            form[x]: names
            for form in (own, wide)
            for x, names in graph.origins.items()
            if x in form
        }
        spellings = {wide[x]: tuple(map(wide.__getitem__, xs)) for x, xs in graph.spellings.items()}
        rebuilt = graph.rebuilt(own.__getitem__, origins)
        return replace(rebuilt, spellings=spellings, implied_casts=frozenset())

    def _forms(self, node: Node) -> tuple[Node, Node]:
        op = node.op
        own, wide = ([form[x] for x in node.inputs] for form in (self._own, self._wide))
        # Dequantized weights are results too, and must stay in sight of the rules that pack them.
        if (
            node.is_constant
            and node not in self._graph.implied_casts
            and self._computed.isdisjoint(node.inputs)
        ):
            return self._stored(node, node)
        self._computed.add(node)
        if isinstance(op, ops.Cast):
            if node in self._graph.implied_casts:
                return _converted(wide[0], node.dtype), _converted(wide[0], DType.F32)
            source = own[0] if node.inputs[0] in self._exact else wide[0]
            return self._stored(node, _converted(source, node.dtype))
        if not op.foldable or op.takes_any_type or isinstance(op, ops.Bitcast | ops.Fill):
            return self._stored(node, _with_wide_bodies(op)(*own))
        if not is_float16(node):
            return op(*wide), op(*wide)
        if not _only_moves(op):
            return ops.Cast(node.dtype)(op(*wide)), op(*wide)
        is_exact = all(x in self._exact for x in node.inputs if is_float16(x))
        # Widening first would double a whole table for a few rows, or a cache that is returned.
        if (is_exact and op.has(Trait.SELECTING)) or node in self._graph.outputs:
            return self._stored(node, op(*own))
        if is_exact:
            self._exact.add(node)
        return op(*own), op(*wide)

    def _stored(self, node: Node, value: Node) -> tuple[Node, Node]:
        """The forms of a node whose value is in its own type first."""
        if not is_float16(node):
            return value, value
        self._exact.add(node)
        return value, ops.Cast(DType.F32)(value)


def _with_wide_bodies(op: Op) -> Op:
    match op:
        case ops.If(then, otherwise):
            return ops.If(with_float32_between(then), with_float32_between(otherwise), op.label)
        case ops.Loop(body):
            return replace(op, body=with_float32_between(body))
    return op


def _only_moves(op: Op) -> bool:
    if isinstance(op, ops.Scatter):
        return op.combine is ops.Combine.LAST
    return op.has(Trait.VIEW | Trait.SELECTING) or isinstance(op, ops.Where)


def _converted(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else ops.Cast(dtype)(x)
