"""Carries the names of ONNX nodes from the input graph over to an extracted one."""

from __future__ import annotations

from collections import defaultdict

from satura.ir import ops
from satura.ir.graph import Node, postorder
from satura.rewrites.extraction.pricing import PricedGraph


def carried_origins(priced: PricedGraph, built: dict[int, Node]) -> dict[Node, tuple[str, ...]]:
    """Each node has the names of its own class first, then those of the nodes that it absorbed."""
    graph, groups = priced.graph, priced.problem.groups
    producers = {groups[c]: node for c, node in reversed(built.items())}
    own: dict[Node, list[str]] = defaultdict(list)
    absorbed: dict[Node, list[str]] = defaultdict(list)

    # A value that is gone went into another variant of itself, or else into its reader.
    readers: dict[Node, Node] = {}
    for node in reversed(graph.nodes()):
        c = priced.class_of(node)
        host = built.get(c) or producers.get(groups[c]) or readers[node]
        if c in built:
            own[host] += graph.origins.get(node, ())
        elif not node.is_constant:
            absorbed[host] += graph.origins.get(node, ())
        readers.update(dict.fromkeys(node.inputs, host))
    names = {node: (*own[node], *absorbed[node]) for node in built.values()}

    # A new value takes the names of another variant of itself, or else those of its reader.
    of_group = {groups[c]: names[node] for c, node in reversed(built.items()) if names[node]}
    # A view of a tensor that was loaded belongs to the kernel that reads it.
    loaded: dict[Node, int] = {}
    for c, node in built.items():
        if isinstance(node.op, ops.Load):
            loaded[node] = groups[c]
        elif priced.problem.fused[c] and node.inputs[0] in loaded:
            loaded[node] = loaded[node.inputs[0]]
        if not names[node] and loaded.get(node) != groups[c]:
            names[node] = of_group.get(groups[c], ())
    for node in reversed(postorder(built.values())):
        for operand in node.inputs:
            if operand.inputs and not names[operand] and not isinstance(operand.op, ops.Load):
                names[operand] = names[node]
    return {node: tuple(dict.fromkeys(found)) for node, found in names.items() if found}
