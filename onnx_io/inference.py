"""Types for the outputs of a node that has no expansion."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import NodeProto, TypeProto, checker, helper, numpy_helper, shape_inference

from satura.ir import ops
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.graph import Node
from satura.ir.types import Type
from satura.onnx_io import schemas, tensors
from satura.onnx_io.ledger import Ledger


def output_types(
    node: NodeProto,
    operands: Mapping[str, Node],
    opsets: Mapping[str, int],
    declared: Mapping[str, TypeProto],
    ledger: Ledger,
) -> list[Type]:
    """What ONNX can infer, with a fresh symbol for each dimension that it cannot.

    Declared shapes are often stale, so no more than their rank is believed.
    """
    types = {name: tensors.type_to_proto(x.type, ledger.alias) for name, x in operands.items()}
    inferred = _infer(node, operands, types, opsets)

    results = []
    for name in node.output:
        proto = inferred.get(name, TypeProto())
        kind = proto.WhichOneof("value")
        if name in declared and kind is None:
            proto = _rank_only(declared[name])
        elif name in declared and kind == "tensor_type" and not proto.tensor_type.HasField("shape"):
            hint = _rank_only(declared[name]).tensor_type
            if hint.HasField("shape") and hint.shape.dim:
                proto.tensor_type.shape.CopyFrom(hint.shape)
        results.append(tensors.type_from_proto(proto, lambda _, alias: ledger.dimension(alias)))
    return results


def _infer(
    node: NodeProto,
    operands: Mapping[str, Node],
    types: dict[str, TypeProto],
    opsets: Mapping[str, int],
) -> dict[str, TypeProto]:
    domain = schemas.domain_of(node.domain)
    schema = schemas.find(domain, node.op_type, opsets.get(domain, 1))
    if schema is None or any(type.WhichOneof("value") is None for type in types.values()):
        return {}
    data = {
        name: numpy_helper.from_array(x.op.value, name)
        for name, x in operands.items()
        if isinstance(x.op, ops.Const) and x.op.value.size <= SMALL_ELEMENTS
    }
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    try:
        return shape_inference.infer_node_outputs(schema, node, types, data, None, imports)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
        return {}


def _rank_only(declared: TypeProto) -> TypeProto:
    if not declared.HasField("tensor_type"):
        return declared
    tensor = declared.tensor_type
    # Writers that know no shape often leave an empty one, which would mean a scalar.
    shape = [None] * len(tensor.shape.dim) or None
    return helper.make_tensor_type_proto(tensor.elem_type, shape)
