"""Types for the outputs of a node that has no expansion."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import GraphProto, NodeProto, TypeProto, checker, helper, numpy_helper, shape_inference

from satura.ir import ops
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.graph import Node
from satura.ir.types import Type
from satura.onnx_io import schemas, tensors
from satura.onnx_io.runtime_inference import inferred_by_runtime
from satura.onnx_io.state import ImportState
from satura.onnx_io.subgraphs import all_nodes, graphs_of


def output_types(
    node: NodeProto,
    operands: Mapping[str, Node],
    opsets: Mapping[str, int],
    declared: Mapping[str, TypeProto],
    state: ImportState,
) -> list[Type]:
    """What ONNX or ONNX Runtime can infer, with a fresh symbol for each other dimension.

    Declared shapes are often stale. They are asked only where neither knows anything, and only for
    their rank.
    """
    types = {name: tensors.type_to_proto(x.type, state.alias) for name, x in operands.items()}
    inferred = _infer(node, operands, types, opsets, ask_runtime=not state.departs())

    results = []
    for name in node.output:
        proto = inferred.get(name, TypeProto())
        if name in declared and proto.WhichOneof("value") is None:
            proto = rank_only(declared[name])
        results.append(tensors.type_from_proto(proto, lambda _, alias: state.dimension(alias)))
    return results


def declared_types(graph: GraphProto, values: Mapping[str, Node]) -> dict[str, TypeProto]:
    """What `graph` says of its values' types, outright or by the filter that it applies to them."""
    types = {
        node.input[0]: tensors.type_to_proto(values[node.input[1]].type, lambda _: None)
        for node in graph.node
        if node.op_type in ("Conv", "ConvTranspose") and not schemas.domain_of(node.domain)
        if len(node.input) > 1 and node.input[1] in values
    }
    return {info.name: info.type for info in (*graph.value_info, *graph.output)} | types


def _infer(
    node: NodeProto,
    operands: Mapping[str, Node],
    types: dict[str, TypeProto],
    opsets: Mapping[str, int],
    ask_runtime: bool,
) -> dict[str, TypeProto]:
    domain = schemas.domain_of(node.domain)
    schema = schemas.find(domain, node.op_type, opsets.get(domain, 1))
    if any(type.WhichOneof("value") is None for type in types.values()):
        return {}
    data = {
        name: numpy_helper.from_array(x.op.value, name)
        for name, x in operands.items()
        if isinstance(x.op, ops.Const) and x.op.value.size <= SMALL_ELEMENTS
    }
    if schema is None:
        return inferred_by_runtime(node, types, data, opsets) if ask_runtime else {}
    node = _without_claims(node)
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    try:
        return shape_inference.infer_node_outputs(schema, node, types, data, None, imports)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
        return {}


def _without_claims(node: NodeProto) -> NodeProto:
    """A copy whose subgraphs declare no extents, since inference would believe them."""
    copy = NodeProto()
    copy.CopyFrom(node)
    for graph in (graph for owner in all_nodes([copy]) for graph in graphs_of(owner)):
        graph.ClearField("value_info")
        for info in graph.input:
            info.type.CopyFrom(rank_only(info.type))
        for info in graph.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    return copy


def rank_only(declared: TypeProto) -> TypeProto:
    if not declared.HasField("tensor_type"):
        return declared
    tensor = declared.tensor_type
    # Writers that know no shape often leave an empty one, which would mean a scalar.
    shape = [None] * len(tensor.shape.dim) or None
    return helper.make_tensor_type_proto(tensor.elem_type, shape)
