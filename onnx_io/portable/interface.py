"""The declared inputs and outputs of an exported model."""

from __future__ import annotations

from collections.abc import Callable

from onnx import ValueInfoProto

from satura.ir import dims
from satura.ir.types import TensorType, Type
from satura.onnx_io import tensors
from satura.onnx_io.inputs import ANONYMOUS


def name_of(dim: dims.Dim) -> str | None:
    """The name that the model gave to a dimension."""
    atom = dims.sole_atom(dim)
    if isinstance(atom, dims.Symbol) and not atom.name.startswith(ANONYMOUS):
        return atom.name
    return None


def declared(
    original: ValueInfoProto, type: Type, is_fixed: bool, varies: Callable[[dims.Dim], bool]
) -> ValueInfoProto:
    """`original`, changed only where it is wrong or where the user has fixed the shapes.

    `varies` says whether a symbolic dimension is known to follow the inputs.
    """
    info = ValueInfoProto()
    info.CopyFrom(original)
    tensor = info.type.tensor_type
    if not isinstance(type, TensorType):
        if not info.HasField("type") and isinstance(type, tensors.OnnxType):
            info.type.CopyFrom(type.proto)
        return info
    if not tensor.HasField("shape") or len(tensor.shape.dim) != type.rank:
        info.type.CopyFrom(tensors.type_to_proto(type, name_of))
        return info
    tensor.elem_type = tensors.CODES[type.dtype]
    for claimed, dim in zip(tensor.shape.dim, type.shape):
        is_number = claimed.HasField("dim_value")
        if isinstance(dim, int):
            if is_number or is_fixed:
                claimed.dim_value = dim
        elif is_number and (claimed.dim_value < 0 or varies(dim)):
            claimed.ClearField("dim_value")
            if name := name_of(dim):
                claimed.dim_param = name
    return info
