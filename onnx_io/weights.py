"""Reads tensor data from a model's file, or from the external files beside it."""

from __future__ import annotations

import math
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np
from onnx import TensorProto, helper

from satura.ir.dtypes import Array
from satura.ir.errors import ModelError
from satura.ir.narrow_types import NARROW_TYPES
from satura.onnx_io import diagnosis, tensors
from satura.onnx_io.messages import as_text
from satura.onnx_io.wire import Span


def read_raw(tensor: TensorProto, file: BinaryIO, span: Span) -> Array:
    """The value of `tensor`, whose raw data is a part of `file`."""
    dtype = tensors.DTYPES.get(tensor.data_type)
    if dtype is None or min(tensor.dims, default=0) <= 0:
        whole = TensorProto(name=as_text(tensor.name), data_type=tensor.data_type, dims=tensor.dims)
        whole.raw_data = span.read(file)
        return tensors.to_array(whole)
    needed = math.prod(tensor.dims) * dtype.bytes
    if span.end - span.start != needed:
        raise ModelError(
            f"tensor {tensor.name!r} has {span.end - span.start:,} bytes of data, "
            f"but its type and its shape {list(tensor.dims)} take {needed:,}"
        )
    data = np.empty(needed, np.uint8)
    file.seek(span.start)
    if file.readinto(data) != needed:  # type: ignore[attr-defined]
        raise ModelError(f"the data of tensor {tensor.name!r} changed while it was being read")
    return data.view(dtype.numpy).reshape(tuple(tensor.dims))


def read_external(tensor: TensorProto, model_path: Path | None) -> Array:
    """The value of a tensor that is stored in another file, inside the model's folder."""
    entries = {entry.key: as_text(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = _subject(tensor, location)
    if model_path is None:
        raise ModelError(
            f"{subject}, which a model given in memory cannot reach; give the model's path instead"
        )
    try:
        start = int(entries.get("offset") or 0)
        span = Span(start, start + (int(entries.get("length") or 0) or _stored_bytes(tensor)))
        if not 0 <= span.start <= span.end:
            raise ValueError
    except ValueError:
        raise ModelError(f"{subject}, at an offset or of a length that is not valid") from None
    try:
        path = _confined(model_path, location, subject)
        with path.open("rb") as file:
            if file.read(len(diagnosis.LFS_POINTER)) == diagnosis.LFS_POINTER:
                raise ModelError(f"{subject}, which is {diagnosis.LFS_ADVICE}")
            if (size := path.stat().st_size) < span.end:
                raise ModelError(
                    f"{subject}, which is truncated: it has {size:,} bytes of at least {span.end:,}"
                )
            return read_raw(tensor, file, span)
    except (OSError, RuntimeError) as error:  # RuntimeError is a loop of links
        raise ModelError(f"{subject}, which cannot be read ({type(error).__name__})") from None


def external_name(tensor: TensorProto, model_path: Path) -> str:
    """The file that `read_external` reads, relative to the model's folder."""
    location = {x.key: as_text(x.value) for x in tensor.external_data}.get("location", "")
    _confined(model_path, location, _subject(tensor, location))
    return PureWindowsPath(location).as_posix()


def _subject(tensor: TensorProto, location: str) -> str:
    return f"the weights of {tensor.name!r} are in the external file {location!r}"


def _confined(model_path: Path, location: str, subject: str) -> Path:
    relative = PureWindowsPath(location)  # it knows both kinds of separator
    outside = f"{subject}, which is outside the model's folder; external data must stay inside it"
    if "\0" in location or relative.anchor or ".." in relative.parts:
        raise ModelError(outside)
    path = model_path.parent.joinpath(*relative.parts).resolve()
    # In a download cache, the model and its data are both links into one other folder.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if not any(map(path.is_relative_to, folders)):
        raise ModelError(f"{outside} (replace the link by a copy)")
    if not path.is_file():
        raise ModelError(f"{subject}, which is missing; put it beside the model")
    return path


def _stored_bytes(tensor: TensorProto) -> int:
    count = math.prod(tensor.dims)
    if narrow := NARROW_TYPES.get(f"tensor({tensors.type_name(tensor.data_type)})"):
        return narrow.stored_bytes(count)
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        return 0  # reading it names the fault
    return count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
