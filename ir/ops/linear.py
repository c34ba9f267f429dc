"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir.dims import Shape
from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Op, Trait
from satura.ir.types import TensorType, agreed, broadcast_shapes, require, require_same_dtype


@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] @ [..., K, N]. Ranks may differ, and the leading axes broadcast."""

    traits = Trait.ROW_WISE | Trait.CONTRACTING

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_same_dtype(a, b)
        require(a.dtype is not DType.BOOL, "MatMul is not defined for bool")
        return a.with_shape(product_shape(a.shape, b.shape))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.matmul(widened(a), widened(b))


@dataclass(frozen=True)
class ByteMatMul(Op):
    """MatMul of uint8 by int8, exact in int32: what integer dot-product instructions compute."""

    traits = Trait.CONTRACTING

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require((a.dtype, b.dtype) == (DType.U8, DType.I8), "operands must be uint8 and int8")
        return TensorType(DType.I32, product_shape(a.shape, b.shape))

    def evaluate(self, a: Array, b: Array) -> Array:
        # float64 holds every such sum exactly, and NumPy multiplies it far faster than integers.
        return np.matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)


def product_shape(a: Shape, b: Shape) -> Shape:
    require(len(a) >= 2 and len(b) >= 2, "a matrix product needs operands of rank 2 or more")
    agreed(a[-1], b[-2])
    rank = max(len(a), len(b))
    batch = broadcast_shapes(*(((1,) * rank + shape)[-rank:-2] for shape in (a, b)))
    return (*batch, a[-2], b[-1])
