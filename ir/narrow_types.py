"""The element types of ONNX that NumPy has only through `ml_dtypes`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from satura.ir.dtypes import Array


@dataclass(frozen=True)
class NarrowType:
    #: Its number in `TensorProto.DataType`.
    code: int
    bits: int
    ml_dtypes_name: str

    @property
    def numpy(self) -> np.dtype[Any]:
        import ml_dtypes  # slow to import

        return np.dtype(getattr(ml_dtypes, self.ml_dtypes_name))

    def stored_bytes(self, count: int) -> int:
        return (count * self.bits + 7) // 8

    def packed(self, array: Array) -> bytes:
        """As ONNX stores it: elements that share a byte fill it from the lowest bit."""
        if self.bits >= 8:
            return array.tobytes()
        column = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8)
        bits = np.unpackbits(column, axis=1, count=self.bits, bitorder="little")
        return np.packbits(bits, bitorder="little").tobytes()

    def unpacked(self, data: bytes, count: int) -> Array:
        raw = np.frombuffer(data, np.uint8)
        if self.bits >= 8:
            return raw.view(self.numpy).copy()
        bits = np.unpackbits(raw, count=count * self.bits, bitorder="little")
        column = np.packbits(bits.reshape(count, self.bits), axis=1, bitorder="little")
        return column.reshape(count).view(self.numpy)


#: By their tensors' type as the operator schemas write it.
NARROW_TYPES = {
    "tensor(bfloat16)": NarrowType(16, 16, "bfloat16"),
    "tensor(float8e4m3fn)": NarrowType(17, 8, "float8_e4m3fn"),
    "tensor(float8e4m3fnuz)": NarrowType(18, 8, "float8_e4m3fnuz"),
    "tensor(float8e5m2)": NarrowType(19, 8, "float8_e5m2"),
    "tensor(float8e5m2fnuz)": NarrowType(20, 8, "float8_e5m2fnuz"),
    "tensor(uint4)": NarrowType(21, 4, "uint4"),
    "tensor(int4)": NarrowType(22, 4, "int4"),
    "tensor(float4e2m1)": NarrowType(23, 4, "float4_e2m1fn"),
    "tensor(float8e8m0)": NarrowType(24, 8, "float8_e8m0fnu"),
    "tensor(uint2)": NarrowType(25, 2, "uint2"),
    "tensor(int2)": NarrowType(26, 2, "int2"),
    "tensor(float6e2m3)": NarrowType(27, 6, "float6_e2m3fn"),
    "tensor(float6e3m2)": NarrowType(28, 6, "float6_e3m2fn"),
}


def holds_narrow_tensors(type: str) -> bool:
    """Whether `type` is a sequence, an optional or a map of them."""
    return type not in NARROW_TYPES and any(name in type for name in NARROW_TYPES)
