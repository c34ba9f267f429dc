"""Turns a model into a ModelProto, or into files."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from satura.ir.dtypes import Array
from satura.onnx_io import tensors, wire
from satura.onnx_io.messages import copy_without
from satura.onnx_io.model import Model

#: Protobuf reads no message that is larger.
PROTOBUF_LIMIT = 2**31 - 1

# Shape inference reads small tensors, so those stay in the model's own file.
_EXTERNAL_BYTES = 1024
# Runtimes can map a tensor that starts on a page into memory.
_PAGE = 4096
_HEADER_BYTES = 128  # an upper bound on what a tensor takes beside its name and its data


def to_proto(model: Model) -> ModelProto:
    """The model with a copy of its weights inside. Past 2 GB, protobuf cannot serialize it."""
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for name, array in model.weights.items():
        tensor, data = _split(name, array)
        added = proto.graph.initializer.add()
        added.CopyFrom(tensor)
        if data is not None:
            added.raw_data = data.tobytes()
    return proto


def needs_external_data(model: Model) -> bool:
    headers = sum(len(name.encode()) + _HEADER_BYTES for name in model.weights)
    return model.proto.ByteSize() + headers + model.weight_bytes > PROTOBUF_LIMIT


def save_model(model: Model, path: str | os.PathLike[str], external: bool = False) -> list[str]:
    """Writes the model without copying its weights, and returns the names of the files.

    On request or past 2 GB, the weights go into a file of the same name plus `.data`.
    """
    path = Path(path)
    if not (external or needs_external_data(model)):
        with _replacing(path) as file:
            _write(file, model.proto, dict(model.weights), [])
        return [path.name]

    data_path = path.with_name(f"{path.name}.data")
    inline: dict[str, Array] = {}
    references = []
    with _replacing(path) as file, _replacing(data_path) as data_file:
        for name, array in model.weights.items():
            tensor, data = _split(name, array)
            if data is None or data.nbytes < _EXTERNAL_BYTES:
                inline[name] = array
                continue
            if data.nbytes >= 16 * _PAGE:
                data_file.write(bytes(-data_file.tell() % _PAGE))
            place = {"location": data_path.name, "offset": data_file.tell(), "length": data.nbytes}
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            data_file.write(_bytes_of(data))
            data_file.write(bytes(-data_file.tell() % 64))
            references.append(tensor)
        _write(file, model.proto, inline, references)
    return [path.name, data_path.name]


def _write(
    file: BinaryIO, proto: ModelProto, inline: dict[str, Array], references: list[TensorProto]
) -> None:
    pieces: list[tuple[bytes, Array | None]] = [(proto.graph.SerializeToString(), None)]
    stored = [_split(name, array) for name, array in inline.items()]
    for tensor, data in (*stored, *((tensor, None) for tensor in references)):
        head, length = tensor.SerializeToString(), 0
        if data is not None:
            head, length = head + wire.header(wire.RAW_DATA, data.nbytes), data.nbytes
        pieces.append((wire.header(wire.INITIALIZER, len(head) + length) + head, data))

    total = sum(len(head) + (0 if data is None else data.nbytes) for head, data in pieces)
    file.write(copy_without(proto, "graph").SerializeToString())
    file.write(wire.header(wire.GRAPH, total))
    for head, data in pieces:
        file.write(head)
        if data is not None:
            file.write(_bytes_of(data))


def _split(name: str, array: Array) -> tuple[TensorProto, Array | None]:
    """A tensor without its raw data, and an array with those bytes. Strings have none."""
    code = tensors.code_of(array)
    if code in tensors.DTYPES:
        return TensorProto(name=name, data_type=code, dims=array.shape), array
    tensor = numpy_helper.from_array(array, name)
    if not tensor.HasField("raw_data"):
        return tensor, None
    data = np.frombuffer(tensor.raw_data, np.uint8)
    tensor.ClearField("raw_data")
    return tensor, data


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
