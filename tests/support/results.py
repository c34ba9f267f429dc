"""Small models from text, and comparisons of satura's results with ONNX Runtime's."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

#: Addition is not subtraction, and one fewer node makes extraction prefer it.
FALSE_RULE = """
(rewrite (Unary (Relu) (Binary (Add) x y)) (Binary (Sub) x y)
         :when ((= (shape x) (shape y))) :name "false-shortcut" :math strict)
"""
#: |e^x| = e^x
TRUE_RULE = '(rewrite (Unary (Abs) (Unary (Exp) x)) (Unary (Exp) x) :name "my-abs" :math strict)'


def model_of(text, opsets='"": 18', **weights):
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]>\n{text}")
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.enable_mem_reuse = False  # which takes axes of one name to be equal
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def reference(model, feeds):
    return oracle(model).run(None, feeds)


def assert_same(actual, expected, tolerance=1e-4):
    for got, want in zip(actual, expected, strict=True):
        if isinstance(want, list):
            assert_same(got, want, tolerance)
        elif want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
            np.testing.assert_allclose(got, want, 0, tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def assert_runs_as(session, model, **feeds):
    assert_same(session.run(None, feeds), reference(model, feeds))
