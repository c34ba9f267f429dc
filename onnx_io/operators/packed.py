"""DequantizePacked for the GGUF formats whose blocks hold 32 elements."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.registry import converter

_BLOCK = 32
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
#: Twice the E2M1 values, so MXFP4's scale is halved.
_FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(field: Node) -> Node:
    """A little-endian float16."""
    low, high = build.split(build.cast(field, DType.U16), 1, [1, 1])
    bits = build.add(low, build.mul(high, 256))
    return build.cast(build.apply(ops.Bitcast(DType.F16), bits), DType.F32)


def _nibbles(field: Node) -> Node:
    """The low halves of all bytes, then the high halves."""
    low, high = build.binary(BinaryFn.AND, field, 15), build.binary(BinaryFn.SHIFT_RIGHT, field, 4)
    return build.cast(build.concat([low, high], 1), DType.I32)


def _four_bits(field: Node) -> Node:
    return build.cast(_nibbles(field), DType.F32)


def _five_bits(field: Node) -> Node:
    """Four bytes of fifth bits, then the nibbles."""
    fifths, nibbles = build.split(field, 1, [4, 16])
    places = build.constant(np.arange(8), DType.U8)
    shifted = build.binary(BinaryFn.SHIFT_RIGHT, build.unsqueeze(fifths, [2]), places)
    bits = build.reshape(build.binary(BinaryFn.AND, shifted, 1), (field.shape[0], _BLOCK))
    return build.add(_four_bits(nibbles), build.mul(build.cast(bits, DType.F32), 16))


def _signed_bytes(field: Node) -> Node:
    return build.cast(build.apply(ops.Bitcast(DType.I8), field), DType.F32)


def _looked_up(table: ArrayLike, codes: Node) -> Node:
    return build.gather(build.constant(table, DType.F32), build.cast(codes, DType.I32))


def _mxfp4(exponent: Node, codes: Node) -> Node:
    scale = _looked_up(np.exp2(np.arange(256.0) - 128), exponent)
    return build.mul(scale, _looked_up(_FP4_LEVELS, _nibbles(codes)))


#: The bytes in each field of a block, and the function from those fields to its elements.
_FORMATS: dict[str, tuple[tuple[int, ...], Callable[..., Node]]] = {
    "gguf:q4_0": ((2, 16), lambda d, q: build.mul(_half(d), build.sub(_four_bits(q), 8))),
    "gguf:q5_0": ((2, 20), lambda d, q: build.mul(_half(d), build.sub(_five_bits(q), 16))),
    "gguf:q4_1": (
        (2, 2, 16),
        lambda d, m, q: build.add(build.mul(_half(d), _four_bits(q)), _half(m)),
    ),
    "gguf:q5_1": (
        (2, 2, 20),
        lambda d, m, q: build.add(build.mul(_half(d), _five_bits(q)), _half(m)),
    ),
    "gguf:q8_0": ((2, 32), lambda d, q: build.mul(_half(d), _signed_bytes(q))),
    "gguf:q8_1": ((2, 2, 32), lambda d, _, q: build.mul(_half(d), _signed_bytes(q))),
    "gguf:iq4_nl": (
        (2, 16),
        lambda d, q: build.mul(_half(d), _looked_up(_IQ4_LEVELS, _nibbles(q))),
    ),
    "gguf:mxfp4": ((1, 16), _mxfp4),
}


@converter("DequantizePacked", limits="Formats with blocks of 32 elements")
def dequantize_packed(ctx: Context) -> Node:
    payload, shape, name = ctx.input(0), ctx.attribute("shape"), ctx.attribute("format")
    dtype = ctx.dtype_attribute("output_dtype")
    require(shape and min(shape) >= 0, f"{list(shape)} is not a shape")
    if 0 in shape:
        return build.full(shape, 0, dtype)
    if name not in _FORMATS:
        raise Declined(f"format {name} is not one of {', '.join(_FORMATS)}")
    require(shape[-1] % _BLOCK == 0, f"the last dimension must be a multiple of {_BLOCK}")
    fields, decode = _FORMATS[name]
    blocks = build.reshape(payload, (math.prod(shape) // _BLOCK, sum(fields)))
    return build.cast(build.reshape(decode(*build.split(blocks, 1, fields)), shape), dtype)
