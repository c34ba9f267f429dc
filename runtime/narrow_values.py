"""Passes tensors of the types that NumPy lacks to and from ONNX Runtime.

Its `run` refuses them, or gives their bits as uint8. So they pass as the bytes of an `OrtValue`.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from satura.ir.narrow_types import NARROW_TYPES

# Field numbers of onnx.proto. A saved result runs without the onnx package.
_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_OUTPUT, _NAME = 7, 1, 12, 1
_NODE_INPUT, _NODE_OUTPUT, _NODE_OP_TYPE, _NODE_ATTRIBUTE = 1, 2, 4, 5
#: The AttributeProto {name: "to", i: FLOAT, type: INT}.
_TO_FLOAT = b"\x0a\x02to\x18\x01\xa0\x01\x02"


def to_ort_value(value: Any, type: str) -> Any:
    from onnxruntime import OrtValue

    array = np.asarray(value, order="C")
    if (narrow := NARROW_TYPES.get(type)) is None:
        return OrtValue.ortvalue_from_numpy(array)
    if array.dtype != narrow.numpy:
        raise TypeError(f"an array of {array.dtype} is not a {type}")
    result = OrtValue.ortvalue_from_shape_and_type(list(array.shape), narrow.code)
    if data := narrow.packed(array):
        ctypes.memmove(result.data_ptr(), data, len(data))
    return result


def from_ort_value(value: Any, type: str) -> Any:
    if (narrow := NARROW_TYPES.get(type)) is None:
        return np.array(value.numpy())
    count = math.prod(value.shape())
    data = ctypes.string_at(value.data_ptr(), narrow.stored_bytes(count)) if count else b""
    return narrow.unpacked(data, count).reshape(value.shape())


def widened_name(output: str) -> str:
    return f"{output} (as float32)"


def widening(outputs: Iterable[str]) -> bytes:
    """Appended to a model, this gives it a float32 copy of each output: protobuf merges the two.

    That is the way out for a model that also takes strings or containers, of which Python can make
    no `OrtValue`. float32 holds each value of each narrow type.
    """
    graph = b""
    for name in outputs:
        wide = widened_name(name).encode()
        cast = _field(_NODE_INPUT, name.encode()) + _field(_NODE_OUTPUT, wide)
        cast += _field(_NODE_OP_TYPE, b"Cast") + _field(_NODE_ATTRIBUTE, _TO_FLOAT)
        graph += _field(_GRAPH_NODE, cast) + _field(_GRAPH_OUTPUT, _field(_NAME, wide))
    return _field(_MODEL_GRAPH, graph)


def _field(number: int, content: bytes) -> bytes:
    header, length = [number << 3 | 2], len(content)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + content
