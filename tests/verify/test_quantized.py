"""Models from ONNX Runtime's quantizer are native and verified, and a wrong scale is not."""

import numpy as np
import pytest
from onnx import numpy_helper

import satura
from satura._verify.comparison import tolerance_for
from satura.ir import build
from satura.onnx_io import import_graph, load_model
from satura.onnx_io.operators import integer_products
from support.expansions import integers, normal
from support.quantized_models import (
    convolutional,
    dynamically_quantized,
    fused_encoder,
    recurrent,
    saved_by_runtime,
    statically_quantized,
)
from support.results import model_of
from support.verifiers import check_function, check_model

OPSETS = '"": 18, "com.microsoft": 1'


def assert_verified(model, *operators):
    assert set(operators) <= {node.op_type for node in model.graph.node}
    report = satura.optimize(model, fallback=False).report
    found = report["verification"]
    assert (found["passed"], found["oracle"]) == (True, "ONNX Runtime"), found
    assert not report["rejected_rules"] and not found["native"]["disagreements"]


def test_a_static_model_that_onnx_runtime_has_fused(tmp_path):
    model = saved_by_runtime(statically_quantized(convolutional(), tmp_path, "QDQ"), tmp_path)
    assert_verified(model, "QLinearConv", "QLinearAdd", "QLinearAveragePool", "QGemm")


def test_a_dynamic_model_with_an_lstm(tmp_path):
    model = saved_by_runtime(dynamically_quantized(recurrent(), tmp_path), tmp_path)
    assert_verified(model, "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")


def test_a_dynamic_model_with_fused_attention(tmp_path):
    model = dynamically_quantized(fused_encoder(), tmp_path, per_channel=True)
    assert_verified(model, "QEmbedLayerNormalization", "QAttention")


@pytest.mark.parametrize(
    ("make", "scale"),
    [
        (lambda at: statically_quantized(convolutional(), at, "QOperator"), "w3_scale"),
        (lambda at: statically_quantized(convolutional(), at, "QOperator", "QInt8"), "w4_scale"),
        (lambda at: dynamically_quantized(recurrent(), at), "r_scale"),
        (lambda at: dynamically_quantized(fused_encoder(), at), "wqkv_scale"),
    ],
)
def test_a_wrong_scale_fails(make, scale, tmp_path):
    model, wrong = make(tmp_path), make(tmp_path)
    (tensor,) = (x for x in wrong.graph.initializer if x.name == scale)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1.1), scale))
    assert check_model(model, wrong).passed is False


def test_a_wrong_import_of_a_product_is_a_fault_on_every_cpu(monkeypatch):
    right = integer_products.integer_product
    monkeypatch.setattr(integer_products, "integer_product", lambda *x: build.add(right(*x), 1))
    text = "g (uint8[2, 40000] x) => (int32[2, 32] y) { y = MatMulInteger(x, w) }"
    w = integers(-128, 128, 40000, 32, dtype=np.int8)
    assert check_function(model_of(text, w=w), lambda x: x.astype(np.int32) @ w + 1).passed is False


@pytest.mark.parametrize(("shift", "passed"), [(-0.1, True), (0.1, True), (0.6, False)])
def test_all_ties_may_go_one_way(shift, passed):
    model = model_of(
        """g (uint8[1, 4, 512] x) => (float[1, 4, 1] y) <float s = {1}, uint8 z = {127}> {
            p = com.microsoft.QLinearAveragePool <kernel_shape = [2], strides = [2]> (x, s, z, s, z)
            d = DequantizeLinear(p, s, z)  y = GlobalAveragePool(d)
        }""",
        OPSETS,
    )

    def pooled(x):
        steps = np.rint(x.reshape(1, 4, 256, 2).mean(-1, np.float32) + shift)
        return steps.mean(-1, keepdims=True) - 127

    assert (check_function(model, pooled).passed is not False) == passed


@pytest.mark.parametrize(
    ("nodes", "is_quantized"),
    [
        ("q = com.microsoft.QGemm(b, s, z, b, s, z, , s, z)  y = Cast <to = 1> (q)", True),
        ("y = com.microsoft.QGemm(b, s, z, b, s, z)", False),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, b, s)", True),
        ("y = com.microsoft.GatherBlockQuantized <bits = 8> (b, i, scales)", False),
        (
            """y = If(c) <then_branch = t () => (float[2, 2] r) { r = Identity(x) },
            else_branch = e () => (float[2, 2] r) {
                q = QuantizeLinear(x, s)  r = DequantizeLinear(q, s) }>""",
            True,
        ),
    ],
)
def test_only_rounded_activations_make_a_model_noisy(nodes, is_quantized):
    head = "g (float[2, 2] x, uint8[2, 2] b, int64[2] i, bool c) => (float[2, 2] y)"
    constants = {"s": np.float32(0.1), "z": np.uint8(3), "scales": normal(2, 1)}
    model = load_model(model_of(f"{head} {{ {nodes} }}", OPSETS, **constants))
    assert tolerance_for(import_graph(model, for_export=True)).is_quantized == is_quantized
