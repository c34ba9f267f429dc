"""Finds the nodes that apply a float weight, and groups them by that weight."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from satura.ir.dtypes import Array
from satura.onnx_io import Model, schemas, tensors
from satura.onnx_io.subgraphs import all_nodes, graphs_of

#: A tensor's name, and the axis of its channels if they are told apart.
Channels = tuple[str, int | None]

_LAYERS = ("MatMul", "Gemm", "Conv", "Gather")
#: Standard operators whose weights a user may expect to be quantized.
_OTHERS = ("ConvTranspose", "DeformConv", "Einsum", "GRU", "LSTM", "RNN")
#: A narrow table holds values that are used one by one, and a small one saves nothing.
_LEAST_TABLE_WIDTH, _LEAST_TABLE_SHARE = 16, 0.02


@dataclass(frozen=True, eq=False)
class Layer:
    """A product, a convolution or a look-up in a table."""

    node: NodeProto
    #: Of its operands.
    dtype: np.dtype[Any]
    #: Whether it is in the body of an If, a Loop or a Scan.
    is_nested: bool

    def attribute(self, name: str, default: Any) -> Any:
        return _attribute(self.node, name, default)

    @property
    def is_lookup(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def input(self) -> str:
        return str(self.node.input[1 if self.is_lookup else 0])

    @property
    def channel_axis(self) -> int:
        """Of its input."""
        return 1 if self.is_conv else 0 if self.attribute("transA", 0) else -1

    @property
    def channels(self) -> Channels:
        return self.input, self.channel_axis

    @property
    def bias(self) -> str | None:
        return next(filter(None, self.node.input[2:]), None)

    @property
    def output(self) -> str:
        """This identifies the layer, since an exported model uses no name twice."""
        return str(self.node.output[0])


@dataclass(frozen=True, eq=False)
class Weight:
    """It is stored once, so its layers are all quantized or all float."""

    name: str
    #: With the output channels, or a table's entries, along the first axis.
    rows: Array
    layers: list[Layer] = field(default_factory=list)

    @property
    def is_table(self) -> bool:
        return any(layer.is_lookup for layer in self.layers)

    @property
    def is_only_looked_up(self) -> bool:
        return all(layer.is_lookup for layer in self.layers)

    @property
    def is_filter(self) -> bool:
        return self.rows.ndim > 2

    @property
    def is_depthwise(self) -> bool:
        one_each = all(layer.attribute("group", 1) == len(self.rows) for layer in self.layers)
        return self.is_filter and self.rows.shape[1] == 1 and one_each


@dataclass(frozen=True)
class Excluded:
    """A node that keeps its float weight."""

    node: NodeProto
    reason: str


def find_weights(model: Model) -> tuple[list[Weight], list[Excluded]]:
    """In the order of their first use. `model` has been folded and exported."""
    constants, defaults = constants_of(model), model.defaults
    outer = {name for node in model.proto.graph.node for name in node.output}
    weights: list[Weight] = []
    excluded = []
    for node, position in _weighted_nodes(model, {**defaults, **constants}):
        name = node.input[position]
        if name in defaults:
            excluded.append(Excluded(node, "its weight is an input that the caller may override"))
        elif reason := _obstacle(node, position, constants[name]):
            excluded.append(Excluded(node, reason))
        else:
            array = constants[name]
            is_by_column = node.op_type in ("MatMul", "Gemm") and not _attribute(node, "transB", 0)
            rows = array.T if is_by_column else array
            # Exporters write a tied embedding twice, so weights are compared by value.
            weight = next((x for x in weights if _are_equal(x.rows, rows)), None)
            if weight is None:
                weights.append(weight := Weight(name, rows))
            weight.layers.append(Layer(node, array.dtype, node.output[0] not in outer))
    least = _LEAST_TABLE_SHARE * sum(x.rows.size for x in weights)
    worthwhile = (x for x in weights if x.rows.size >= least or not x.is_only_looked_up)
    return list(worthwhile), excluded


def constants_of(model: Model) -> dict[str, Array]:
    """The weights at every depth, and what folding leaves to be computed from one."""
    defaults = model.defaults
    found = {name: x for name, x in model.weights.items() if name not in defaults}
    for node in all_nodes(model.proto.graph.node):
        for graph in graphs_of(node):
            found |= {x.name: tensors.to_array(x) for x in graph.initializer}
        if schemas.domain_of(node.domain):
            continue
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            found[node.output[0]] = tensors.to_array(node.attribute[0].t)
        elif node.op_type == "Transpose" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]].transpose(_attribute(node, "perm", None))
        elif node.op_type == "Cast" and node.input[0] in found and _is_float(found[node.input[0]]):
            dtype = helper.tensor_dtype_to_np_dtype(_attribute(node, "to", None))
            if dtype.kind == "f":
                found[node.output[0]] = found[node.input[0]].astype(dtype)
    return found


def _weighted_nodes(model: Model, arrays: Mapping[str, Array]) -> Iterator[tuple[NodeProto, int]]:
    """Each with the position of its weight among its inputs."""
    for node in all_nodes(model.proto.graph.node):
        is_standard = not schemas.domain_of(node.domain)
        if is_standard and node.op_type not in _LAYERS + _OTHERS:
            continue
        operands = node.input[:2] if is_standard else node.input
        floats = [i for i, x in enumerate(operands) if x in arrays and _is_float(arrays[x])]
        if not floats or len(floats) == len(operands):
            continue
        array = arrays[node.input[floats[0]]]
        if node.op_type == "Gather":
            is_wide = array.ndim == 2 and array.shape[1] >= _LEAST_TABLE_WIDTH
            if not is_wide or _attribute(node, "axis", 0) % 2:
                continue
        is_quantized = any("int" in arrays[x].dtype.name for x in operands if x in arrays)
        if array.ndim >= 2 and array.size and not is_quantized:
            yield node, floats[0]


def _obstacle(node: NodeProto, position: int, array: Array) -> str | None:
    if schemas.domain_of(node.domain) or node.op_type not in _LAYERS:
        return "satura has no quantized form of this operator"
    if position == 0 and node.op_type != "Gather":
        return "its constant is the first operand"
    if array.ndim != 2 and node.op_type != "Conv":
        return "its weight is a batch of matrices"
    if array.dtype not in (np.float32, np.float16):
        return f"it computes in {array.dtype}"
    if not np.isfinite(array).all():
        return "its weight is not finite"
    return None


def _are_equal(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.array_equal(a[0], b[0]) and np.array_equal(a, b)


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def _attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((schemas.plain_value(x) for x in node.attribute if x.name == name), default)
