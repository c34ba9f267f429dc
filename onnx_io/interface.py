"""Reads the interface that a session shows from an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import TensorShapeProto, ValueInfoProto

from satura.ir.interface import Interface, ModelMetadata, NodeArg
from satura.ir.types import TensorType, Type
from satura.onnx_io import Model, tensors


def interface_of(model: Model, types: Mapping[str, Type] | None = None) -> Interface:
    """`types` may fix dimensions that the model's inputs leave open."""
    proto = model.proto
    inputs = [_narrowed(_argument(x), (types or {}).get(x.name)) for x in model.inputs]
    return Interface(
        inputs=tuple(x for x in inputs if x.name not in model.weights),
        outputs=tuple(map(_argument, proto.graph.output)),
        overridable=tuple(x for x in inputs if x.name in model.weights),
        metadata=ModelMetadata(
            producer_name=proto.producer_name,
            graph_name=proto.graph.name,
            graph_description=proto.graph.doc_string,
            domain=proto.domain,
            description=proto.doc_string,
            version=proto.model_version,
            custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
        ),
    )


def _argument(info: ValueInfoProto) -> NodeArg:
    tensor = info.type.tensor_type
    shape = list(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return NodeArg(info.name, tensors.describe(info.type), shape)


def _narrowed(argument: NodeArg, type: Type | None) -> NodeArg:
    if not isinstance(type, TensorType):
        return argument
    declared = argument.shape or [None] * type.rank
    shape = [dim if isinstance(dim, int) else other for dim, other in zip(type.shape, declared)]
    return NodeArg(argument.name, f"tensor({tensors.type_name(tensors.CODES[type.dtype])})", shape)


def _dimension(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param or None
