"""Which weights a graph stores: one packing for two branches, and no floats for packed codes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from satura.ir import ops
from satura.ir.graph import Graph, Node, postorder
from satura.ir.queries import nested_nodes
from satura.rewrites.helpers.constants import SMALL

#: A second packing costs this many times the price of keeping a constant, which makes it about the
#: time to read it from memory. That outweighs what a better kernel gains, but not packing anew.
SECOND_PACKING = 50
#: The same for floats that are decoded from codes which a product could read as they are. Whoever
#: quantized a model wants it small, even where floats would multiply a little faster.
DECODING = 10_000


@dataclass(frozen=True)
class Stored:
    expressions: frozenset[Node] = frozenset()

    @staticmethod
    def by(graph: Graph) -> Stored:
        leaves = (node for node in nested_nodes(graph) if node.is_constant and not node.inputs)
        return Stored(
            frozenset(x.op.expression if isinstance(x.op, ops.Folded) else x for x in leaves)
        )

    def would_repeat(self, expression: Node) -> bool:
        """Whether `expression` is another form of a weight that is stored already."""
        if not self._weights or expression in self.expressions:
            return False
        return not self._weights.isdisjoint(postorder([expression]))

    @cached_property
    def _weights(self) -> frozenset[Node]:
        given = (node for node in postorder(self.expressions) if isinstance(node.op, ops.Const))
        return frozenset(node for node in given if node.tensor.size > SMALL)


NOTHING_STORED = Stored()


def packed_codes(terms: Iterable[Node]) -> set[Node]:
    """The weights that some product among `terms` reads as codes."""
    panels = (x.inputs[1] for x in terms if isinstance(x.op, ops.PanelBlockMatMul))
    return {x for x in postorder(panels) if isinstance(x.op, ops.Const) and x.op.value.size > 1}


def decodes(expression: Node, codes: Collection[Node]) -> bool:
    """Whether `expression` is a float form of one of `codes`."""
    is_large = bool(codes) and expression.dtype.is_float and expression.tensor.size > SMALL
    return is_large and any(node in codes for node in postorder([expression]))
