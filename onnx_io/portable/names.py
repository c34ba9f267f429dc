"""Distinct names for an exported graph, its subgraphs included."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from onnx import GraphProto, NodeProto

from satura.onnx_io.subgraphs import given_names, graphs_of


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._suffixes: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        """`wanted`, with a number after it if it is taken."""
        name = wanted
        while name in self._taken:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._taken.add(name)
        return name


def rebind_subgraphs(node: NodeProto, outer: Mapping[str, str], names: Names) -> None:
    """Makes the subgraphs of `node` read the `outer` names, and hide none of the graph's."""
    for graph in graphs_of(node):
        _rebind(graph, outer, names)


def _rebind(graph: GraphProto, outer: Mapping[str, str], names: Names) -> None:
    defined = [*given_names(graph), *(name for node in graph.node for name in node.output)]
    visible = {**outer, **{name: names.claim(name) for name in dict.fromkeys(defined) if name}}
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    # What a subgraph claims about outer values may be stale, and the outer graph knows better.
    for position in reversed(range(len(graph.value_info))):
        if graph.value_info[position].name not in defined:
            del graph.value_info[position]
    for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
        named.name = visible[named.name]
    for node in graph.node:
        node.input[:] = [name and visible[name] for name in node.input]
        node.output[:] = [name and visible[name] for name in node.output]
        rebind_subgraphs(node, visible, names)
