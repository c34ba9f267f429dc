"""ONNX Runtime's products of quantized integers, against its kernels."""

import numpy as np
import pytest

from satura.ir.errors import ModelError, UnsupportedError
from support.dynamic import agree_at_all_sizes, check_sizes, open_node
from support.expansions import Fixed, check, expanded, integers, normal, one_node

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
#: Those that it has kernels for.
PAIRS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def codes(dtype, *shape, seed=0):
    """int8 have 7 bits, with which ONNX Runtime's products saturate on no CPU."""
    limits = (-64, 64) if dtype is np.int8 else (0, 256)
    return integers(*limits, *shape, seed=seed, dtype=dtype)


def scales(*shape):
    return np.float32((np.abs(normal(*shape)) + 0.5) / 300)


def weights(dtype, shape, parameters):
    """With their scales and zero points."""
    zero_points = codes(dtype, *parameters, seed=1)
    return Fixed(codes(dtype, *shape)), Fixed(scales(*parameters)), Fixed(zero_points)


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(
    ("columns", "bias", "attributes"),
    [
        ((), None, {}),
        ((9,), (9,), {"transB": 1}),
        ((1,), (), {"transA": 1, "alpha": 0.37}),
        ((9,), ("rows", 1), {"transA": 1, "transB": 1}),
        ((), ("rows", 9), {"alpha": -2.0}),
    ],
)
@pytest.mark.parametrize("is_quantized", [False, True])
def test_gemm(left, right, columns, bias, attributes, is_quantized):
    b = weights(right, (9, 37) if "transB" in attributes else (37, 9), columns)
    result = (np.float32(0.01713), left(57)) if is_quantized else ()

    def call(rows):
        a = codes(left, *((37, rows) if "transA" in attributes else (rows, 37)))
        shape = [rows if n == "rows" else n for n in bias or ()]
        c = None if bias is None else integers(-9000, 9000, *shape, dtype=np.int32)
        return a, scales(), left(31), *b, c, *result

    check("QGemm", *call(5), **attributes, **MICROSOFT)
    check_sizes("QGemm", map(call, (5, 1, 0)), **attributes, **MICROSOFT)


@pytest.mark.parametrize("result", [(np.float32(0.3),), (None, np.uint8(57))])
def test_gemm_with_half_of_the_result_s_parameters(result):
    a = codes(np.uint8, 5, 37), np.float32(0.7), np.uint8(31)
    check("QGemm", *a, *weights(np.uint8, (37, 9), ()), None, *result, **MICROSOFT)


PRODUCTS = [
    ((2, "rows", 37), (37, 9), ()),
    (("rows", 37), (37, 9), (9,)),
    (("rows", 37), (37, 9), (1, 9)),
    ((3, "rows", 37), (3, 37, 9), (3, 1, 9)),
    ((37,), (3, 37, 9), (3, 1, 9)),
    (("rows", 37), (37,), (1,)),
]


def sized(shape):
    return [[rows if n == "rows" else n for n in shape] for rows in (5, 1, 0)]


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(("a_shape", "b_shape", "parameters"), PRODUCTS)
def test_integers_to_float(left, right, a_shape, b_shape, parameters):
    b, scale, zero_point = weights(right, b_shape, parameters)
    bias = normal(9 if len(b_shape) > 1 else 1)
    inputs = [codes(left, *shape) for shape in sized(a_shape)]
    calls = [(a, b, scales(), scale, left(31), zero_point, bias) for a in inputs]
    check_sizes("MatMulIntegerToFloat", calls, **MICROSOFT)
    check("MatMulIntegerToFloat", inputs[0], b, scale, scales(), **MICROSOFT)


def test_a_scale_for_each_row():
    operands = codes(np.uint8, 5, 37), codes(np.int8, 37, 9), scales(5, 1), scales(9)
    check("MatMulIntegerToFloat", *operands, **MICROSOFT)
    with pytest.raises(UnsupportedError, match="scales the bias"):
        expanded(*one_node("MatMulIntegerToFloat", *operands, None, None, normal(9), **MICROSOFT))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("a_shape", "b_shape", "parameters"), PRODUCTS)
