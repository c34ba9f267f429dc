"""Converts between an ONNX node and its `Header`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeVar

from onnx import AttributeProto, NodeProto, helper

from satura.ir.ops.named import Definition, Header, NotDefined
from satura.onnx_io import schemas
from satura.onnx_io.model import Model
from satura.onnx_io.subgraphs import all_nodes

T = TypeVar("T")

_PLAIN = (
    *(AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING),
    *(AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS),
)


def header_of(node: NodeProto) -> Header:
    """Raises NotDefined if an attribute holds a tensor or a graph."""
    for attribute in node.attribute:
        if attribute.type not in _PLAIN:
            raise NotDefined(f"its attribute {attribute.name!r} is no number, string or list")
    values = {x.name: schemas.plain_value(x) for x in node.attribute}
    last = max((at for at, name in enumerate(node.input) if name), default=0)
    absent = tuple(at for at in range(last) if not node.input[at])
    domain = schemas.domain_of(node.domain)
    return Header(domain, node.op_type, tuple(sorted(values.items())), absent, len(node.output))


def custom_operators(model: Model) -> dict[str, Definition]:
    """Those of the model's definitions that its nodes use."""
    names = map(schemas.name_of, all_nodes(model.proto.graph.node))
    return {name: model.definitions[name] for name in names if name in model.definitions}


def node_of(header: Header, inputs: Sequence[str], outputs: Sequence[str]) -> NodeProto:
    node = helper.make_node(header.op_type, with_gaps(header, inputs, ""), outputs)
    if header.domain:
        node.domain = header.domain
    node.attribute.extend(_attribute(*pair) for pair in header.attributes)
    return node


def with_gaps(header: Header, inputs: Sequence[T], gap: T) -> list[T]:
    """The inputs at their positions, with `gap` for each that is left out."""
    listed = list(inputs)
    for at in header.absent:
        listed.insert(at, gap)
    return listed


def _attribute(name: str, value: Hashable) -> AttributeProto:
    kind = AttributeProto.INTS if value == () else None
    return helper.make_attribute(name, value, attr_type=kind)
