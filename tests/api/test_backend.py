"""satura as an `onnx.backend`."""

import numpy as np
import pytest
from onnx import helper

import satura
import satura.backend
from support.expansions import normal, parsed

MODEL = parsed("""
    g (float[n,3] a, float[3] b) => (float[n,3] sum, float[n,3] difference) {
        sum = Add(a, b)
        difference = Sub(a, b)
    }""")
A, B = normal(2, 3), normal(3)


def test_a_prepared_model_takes_lists_and_mappings():
    prepared = satura.backend.prepare(MODEL, threads=1, fallback=False)
    for inputs in [A, B], {"b": B, "a": A}:
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], A + B)
        np.testing.assert_array_equal(outputs["difference"], A - B)
    with pytest.raises(satura.InputError, match=r"expected 2 inputs \['a', 'b'\], got 1"):
        prepared.run(A)


def test_run_node_follows_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), normal(2, 3, 4)
    (newest,) = satura.backend.run_node(node, [x])
    (flattened,) = satura.backend.run_node(node, x, opset_version=11)
    np.testing.assert_allclose(newest.sum(2), 1, 1e-5)
    np.testing.assert_allclose(flattened.sum((1, 2)), 1, 1e-5)


def test_only_the_cpu_is_a_device():
    assert satura.backend.is_compatible(MODEL)
    assert not satura.backend.is_compatible(MODEL, "CUDA")
    with pytest.raises(satura.OptionError, match="'CUDA:0' is not supported"):
        satura.backend.run_model(MODEL, [A, B], "CUDA:0")


def test_an_invalid_model_is_not_compatible():
    model = parsed("g (float[2,3] a) => (float[2,3] y) { y = MatMul(a, a) }")
    assert not satura.backend.is_compatible(model)
