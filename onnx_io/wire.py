"""Reads and writes a model's protobuf encoding around its weights.

Protobuf copies every tensor when it parses and again when it is read, and it stops at 2 GB. So the
main graph's raw tensor data goes straight between the file and arrays, and protobuf gets the rest.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

GRAPH = ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Truncated(DecodeError):
    """A field is longer than what is left of the data."""


@dataclass(frozen=True)
class Span:
    start: int
    end: int

    def read(self, file: BinaryIO) -> bytes:
        file.seek(self.start)
        return file.read(self.end - self.start)


#: An initializer without its raw data, and where that lies if it has any.
StoredTensor = tuple[TensorProto, Span | None]


def parse_model(file: BinaryIO) -> tuple[ModelProto, list[StoredTensor]]:
    """The model without the main graph's initializers, and those."""
    rest, graphs = _without(file, Span(0, file.seek(0, io.SEEK_END)), GRAPH)
    model, stored = ModelProto.FromString(rest), []
    for graph in graphs:
        rest, initializers = _without(file, graph, INITIALIZER)
        model.graph.MergeFromString(rest)
        for initializer in initializers:
            rest, data = _without(file, initializer, RAW_DATA)
            stored.append((TensorProto.FromString(rest), data[-1] if data else None))
    return model, stored


def header(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a field."""
    return _encode_varint(number << 3 | _DELIMITED) + _encode_varint(length)


def _without(file: BinaryIO, message: Span, number: int) -> tuple[bytes, list[Span]]:
    """A message's encoding without one field, and the content of each of its occurrences."""
    kept, found, start = [], [], message.start
    for tag, field_start, content in _fields(file, message):
        if tag == number << 3 | _DELIMITED:
            kept.append(Span(start, field_start))
            found.append(content)
            start = content.end
    kept.append(Span(start, message.end))
    return b"".join(span.read(file) for span in kept), found


def _fields(file: BinaryIO, message: Span) -> Iterator[tuple[int, int, Span]]:
    position = message.start
    while position < message.end:
        file.seek(position)
        tag = _read_varint(file)
        kind = tag & 7
        if tag >> 3 == 0 or kind not in (_VARINT, _DELIMITED, *_FIXED_WIDTHS):
            raise DecodeError(f"no field starts at byte {position}")
        value = 0 if kind in _FIXED_WIDTHS else _read_varint(file)
        start = file.tell()
        end = start + (value if kind == _DELIMITED else _FIXED_WIDTHS.get(kind, 0))
        if end > message.end:
            raise Truncated(f"it ends after {message.end:,} bytes, of at least {end:,}")
        yield tag, position, Span(start, end)
        position = end


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            raise Truncated(f"it ends after {file.tell():,} bytes, inside a field")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number has more than 64 bits")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
