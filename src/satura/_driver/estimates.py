"""Guesses the sizes that a dynamic model will meet, for which its kernels are chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from satura.ir import ops
from satura.ir.estimates import DEFAULT_SIZE, NO_ESTIMATE, Estimate
from satura.ir.graph import Graph, Node
from satura.ir.queries import nested_nodes
from satura.ir.sizes import input_symbols

_IMAGE_SIDE = 224


def estimates_for(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> tuple[Estimate, ...]:
    """The typical sizes, which `shapes` give where they can, and then the smallest likely ones.

    A length may be 1, as in each step of generation, and time then goes to reading the weights. So
    a form that makes them larger must gain more on long inputs than it loses on short ones.
    """
    symbols = input_symbols(graph)
    if not symbols:
        return (NO_ESTIMATE,)
    has_images = any(isinstance(x.op, ops.Conv) and x.rank >= 4 for x in nested_nodes(graph))
    typical: dict[str, int] = {}
    least: dict[str, int] = {}
    for name, (node, axis) in symbols.items():
        assert isinstance(node.op, ops.Input)
        is_side = has_images and node.rank >= 3 and axis > 0 and _holds_pixels(node)
        guess = _IMAGE_SIDE if is_side else 1 if _is_batch(node, axis) else DEFAULT_SIZE
        given = shapes.get(node.op.label, ())
        typical[name] = max(given[axis], 1) if axis < len(given) else guess
        least[name] = typical[name] if is_side else 1
    return tuple(dict.fromkeys(map(Estimate.of, (typical, least))))


def _holds_pixels(node: Node) -> bool:
    return node.dtype.is_float or node.dtype.bytes == 1


def _is_batch(node: Node, axis: int) -> bool:
    """The rows of a table are many. Texts and images mostly come one at a time."""
    is_table = node.rank == 2 and isinstance(node.shape[1], int) and node.dtype.is_float
    return axis == 0 and node.rank >= 2 and not is_table
