"""Writes a graph as a model with the interface, opset and metadata of the one it came from."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.graph import Graph, Node, postorder
from satura.ir.profile import STANDARD, Profile
from satura.ir.types import TensorType, TupleType
from satura.onnx_io import functions, headers, schemas, tensors
from satura.onnx_io.messages import copy_without
from satura.onnx_io.model import OVERRIDABLE_SINCE, Model
from satura.onnx_io.portable.declarations import Declarations
from satura.onnx_io.portable.dialect import Call
from satura.onnx_io.portable.names import Names, rebind_subgraphs
from satura.onnx_io.portable.translation import Translation, translate
from satura.onnx_io.source import source_of
from satura.onnx_io.subgraphs import all_nodes

#: A node, and which of its outputs.
Port = tuple[Node, int]

_SPARSE_SINCE = 11


def export_graph(graph: Graph, model: Model, profile: Profile = STANDARD) -> Model:
    """`graph`, which was imported from `model` and extracted under `PortableCost`, as a model."""
    original = model.proto
    proto: ModelProto = copy_without(original, "graph", "functions", "training_info")
    proto.graph.CopyFrom(
        copy_without(
            original.graph, "node", "input", "output", "value_info", "quantization_annotation"
        )
    )
    proto.graph.name = original.graph.name or "graph"
    translation = translate(graph, model, profile)
    weights = _Writer(proto.graph, graph, model, translation, profile).write()
    if proto.ir_version < OVERRIDABLE_SINCE:
        proto.graph.input.extend(
            helper.make_tensor_value_info(name, tensors.code_of(array), array.shape)
            for name, array in weights.items()
        )
    proto.functions.extend(
        functions.called_by(proto.graph.node, functions.local_functions(original))
    )
    written = (x.op for x in postorder(translation.outputs) if isinstance(x.op, Call))
    import_missing_opsets(proto, original, {x.header.domain: x.version for x in written})
    return Model(proto, weights, model.limits, definitions=model.definitions)


def import_missing_opsets(
    proto: ModelProto, original: ModelProto, versions: Mapping[str, int]
) -> None:
    """For nodes that were inlined from a function, and those that rules wrote in these versions."""
    imported = schemas.opsets_of(proto.opset_import)
    offered = [entry for function in original.functions for entry in function.opset_import]
    available = {"": 1, **versions, **schemas.opsets_of(offered)}
    used = {schemas.domain_of(node.domain) for node in all_nodes(proto.graph.node)}
    for domain in sorted(used.difference(imported).intersection(available)):
        proto.opset_import.add(domain=domain, version=available[domain])


class _Writer:
    """Names every value, and appends the nodes to a GraphProto."""

    def __init__(
        self, proto: GraphProto, graph: Graph, model: Model, result: Translation, profile: Profile
    ) -> None:
        self._profile = profile
        self._proto, self._model, self._hints = proto, model, result.hints
        self._outputs = dict(zip(graph.output_names, result.outputs))
        self._order = [x for x in postorder(result.outputs) if not isinstance(x.op, ops.Result)]
        self._values: dict[Port, str] = {
            (node, 0): info.name for info, node in zip(model.inputs, graph.inputs)
        }
        self._value_names = Names([*self._values.values(), *self._outputs])
        self._node_names = Names()
        self._declarations = Declarations.of(graph, model)
        for info, node in zip(model.inputs, graph.inputs, strict=True):
            proto.input.append(self._declarations.declared(info, node.type))
        for info, node in zip(model.proto.graph.output, graph.outputs, strict=True):
            proto.output.append(self._declarations.declared(info, node.type))

    def write(self) -> dict[str, Array]:
        """Fills the graph, and returns its weights."""
        for name, node in self._outputs.items():
            is_weight = not node.inputs and isinstance(node.op, ops.Const | ops.Onnx)
            if not is_weight or self._model.proto.ir_version >= OVERRIDABLE_SINCE:
                self._values.setdefault(port_of(node), name)

        weights = self._model.defaults
        protos: dict[Node, NodeProto] = {}
        # Nodes as written come first, so that theirs are the names that are kept.
        for node in sorted(self._order, key=lambda node: not isinstance(node.op, ops.Onnx)):
            match node.op:
                case ops.Const(array):
                    name = self._name((node, 0), self._hints.get(node, "constant"))
                    if sparse := self._sparse_constant(name, array):
                        self._proto.node.append(sparse)
                    else:
                        weights[name] = array
                case ops.Onnx() if (source := source_of(node.op)).is_weight:
                    weights[self._name((node, 0), source.name)] = self._model.weights[source.name]
                case ops.Onnx() | Call():
                    protos[node] = self._unconnected(node, node.op)
        for node in self._order:
            if node in protos:
                self._connect(node, protos[node])

        for name, node in self._outputs.items():
            if (computed := self._values[port_of(node)]) != name:
                self._proto.node.append(self._copy(node, computed, name, weights))
        self._annotate(protos)
        return weights

    def _copy(self, node: Node, source: str, name: str, weights: dict[str, Array]) -> NodeProto:
        """For an output that is an input, or another output."""
        if self._profile.allows("Identity") or not isinstance(node.type, TensorType):
            return helper.make_node("Identity", [source], [name])
        weights[shape := self._value_names.claim("same_shape")] = np.zeros(node.rank, np.int64)
        return helper.make_node("Reshape", [source, shape], [name])

    def _sparse_constant(self, name: str, array: Array) -> NodeProto | None:
        """A node, since ONNX's checker lets no standard operator read a sparse initializer."""
        if not self._model.has_sparse_weights or self._model.opsets.get("", 0) < _SPARSE_SINCE:
            return None
        sparse = tensors.sparsified(array) if self._profile.allows("Constant") else None
        return sparse and helper.make_node("Constant", [], [name], sparse_value=sparse)

    def _name(self, port: Port, wanted: str) -> str:
        if port not in self._values:
            self._values[port] = self._value_names.claim(wanted)
        return self._values[port]

    def _unconnected(self, node: Node, op: ops.Onnx | Call) -> NodeProto:
        """The node with its name and its outputs, but not yet its inputs."""
        if isinstance(op, ops.Onnx):
            proto = source_of(op).proto
            if proto.name:
                proto.name = self._node_names.claim(proto.name)
        else:
            name = self._node_names.claim(self._hints.get(node, op.header.op_type))
            inputs, outputs = ["input"] * len(node.inputs), [f"{name}_output"] * op.header.outputs
            proto = headers.node_of(op.header, inputs, outputs)
            proto.name = name
        proto.output[:] = [
            wanted and self._name((node, index), wanted)
            for index, wanted in enumerate(proto.output)
        ]
        return proto

    def _connect(self, node: Node, proto: NodeProto) -> None:
        operands = (self._values[port_of(x)] for x in node.inputs)
        proto.input[:] = [name and next(operands) for name in proto.input]
        if isinstance(node.op, ops.Onnx):
            outer = dict(zip(source_of(node.op).captured, operands, strict=True))
            rebind_subgraphs(proto, outer, self._value_names)
        self._proto.node.append(proto)

    def _annotate(self, protos: dict[Node, NodeProto]) -> None:
        """Keeps what the original says about the values that remain, where it is right.

        Names of dimensions are dropped where a runtime can do without: they were found for another
        graph, and in this one they lead ONNX Runtime to fusions that are slower than their parts.
        """
        original = self._model.proto.graph
        claimed = {info.name: info for info in original.value_info}
        for node, proto in protos.items():
            types = node.type.items if isinstance(node.type, TupleType) else (node.type,)
            for name, type in zip(proto.output, types):
                is_useful = proto.domain or not isinstance(type, TensorType) or type.is_static
                if not is_useful or name in self._outputs:
                    continue
                if proto.domain and isinstance(node.op, Call):  # no tool may know its type
                    info = ValueInfoProto(name=name)
                    self._proto.value_info.append(self._declarations.declared(info, type))
                elif name in claimed:
                    self._proto.value_info.append(self._declarations.declared(claimed[name], type))
        kept = set(self._values.values())
        self._proto.quantization_annotation.extend(
            note
            for note in original.quantization_annotation
            if kept >= {note.tensor_name, *(x.value for x in note.quant_parameter_tensor_names)}
        )


def port_of(node: Node) -> Port:
    return (node.inputs[0], node.op.index) if isinstance(node.op, ops.Result) else (node, 0)
