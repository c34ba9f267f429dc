"""ONNX Runtime's operators from bytes to bytes, against its kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from satura.ir.errors import ModelError
from support.dynamic import agree_at_all_sizes, check_sizes, imported, open_node
from support.expansions import Fixed, agree, check, expanded, integers, normal, one_node
from support.results import model_of

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
OPSETS = '"": 21, "com.microsoft": 1'

both_types = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def full_range(dtype, *shape, seed=0):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, seed=seed, dtype=dtype)


def encoding(dtype, scale, zero_point, wrap=Fixed):
    """The zero point counts from the least value. Odd scales keep results away from ties."""
    shifted = None if zero_point is None else wrap(dtype(zero_point + np.iinfo(dtype).min))
    return wrap(np.float32(scale)), shifted


def tensor(dtype, *shape, scale=0.03137, zero_point=99, wrap=Fixed):
    x = full_range(dtype, *shape, seed=zero_point or 0)
    return x, *encoding(dtype, scale, zero_point, wrap)


def unary(dtype, *shape):
    return *tensor(dtype, *shape), *encoding(dtype, 0.017713, 77)


@both_types
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize(("wrap", "zero_point"), [(Fixed, 61), (np.asarray, 61), (Fixed, None)])
def test_sums_and_products(dtype, op_type, wrap, zero_point):
    def call(left, right):
        a = tensor(dtype, *left, wrap=wrap)
        b = tensor(dtype, *right, scale=0.021931, zero_point=140, wrap=wrap)
        return *a, *b, *filter(None, encoding(dtype, 0.043717, zero_point, wrap))

    check(op_type, *call((), (7, 9)), **MICROSOFT)
    shapes = ((2, 5, 9), (5, 9)), ((3, 1, 4), (6, 1)), ((0, 2, 1), (1, 3))
    check_sizes(op_type, [call(*pair) for pair in shapes], **MICROSOFT)


@both_types
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("QLinearSigmoid", {}), ("QLinearLeakyRelu", {}), ("QLinearLeakyRelu", {"alpha": 0.3})],
)
@pytest.mark.parametrize("zero_point", [None, 113])
def test_activations_of_every_byte(dtype, op_type, attributes, zero_point):
    x = np.arange(256).astype(dtype)
    parameters = *encoding(dtype, 0.03137, zero_point), *encoding(dtype, 0.005113, zero_point)
    calls = [(x, *parameters), (x[:3], *parameters)]
    check_sizes(op_type, calls, **attributes, **MICROSOFT)


@both_types
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(
    ("attributes", "steps"), [({}, 256), ({}, 10.9), ({"axis": 1}, 255), ({"axis": -3}, 2000)]
)
def test_softmax(dtype, opset, attributes, steps):
    shapes = (2, 3, 7), (3, 1, 1), (1, 4, 30), (0, 2, 2)
    calls = [(*tensor(dtype, *shape), *encoding(dtype, 1 / steps, 2)) for shape in shapes]
    model, feeds = open_node("QLinearSoftmax", calls, **attributes, **MICROSOFT)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    agree_at_all_sizes(model, feeds)
    agree(model, feeds[0])


@both_types
@pytest.mark.parametrize("axis", [0, -1])
def test_concat(dtype, axis):
    result = {"scale": 0.043717, "zero_point": 61}

    def call(*lengths):
        shapes = [(n, 5) if axis == 0 else (5, n) for n in lengths]
        parts = zip(shapes, [{}, result, {"scale": 0.0713, "wrap": np.asarray}])
        return *encoding(dtype, **result), *(x for s, e in parts for x in tensor(dtype, *s, **e))

    check("QLinearConcat", *call(4), axis=axis, **MICROSOFT)
    check_sizes("QLinearConcat", [call(4, 9, 2), call(1, 0, 7)], axis=axis, **MICROSOFT)


@both_types
def test_where(dtype):
    def call(rows, columns):
        x, y = tensor(dtype, rows, columns), tensor(dtype, columns, scale=0.0713, zero_point=9)
        return normal(rows, 1) < 0, *x, *y, *encoding(dtype, 0.043717, 61)

    check("QLinearWhere", *call(6, 9), **MICROSOFT)
    check_sizes("QLinearWhere", [call(6, 9), call(1, 4)], **MICROSOFT)


def images(spatial, channels_last):
    """Shapes of two sizes."""
    sizes = (2, spatial), (1, tuple(n + 3 for n in spatial))
    return [(batch, *s, 4) if channels_last else (batch, 4, *s) for batch, s in sizes]


WINDOWS = [
    ((7, 6), {"kernel_shape": [3, 2]}),
    ((7, 6), {"kernel_shape": [7, 6]}),
    ((7, 6), {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 0, 2, 1]}),
    ((8, 7), {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
    ((8, 7), {"kernel_shape": [3, 3], "strides": [2, 3], "ceil_mode": 1, "pads": [1, 1, 1, 1]}),
    ((7, 6), {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((11,), {"kernel_shape": [4], "auto_pad": "SAME_LOWER"}),
    ((4, 5, 3), {"kernel_shape": [2, 3, 2], "auto_pad": "VALID"}),
]


@pytest.mark.parametrize(("dtype", "channels_last"), [(np.uint8, 0), (np.int8, 1)])
@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(("spatial", "window"), WINDOWS)
def test_average_pool(dtype, channels_last, count_include_pad, spatial, window):
    options = {"channels_last": channels_last, "count_include_pad": count_include_pad}
    calls = [unary(dtype, *shape) for shape in images(spatial, channels_last)]
    check("QLinearAveragePool", *calls[0], **options, **window, **MICROSOFT)
    check_sizes("QLinearAveragePool", calls, **options, **window, **MICROSOFT)


@both_types
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("spatial", [(9,), (7, 6), (2, 3, 4)])
def test_global_average_pool(dtype, channels_last, spatial):
    calls = [unary(dtype, *shape) for shape in images(spatial, channels_last)]
    check("QLinearGlobalAveragePool", *calls[0], channels_last=channels_last, **MICROSOFT)
    check_sizes("QLinearGlobalAveragePool", calls, channels_last=channels_last, **MICROSOFT)


@both_types
@pytest.mark.parametrize(
    ("spatial", "window"), [*WINDOWS, ((7, 6), {"kernel_shape": [2, 2], "dilations": [3, 2]})]
)
def test_max_pool(dtype, spatial, window):
    calls = [(full_range(dtype, *shape),) for shape in images(spatial, True)]
    check("NhwcMaxPool", *calls[0], **window, **MICROSOFT)
    check_sizes("NhwcMaxPool", calls, **window, **MICROSOFT)


@both_types
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((6, 4, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1], "kernel_shape": [3, 2]}),
        ((4, 1, 3, 3), {"group": 4, "auto_pad": "SAME_UPPER"}),
        ((6, 2, 3), {"group": 2, "dilations": [2]}),
    ],
)
def test_convolution(dtype, channels_last, filters, attributes):
    count, has_bias = filters[0], "group" in attributes
    scales = np.abs(normal(count)) / 300 if has_bias else np.float32(0.00213)
    w = Fixed(full_range(dtype, *filters)), Fixed(scales), encoding(dtype, 1, 131)[1]
    bias = Fixed(integers(-5000, 5000, count, dtype=np.int32)) if has_bias else None
    shapes = images((7, 6)[: len(filters) - 2], channels_last)
    calls = [(*tensor(dtype, *x), *w, *encoding(dtype, 0.0437, 61), bias) for x in shapes]
    check("QLinearConv", *calls[0], channels_last=channels_last, **attributes, **MICROSOFT)
    check_sizes("QLinearConv", calls, channels_last=channels_last, **attributes, **MICROSOFT)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, np.int32])
@pytest.mark.parametrize(("shape", "attributes"), [((), {}), ((3,), {}), ((7,), {"axis": -1})])
def test_linear_quantization(dtype, shape, attributes):
    scale, options = np.float32(np.abs(normal(*shape)) / 300), {**attributes, **MICROSOFT}
    zero_point = None if dtype is np.int32 else full_range(dtype, *shape)
    calls = [(full_range(dtype, n, 3, 7), scale, zero_point) for n in (2, 5)]
    check_sizes("DequantizeLinear", calls, **options)
    if dtype is not np.int32:
        calls = [(normal(n, 3, 7), scale, zero_point) for n in (2, 5)]
        check_sizes("QuantizeLinear", calls, **options)
        check("QuantizeLinear", normal(2, 3, 7), scale, **options)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("shape", [(), (6,)])
@pytest.mark.parametrize("domain", ["com.microsoft.", ""])
def test_four_bits(dtype, shape, domain):
    model = model_of(
        f"""g (float[n, 6] x) => (float[n, 6] y, float[40, 6] z) {{
            q = {domain}QuantizeLinear(x, scale, zero)
            y = {domain}DequantizeLinear(q, scale, zero)
            z = {domain}DequantizeLinear(w, scale, zero)
        }}""",
        OPSETS,
        w=integers(0, 16, 40, 6, dtype=np.uint8).view(dtype),
        scale=np.float32(np.abs(normal(*shape)) / 4),
        zero=integers(1, 7, *shape, dtype=dtype),
    )
    agree_at_all_sizes(model, [{"x": normal(n, 6) * 2} for n in (9, 1)])


@both_types
@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Add", 2, ""),
        ("Mul", 2, ""),
        ("Sigmoid", 1, ""),
        ("LeakyRelu", 1, "<alpha = 0.2>"),
        ("GlobalAveragePool", 1, ""),
        ("AveragePool", 1, "<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>"),
        ("AveragePool", 1, "<kernel_shape = [2, 2], pads = [1, 0, 0, 1], count_include_pad = 1>"),
    ],
)
def test_both_forms_of_a_model_expand_alike(dtype, op_type, operands, attributes):
    model = model_of(
        f"""g ({dtype.__name__}[2, 3, 4, 5] x) => (float[] y, float[] z) {{
            y = com.microsoft.QLinear{op_type} {attributes} ({"x, s, p, " * operands} t, p)
            a = DequantizeLinear(x, s, p)
            b = {op_type} {attributes} ({", ".join("a" * operands)})
            z = QuantizeLinear(b, t, p)
        }}""",
        OPSETS,
        s=np.float32(0.3),
        t=np.float32(0.7),
        p=dtype(9),
    )
    for output in model.graph.output:
        output.ClearField("type")
    y, z = imported(model).outputs
    assert y is z


X, ONE, ZERO = full_range(np.uint8, 1, 2, 4), np.float32(1), np.uint8(0)


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        ("QLinearSigmoid", (normal(3), ONE, None, ONE), "expected bytes"),
        ("QLinearSigmoid", (X, ONE, ZERO), "'Y_scale' is missing"),
        ("QLinearSigmoid", (X, normal(4), ZERO, ONE), "must be 1 scale"),
        ("QLinearSigmoid", (X, ONE, np.int8(0), ONE), "zero point must be u8"),
        ("QLinearAdd", (X, ONE, None, X.view(np.int8), ONE, None, ONE), "its tensor's type"),
        ("QLinearSoftmax", (X, ONE, ZERO, ONE, ZERO), "'opset' is missing"),
        ("QLinearAveragePool", (X, ONE, ZERO, ONE, ZERO), "'kernel_shape' is missing"),
        ("QLinearGlobalAveragePool", (X[0], ONE, ZERO, ONE, ZERO), "not a batch of images"),
        ("QLinearConcat", (ONE, ZERO, X, ONE), "come with a scale and a zero point"),
        ("QLinearConcat", (ONE, ZERO, X, ONE, ZERO), "'axis' must be"),
        ("DequantizeLinear", (normal(3), ONE), "is not quantized"),
    ],
)
def test_an_invalid_node_is_an_error(op_type, operands, message):
    with pytest.raises(ModelError, match=message):
        expanded(*one_node(op_type, *operands, **MICROSOFT))
