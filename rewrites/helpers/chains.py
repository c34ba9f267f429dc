"""Which stretches of a chain of operators with constants are worth gathering.

A chain of n has n * n stretches. Those from its start are enough to shorten it to one step, and
short ones serve where that start cannot be folded.
"""

from __future__ import annotations

from collections.abc import Mapping

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.ops import BinaryFn
from satura.rewrites.helpers.registry import Context, helper

#: Steps that may be gathered anywhere.
_SHORT = 3
#: Each step takes an iteration, so a longer chain starts anew after this many.
_LONG = 64
#: The first steps may have to stay as they are, such as a shift that centres an input exactly.
_LEADING = 2


@helper("may-gather", context=True)
def may_gather(context: Context, fn: BinaryFn, x: Node, gathered: Node) -> bool:
    """Whether `fn(x, gathered)` may take up another step."""
    is_start = _starts_chain(context, fn, x)
    level = {gathered}
    for _ in range((_LONG if is_start else _SHORT) - 1):
        made = (node for node in level if node not in context.consumers)
        level = {operand for node in made for operand in node.inputs}
        if not level:
            return True
    return False


def _starts_chain(context: Context, fn: BinaryFn, x: Node) -> bool:
    """In x * scale + shift, the shift is gathered behind the scale."""
    while x.op == ops.Binary(BinaryFn.MUL) and x not in context.consumers:
        if not x.inputs[1].is_constant:
            break
        if fn is BinaryFn.MUL:
            return False
        x = x.inputs[0]
    position = context.positions.get(x, 0)
    is_first_scale = position % _LONG == 1 and x.op == ops.Binary(BinaryFn.MUL)
    is_start = position <= _LEADING or position % _LONG == 0
    return is_start or (is_first_scale and fn is not BinaryFn.MUL)


def chain_positions(graph: Graph, readers: Mapping[Node, int]) -> dict[Node, int]:
    """How many steps lead to each value that lies within a chain. A shared one starts another."""
    positions: dict[Node, int] = {}
    for node in graph.nodes():
        if isinstance(node.op, ops.Binary) and readers.get(node) == 1:
            varying = [x for x in node.inputs if not x.is_constant]
            if len(varying) == 1:
                positions[node] = positions.get(varying[0], 0) + 1
    return positions
