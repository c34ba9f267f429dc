"""Nodes whose result the standard leaves open, or where ONNX Runtime departs from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import NodeProto, TensorProto, helper

from satura.ir.errors import Error
from satura.onnx_io import Model
from satura.onnx_io.functions import called_by, local_functions
from satura.onnx_io.subgraphs import all_nodes, captured_names, label
from satura.runtime.onnx_runtime import OnnxRuntime

_BYTE_PRODUCTS = ("MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv")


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
        case "Attention" if "is_causal" in attributes and any(node.input[4:]):
            return Departure("ONNX Runtime may align the causal mask differently")
        case op_type if op_type in _BYTE_PRODUCTS and saturates():
            return Departure("on this CPU, ONNX Runtime's product of bytes saturates")
    return None


@cache
def saturates() -> bool:
    """Without VNNI, ONNX Runtime adds pairs of uint8 by int8 products in 16 bits.

    Its `session.x64quantprecision` avoids that by rewriting the graph, so only with optimization
    on, and only for constant weights.
    """
    types = {"a": TensorProto.UINT8, "b": TensorProto.INT8, "y": TensorProto.INT32}
    a, b, y = (helper.make_tensor_value_info(name, type, None) for name, type in types.items())
    graph = helper.make_graph([helper.make_node("MatMulInteger", "ab", "y")], "probe", [a, b], [y])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    feeds = {"a": np.full((4, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    try:
        (sums,) = OnnxRuntime(model.SerializeToString(), optimize=False, threads=1)(feeds)
    except Error:
        return False
    return bool((sums != 16 * 255 * 127).any())
