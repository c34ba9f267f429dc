"""Chooses the tensors that are kept as bytes between the layers of a convolutional network.

Bytes start at a convolution, and go on through sums, pools and views as far as they lead to another
quantized layer. Nothing else starts them, so a transformer's residual stream stays float.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, NodeProto

from satura._quantize.layers import Layer
from satura.ir.dtypes import Array
from satura.onnx_io import schemas
from satura.onnx_io.subgraphs import captured_names

#: Their results are some of their first operand's values.
_PICKING = ("MaxPool", "GlobalMaxPool", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
_COMBINING = ("Add", "AveragePool", "Concat", "GlobalAveragePool")
#: Past these a value is no longer a feature map.
_BARRIERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Shape", "Size", "Softmax", "Transpose")


@dataclass(frozen=True)
class Rounded:
    """What becomes of a node's result."""

    #: The tensor that the bytes stand for: the result, or that of a Relu or Clip that follows.
    tensor: str
    #: The tensor whose observed values set the grid.
    source: str
    #: The upper bound of that Clip.
    ceiling: float = np.inf


def rounded_results(
    graph: GraphProto, layers: Collection[Layer], constants: Mapping[str, Array]
) -> dict[str, Rounded]:
    """By the name of the result."""
    convolutions = {x.output for x in layers if x.is_conv and x.dtype == np.float32}
    useful = _leading_to(graph, {x.input for x in layers})
    activations = _activations(graph, constants)
    results: dict[str, Rounded] = {}
    sources: dict[str, str] = {}
    for node in graph.node:
        name = node.output[0]
        if schemas.domain_of(node.domain) or name not in useful:
            continue
        if node.op_type in _PICKING and node.input[0] in sources:
            results[name] = Rounded(name, sources[node.input[0]])
        elif name in convolutions or (
            node.op_type in _COMBINING and sources.keys() >= {*node.input}
        ):
            results[name] = activations.get(name) or Rounded(name, name)
        else:
            continue
        sources[results[name].tensor] = results[name].source
    return results


def _leading_to(graph: GraphProto, inputs: set[str]) -> set[str]:
    """Without the graph's outputs, which keep their precision."""
    useful, outputs = set(inputs), {x.name for x in graph.output}
    for node in reversed(graph.node):
        is_barrier = node.op_type in _BARRIERS or node.op_type.endswith("Normalization")
        if not is_barrier and not useful.isdisjoint(node.output):
            useful.update(filter(None, node.input))
    return useful - outputs


def _activations(graph: GraphProto, constants: Mapping[str, Array]) -> dict[str, Rounded]:
    """The Relus, and Clips from zero, that saturation can stand for, by their operands."""
    readers = Counter(name for node in graph.node for name in (*node.input, *captured_names(node)))
    outputs = {x.name for x in graph.output}
    return {
        node.input[0]: Rounded(node.output[0], node.output[0], ceiling)
        for node in graph.node
        if (ceiling := _ceiling(node, constants))
        if readers[node.input[0]] == 1 and node.output[0] not in outputs
    }


def _ceiling(node: NodeProto, constants: Mapping[str, Array]) -> float | None:
    if schemas.domain_of(node.domain) or node.op_type not in ("Relu", "Clip"):
        return None
    if node.op_type == "Relu":
        return np.inf
    low, high = [*node.input, "", ""][1:3]
    if low not in constants or constants[low].any() or (high and high not in constants):
        return None
    return max(float(constants[high].item()), 0) if high else np.inf