def test_dynamic_quantization(dtype, a_shape, b_shape, parameters):
    b, bias = weights(dtype, b_shape, parameters), normal(9 if len(b_shape) > 1 else 1)
    inputs = [normal(*shape) + offset for shape, offset in zip(sized(a_shape), (0, 9, 0))]
    check_sizes("DynamicQuantizeMatMul", [(a, *b, bias) for a in inputs], 1e-4, **MICROSOFT)
    check("DynamicQuantizeMatMul", inputs[0] * 0, *b, bias, **MICROSOFT)
    check("DynamicQuantizeMatMul", inputs[0] - 9, *b[:2], **MICROSOFT)


def test_sums_of_16_bit_products_wrap():
    def call(rows):
        return [integers(-(2**15), 2**15, *s, dtype=np.int16) for s in ((2, rows, 37), (37, 9))]

    check_sizes("MatMulInteger16", map(call, (5, 1)), **MICROSOFT)


def lstm(dtype, steps, batch, count=1, per_channel=False, lengths=None, has_options=True):
    hidden, features = 4, 5
    shape = (count, 4 * hidden) if per_channel else (count,)
    w, r = (Fixed(codes(dtype, count, depth, 4 * hidden)) for depth in (features, hidden))
    # Its kernel takes one zero point for all channels, and for int8 only 0.
    points = (
        np.full(shape, 120 * (dtype is np.uint8), dtype) if per_channel else codes(dtype, count)
    )
    x = normal(steps, batch, features) * np.arange(1, steps + 1, dtype=np.float32)[:, None, None]
    options = [
        Fixed(normal(count, 8 * hidden)),
        lengths and np.int32(lengths),
        normal(count, batch, hidden),
        normal(count, batch, hidden, seed=1),
        Fixed(normal(count, 3 * hidden)),
    ]
    parameters = map(Fixed, (scales(*shape), points, scales(*shape) * 2, points))
    return x, w, r, *(options if has_options else [None] * 5), *parameters


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [(None, None), ([5, 2, 0], [1])])
def test_lstm(dtype, per_channel, direction, lengths):
    count = 1 + (direction == "bidirectional")
    calls = [
        lstm(dtype, *size, count, per_channel, given)
        for size, given in zip([(6, 3), (1, 1)], lengths)
    ]
    options = {"hidden_size": 4, "direction": direction, "outputs": 3, **MICROSOFT}
    check("DynamicQuantizeLSTM", *calls[0], **options)
    check_sizes("DynamicQuantizeLSTM", calls, **options)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"clip": 0.7, "input_forget": 1},
        {
            "activations": ["HardSigmoid", "Softsign", "Affine"],
            "activation_alpha": [0.3, 0.9],
            "activation_beta": [0.4, 0.1],
        },
    ],
)
def test_lstm_attributes(attributes):
    operands = lstm(np.int8, 6, 3, has_options=bool(attributes))
    check("DynamicQuantizeLSTM", *operands, hidden_size=4, **attributes, **MICROSOFT)


def test_lstm_that_gives_only_its_last_states():
    calls = [lstm(np.int8, 6, 3, lengths=[6, 2, 1]), lstm(np.int8, 3, 2, lengths=[1, 3])]
    model, feeds = open_node("DynamicQuantizeLSTM", calls, hidden_size=4, outputs=3, **MICROSOFT)
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    agree_at_all_sizes(model, feeds)


