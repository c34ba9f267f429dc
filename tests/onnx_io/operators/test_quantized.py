"""Quantized operators, whose integer results must be exact."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from satura.ir import ops
from support.expansions import (
    Fixed,
    assert_outputs,
    check,
    expanded,
    integers,
    interpreted,
    normal,
    one_node,
)

BYTE_PAIRS = list(itertools.product([np.uint8, np.int8], repeat=2))


def full_range(dtype, *shape, seed=0):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, seed=seed, dtype=dtype)


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS)
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "za_shape", "zb_shape"),
    [
        ((5, 37), (37, 9), (), ()),
        ((5, 37), (37, 9), (5,), (9,)),
        ((2, 5, 37), (2, 37, 9), (2, 5, 1), (2, 1, 9)),
        ((37,), (3, 37, 9), (1,), ()),
        ((5, 37), (37,), (), ()),
    ],
)
def test_matmul_integer(left, right, a_shape, b_shape, za_shape, zb_shape):
    a, b = full_range(left, *a_shape), full_range(right, *b_shape)
    za, zb = full_range(left, *za_shape, seed=1), full_range(right, *zb_shape, seed=2)
    rows = za[:, None] if za.shape == (5,) else za
    expected = (a.astype(np.int32) - rows) @ (b.astype(np.int32) - zb)
    assert_outputs(interpreted(*one_node("MatMulInteger", a, Fixed(b), za, Fixed(zb))), [expected])


def test_symmetric_weights_need_no_row_sums():
    a, b = full_range(np.uint8, 5, 37), Fixed(full_range(np.int8, 37, 9))
    graph = expanded(*one_node("MatMulInteger", a, b, np.uint8(3), Fixed([0] * 9, np.int8)))
    assert any(isinstance(x.op, ops.ByteMatMul) for x in graph.nodes())
    assert all(x.is_constant for x in graph.nodes() if isinstance(x.op, ops.Reduce))


CONVOLUTIONS = [
    ((2, 4, 7, 6), (6, 4, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((1, 4, 7, 6), (6, 4, 1, 1), {}),
    ((1, 4, 7, 6), (6, 4, 1, 1), {"strides": [2, 2]}),
    ((1, 4, 7, 6), (4, 1, 3, 3), {"group": 4, "auto_pad": "SAME_UPPER"}),
    ((2, 64, 5, 6), (6, 32, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
    ((2, 3, 11), (5, 3, 3), {"dilations": [2], "pads": [2, 1]}),
    ((1, 2, 4, 5, 3), (3, 2, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1]}),
]


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS)
@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_conv_integer(left, right, x_shape, w_shape, attributes):
    x, w = full_range(left, *x_shape), full_range(right, *w_shape)
    zx, zw = full_range(left, seed=1), full_range(right, w_shape[0])
    centred = x.astype(float) - zx, w.astype(float) - zw.reshape(-1, *[1] * (w.ndim - 1))
    model, feeds = one_node("Conv", *centred, **attributes)
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    actual = interpreted(*one_node("ConvInteger", x, Fixed(w), zx, Fixed(zw), **attributes))
    assert_outputs(actual, [expected.astype(np.int32)])


@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_qlinear_conv(x_shape, w_shape, attributes):
    # Unsigned weights, since ONNX Runtime's uint8 by int8 product saturates on some CPUs.
    filters, scale = w_shape[0], np.float32
    x = full_range(np.uint8, *x_shape), scale(0.02), np.uint8(120)
    scales = np.abs(normal(filters)) / 100
    w = map(Fixed, (full_range(np.uint8, *w_shape), scales, np.full(filters, 131, np.uint8)))
    bias = Fixed(integers(-5000, 5000, filters, dtype=np.int32))
    check("QLinearConv", *x, *w, scale(0.1), np.uint8(101), bias, **attributes)


def test_qlinear_matmul_with_a_scale_per_column():
    a = full_range(np.uint8, 2, 5, 37), np.float32(0.02), np.uint8(120)
    b = full_range(np.uint8, 37, 9), np.abs(normal(9)) / 100, full_range(np.uint8, 9)
    check("QLinearMatMul", *a, *b, np.float32(0.1), np.uint8(101))


def test_qlinear_matmul_with_scales_whose_product_float16_cannot_hold():
    a = full_range(np.uint8, 5, 4), np.float16(1e-3), np.uint8(0)
    b = full_range(np.uint8, 4, 9), np.float16(1e-4), np.uint8(0)
    check("QLinearMatMul", *a, *b, np.float16(1e-4), np.uint8(0))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((7,), {"axis": -1}), ((2, 3, 3), {"axis": 2, "block_size": 3})],
)
def test_linear_quantization(dtype, shape, attributes):
    scale = np.float32(np.abs(normal(*shape)) / 300)
    zero_point = full_range(dtype, *shape)
    check("QuantizeLinear", normal(2, 3, 7), scale, zero_point, **attributes)
    check("DequantizeLinear", full_range(dtype, 2, 3, 7), scale, zero_point, **attributes)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
def test_weights_narrower_than_the_ir_has_types_for(dtype):
    weights = Fixed(integers(0, 8, 4, 16, dtype=dtype))
    zero_point = None if "float" in str(dtype) else Fixed(integers(0, 8, 4, 2, dtype=dtype))
    model, feeds = one_node("DequantizeLinear", weights, normal(4, 2), zero_point, block_size=8)
    assert_outputs(interpreted(model, feeds), ReferenceEvaluator(model).run(None, feeds))


def test_ties_round_to_even_before_the_zero_point_is_added():
    check("QuantizeLinear", np.arange(-4, 4, 0.5, np.float32), np.float32(1), np.uint8(7))


def test_values_that_are_not_finite_saturate():
    x = np.float32([np.nan, -np.inf, np.inf])
    actual = interpreted(*one_node("QuantizeLinear", x, np.float32(1), np.int8(7)))
    assert_outputs(actual, [np.int8([-128, -128, 127])])


@pytest.mark.parametrize("x", [normal(3, 50), normal(9) + 5, normal(9) - 5, np.zeros(4, "f")])
def test_dynamic_quantization(x):
    check("DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *{"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24}.items(),
        *{"q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}.items(),
    ],
)
def test_packed_formats(name, size):
    blocks = full_range(np.uint8, 6, size)
    blocks[:, :4] %= 120  # keeps the scales finite
    options = {"opset": 29, "format": f"gguf:{name}", "shape": [3, 64]}
    model, feeds = one_node("DequantizePacked", blocks.ravel(), **options)
    (actual,), (expected,) = interpreted(model, feeds), ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-37)
