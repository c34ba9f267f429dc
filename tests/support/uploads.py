"""Small models and rules to send to the service, and checks on its answers."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

#: True, cheaper than what it matches, and not built in.
MAX_PLUS_MIN = """
(rewrite (Binary (Add) (Binary (Max) a b) (Binary (Min) a b)) (Binary (Add) a b)
         :name "max-plus-min")
"""

#: True, but on `long_sum` they offer every order and grouping of the terms.
EXPLODING = """
(rewrite (Binary (Add) a b) (Binary (Add) b a) :name "any-order")
(birewrite (Binary (Add) (Binary (Add) a b) c) (Binary (Add) a (Binary (Add) b c))
           :name "any-grouping")
"""


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')


def dense(seed, batch=2, width=40):
    """A layer whose weights differ with `seed`, so that each seed makes a new job."""
    model = parse(f"""
        dense (float[{batch},{width}] x) => (float[{batch},33] y) {{
            product = MatMul(x, w)
            y = Relu(product)
        }}""")
    weights = np.random.default_rng(seed).standard_normal((width, 33), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def max_plus_min():
    return parse("""
        pair (float[3,5] a, float[3,5] b) => (float[3,5] y) {
            high = Max(a, b)
            low = Min(a, b)
            y = Add(high, low)
        }""")


def long_sum(terms, width=8):
    inputs = ", ".join(f"float[{width}] x{i}" for i in range(terms))
    sums = "\n".join(f"s{i} = Add({f's{i - 1}' if i > 1 else 'x0'}, x{i})" for i in range(1, terms))
    return parse(f"sum ({inputs}) => (float[{width}] s{terms - 1}) {{ {sums} }}")


def assert_same_answers(optimized: bytes, original):
    """Runs both in ONNX Runtime. The original has float inputs of fixed shapes."""
    before = onnxruntime.InferenceSession(original.SerializeToString())
    random = np.random.default_rng(0)
    feeds = {x.name: random.standard_normal(x.shape, np.float32) for x in before.get_inputs()}
    after = onnxruntime.InferenceSession(optimized)
    for actual, expected in zip(after.run(None, feeds), before.run(None, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def assert_problem(response, status, kind, mentions=""):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["type"], problem["status"]) == (f"urn:satura:{kind}", status), problem
    assert mentions in problem["detail"]
    assert "Traceback" not in response.text
