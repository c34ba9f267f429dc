"""Builds elementwise forms of quantized codes: unpacking them, and changing their sign."""

from __future__ import annotations

import numpy as np

from satura.ir import build, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn
from satura.ir.ops.blocks import Levels


def unpacked_codes(packed: Node, bits: int) -> Node:
    """One uint8 for each code on the last axis. The first code of a byte is in its low bits."""
    if bits == 8:
        return packed
    shifts = build.constant(np.arange(0, 8, bits), DType.U8)
    shifted = build.binary(BinaryFn.SHIFT_RIGHT, build.unsqueeze(packed, [packed.rank]), shifts)
    shape = (*packed.shape[:-1], packed.shape[-1] * (8 // bits))
    return build.reshape(build.binary(BinaryFn.AND, shifted, 2**bits - 1), shape)


def dequantized_rows(
    packed: Node, scales: Node, zeros: Node, bits: int, levels: Levels, depth: Dim
) -> Node:
    """`DequantizeBlocks` for any leading axes, and for operands that need not be constant."""
    codes = unpacked_codes(packed, bits)
    blocks = build.reshape(codes, (*scales.shape, codes.shape[-1] // scales.shape[-1]))
    if levels:
        blocks = build.gather(build.constant(levels, DType.F32), build.cast(blocks, DType.I32))
    zeros, scales = (build.unsqueeze(build.cast(x, DType.F32), [x.rank]) for x in (zeros, scales))
    weights = build.mul(build.sub(build.cast(blocks, DType.F32), zeros), scales)
    return build.slice_axis(build.reshape(weights, codes.shape), codes.rank - 1, 0, depth)


def sign_flipped(x: Node) -> Node:
    """Bytes of the other type, with the top bit flipped. That moves every value by 128."""
    if original := unflipped(x):
        return original
    dtype, top_bit = (DType.U8, 128) if x.dtype.is_signed else (DType.I8, -128)
    return build.binary(BinaryFn.XOR, build.cast(x, dtype), top_bit)


def unflipped(x: Node) -> Node | None:
    """What `sign_flipped` made `x` from."""
    if x.op != ops.Binary(BinaryFn.XOR) or not isinstance((cast := x.inputs[0]).op, ops.Cast):
        return None
    (original,), mask = cast.inputs, x.inputs[1].op
    is_top_bit = isinstance(mask, ops.Const) and mask.value.tobytes() == b"\x80"
    return original if is_top_bit and {x.dtype, original.dtype} == {DType.U8, DType.I8} else None
