"""Rewritten products are exact in ONNX Runtime, for the bytes that saturate most."""

import numpy as np
import onnx
import pytest

import satura
from satura.onnx_io import load_model, to_proto
from satura.onnx_io.unsigned import with_unsigned_products
from support.expansions import Fixed, assert_outputs, integers, interpreted, normal, one_node
from support.results import model_of, reference

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
ONE, STEP = Fixed(np.float32(1)), Fixed(np.float32(9973))


def extreme(dtype, *shape):
    return np.where(normal(*shape) < 0, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def rewritten(model):
    return to_proto(with_unsigned_products(load_model(model)))


def assert_exact(model, feeds):
    assert_outputs(reference(rewritten(model), feeds), interpreted(model, feeds), 1e-4)


@pytest.mark.parametrize("wrap", [Fixed, np.asarray])
@pytest.mark.parametrize(
    ("left", "right"), [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8)]
)
def test_each_product(wrap, left, right):
    a, image, za = extreme(left, 5, 32), extreme(left, 1, 32, 3, 3), Fixed(left(9))
    b, filters, zb = map(wrap, (extreme(right, 32, 16), extreme(right, 16, 32, 1, 1), right(3)))
    matrices, images = (a, ONE, za, b, ONE, zb), (image, ONE, za, filters, ONE, zb)
    w, r = (wrap(extreme(right, 1, depth, 16)) for depth in (32, 4))
    parameters = Fixed(np.float32([0.001])), wrap(right([3]))
    steps = normal(3, 2, 32), w, r, *[None] * 5, *parameters, *parameters
    projection = wrap(extreme(right, 32, 12)), normal(12), ONE, Fixed(np.float32(1e-5))
    for model, feeds in (
        one_node("MatMulInteger", a, b),
        one_node("MatMulInteger", a, b, za, wrap(integers(0, 99, 16, dtype=right))),
        one_node("ConvInteger", image, filters, za),
        one_node("QLinearMatMul", *matrices, STEP, za),
        one_node("QLinearConv", *images, STEP, za),
        one_node("QLinearConv", *images, STEP, za, **MICROSOFT),
        one_node("QGemm", *matrices, **MICROSOFT),
        one_node("MatMulIntegerToFloat", a, b, ONE, ONE, **MICROSOFT),
        one_node("DynamicQuantizeMatMul", normal(5, 32), b, ONE, **MICROSOFT),
        one_node("QAttention", a[None].view(np.uint8), *projection, num_heads=2, **MICROSOFT),
        one_node("DynamicQuantizeLSTM", *steps, hidden_size=4, **MICROSOFT),
    ):
        assert_exact(model, feeds)


def test_weights_are_replaced_and_other_models_left_alone():
    a, b = extreme(np.uint8, 5, 32), extreme(np.int8, 32, 16)
    model = rewritten(one_node("MatMulInteger", a, Fixed(b))[0])
    assert len(model.graph.node) == 1
    assert {x.data_type for x in model.graph.initializer} == {onnx.TensorProto.UINT8}
    unsigned = load_model(one_node("MatMulInteger", a, Fixed(b.view(np.uint8)))[0])
    assert with_unsigned_products(unsigned) is unsigned


def test_bodies_functions_and_overridden_weights():
    model = model_of(
        """g (uint8[5, 32] a, int8[32, 16] v, bool c) => (int32[5, 16] y, int32[5, 16] z) {
            y = If(c) <then_branch = t () => (int32[5, 16] r) { r = MatMulInteger(a, w) },
                else_branch = e () => (int32[5, 16] r) { r = MatMulInteger(a, v) }>
            z = local.product(a, w)
        }
        <domain: "local", opset_import: ["": 18]>
        product (a, w) => (y) { y = MatMulInteger(a, w) }""",
        '"": 18, "local": 1',
        w=(w := extreme(np.int8, 32, 16)),
        v=w,
    )
    a = extreme(np.uint8, 5, 32)
    for c, b in (True, w), (False, ~w):
        actual = reference(rewritten(model), {"a": a, "v": ~w, "c": np.array(c)})
        assert_outputs(actual, [a.astype(np.int32) @ x for x in (b, w)])


def test_a_product_in_fallback_is_exact_too():
    model = model_of(
        """g (uint8[5, 32] a, int64 n) => (int32[5, 16] y) {
            y = Loop(n, , zeros) <body = b (int64 i, bool c, int32[5, 16] s)
                => (bool d, int32[5, 16] r) {
                d = Identity(c)  p = MatMulInteger(a, w)
                text = Cast <to = 8> (p)  r = Cast <to = 6> (text)
            }>
        }""",
        zeros=np.zeros((5, 16), np.int32),
        w=(w := extreme(np.int8, 32, 16)),
    )
    result, a = satura.optimize(model), extreme(np.uint8, 5, 32)
    assert result.report["fallback"] and result.report["verification"]["passed"] is True
    assert_outputs(result.session().run(None, {"a": a, "n": np.array(2)}), [a.astype(np.int32) @ w])
