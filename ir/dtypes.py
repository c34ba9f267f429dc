"""Element types."""

from __future__ import annotations

from enum import Enum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


class DType(Enum):
    BOOL = "bool"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    __hash__ = object.__hash__  # members are singletons, and Enum's own hash is slow

    def __str__(self) -> str:
        return self.value

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        """The member for a NumPy type; KeyError if there is none."""
        dtype = np.dtype(dtype)
        is_bfloat16 = dtype not in _FROM_NUMPY and dtype == _bfloat16()
        return DType.BF16 if is_bfloat16 else _FROM_NUMPY[dtype]

    @property
    def numpy(self) -> np.dtype[Any]:
        return _TO_NUMPY[self] if self in _TO_NUMPY else _bfloat16()

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self in (DType.F32, DType.F64, DType.F16, DType.BF16)

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @property
    def is_signed(self) -> bool:
        """Whether this is a signed integer type."""
        return self.numpy.kind == "i"

    @property
    def arithmetic(self) -> DType:
        """The type in which this one is computed: half types widen to float32."""
        return DType.F32 if self in (DType.F16, DType.BF16) else self

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value, which are infinite for floats."""
        if self.is_float:
            return -np.inf, np.inf
        if self is DType.BOOL:
            return False, True
        info = np.iinfo(self.numpy)
        return info.min, info.max


_TO_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.I8: np.dtype(np.int8),
    DType.I16: np.dtype(np.int16),
    DType.I32: np.dtype(np.int32),
    DType.I64: np.dtype(np.int64),
    DType.U8: np.dtype(np.uint8),
    DType.U16: np.dtype(np.uint16),
    DType.U32: np.dtype(np.uint32),
    DType.U64: np.dtype(np.uint64),
    DType.F16: np.dtype(np.float16),
    DType.F32: np.dtype(np.float32),
    DType.F64: np.dtype(np.float64),
}
_FROM_NUMPY = {numpy: member for member, numpy in _TO_NUMPY.items()}


@cache
def _bfloat16() -> np.dtype[Any]:
    """Imported on first use: it takes half a second, more than loading and running a result."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def widened(x: Array) -> Array:
    """`x` in the type in which it is computed."""
    return x.astype(DType.of(x.dtype).arithmetic.numpy, copy=False)
