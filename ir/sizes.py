"""The symbols that nodes mention, the nodes that define them, and what they must meet."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from satura.ir import dims, ops
from satura.ir.conditions import Condition, recorded
from satura.ir.graph import Graph, Node, Op, postorder
from satura.ir.queries import bodies
from satura.ir.types import TensorType, symbols_of

T = TypeVar("T")

_MENTIONED: WeakKeyDictionary[Node, frozenset[str]] = WeakKeyDictionary()


def mentioned(node: Node) -> frozenset[str]:
    """The symbols that must have their values before `node` can be computed."""
    if node.is_constant:
        return frozenset()
    if node not in _MENTIONED:
        names = symbols_of(node.type).union(*map(_in_attribute, vars(node.op).values()))
        names = names.union(*map(_free_symbols, bodies(node.op)))
        _MENTIONED[node] = names - node.op.defines(node.type)
    return _MENTIONED[node]


def _free_symbols(graph: Graph) -> frozenset[str]:
    """Those that the graph takes from its inputs, or from the graph around it."""
    names = [
        *map(mentioned, (*graph.inputs, *graph.nodes())),
        *(x.symbols for x in graph.conditions),
    ]
    return frozenset().union(*names) - graph.defined


def input_symbols(graph: Graph) -> dict[str, tuple[Node, int]]:
    """For each symbol that is an extent of an input, the first such input and axis."""
    found: dict[str, tuple[Node, int]] = {}
    for node in graph.inputs:
        for axis, dim in enumerate(getattr(node.type, "shape", ())):
            if name := dims.symbol_name(dim):
                found.setdefault(name, (node, axis))
    return found


def needed_sizes(outputs: Iterable[Node], candidates: Sequence[Node]) -> tuple[Node, ...]:
    """Those of `candidates`, in their order, that define a symbol which `outputs` depend on."""
    definer = {name: x for x in candidates for name in x.op.defines(x.type)}
    if not definer:
        return ()

    def needs(node: Node) -> list[Node]:
        return [*node.inputs, *(definer[x] for x in mentioned(node) if x in definer)]

    reached = set(postorder(outputs, needs))
    return tuple(x for x in candidates if x in reached)


def are_sizes_ordered(graph: Graph) -> bool:
    """Whether each size, in bodies too, is computed without its own symbol or any later one."""
    pending, seen = set(graph.defined), set[Node]()
    for size in graph.sizes:
        nodes = postorder([size], lambda x: () if x in seen else x.inputs)
        if any(mentioned(node) & pending for node in nodes):
            return False
        seen.update(nodes)
        pending -= size.op.defines(size.type)
    return all(are_sizes_ordered(body) for node in graph.nodes() for body in bodies(node.op))


def conditions_of(node: Node) -> list[Condition]:
    """What the operator needs of its operands' sizes."""
    if not mentioned(node) and not any(symbols_of(x.type) for x in node.inputs):
        return []
    with recorded() as found:
        node.op.result_type(*(x.type for x in node.inputs))
    return found


def all_conditions(graph: Graph) -> dict[Condition, tuple[str, ...]]:
    """The graph's own and its nodes', without those of bodies."""
    found = dict(graph.conditions)
    for node in graph.nodes():
        for condition in conditions_of(node):
            found.setdefault(condition, graph.origins.get(node, ()))
    return found


def substituted(value: T, sizes: Mapping[Any, dims.Dim]) -> T:
    """An operator, a type, a shape or a dimension after `dims.substitute`. Bodies stay the same."""
    result: Any = value
    if sizes and isinstance(value, dims.Symbolic):
        result = dims.substitute(value, sizes)
    elif sizes and type(value) is tuple:
        result = tuple(substituted(item, sizes) for item in result)
    elif sizes and isinstance(value, Op | TensorType) and not isinstance(value, ops.Const):
        fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(result)}
        result = dataclasses.replace(
            result, **{k: substituted(x, sizes) for k, x in fields.items()}
        )
    return result


def _in_attribute(value: object) -> frozenset[str]:
    if isinstance(value, tuple):
        return frozenset().union(*map(_in_attribute, value))
    return dims.symbols(value) if isinstance(value, dims.Symbolic) else frozenset()
