"""A value's place in the input graph. These facts say where a rule is worth trying, or safe.

With no graph, a term stands alone and nothing reads it.
"""

from __future__ import annotations

from satura.ir.graph import Node
from satura.rewrites.helpers.registry import Context, helper
from satura.rewrites.helpers.uses import Needs


@helper("imported", context=True)
def imported(context: Context, x: Node) -> bool:
    return x in context.consumers


@helper("consumers", context=True)
def consumers(context: Context, x: Node) -> int:
    return context.consumers.get(x, 0)


@helper("order", context=True)
def order(context: Context, x: Node) -> int | None:
    return context.order.get(x)


@helper("model-constant", context=True)
def model_constant(context: Context, x: Node) -> bool:
    """Rules may have reshaped, negated or inverted it."""
    while x not in context.consumers and len(x.inputs) == 1:
        x = x.inputs[0]
    return x.is_constant and (x in context.consumers or not x.inputs)


@helper("unshared", context=True)
def unshared(context: Context, x: Node) -> bool:
    return context.uses is None or context.uses.readers(x) == 1


@helper("read-in-part", context=True)
def read_in_part(context: Context, x: Node) -> bool:
    if context.uses is None or x.is_constant or x not in context.consumers:
        return False
    return x not in context.uses.whole


@helper("tolerates-rounding", context=True)
def tolerates_rounding(context: Context, x: Node) -> bool:
    return context.uses is None or context.uses.needs(x) is Needs.NOTHING
