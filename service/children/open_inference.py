"""Requests and responses of the Open Inference protocol, with its binary tensor extension."""

from __future__ import annotations

import json
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from satura import Session
from satura.ir.errors import InputError
from satura.service.inference_schema import DATATYPES, InferRequest, RequestInput
from satura.service.problems import Kind

#: BYTES elements each follow their length, in this format.
_LENGTH = struct.Struct("<I")
_ANY_ZLIB_HEADER = zlib.MAX_WBITS | 32
#: By NumPy's kind; all other kinds are floats.
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "O": {str}}


def _numpy_type(datatype: str) -> np.dtype[Any]:
    name = DATATYPES[datatype].numpy
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def answer(
    session: Session,
    model_name: str,
    folder: str,
    header_length: int | None,
    compressed: bool,
    max_bytes: int,
) -> int | None:
    """Reads the file `request` in `folder`, and writes `response` beside it.

    Returns the length of the response's JSON if binary tensors follow it.
    """
    body = Path(folder, "request").read_bytes()
    if compressed:
        body = _decompress(body, max_bytes)
    request, feeds = _decode_request(body, header_length)

    names = [output.name for output in request.outputs or session.get_outputs()]
    chosen = {output.name: output.parameters.binary_data for output in request.outputs}
    outputs, blobs = [], []
    for name, value in zip(names, session.run(names, feeds)):
        output = _describe(name, value)
        binary = chosen.get(name)
        if request.parameters.binary_data_output if binary is None else binary:
            blobs.append(_to_bytes(value))
            output["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            output["data"] = _to_list(value)
        outputs.append(output)

    response = {"model_name": model_name, "model_version": "1", "outputs": outputs}
    header = json.dumps(response if request.id is None else response | {"id": request.id}).encode()
    with Path(folder, "response").open("wb") as file:
        file.writelines([header, *blobs])
    return len(header) if blobs else None


def _decompress(body: bytes, max_bytes: int) -> bytes:
    try:
        plain = zlib.decompressobj(_ANY_ZLIB_HEADER).decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise Kind.BAD_REQUEST.error(f"the body cannot be decompressed: {error}") from None
    if len(plain) > max_bytes:
        raise Kind.TOO_LARGE.error(f"the body expands to more than {max_bytes:,} bytes")
    return plain


def _decode_request(
    body: bytes, header_length: int | None
) -> tuple[InferRequest, dict[str, NDArray[Any]]]:
    split = len(body) if header_length is None else header_length
    try:
        request = InferRequest.model_validate_json(body[:split])
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise Kind.BAD_REQUEST.error(f"{place}: {first['msg']}") from None

    rest = memoryview(body)[split:]
    feeds = {}
    for tensor in request.inputs:
        if tensor.name in feeds:
            raise InputError(f"input {tensor.name!r} is given twice")
        size = tensor.parameters.binary_data_size
        try:
            values = _from_list(tensor) if size is None else _from_bytes(tensor, rest[:size])
            if values.size != math.prod(tensor.shape):
                raise ValueError(f"{values.size} values do not fill the shape {tensor.shape}")
            feeds[tensor.name] = values.reshape(tensor.shape)
        except (ValueError, OverflowError, FloatingPointError, struct.error) as error:
            raise InputError(f"input {tensor.name!r}: {error}") from None
        rest = rest[size or 0 :]
    if rest:
        raise InputError(f"{len(rest)} bytes at the end of the body belong to no input")
    return request, feeds


def _from_list(tensor: RequestInput) -> NDArray[Any]:
    if tensor.data is None:
        raise ValueError("it has neither data nor binary_data_size")
    dtype = _numpy_type(tensor.datatype)
    values = np.array(tensor.data, dtype=object).ravel()
    # NumPy would quietly truncate 1.5 to an integer, and read "1" or null as a number.
    allowed = _JSON_TYPES.get(dtype.kind, {int, float})
    if not set(map(type, values)) <= allowed:
        raise ValueError(f"its data is not a regular array of {tensor.datatype} values")
    return np.array(values.tolist(), dtype=dtype)


def _from_bytes(tensor: RequestInput, data: memoryview) -> NDArray[Any]:
    if len(data) != tensor.parameters.binary_data_size:
        raise ValueError("the body ends before its binary data does")
    if tensor.datatype == "BOOL":
        return np.frombuffer(data, np.uint8) != 0
    if tensor.datatype != "BYTES":
        return np.frombuffer(data, _numpy_type(tensor.datatype)).copy()  # the copy is aligned
    strings = []
    while data:
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        if end > len(data):
            raise ValueError("a string runs past the end of its binary data")
        strings.append(str(data[_LENGTH.size : end], "utf-8"))
        data = data[end:]
    return np.array(strings, dtype=object)


def _describe(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        dtype = np.dtype(object) if value.dtype.kind == "U" else value.dtype
        for datatype in DATATYPES:
            if _numpy_type(datatype) == dtype:
                return {"name": name, "datatype": datatype, "shape": list(value.shape)}
    raise InputError(f"the protocol has no datatype for output {name!r}: ask only for the others")


def _to_list(value: NDArray[Any]) -> list[Any]:
    if value.dtype == ml_dtypes.bfloat16:
        value = value.astype(np.float32)
    return value.ravel().tolist()


def _to_bytes(value: NDArray[Any]) -> bytes:
    if value.dtype.kind not in "OU":
        return value.tobytes()
    encoded = (str(text).encode() for text in value.flat)
    return b"".join(_LENGTH.pack(len(text)) + text for text in encoded)
