"""Guesses the sizes that a dynamic model will meet, for which its kernels are chosen."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

from satura.ir import dims, ops
from satura.ir.conditions import Relation
from satura.ir.estimates import DEFAULT_SIZE, NO_ESTIMATE, Estimate
from satura.ir.graph import Graph, Node
from satura.ir.queries import nested_nodes
from satura.ir.sizes import all_conditions, input_symbols
from satura.ir.types import TensorType

_IMAGE_SIDE = 224
#: How many steps of generation a prompt is expected to be followed by, at least.
_STEPS = 16


def estimates_for(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> tuple[Estimate, ...]:
    """The typical sizes, which `shapes` give where they can, and then the smallest likely ones.

    A length may be 1, as in each step of generation, and time then goes to reading the weights. So
    a form that makes them larger must gain more on long inputs than it loses on short ones. With a
    cache the short ones are many, and are listed as often.
    """
    symbols = input_symbols(graph)
    if not symbols:
        return (NO_ESTIMATE,)
    has_images = any(
        isinstance(x.op, ops.Conv | ops.ByteConv) and x.rank >= 4 for x in nested_nodes(graph)
    )
    guesses: dict[str, int] = {}
    given: dict[str, int] = {}
    sides: set[str] = set()
    for name, (node, axis) in symbols.items():
        assert isinstance(node.op, ops.Input)
        if has_images and node.rank >= 3 and axis > 0 and _holds_pixels(node):
            sides.add(name)
        guesses[name] = (
            _IMAGE_SIDE if name in sides else 1 if _is_batch(node, axis) else DEFAULT_SIZE
        )
        if axis < len(shape := shapes.get(node.op.label, ())):
            given[name] = max(shape[axis], 1)
    typical: dict[str, int] = {}
    least: dict[str, int] = {}
    for group in _alike(graph, guesses):
        size = max((given[x] for x in group if x in given), default=0)
        size = size or min(guesses[x] for x in group if x in guesses)
        typical |= dict.fromkeys(group, size)
        least |= dict.fromkeys(group, 1 if sides.isdisjoint(group) else size)
    estimates = tuple(dict.fromkeys(map(Estimate.of, (typical | given, least))))
    return estimates + estimates[1:] * (_STEPS - 1) * _has_cache(graph)


def _has_cache(graph: Graph) -> bool:
    """Whether an output extends an input, as in a model that is run for one token after another."""
    inputs, outputs = (
        {x.shape for x in nodes if isinstance(x.type, TensorType) and x.rank > 2}
        for nodes in (graph.inputs, graph.outputs)
    )
    alike = (pair for pair in itertools.product(inputs, outputs) if len(pair[0]) == len(pair[1]))
    return any(
        dims.symbols(past)
        and dims.symbols(past) < dims.symbols(new)
        and dims.at_least(new, past)
        and not dims.symbols(past) & dims.symbols(new - past)
        for pair in alike
        for past, new in zip(*pair)
    )


def _alike(graph: Graph, symbols: Collection[str]) -> list[set[str]]:
    """Each of `symbols` with all that are broadcast against it, and so are usually equal to it."""
    groups = [{name} for name in symbols]
    for condition in all_conditions(graph):
        atoms = (*dims.atoms(condition.left), *dims.atoms(condition.right))
        is_plain = all(isinstance(x, dims.Symbol) or x.function == "broadcast" for x in atoms)
        is_plain &= all(map(dims.sole_atom, (condition.left, condition.right)))
        if is_plain and condition.relation is not Relation.AT_MOST:
            joined = set(condition.symbols).union(*(x for x in groups if x & condition.symbols))
            groups = [x for x in groups if not x <= joined] + [joined]
    return [group for group in groups if not group.isdisjoint(symbols)]


def _holds_pixels(node: Node) -> bool:
    return node.dtype.is_float or node.dtype.bytes == 1


def _is_batch(node: Node, axis: int) -> bool:
    """The rows of a table are many. Texts and images mostly come one at a time."""
    is_table = node.rank == 2 and isinstance(node.shape[1], int) and node.dtype.is_float
    return axis == 0 and node.rank >= 2 and not is_table
