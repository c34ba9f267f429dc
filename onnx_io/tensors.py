"""ONNX element types, tensors and value types, to and from those of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.errors import LimitError, ModelError
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.types import ForeignType, TensorType, Type

CODES: dict[DType, int] = {dtype: helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}
DTYPES: dict[int, DType] = {code: dtype for dtype, code in CODES.items()}


@dataclass(frozen=True)
class OnnxType(ForeignType):
    """A type that the IR does not have, kept so that ONNX can infer the types that follow."""

    serialized: bytes

    @staticmethod
    def of(proto: TypeProto) -> OnnxType:
        return OnnxType(describe(proto), proto.SerializeToString())

    @property
    def proto(self) -> TypeProto:
        return TypeProto.FromString(self.serialized)


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def describe(proto: TypeProto) -> str:
    """A type as the operator schemas write it, such as `seq(tensor(float))`."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({type_name(proto.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({describe(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({describe(proto.optional_type.elem_type)})"
        case "map_type":
            entries = proto.map_type
            return f"map({type_name(entries.key_type)},{describe(entries.value_type)})"
    return "unknown"


def type_from_proto(proto: TypeProto, unknown: Callable[[int, str], Dim]) -> Type:
    """`unknown` is given the axis and the name of each dimension that is not a number."""
    tensor = proto.tensor_type
    if tensor.elem_type not in DTYPES or not tensor.HasField("shape"):
        return OnnxType.of(proto)
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else unknown(axis, dim.dim_param)
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return TensorType(DTYPES[tensor.elem_type], shape)


def type_to_proto(type: Type, name_of: Callable[[Dim], str | None]) -> TypeProto:
    """`name_of` names the symbolic dimensions, or leaves them unknown."""
    if isinstance(type, TensorType):
        shape = [dim if isinstance(dim, int) else name_of(dim) for dim in type.shape]
        return helper.make_tensor_type_proto(CODES[type.dtype], shape)
    return type.proto if isinstance(type, OnnxType) else TypeProto()


def code_of(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def to_array(tensor: TensorProto) -> Array:
    """The value of a tensor whose data is inside it."""
    try:
        if any(dim < 0 for dim in tensor.dims):
            raise ValueError("a dimension is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        if tensor.data_type == TensorProto.STRING:  # kept as bytes, which need not be UTF-8
            return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ModelError(
            f"tensor {tensor.name!r} does not hold a {type_name(tensor.data_type)} array of shape "
            f"{list(tensor.dims)}: {error}"
        ) from None


def densified(sparse: SparseTensorProto, byte_limit: int) -> Array:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    name, shape = sparse.values.name, tuple(sparse.dims)
    if math.prod(shape) * values.itemsize > byte_limit:
        raise LimitError(f"sparse tensor {name!r} stands for more than {byte_limit:,} bytes")
    try:
        dense = np.zeros(shape, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = (
            values
        )
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"sparse tensor {name!r} is not valid: {error}") from None
    return dense


def sparsified(array: Array) -> SparseTensorProto | None:
    """The sparse form of an array of plain numbers, if that is less than half its size."""
    if array.dtype.kind not in "fiu" or array.size <= SMALL_ELEMENTS:
        return None
    indices = np.flatnonzero(array.view(f"u{array.itemsize}")).astype(np.int64)  # keeps -0.0
    values = array.flat[indices]
    if not 0 < values.nbytes + indices.nbytes < array.nbytes / 2:
        return None
    return helper.make_sparse_tensor(
        numpy_helper.from_array(values), numpy_helper.from_array(indices), array.shape
    )


def is_unranked(type: Type) -> bool:
    """Whether it is a tensor that the IR could hold, if its rank were known."""
    return isinstance(type, OnnxType) and type.proto.tensor_type.elem_type in DTYPES
