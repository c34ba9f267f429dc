"""Elementwise operators, products, reductions and norms against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

from support.expansions import Fixed, integers, interpreted, normal, one_node
from support.portable import round_trip

SPECIAL = np.array([[-np.inf, -2.5, -0.5, -0.0], [0.5, 1.5, np.inf, np.nan]], np.float32)


@pytest.mark.parametrize(
    "op_type",
    [
        "Abs",
        "Neg",
        "Floor",
        "Ceil",
        "Round",
        "IsNaN",
        "IsInf",
        "Sqrt",
        "Reciprocal",
        "Exp",
        "Log",
        "Erf",
        "Sin",
        "Cos",
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Softsign",
        "LeakyRelu",
        "ThresholdedRelu",
        "Elu",
        "Selu",
    ],
)
def test_unary_with_special_values(op_type):
    round_trip(op_type, SPECIAL)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        *(
            (name, {})
            for name in ["Sign", "Relu", "Tanh", "Sigmoid", "Softplus", "HardSwish", "Mish", "Gelu"]
        ),
        ("Gelu", {"approximate": "tanh"}),
        ("HardSigmoid", {"alpha": 0.7, "beta": 0.1}),
        ("Celu", {"alpha": 2.0}),
        ("Shrink", {"bias": 0.25, "lambd": 0.5}),
        ("Clip", {"opset": 10, "min": -0.5}),
        ("Dropout", {"outputs": 2}),
    ],
)
def test_activations(op_type, attributes):
    round_trip(op_type, normal(3, 5) * 3, **attributes)


@pytest.mark.parametrize(("op_type", "exact"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_functions_that_are_exact_near_zero(op_type, exact):
    x = np.array([-0.9, -1e-3, -1e-20, 0, 1e-8, 0.49, 0.51, 30, np.inf], np.float32)
    model, feeds = one_node(op_type, x)
    model.opset_import[0].version = 29
    np.testing.assert_allclose(interpreted(model, feeds)[0], exact(x), rtol=1e-6)


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize(
    "op_type", ["Add", "Sub", "Mul", "Div", "Less", "Greater", "Max", "Min", "Sum", "PRelu"]
)
def test_binary_operators_broadcast(op_type, opset):
    round_trip(op_type, normal(2, 3, 4), Fixed(normal(3, 1)), opset=opset)
    round_trip(op_type, normal(2, 3, 4), normal(4), opset=opset)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        *(
            (name, {})
            for name in ["Div", "Mod", "Mul", "BitwiseAnd", "BitwiseXor", "GreaterOrEqual", "Equal"]
        ),
        ("Mod", {"fmod": 1}),
    ],
)
def test_integer_arithmetic(op_type, attributes, dtype):
    divisors = np.array([-7, -2, 3, 100]).astype(dtype)
    round_trip(op_type, integers(-100, 100, 5, 4, dtype=dtype), divisors, **attributes)


def test_logic_and_selection():
    flags = integers(0, 2, 3, 4, dtype=bool)
    for op_type in "And", "Or", "Xor":
        round_trip(op_type, flags, flags[0])
    round_trip("Not", flags)
    round_trip("Where", flags, Fixed(np.float32(2)), Fixed(normal(4)))
    round_trip("Where", Fixed(flags[:1]), normal(4), Fixed(normal(1, 1)))
    round_trip("BitShift", np.uint8([1, 200]), np.uint8([3, 2]), direction="LEFT")


def test_mean_and_clip():
    round_trip("Mean", normal(2, 3), normal(3), normal(1, 1, 1))
    round_trip("Clip", normal(3, 4), None, np.float32(0.5))
    round_trip("Clip", normal(3, 4), Fixed(np.float32(1)), Fixed(np.float32(-1)))


@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (np.float32, np.int64),
        (np.int32, np.float32),
        (np.int64, np.int32),
        (np.float32, np.float64),
    ],
)
def test_pow_of_mixed_types(base, exponent):
    round_trip("Pow", np.array([-3, 2, 5], base), np.array([3, 4, 0], exponent))


@pytest.mark.parametrize("given", [np.asarray, Fixed])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_pow_keeps_the_parity_of_a_large_exponent(given, dtype):
    exponents = np.array([2**24, 2**24 + 1, -(2**24) - 1, 2**31 - 1], dtype)
    (y,) = interpreted(*one_node("Pow", np.float32([-1, -1, -1, -2]), given(exponents)))
    np.testing.assert_array_equal(y, np.float32([1, -1, -1, -np.inf]), strict=True)


@pytest.mark.parametrize("to", ["BOOL", "INT8", "INT64", "FLOAT16", "DOUBLE"])
def test_cast(to):
    round_trip("Cast", np.float32([-2.7, -0.4, 0, 0.4, 100.5]), to=getattr(TensorProto, to))


@pytest.mark.parametrize(
    ("a", "b"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2))]
)
def test_matmul(a, b):
    round_trip("MatMul", normal(*a), normal(*b, seed=1))


@pytest.mark.parametrize("bias", [None, (), (5,), (3, 1), (3, 5)])
def test_gemm(bias):
    c = None if bias is None else normal(*bias)
    round_trip("Gemm", normal(3, 4), Fixed(normal(4, 5)), c)
    round_trip("Gemm", normal(4, 3), normal(5, 4), c, transA=1, transB=1, alpha=0.5, beta=-2.0)


@pytest.mark.parametrize(
    "name", ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
)
def test_reductions(name):
    x = np.abs(normal(2, 3, 4))
    round_trip(f"Reduce{name}", x, axes=[-1, 0], keepdims=0, opset=11)
    round_trip(f"Reduce{name}", x, Fixed([1]))
    round_trip(f"Reduce{name}", x, keepdims=0)


def test_reductions_over_nothing():
    round_trip("ReduceSum", normal(2, 3), Fixed([], np.int64), noop_with_empty_axes=1)
    round_trip("ReduceProd", normal(2, 0), Fixed([1]))


def test_log_sum_exp_of_extreme_values():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    (result,) = interpreted(*one_node("ReduceLogSumExp", x, Fixed([1]), keepdims=0))
    np.testing.assert_allclose(result, [1000 + np.log(2), -np.inf, np.inf])


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_softmax(op_type, opset, axis):
    round_trip(op_type, normal(2, 3, 4) * 20, opset=opset, axis=axis)


def test_normalizations():
    x, channels = normal(2, 6, 3, 4), [Fixed(np.abs(normal(6, seed=i))) for i in range(4)]
    round_trip("BatchNormalization", x, *channels, epsilon=0.1)
    round_trip("BatchNormalization", x, *channels, training_mode=1, outputs=3)
    round_trip("InstanceNormalization", x, *channels[:2])
    round_trip("GroupNormalization", x, *channels[:2], num_groups=2)
    round_trip("LayerNormalization", x, Fixed(normal(4)))
    round_trip("LayerNormalization", x, normal(3, 4), normal(3, 4, seed=1), axis=2, outputs=3)
    round_trip("RMSNormalization", x, Fixed(normal(4)), opset=23)
    round_trip("MeanVarianceNormalization", x)
    round_trip("LpNormalization", x, p=1, axis=1)
    round_trip("LpNormalization", np.float32([[0, 0], [3, 4]]))
