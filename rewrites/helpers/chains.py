"""Which stretches of a chain of operators with constants are worth gathering.

A chain of n has n * n stretches. Those from its start are enough to shorten it to one step, and
short ones serve where that start cannot be folded.
"""

from __future__ import annotations

import weakref

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.ops import BinaryFn
from satura.rewrites.helpers.registry import Context, helper

#: Steps that may be gathered anywhere.
_SHORT = 3
#: Each step takes an iteration, so a longer chain starts anew after this many.
_LONG = 64

_POSITIONS: weakref.WeakKeyDictionary[Graph, dict[Node, int]] = weakref.WeakKeyDictionary()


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
    position = _positions(context).get(x, 0) % _LONG
    is_first_scale = position == 1 and x.op == ops.Binary(BinaryFn.MUL)
    return position == 0 or (is_first_scale and fn is not BinaryFn.MUL)


def _positions(context: Context) -> dict[Node, int]:
    """How many steps lead to each value that lies within a chain. A shared one starts another."""
    if context.graph is None:
        return {}
    if context.graph not in _POSITIONS:
        positions = _POSITIONS[context.graph] = {}
        for node in context.graph.nodes():
            varying = [x for x in node.inputs if not x.is_constant]
            is_step = isinstance(node.op, ops.Binary) and len(varying) == 1
            if is_step and context.consumers.get(node) == 1:
                positions[node] = positions.get(varying[0], 0) + 1
    return _POSITIONS[context.graph]
