"""Reads an ONNX model from a file, from bytes or from a ModelProto, and checks it."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, numpy_helper

from satura.ir.dtypes import Array
from satura.ir.errors import ModelError
from satura.ir.folding import SMALL_ELEMENTS
from satura.onnx_io import diagnosis, schemas, structure, tensors, weights, wire
from satura.onnx_io.messages import as_text, copy_without, repair_text
from satura.onnx_io.model import Limits, Model
from satura.onnx_io.subgraphs import all_nodes

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def load_model(source: ModelSource, limits: Limits | None = None) -> Model:
    """The model in `source`, which is left as it is."""
    limits = limits or Limits()
    if isinstance(source, ModelProto):
        structure.check_size(source, limits)  # copying fails on a model that is nested too deep
        proto = copy_without(source, "graph")
        if source.HasField("graph"):
            proto.graph.CopyFrom(copy_without(source.graph, "initializer"))
        arrays = {as_text(x.name): _value(x, None) for x in source.graph.initializer}
        return _finish(proto, arrays, None, limits)
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(io.BytesIO(source), "the data", None, limits)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    path = Path(source)
    if os.path.isdir(path):
        raise ModelError(f"{str(path)!r} is a folder; give the .onnx file in it")
    try:
        with path.open("rb") as file:
            seekable = file if file.seekable() else io.BytesIO(file.read())
            return _read(seekable, repr(path.name), path, limits)
    except OSError as error:
        raise ModelError(f"cannot read {str(path)!r}: {error.strerror}") from None


def external_files(path: Path) -> list[str]:
    """The files that hold the model's external data, relative to its folder. It reads no weight."""
    try:
        with path.open("rb") as file:
            proto, stored = wire.parse_model(file)
    except (OSError, DecodeError):  # `load_model` names the fault
        return []
    found = (*(x for x, _ in stored), *_sparse_parts(proto), *_nested_tensors(proto))
    external = (x for x in found if x.data_location == TensorProto.EXTERNAL)
    return sorted({weights.external_name(x, path) for x in external})


def _read(file: BinaryIO, subject: str, path: Path | None, limits: Limits) -> Model:
    head = file.read(diagnosis.HEAD_BYTES)
    try:
        proto, stored = wire.parse_model(file)
        if not proto.HasField("graph"):
            raise DecodeError("it has no graph, so it may be truncated")
    except DecodeError as error:
        if kind := diagnosis.identify(head):
            raise ModelError(f"{subject} is not an ONNX model: it is {kind}") from None
        if "depth" in str(error).lower():  # protobuf's own bound, at about 30 subgraphs
            raise structure.too_deep(limits) from None
        # Every writer starts with the IR version, which is field 1.
        if isinstance(error, wire.Truncated) and head.startswith(b"\x08"):
            raise ModelError(
                f"{subject} is truncated: {error}; copy or download it again"
            ) from None
        raise ModelError(f"{subject} is not an ONNX model, or is damaged: {error}") from None
    arrays = {
        as_text(tensor.name): weights.read_raw(tensor, file, span)
        if span and tensor.data_location != TensorProto.EXTERNAL
        else _value(tensor, path)
        for tensor, span in stored
    }
    return _finish(proto, arrays, path, limits)


def _finish(
    proto: ModelProto, arrays: dict[str, Array], path: Path | None, limits: Limits
) -> Model:
    structure.check_size(proto, limits)
    repair_text(proto)
    graph = proto.graph
    has_sparse = bool(graph.sparse_initializer) or any(
        x.type == AttributeProto.SPARSE_TENSOR for node in graph.node for x in node.attribute
    )
    for tensor in _sparse_parts(proto):
        _bring_inside(tensor, path)
    allowance = limits.folded_bytes
    for sparse in graph.sparse_initializer:
        arrays[sparse.values.name] = tensors.densified(sparse, allowance)
        allowance -= arrays[sparse.values.name].nbytes
    graph.ClearField("sparse_initializer")
    structure.check_and_sort(proto, arrays)

    # Some exporters write every weight as a Constant node.
    hoisted = [index for index, node in enumerate(graph.node) if _holds_weight(node)]
    for index in reversed(hoisted):
        node = graph.node[index]
        arrays[node.output[0]] = _value(node.attribute[0].t, path)
        del graph.node[index]
    for tensor in _nested_tensors(proto):
        _bring_inside(tensor, path)

    for array in arrays.values():
        array.flags.writeable = False
    # Protobuf frees deleted fields only with the whole message.
    return Model(copy_without(proto) if hoisted else proto, arrays, limits, has_sparse)


def _value(tensor: TensorProto, path: Path | None) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        return weights.read_external(tensor, path)
    return tensors.to_array(tensor)


def _bring_inside(tensor: TensorProto, path: Path | None) -> None:
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.CopyFrom(numpy_helper.from_array(_value(tensor, path), tensor.name))


def _holds_weight(node: NodeProto) -> bool:
    if node.op_type != "Constant" or schemas.domain_of(node.domain):
        return False
    is_plain = len(node.output) == 1 and [x.name for x in node.attribute] == ["value"]
    return is_plain and math.prod(node.attribute[0].t.dims) > SMALL_ELEMENTS


def _nested_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The dense tensors in attributes, subgraphs and functions."""
    for attribute in _attributes(model):
        if attribute.type == AttributeProto.TENSOR:
            yield attribute.t
        yield from attribute.tensors
        for graph in attribute.g, *attribute.graphs:
            yield from graph.initializer


def _sparse_parts(model: ModelProto) -> list[TensorProto]:
    """The values and the indices of each sparse tensor."""
    found = list(model.graph.sparse_initializer)
    for attribute in _attributes(model):
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            found.append(attribute.sparse_tensor)
        found += attribute.sparse_tensors
        for graph in attribute.g, *attribute.graphs:
            found += graph.sparse_initializer
    return [part for sparse in found for part in (sparse.values, sparse.indices)]


def _attributes(model: ModelProto) -> Iterator[AttributeProto]:
    """Those of every node, and the defaults of functions."""
    defaults = [x for function in model.functions for x in function.attribute_proto]
    yield from defaults
    for owner in model.graph, *model.functions, *(x.g for x in defaults):
        for node in all_nodes(owner.node):
            yield from node.attribute
