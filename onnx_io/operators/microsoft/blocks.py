"""Products with, and lookups in, weights that are quantized in blocks."""

from __future__ import annotations

import math

import numpy as np

from satura.ir import build, dims, ops
from satura.ir.codes import dequantized_rows, unpacked_codes
from satura.ir.dims import ceil_div
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn
from satura.ir.ops.blocks import BITS, BLOCK_UNIT, Levels
from satura.ir.types import TensorType, require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.blocks import CODES, Code, block_scales, block_zeros, packed_codes
from satura.onnx_io.operators.extents import with_extent
from satura.onnx_io.operators.idioms import between, fixed_shape, repeated
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.registry import converter
from satura.onnx_io.signatures import Signature

_PRODUCT = dict.fromkeys(("K", "N", "block_size"), int)
#: The `accuracy_level` that lets activations be rounded to int8.
_INT8_LEVEL = 4

_DEPARTS = "for these operands, ONNX Runtime's kernel departs from the operator's definition"

_FP4 = tuple(x / 12 for x in (0, 0.0625, 8, 12, 4, 6, 2, 3))
#: NormalFloat of QLoRA (Dettmers et al., 2023): quantiles of a normal distribution.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
#: By `quant_type`.
_BNB_LEVELS = {0: (*_FP4, *(-x for x in _FP4)), 1: _NF4}


def _size(ctx: Context, name: str, default: int | None = None) -> int:
    value = ctx.attribute(name, default)
    require(isinstance(value, int) and value >= 0, f"attribute {name!r} must be a size")
    return int(value)


def _block_size(ctx: Context, default: int | None = None) -> int:
    block = _size(ctx, "block_size", default)
    require(block >= BLOCK_UNIT and block.bit_count() == 1, "block_size must be 16, 32, 64, ...")
    return block


def _bits(ctx: Context) -> int:
    bits = _size(ctx, "bits", 4)
    require(bits in BITS, f"bits is {bits}, but must be 2, 4 or 8")
    return bits


def _laid_out(x: Node, role: str, *shape: int) -> Node:
    """`x` may also be flat."""
    require(math.prod(fixed_shape(x.shape)) == math.prod(shape), f"{role} must be {list(shape)}")
    return build.reshape(x, shape)


def _bytes(x: Node, role: str, *shape: int) -> Node:
    require(x.dtype is DType.U8, f"{role} must be uint8")
    return _laid_out(x, role, *shape)


def _left(ctx: Context, depth: int) -> Node:
    x = ctx.input(0)
    require(x.dtype.is_float and x.rank > 0, f"{x.type} is no float vector or matrix")
    return with_extent(build.cast(x, DType.F32), x.rank - 1, depth)


def _product(x: Node, op: ops.BlockMatMul, *weights: Node) -> Node:
    rows = build.unsqueeze(x, [0]) if x.rank == 1 else x
    return build.reshape(build.apply(op, rows, *weights), (*x.shape[:-1], weights[0].shape[0]))


def _zeros(ctx: Context, zeros: Node) -> Node:
    return block_zeros(ctx.array(zeros)) if zeros.is_constant else build.cast(zeros, DType.F32)


@converter(
    "MatMulNBits",
    domain=DOMAIN,
    limits="`g_idx` only with 4 bits and no packed zero points",
    signature=Signature(
        "A B scales zero_points? g_idx? bias?",
        attributes=_PRODUCT | dict.fromkeys(("bits", "accuracy_level", "weight_prepacked"), int),
    ),
)
def matmul_nbits(ctx: Context) -> Node:
    if ctx.attribute("weight_prepacked", 0):
        raise Declined("its weights are packed for a GPU")
    depth, columns = _size(ctx, "K"), _size(ctx, "N")
    x = _left(ctx, depth)
    if 0 in (depth, columns, *fixed_shape(ctx.input(1).shape)):
        y = build.full((*x.shape[:-1], columns), 0, DType.F32)
    else:
        y = _nbits_product(ctx, x, depth, columns)
    if bias := ctx.optional(5):
        y = build.add(y, build.cast(_laid_out(bias, "the bias", columns), DType.F32))
    return build.cast(y, ctx.input(0).dtype)


