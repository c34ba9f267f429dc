"""ONNX element types and tensors, to and from those of the IR."""

from __future__ import annotations

from onnx import TensorProto, helper

from satura.ir.dtypes import DType

CODES: dict[DType, int] = {dtype: helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}
DTYPES: dict[int, DType] = {code: dtype for dtype, code in CODES.items()}


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"
