"""Walks the graphs that are nested in a node's attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, NodeProto


def graphs_of(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """`nodes`, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in graphs_of(node):
            yield from all_nodes(graph.node)


def given_names(graph: GraphProto) -> list[str]:
    """The names that have a value before any node of `graph` has run."""
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    return [x.name for x in (*graph.input, *graph.initializer, *sparse)]


def captured_names(node: NodeProto) -> list[str]:
    """The outer names that the subgraphs of `node` read, in order of first use."""
    captured: dict[str, None] = {}
    for graph in graphs_of(node):
        local = {"", *given_names(graph), *(name for x in graph.node for name in x.output)}
        read = [name for x in graph.node for name in (*x.input, *captured_names(x))]
        read += [output.name for output in graph.output]
        captured.update(dict.fromkeys(name for name in read if name not in local))
    return list(captured)


def label(node: NodeProto) -> str:
    """How messages and reports name a node, whether or not its author did."""
    return node.name or next((name for name in node.output if name), node.op_type)
