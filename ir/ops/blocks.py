"""Weights of few bits, in blocks that each have a scale and a zero point.

A matrix of N rows is three tensors. `codes` is uint8 [N, bytes], with a row's codes packed from the
low bits up. `scales` is [N, blocks], and `zeros` is the same or [1, 1]; both hold floats of any
width. A weight is (code - zero) * scale in float32. With `levels`, the code is looked up in them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir.dims import ceil_div
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op, Trait
from satura.ir.ops.elementwise import Saturate
from satura.ir.types import TensorType, require

Levels = tuple[float, ...]

BITS = (2, 4, 8)
#: A block's length is a multiple of this, so that it is whole words at any number of bits.
BLOCK_UNIT = 16
#: Rounded activations are whole numbers up to this, times their block's scale.
ACTIVATION_STEPS = 127


def block_length(code_bytes: int, blocks: int, bits: int) -> int:
    return code_bytes * 8 // bits // blocks


def _require_matrix(
    codes: TensorType, scales: TensorType, zeros: TensorType, bits: int, levels: Levels, depth: int
) -> None:
    require(bits in BITS and len(levels) in (0, 16 * (bits == 4)), "there is no such code")
    require(codes.dtype is DType.U8 and codes.rank == scales.rank == 2, "expected packed rows")
    is_float = all(x.dtype in (DType.F32, DType.F16) for x in (scales, zeros))
    require(is_float and zeros.shape in (scales.shape, (1, 1)), f"{zeros} does not fit {scales}")
    (rows, code_bytes), blocks = codes.extents, scales.extent(1)
    require(rows == scales.extent(0) and min(rows, blocks, depth) > 0, f"{codes} is no matrix")
    block = block_length(code_bytes, blocks, bits)
    is_whole = block > 0 and block % BLOCK_UNIT == 0 and block * blocks * bits == 8 * code_bytes
    require(is_whole and ceil_div(depth, block) == blocks, f"{codes} has no {blocks} such blocks")


def _weights(codes: Array, scales: Array, zeros: Array, bits: int, levels: Levels) -> Array:
    """[N, blocks, block]."""
    shifts = np.arange(0, 8, bits)
    codes_of_byte = (np.arange(256)[:, None] >> shifts) & (2**bits - 1)
    table = np.array(levels or range(256), np.float32)[codes_of_byte]
    weights = np.take(table, codes, axis=0).reshape(*scales.shape, -1)
    weights -= zeros[..., None]
    weights *= scales[..., None]
    return weights


@dataclass(frozen=True)
class DequantizeBlocks(Op):
    """The float32 matrix [N, depth]. Its last block may be cut short."""

    bits: int
    levels: Levels
    depth: int

    def infer(self, codes: TensorType, scales: TensorType, zeros: TensorType) -> TensorType:
        _require_matrix(codes, scales, zeros, self.bits, self.levels, self.depth)
        return TensorType(DType.F32, (codes.shape[0], self.depth))

    def evaluate(self, codes: Array, scales: Array, zeros: Array) -> Array:
        weights = _weights(codes, scales, zeros, self.bits, self.levels)
        return weights.reshape(len(codes), -1)[:, : self.depth]


@dataclass(frozen=True)
class BlockMatMul(Op):
    """float32 [..., K] times the transpose of such a matrix.

    With `rounds`, each block of the left operand is first rounded to `ACTIVATION_STEPS` steps on
    either side of zero, as ONNX Runtime does at MatMulNBits' accuracy level 4.
    """

    bits: int
    levels: Levels
    rounds: bool

    traits = Trait.ROW_WISE

    def infer(
        self, x: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType
    ) -> TensorType:
        require(x.dtype is DType.F32 and x.rank >= 2, f"{x} is no float32 matrix")
        require(not (self.rounds and self.levels), "levels are not whole numbers")
        _require_matrix(codes, scales, zeros, self.bits, self.levels, x.extent(-1))
        return x.with_shape((*x.shape[:-1], codes.shape[0]))

    def evaluate(self, x: Array, codes: Array, scales: Array, zeros: Array) -> Array:
        weights, depth = _weights(codes, scales, zeros, self.bits, self.levels), x.shape[-1]
        if self.rounds:
            x = _rounded(x, *weights.shape[1:])[..., :depth]
        return x @ weights.reshape(len(codes), -1)[:, :depth].T


def _rounded(x: Array, blocks: int, block: int) -> Array:
    *rows, depth = x.shape
    x = np.pad(x, [*[(0, 0)] * len(rows), (0, blocks * block - depth)]).reshape(-1, block)
    largest = np.abs(x).max(axis=1, keepdims=True)
    steps = Saturate(DType.I8).evaluate(x * (ACTIVATION_STEPS / largest))
    return (steps * (largest / ACTIVATION_STEPS)).reshape(*rows, blocks * block)
