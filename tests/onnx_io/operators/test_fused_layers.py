"""ONNX Runtime's fused layers and norms, against its kernels."""

import itertools

import numpy as np
import pytest

from satura.ir.errors import ModelError, UnsupportedError
from support.dynamic import check_sizes
from support.expansions import Fixed, check, expanded, integers, normal, one_node

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
FLOATS = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 4e-3)])


@FLOATS
@pytest.mark.parametrize(
    ("op_type", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelus(op_type, has_bias, attributes, dtype, tolerance):
    bias = [Fixed(normal(5), dtype)] * has_bias
    calls = [(normal(*shape, 5, dtype=dtype) * 3, *bias) for shape in ((2, 3), (1, 7))]
    check(op_type, *calls[0], tolerance=tolerance, **attributes, **MICROSOFT)
    check_sizes(op_type, calls, tolerance, **attributes, **MICROSOFT)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in (None, "Relu", "Tanh", "Sigmoid", "HardSwish")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters):
    x, w = normal(2, 4, 6, 5), Fixed(normal(6, 2, 3, 2))
    options = {"activation": activation, "activation_params": parameters, "group": 2, **MICROSOFT}
    check("FusedConv", x, w, pads=[1, 0, 0, 1], dilations=[2, 1], **options)
    calls = [
        (normal(n, 4, h, 5), w, Fixed(normal(6)), normal(n, 6, 3, 3)) for n, h in ((1, 6), (2, 5))
    ]
    check_sizes("FusedConv", calls, auto_pad="SAME_UPPER", strides=[2, 2], **options)


@pytest.mark.parametrize(
    "activation",
    [
        *("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "LeakyRelu", "Elu", "Celu", "Selu"),
        *("HardSigmoid", "ThresholdedRelu", "ScaledTanh", "ParametricSoftplus"),
    ],
)
def test_fused_gemm(activation):
    options = {"activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 1.5}
    options |= {"activation": activation, **MICROSOFT}
    check("FusedGemm", normal(4, 3), normal(5, 4), transA=1, transB=1, **options)
    calls = [(normal(n, 4), Fixed(normal(4, 5)), Fixed(normal(5))) for n in (1, 3)]
    check_sizes("FusedGemm", calls, alpha=0.5, beta=2.0, **options)


def test_fused_layers_in_float16():
    x, w, b = (normal(*shape, dtype=np.float16) for shape in ((1, 2, 4, 4), (3, 2, 1, 1), (3,)))
    options = {"tolerance": 4e-3, **MICROSOFT}
    check("FusedConv", x, w, b, activation="Tanh", **options)
    check("FusedGemm", x[0, 0, :, :2], w[..., 0, 0], b, transB=1, activation="Relu", **options)
    check("FusedMatMul", x * 200, x * 200, alpha=1e-4, transB=1, **options)


@pytest.mark.parametrize("flags", [*itertools.product([0, 1], repeat=4)])
def test_fused_matmul(flags):
    def operand(x, is_transposed, is_batch_transposed):
        x = x.swapaxes(-1, -2) if is_transposed else x
        return (np.moveaxis(x, -2, 0) if is_batch_transposed else x).copy()

    calls = [
        (operand(normal(2, 3, n, 5), *flags[::2]), operand(normal(2, 3, 5, 6), *flags[1::2]))
        for n in (4, 1)
    ]
    options = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags))
    check_sizes("FusedMatMul", calls, alpha=0.5, **options, **MICROSOFT)


@pytest.mark.parametrize("op_type", ["FusedMatMul", "TransposeMatMul"])
def test_fused_matmul_broadcasts_and_takes_vectors(op_type):
    for a, b in ((4,), (2, 3, 4)), ((2, 1, 4, 3), (5, 2, 4)):
        check(op_type, normal(*a), normal(*b), transA=1, transB=1, **MICROSOFT)
    check(op_type, normal(2, 3, 4), normal(4), transB=1, **MICROSOFT)


@FLOATS
@pytest.mark.parametrize(
    ("op_type", "given"),
    [
        *(("SkipLayerNormalization", x) for x in itertools.product([False, True], repeat=2)),
        *(("SkipSimplifiedLayerNormalization", (x,)) for x in (False, True)),
    ],
)
def test_skip_norms(op_type, given, dtype, tolerance):
    weights = [Fixed(normal(8, seed=i), dtype) if x else None for i, x in enumerate((True, *given))]

    def call(shape, skip):
        return normal(*shape, dtype=dtype) + 5, normal(*skip, seed=1, dtype=dtype), *weights

    options = {"tolerance": tolerance * 2, "outputs": 4, **MICROSOFT}
    for shapes in ((2, 3, 8), (3, 8)), ((3, 8), (3, 8)):
        check(op_type, *call(*shapes), epsilon=0.1, **options)
    shapes = ((2, 3, 8), (2, 3, 8)), ((3, 1, 8), (1, 1, 8)), ((2, 3, 8), (2, 1, 8))
    check_sizes(op_type, [call(*pair) for pair in shapes], refused=1, **options)


@FLOATS
@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_norms_in_the_default_domain(op_type, dtype, tolerance):
    outputs = 3 if op_type == "LayerNormalization" else 2
    options = {"tolerance": tolerance, "opset": 12, "outputs": outputs}
    x = normal(2, 3, 4, dtype=dtype) + 3
    affine = [normal(3, 4, seed=i, dtype=dtype) for i in range(outputs - 1)]
    check(op_type, x, *affine, axis=1, epsilon=0.5, **options)
    check(op_type, x, normal(4), **options)
    check_sizes(op_type, [(y, Fixed(normal(4), dtype)) for y in (x, x[:1, :2])], **options)


@FLOATS
@pytest.mark.parametrize("given", [*itertools.product([False, True], repeat=3)])
def test_embed_layer_norm(given, dtype, tolerance):
    has_segments, has_mask, has_positions = given
    words, places, segments = (Fixed(normal(n, 8), dtype) for n in (9, 5, 2))

    def call(batch, length, least=0):
        def ids(low, high, rows=batch):
            return integers(low, high, rows, length, seed=high, dtype=np.int32)

        return (
            *(ids(least, least + 3), ids(0, 2) if has_segments else None),
            *(words, places, segments if has_segments else None),
            *(Fixed(normal(8, seed=i), dtype) for i in (1, 2)),
            ids(0, 3) if has_mask else None,
            ids(0, 5, 1 if batch == 3 else batch) if has_positions else None,
        )

    options = {"tolerance": tolerance, "outputs": 3, **MICROSOFT}
    check("EmbedLayerNormalization", *call(2, 4, 6), epsilon=0.1, **options)
    calls = [call(2, 5), call(3, 1), call(1, 6), call(1, 2, -3), call(1, 2, 9)]
    check_sizes("EmbedLayerNormalization", calls, refused=3 - has_positions, **options)


X = normal(2, 3, 4)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("BiasGelu", [X], {}, "input 'B' is missing"),
        ("BiasGelu", [X, normal(1)], {}, "must be equal"),
        ("BiasGelu", [X, normal(4, dtype=np.float16)], {}, "'B' must be f32, not f16"),
        ("Gelu", [integers(0, 2, 3)], {}, "must hold floats"),
        ("QuickGelu", [X], {"alpha": "1"}, "'alpha' is of the wrong type"),
        ("FusedGemm", [X[0], X[0].T], {"activation": "Elu"}, "Elu needs alpha"),
        ("FusedGemm", [X[0, :1], X[0].T, normal(2, 3)], {}, "must be 1 or 1"),
        ("FusedConv", [X, normal(1, 3, 1)], {"activation": "Clip"}, "needs min and max"),
        ("FusedConv", [X, normal(1, 3, 1), None, X], {}, "Z must have shape"),
        ("FusedMatMul", [X, X[0].T], {"transBatchA": 1}, "operands of one rank"),
        ("SkipLayerNormalization", [X, X[:, :1], normal(4)], {}, "skip must have shape"),
        ("SkipLayerNormalization", [X, X, normal(4), normal(1)], {}, "beta must have shape"),
    ],
)
def test_invalid_nodes(op_type, operands, attributes, message):
    with pytest.raises(ModelError, match=message):
        expanded(*one_node(op_type, *operands, **attributes, **MICROSOFT))


def test_what_a_later_runtime_may_add_is_declined():
    for operands, attributes in ([X], {"mode": 1}), ([X, X], {}), ([X], {"outputs": 2}):
        with pytest.raises(UnsupportedError, match="known"):
            expanded(*one_node("Gelu", *operands, **attributes, **MICROSOFT))