@pytest.mark.parametrize(("dtype", "parameters"), [(np.uint8, ()), (np.int8, (24,))])
@pytest.mark.parametrize(
    ("mask", "has_past", "attributes"),
    [
        (None, False, {}),
        ("ends", False, {"scale": 0.7}),
        ("ends and starts", True, {}),
        ("one column", False, {}),
        ("keys", True, {"unidirectional": 1}),
        ("scores", False, {"mask_filter_value": -1.5}),
        (None, True, {"unidirectional": 1}),
    ],
)
def test_attention(dtype, parameters, mask, has_past, attributes):
    w, scale, zero_point = weights(dtype, (6, 24), parameters)

    def call(batch, length, past):
        keys = length + past * has_past
        ends = integers(1, keys + 1, batch, dtype=np.int32)
        seen = integers(0, 2, batch, length, keys, dtype=np.int32) | (np.arange(keys) == 0)
        masks = {"ends": ends, "ends and starts": np.concatenate([ends, ends // 2])}
        masks |= {"one column": seen[:, 0, :1] * 0, "keys": seen[:, 0], "scores": seen}
        return (
            *(codes(np.uint8, batch, length, 6), w, Fixed(normal(24)), scales() * 2, scale),
            masks.get(mask),
            *((np.uint8(131), zero_point) if mask else (None, None)),
            normal(2, batch, 2, past, 4) if has_past else None,
        )

    options = {"num_heads": 2, "outputs": 1 + has_past, "tolerance": 1e-4, **MICROSOFT}
    calls = [call(2, 3, 4), call(1, 1, 2), call(3, 5, 0)]
    check("QAttention", *calls[0], **attributes, **options)
    check_sizes("QAttention", calls, **attributes, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("has_options", [False, True])
def test_embeddings(dtype, has_options):
    shapes = (9, 8), (5, 8), (2, 8), (8,), (8,)
    operands = [
        (codes(dtype, *shape, seed=i), scales() * (i + 1), codes(dtype, seed=i))
        for i, shape in enumerate(shapes)
    ]
    fixed = [
        [Fixed(x) if has_options or i != 2 else None for x in y] for i, y in enumerate(operands)
    ]
    tables, factors, zero_points = zip(*fixed)

    def call(batch, length, words=9):
        ids, segments, mask = (integers(0, n, batch, length, dtype=np.int32) for n in (words, 2, 2))
        segments, mask = (segments, mask) if has_options else (None, None)
        return ids, segments, *tables, mask, *factors, *zero_points

    options = {"outputs": 2, **MICROSOFT}
    check("QEmbedLayerNormalization", *call(2, 4), epsilon=0.1, **options)
    calls = [call(2, 5), call(3, 1), call(1, 6), call(1, 4, 999)]
    check_sizes("QEmbedLayerNormalization", calls, refused=2, **options)


A, B, ONE, ZERO = codes(np.uint8, 5, 4), codes(np.uint8, 4, 9), np.float32(1), np.uint8(0)


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        ("QGemm", (A[0], ONE, ZERO, B, ONE, ZERO), "A must have rank 2"),
        ("QGemm", (A, ONE, ZERO, B, scales(5), ZERO), r"scale of B must have shape \[9\]"),
        ("QGemm", (A, ONE, ZERO, B, ONE, ZERO, np.int32([[[1]]])), "C must broadcast"),
        ("QGemm", (A, ONE, ZERO, B, ONE, ZERO, None, ONE, ONE), "expected bytes"),
        ("MatMulIntegerToFloat", (A, B, ONE, ONE, A[:, 0]), "1 zero point of A"),
        ("MatMulIntegerToFloat", (A, B, ONE, ONE, None, B), "zero point of B must have shape"),
        ("MatMulIntegerToFloat", (A, B, ONE, ONE, None, None, normal(5)), "9 biases"),
        ("DynamicQuantizeMatMul", (A, B, ONE), "'A' must be f32"),
        ("DynamicQuantizeMatMul", (normal(5, 4), B, scales(5)), "scales must broadcast"),
        ("QAttention", (A[None], B[:, :8], normal(8), ONE, ONE), "does not hold queries"),
        ("QAttention", (A[None], B, normal(9), ONE, scales(3)), "weight_scale must have shape"),
        ("MatMulInteger16", (A, B), "16-bit"),
        ("DynamicQuantizeLSTM", (*lstm(np.int8, 2, 1)[:-1], np.int8([0, 0])), "R_zero_point must"),
        ("DynamicQuantizeLSTM", lstm(np.int8, 2, 1, count=2), "W must have shape"),
    ],
)
def test_an_invalid_node_is_an_error(op_type, operands, message):
    with pytest.raises(ModelError, match=message):
        expanded(*one_node(op_type, *operands, **MICROSOFT))
