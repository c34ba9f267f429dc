"""Brings constants of few bits into the form of `ir/ops/blocks.py`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir import build, ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.ops.blocks import Levels


@dataclass(frozen=True)
class Code:
    """How the values of an element type are stored."""

    bits: int
    #: What a value's code is greater by.
    offset: int = 0
    levels: Levels = ()

    def of(self, values: Array) -> Array:
        if self.levels:
            return values.view(np.uint8)
        return values.astype(np.int8).view(np.uint8) + np.uint8(self.offset)


_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
#: By the name of a NumPy type.
CODES = {
    **{f"uint{bits}": Code(bits) for bits in (2, 4, 8)},
    **{f"int{bits}": Code(bits, 2 ** (bits - 1)) for bits in (2, 4, 8)},
    "float4_e2m1fn": Code(4, levels=(*_E2M1, *(-level for level in _E2M1))),
}


def packed_codes(codes: Array, bits: int, length: int) -> Node:
    """Rows of codes, extended to `length` and packed into bytes."""
    codes = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, length - codes.shape[-1])])
    packed = np.ascontiguousarray(codes[..., :: 8 // bits])
    for part in range(1, 8 // bits):
        packed |= codes[..., part :: 8 // bits] << part * bits
    return ops.constant(packed)


def block_zeros(zeros: Array) -> Node:
    """Constant zero points, as one if they are equal, and as float16 if that holds them."""
    zeros = zeros.astype(np.float32)
    if zeros.size and (zeros == zeros.flat[0]).all():
        return build.constant(np.full((1,) * zeros.ndim, zeros.flat[0]))
    with np.errstate(over="ignore"):
        halves = zeros.astype(np.float16, order="C")
    return ops.constant(halves if np.array_equal(halves, zeros) else zeros)


def block_scales(scales: Node) -> Node:
    return scales if scales.dtype is DType.F16 else build.cast(scales, DType.F32)
