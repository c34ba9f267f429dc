"""A value's place in the input graph. These facts say where a rule is worth trying."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.graph import Graph, Node, Trait
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.ops.elementwise import COMPARISONS
from satura.ir.types import TensorType
from satura.rewrites.helpers.registry import Context, helper

_ROUNDING = (UnaryFn.FLOOR, UnaryFn.CEIL, UnaryFn.ROUND, UnaryFn.SIGN)
_STEPPED = (BinaryFn.MOD, BinaryFn.REM, *COMPARISONS)
#: Just outside their domains, these give NaN or an infinity.
_PARTIAL = (
    *(UnaryFn.LOG, UnaryFn.SQRT, UnaryFn.RECIPROCAL),
    *(UnaryFn.ASIN, UnaryFn.ACOS, UnaryFn.ACOSH, UnaryFn.ATANH),
)


@dataclass(frozen=True)
class _Uses:
    #: Values of which every element may reach an output.
    whole: set[Node]
    #: Values in which the least error may change a later result by a whole step.
    exact: set[Node]
    #: Values that the least error may push out of a later function's domain, as in log(1 - p + e).
    bounded: set[Node]


_USES: weakref.WeakKeyDictionary[Graph, _Uses] = weakref.WeakKeyDictionary()


@helper("model-constant", context=True)
def model_constant(context: Context, x: Node) -> bool:
    """Rules may have reshaped, negated or inverted it."""
    while x not in context.consumers and len(x.inputs) == 1:
        x = x.inputs[0]
    return x.is_constant and (x in context.consumers or not x.inputs)


@helper("unshared", context=True)
def unshared(context: Context, x: Node) -> bool:
    return context.consumers.get(x, 0) <= 1


@helper("read-in-part", context=True)
def read_in_part(context: Context, x: Node) -> bool:
    if context.graph is None or x.is_constant or x not in context.consumers:
        return False
    return x not in _uses(context.graph).whole


@helper("tolerates-rounding", context=True)
def tolerates_rounding(context: Context, x: Node) -> bool:
    if context.graph is None:
        return True
    uses = _uses(context.graph)
    return x not in uses.exact and x not in uses.bounded


def _uses(graph: Graph) -> _Uses:
    if graph not in _USES:
        uses = _Uses(set(graph.roots), set(), set())
        for node in reversed(graph.nodes()):
            uses.whole.update(node.inputs if _needs_all(node, uses) else _mixed_operands(node))
            if _has_steps(node) or (node in uses.exact and _passes_values_on(node)):
                uses.exact.update(x for x in node.inputs if _is_float(x))
            passes_bound_on = node in uses.bounded and _passes_values_on(node)
            bounded = node.inputs if passes_bound_on else _operands_with_domain(node)
            uses.bounded.update(x for x in bounded if _is_float(x) and not _is_average(x))
        _USES[graph] = uses
    return _USES[graph]


def _needs_all(node: Node, uses: _Uses) -> bool:
    if node.op.has(Trait.SELECTING):
        return False
    return node in uses.whole or not node.op.has(Trait.ELEMENTWISE | Trait.VIEW | Trait.ROW_WISE)


def _mixed_operands(node: Node) -> tuple[Node, ...]:
    """The operands that even one row of `node` needs whole: keys, values and indices."""
    match node.op:
        case ops.MatMul() | ops.Gather():
            return node.inputs[1:]
        case ops.Attention():
            return node.inputs[1:3]
        case ops.Conv(window) if max(window.kernel) > 1:
            return node.inputs
    return ()


def _has_steps(node: Node) -> bool:
    match node.op:
        case ops.Unary(fn):
            return fn in _ROUNDING
        case ops.Binary(fn):
            return fn in _STEPPED
        case ops.Cast(dtype):
            return not dtype.is_float
    return False


def _operands_with_domain(node: Node) -> tuple[Node, ...]:
    match node.op:
        case ops.Unary(fn) if fn in _PARTIAL:
            return node.inputs
        case ops.Binary(BinaryFn.DIV):
            return node.inputs[1:]
    return ()


def _is_average(x: Node) -> bool:
    """A sum over a count, whose rounding is the kernel's choice in any case."""
    return x.op == ops.Binary(BinaryFn.DIV) and isinstance(x.inputs[0].op, ops.Reduce)


def _passes_values_on(node: Node) -> bool:
    """Whether exact operands, such as whole numbers held in floats, give an exact result."""
    if isinstance(node.op, ops.Unary):
        return node.op.fn in (UnaryFn.NEG, UnaryFn.ABS, UnaryFn.RELU)
    return node.op.has(Trait.ELEMENTWISE | Trait.VIEW | Trait.SELECTING)


def _is_float(x: Node) -> bool:
    return isinstance(x.type, TensorType) and x.dtype.is_float
