"""Function bodies: the model's own, and those by which ONNX defines an operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs

from satura.onnx_io import schemas
from satura.onnx_io.subgraphs import all_nodes

FunctionKey = tuple[str, str, str]


def callee(node: NodeProto) -> FunctionKey:
    return schemas.domain_of(node.domain), node.op_type, node.overload


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(schemas.domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def called_by(
    nodes: Iterable[NodeProto], local: Mapping[FunctionKey, FunctionProto]
) -> list[FunctionProto]:
    """The local functions that `nodes` call, directly or not."""
    found: set[FunctionKey] = set()
    pending = list(nodes) if local else []
    while pending:
        for node in all_nodes([pending.pop()]):
            key = callee(node)
            if key in local and key not in found:
                found.add(key)
                pending += local[key].node
    return [function for key, function in local.items() if key in found]


def standard_body(
    schema: defs.OpSchema, opset: int, node: NodeProto, types: Sequence[TypeProto]
) -> FunctionProto | None:
    """The function that defines `node`, with the schema's defaults and its opset filled in."""
    dependent = schema.has_context_dependent_function  # type: ignore[attr-defined]
    versions = (
        schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
        if dependent
        else schema.function_opset_versions  # type: ignore[attr-defined]
    )
    if not versions:
        return None
    version = max((v for v in versions if v <= opset), default=min(versions))
    if dependent:
        serialized = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), [type.SerializeToString() for type in types]
        )
    else:
        serialized = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    function = FunctionProto.FromString(serialized)
    if schema.domain not in schemas.opsets_of(function.opset_import):
        function.opset_import.add(domain=schema.domain, version=version)
    function.attribute_proto.extend(
        attribute.default_value
        for attribute in schema.attributes.values()
        if attribute.default_value.type != AttributeProto.UNDEFINED
    )
    return function if function.node else None


def instantiate(function: FunctionProto, call: NodeProto) -> Sequence[NodeProto]:
    """The function's nodes, with the call's attributes and without the inputs it leaves out."""
    arguments = {x.name: x for x in (*function.attribute_proto, *call.attribute)}
    absent = set(function.input) - {
        name for name, given in zip(function.input, call.input) if given
    }
    body = FunctionProto(node=function.node)
    # Listed first, since a graph that arrives as an argument belongs to the caller.
    for node in list(all_nodes(body.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in arguments:
                attribute.CopyFrom(arguments[reference])
                attribute.name = name
            elif reference:
                del node.attribute[position]
    for node in body.node:
        node.name = f"{call.name}/{node.name or node.op_type}" if call.name else node.name
    return body.node