def _nbits_product(ctx: Context, x: Node, depth: int, columns: int) -> Node:
    bits, block = _bits(ctx), _block_size(ctx)
    blocks = ceil_div(depth, block)
    codes = _bytes(ctx.input(1), "B", columns, blocks * block * bits // 8)
    scales = block_scales(_laid_out(ctx.input(2), "the scales", columns, blocks))
    given = ctx.optional(3)
    if given is None:
        zeros = build.constant([[2 ** (bits - 1)]], DType.F32)
    elif given.dtype.is_float:
        zeros = _zeros(ctx, _laid_out(given, "the zero points", columns, blocks))
    else:
        packed = _bytes(given, "the zero points", columns, ceil_div(blocks * bits, 8))
        zeros = _zeros(ctx, build.slice_axis(unpacked_codes(packed, bits), 1, 0, blocks))
    # ONNX Runtime's integer kernels take neither of these.
    is_plain = ctx.optional(4) is None and not (given and given.dtype.is_float)
    op = ops.BlockMatMul(bits, (), is_plain and ctx.attribute("accuracy_level") == _INT8_LEVEL)
    if (indices := ctx.optional(4)) is None:
        return _product(x, op, codes, scales, zeros)

    if bits != 4 or (given and not given.dtype.is_float):
        raise Declined(_DEPARTS)
    owners = ctx.array(indices).reshape(-1)[:depth]
    is_valid = len(owners) == depth and 0 <= owners.min() <= owners.max() < blocks
    require(is_valid, f"g_idx must give each of {depth} rows one of {blocks} blocks")
    order, codes = np.argsort(owners, kind="stable"), unpacked_codes(codes, bits)
    if codes.is_constant and np.array_equal(owners[order], np.arange(depth) // block):
        if not np.array_equal(order, np.arange(depth)):
            x = build.gather(x, build.constant(order), -1)
        codes = packed_codes(ctx.array(codes)[:, order], bits, blocks * block)
        return _product(x, op, codes, scales, zeros)
    zeros, scales = (
        build.gather(
            build.broadcast_to(build.cast(w, DType.F32), scales.shape), build.constant(owners), 1
        )
        for w in (zeros, scales)
    )
    steps = build.sub(build.cast(build.slice_axis(codes, 1, 0, depth), DType.F32), zeros)
    return build.matmul(x, build.transpose(build.mul(steps, scales), (1, 0)))


@converter(
    "MatMulBnb4",
    domain=DOMAIN,
    limits="Not with `transB=0`",
    signature=Signature(
        "A B absmax",
        attributes=_PRODUCT | dict.fromkeys(("quant_type", "transB", "training_mode"), int),
    ),
)
def matmul_bnb4(ctx: Context) -> Node:
    if not ctx.attribute("transB", 1):
        raise Declined(_DEPARTS)
    depth, columns, block = _size(ctx, "K"), _size(ctx, "N"), _block_size(ctx)
    kind = _size(ctx, "quant_type")
    require(kind in _BNB_LEVELS and depth and columns, "expected FP4 or NF4 weights")
    levels: Levels = tuple(np.array(_BNB_LEVELS[kind], np.float32).tolist())
    x, count = _left(ctx, depth), depth * columns
    packed = _bytes(ctx.input(1), "B", ceil_div(count, 2))
    scales = block_scales(_laid_out(ctx.input(2), "absmax", ceil_div(count, block)))
    # Its first code is in the high bits, and its blocks run on from one row to the next.
    halves = (build.binary(fn, packed, 4) for fn in (BinaryFn.SHIFT_LEFT, BinaryFn.SHIFT_RIGHT))
    codes, zero = build.binary(BinaryFn.OR, *halves), build.constant([[0]], DType.F32)
    if (shared := math.gcd(depth, block)) >= BLOCK_UNIT:
        scales = build.slice_axis(repeated(scales, 0, block // shared), 0, 0, count // shared)
        rows = (build.reshape(w, (columns, w.tensor.size // columns)) for w in (codes, scales))
        y = _product(x, ops.BlockMatMul(4, levels, False), *rows, zero)
    else:
        codes = build.pad(codes, [0], [scales.tensor.size * block // 2 - codes.tensor.size])
        flat = dequantized_rows(codes, scales, build.reshape(zero, [1]), 4, levels, count)
        y = build.matmul(x, build.transpose(build.reshape(flat, (columns, depth)), (1, 0)))
    return build.cast(y, ctx.input(0).dtype)


@converter(
    "GatherBlockQuantized",
    domain=DOMAIN,
    takes_any_type=True,
    limits="Sub-byte and float8 operands must be constants",
    signature=Signature(
        "data indices scales zero_points?",
        attributes=dict.fromkeys(("gather_axis", "quantize_axis", "block_size", "bits"), int),
    ),
)
def gather_block_quantized(ctx: Context) -> Node:
    indices, scales = ctx.input(1), ctx.input(2)
    require(indices.dtype in (DType.I32, DType.I64), "the indices must be int32 or int64")
    axis, along = (
        build.axis_of(ctx.attribute(f"{name}_axis", i), scales.rank)
        for i, name in enumerate(("gather", "quantize"))
    )
    data, code, shape = _table(ctx, ctx.input(0), axis)
    require(len(shape) == scales.rank, f"{scales.type} does not have the rank of the data")
    block = _block_size(ctx, 128) if _size(ctx, "block_size", 128) else max(shape[along], 1)
    blocks = tuple(ceil_div(n, block) if i == along else n for i, n in enumerate(shape))
    fits = all(n in (1, count) for n, count in zip(fixed_shape(scales.shape), blocks))
    require(fits and scales.shape[along] == blocks[along], f"the scales must be {list(blocks)}")

    # An index that is out of range gives zeros.
    is_valid = between(indices, -shape[axis], shape[axis] - 1)
    at = build.apply(ops.WrapIndex(shape[axis]), build.where(is_valid, indices, 0))
    result = (*shape[:axis], *indices.shape, *shape[axis + 1 :])

    def spread(x: Node) -> Node:
        """A parameter for each element of the result."""
        if x.tensor.size == 1:
            return build.cast(build.reshape(x, ()), DType.F32)
        where = build.div(at, block) if axis == along else at
        x = build.gather(x, where if x.shape[axis] == blocks[axis] else build.mul(at, 0), axis)
        if axis != along:
            moved = along + (indices.rank - 1) * (along > axis)
            x = build.slice_axis(repeated(x, moved, block), moved, 0, shape[along])
        return build.cast(x, DType.F32)

    steps = _values(build.gather(data, at, axis), code, result[-1] if result else 1)
    y = build.mul(build.sub(steps, spread(_table_zeros(ctx, code, blocks))), spread(scales))
    around = (*[1] * axis, *indices.shape, *[1] * (len(shape) - axis - 1))
    return build.cast(build.where(build.reshape(is_valid, around), y, 0), scales.dtype)


def _table(ctx: Context, data: Node, axis: int) -> tuple[Node, Code, tuple[int, ...]]:
    """The table as it is stored, how it is coded, and the shape that it stands for."""
    if isinstance(data.type, TensorType):
        require(data.dtype is DType.U8 and data.rank > 0, f"{data.type} is not quantized")
        (*leading, last), bits = fixed_shape(data.shape), _bits(ctx)
        require(bits == 8 or axis < len(leading), "the packed axis cannot be gathered")
        return data, Code(bits), (*leading, last * 8 // bits)
    values = ctx.array(data)
    if (code := CODES.get(values.dtype.name)) is None:  # float16 holds every float8
        return ops.constant(values.astype(np.float16)), Code(8), values.shape
    if axis == values.ndim - 1:
        return ops.constant(code.of(values)), Code(8, code.offset, code.levels), values.shape
    length = dims.round_up(values.shape[-1], 8 // code.bits)
    return packed_codes(code.of(values), code.bits, length), code, values.shape


def _values(rows: Node, code: Code, length: dims.Dim) -> Node:
    if code.bits < 8:
        rows = build.slice_axis(unpacked_codes(rows, code.bits), rows.rank - 1, 0, length)
    if code.levels:
        return build.gather(build.constant(code.levels, DType.F32), build.cast(rows, DType.I32))
    return build.cast(rows, DType.F32)


def _table_zeros(ctx: Context, code: Code, blocks: tuple[int, ...]) -> Node:
    given, is_packed = ctx.optional(3), isinstance(ctx.input(0).type, TensorType)
    if given is None:
        return build.scalar(2 ** (code.bits - 1) if is_packed else code.offset, DType.F32)
    if not is_packed:
        zeros = block_zeros(ctx.array(given).astype(np.float32) + code.offset)
        return zeros if zeros.tensor.size == 1 else _laid_out(zeros, "the zero points", *blocks)
    packed = _bytes(given, "the zero points", *blocks[:-1], ceil_div(blocks[-1] * code.bits, 8))
    return _zeros(
        ctx, build.slice_axis(unpacked_codes(packed, code.bits), len(blocks) - 1, 0, blocks[-1])
    )
