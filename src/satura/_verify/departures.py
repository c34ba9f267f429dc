"""Nodes whose result the standard leaves open, or where ONNX Runtime departs from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto

from satura.onnx_io import Model
from satura.onnx_io.functions import called_by, local_functions
from satura.onnx_io.subgraphs import all_nodes, captured_names, label


@dataclass(frozen=True)
class Departure:
    description: str
    #: Whether `onnx.reference` may side with ONNX Runtime although satura is right.
    is_shared: bool = False


def departures(model: Model, output: str, is_empty: bool) -> Iterator[Departure]:
    """Those that `output` depends on."""
    read, nodes = {output}, []
    for node in reversed(model.proto.graph.node):
        if not read.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            read.update(node.input, captured_names(node))
    nodes += (x for f in called_by(nodes, local_functions(model.proto)) for x in f.node)
    for node in all_nodes(nodes):
        if found := _departure(node, model.opsets.get("", 0), is_empty):
            where = f"node {label(node)!r} ({node.op_type})"
            yield Departure(f"{where}: {found.description}", found.is_shared)


def _departure(node: NodeProto, opset: int, is_empty: bool) -> Departure | None:
    attributes = {x.name: x for x in node.attribute}
    match node.op_type:
        case "TopK" if "sorted" in attributes and not attributes["sorted"].i:
            return Departure("the standard leaves the order open", is_shared=True)
        case "Dropout" if opset < 12 and any(node.output[1:]):
            return Departure("the standard leaves the mask open", is_shared=True)
        case "Loop" if is_empty:
            return Departure("the standard leaves the shape of no iterations open", is_shared=True)
        case "OneHot" if opset < 11:
            return Departure("ONNX Runtime counts a negative index from the end", is_shared=True)
        case "MaxPool" | "AveragePool" | "LpPool" if {"auto_pad", "dilations"} <= attributes.keys():
            if b"SAME" in attributes["auto_pad"].s and max(attributes["dilations"].ints) > 1:
                return Departure("ONNX Runtime pads as if there were no dilation", is_shared=True)
        case "Attention" if any(node.output[3:]):
            return Departure("ONNX Runtime writes the least float for a hidden score")
        case "Attention" if "is_causal" in attributes and attributes["is_causal"].i:
            if any(node.input[4:]):
                return Departure("ONNX Runtime may align the causal mask differently")
    return None
