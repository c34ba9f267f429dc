"""Weights in blocks of few bits, against ONNX Runtime's kernels."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from satura.ir import ops
from satura.ir.errors import ModelError
from support.dynamic import check_sizes
from support.expansions import Fixed, agree, check, expanded, integers, normal, one_node

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def packed(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def nbits(depth, columns, bits, block, zeros=None, dtype=np.float32):
    blocks = -(-depth // block)
    points = {
        None: None,
        "packed": Fixed(packed(columns, -(-blocks * bits // 8))),
        "float": Fixed(normal(columns, blocks, seed=1) + 2 ** (bits - 1), dtype),
    }
    scales = Fixed(normal(columns, blocks) / 2**bits, dtype)
    operands = Fixed(packed(columns, blocks, block * bits // 8)), scales, points[zeros]
    return operands, {"K": depth, "N": columns, "bits": bits, "block_size": block, **MICROSOFT}


@pytest.mark.parametrize(
    ("bits", "zeros"), [*itertools.product([2, 4, 8], [None, "packed"]), (2, "float"), (4, "float")]
)
@pytest.mark.parametrize(("shape", "block"), [((2, 3, 96), 32), ((40,), 16), ((1, 300), 128)])
def test_matmul_nbits(bits, zeros, shape, block):
    weights, attributes = nbits(shape[-1], 7, bits, block, zeros)
    x, bias = normal(*shape) + 3, Fixed(normal(7))
    check("MatMulNBits", x, *weights, None, bias, tolerance=1e-4, **attributes)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_the_int8_level_rounds_activations(bits, zeros):
    weights, attributes = nbits(80, 9, bits, 32, zeros)
    model, feeds = one_node("MatMulNBits", normal(5, 80), *weights, accuracy_level=4, **attributes)
    assert expanded(model, feeds).outputs[0].op == ops.BlockMatMul(bits, (), True)
    agree(model, feeds, 1e-4)


def test_matmul_nbits_in_float16():
    weights, attributes = nbits(64, 5, 4, 32, "packed", np.float16)
    check("MatMulNBits", normal(3, 64, dtype=np.float16), *weights, tolerance=5e-3, **attributes)


@pytest.mark.parametrize("owners", ["ordered", "permuted", "uneven"])
def test_matmul_nbits_with_group_indices(owners):
    weights, attributes = nbits(64, 5, 4, 16, "float")
    indices = {
        "ordered": np.arange(64) // 16,
        "permuted": np.random.default_rng(0).permutation(64) // 16,
        "uneven": integers(0, 4, 64),
    }
    g_idx = Fixed(indices[owners], np.int32)
    check("MatMulNBits", normal(3, 64), *weights, g_idx, tolerance=1e-4, **attributes)


def test_matmul_nbits_with_weights_that_are_fed_or_left_out():
    (codes, scales, zeros), attributes = nbits(64, 5, 4, 32, "packed")
    x = normal(3, 64)
    check("MatMulNBits", x, codes.value, scales.value, zeros.value, tolerance=1e-4, **attributes)
    none = Fixed(packed(0, 2, 16))
    check("MatMulNBits", x, none, scales, None, None, Fixed(normal(5)), **attributes)


def test_matmul_nbits_at_any_size():
    weights, attributes = nbits(64, 20, 4, 32)
    inputs = [(normal(*rows, 64), *weights) for rows in [(2, 3), (1, 1), (1, 2), (3, 11), (0, 2)]]
    check_sizes("MatMulNBits", inputs, tolerance=1e-4, **attributes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"bits": 3}, "bits is 3"), ({"block_size": 24}, "block_size"), ({"N": 6}, "B must be")],
)
def test_an_invalid_matmul_nbits_names_its_fault(change, cause):
    weights, attributes = nbits(64, 5, 4, 32)
    with pytest.raises(ModelError, match=cause):
        expanded(*one_node("MatMulNBits", normal(3, 64), *weights, **attributes | change))


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(128, 6), (48, 5), (21, 7)])
def test_matmul_bnb4(kind, depth, columns):
    count = depth * columns
    weights = Fixed(packed(-(-count // 2))), Fixed(normal(-(-count // 64)))
    x = normal(2, 3, depth)
    attributes = {"K": depth, "N": columns, "block_size": 64, "quant_type": kind}
    check("MatMulBnb4", x, *weights, **attributes, **MICROSOFT)


INDICES = np.array([[0, 5, -1], [40, -41, 17]])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_of_packed_bytes(bits, has_zeros):
    zeros = Fixed(packed(40, -(-3 * bits // 8))) if has_zeros else None
    operands = Fixed(packed(40, 48 * bits // 8)), INDICES, Fixed(normal(40, 3)), zeros
    check("GatherBlockQuantized", *operands, bits=bits, block_size=16, **MICROSOFT)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("gather_axis", [0, 1, 2])
@pytest.mark.parametrize("quantize_axis", [0, -1])
def test_gather_of_nibbles(dtype, gather_axis, quantize_axis):
    shape = [40, 20, 37]
    blocks = [-(-n // 16) if i == quantize_axis % 3 else n for i, n in enumerate(shape)]
    data, zeros = (Fixed(integers(0, 16, *x, dtype=dtype)) for x in (shape, blocks))
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    for points in None, zeros:
        operands = data, INDICES.astype(np.int32), Fixed(normal(*blocks)), points
        check("GatherBlockQuantized", *operands, block_size=16, **axes, **MICROSOFT)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("block", "scales"), [(16, (40, 2)), (0, (40, 1)), (0, (1, 1))])
def test_gather_of_small_floats(dtype, block, scales):
    operands = Fixed(normal(40, 32) * 2, dtype), INDICES, Fixed(normal(*scales), np.float16)
    model, feeds = one_node("GatherBlockQuantized", *operands, block_size=block, **MICROSOFT)
    model.ir_version = 11
    agree(model, feeds, 1e-3)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_blocked_weights_stay_packed(dtype, axis, has_zeros):
    blocks = (3, 50) if axis == 0 else (70, 2)
    data, zeros = (Fixed(integers(0, 256, *x).astype(dtype)) for x in ((70, 50), blocks))
    operands = data, Fixed(normal(*blocks)), zeros if has_zeros else None
    model, feeds = one_node("DequantizeLinear", *operands, axis=axis, block_size=32)
    assert any(isinstance(x.op, ops.DequantizeBlocks) for x in expanded(model, feeds).nodes())
    agree(model, feeds, 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_nibbles_with_a_scale_per_channel_stay_packed(axis):
    shape = 70, 50
    data, zeros = (Fixed(integers(-8, 8, *x, dtype=ml_dtypes.int4)) for x in (shape, [shape[axis]]))
    model, feeds = one_node("DequantizeLinear", data, Fixed(normal(shape[axis])), zeros, axis=axis)
    assert any(isinstance(x.op, ops.DequantizeBlocks) for x in expanded(model, feeds).nodes())
    agree(model, feeds, 0)
