"""Models with random nodes are verified on the same draws, and stay random afterwards."""

import numpy as np
import pytest

import satura
from support.results import FALSE_RULE, model_of


def random_model(nodes, opset=18):
    text = f"g (float[n, 6] x) => (float[a, b] y) {{ {nodes} }}"
    return model_of(text, f'"": {opset}', ratio=np.float32(0.3), yes=np.array(True))


@pytest.mark.parametrize(
    ("nodes", "opset", "oracle"),
    [
        ("y = RandomNormalLike <mean = 2.0, scale = 3.0> (x)", 13, "ONNX Runtime"),
        ("r = RandomUniform <shape = [6], low = -1.0> ()  y = Add(x, r)", 18, "ONNX Runtime"),
        ("p = Sigmoid(x)  y = Bernoulli(p)", 18, "ONNX Runtime"),
        ("y = Dropout(x, ratio, yes)", 18, "ONNX Runtime"),
        ("c = Multinomial <sample_size = 5> (x)  y = Cast <to = 1> (c)", 18, "ONNX Runtime"),
        ("y = RandomUniformLike(x)", 9, "the NumPy interpreter"),
    ],
)
def test_random_outputs_are_verified(nodes, opset, oracle):
    result = satura.optimize(random_model(nodes, opset))
    found = result.report["verification"]
    assert (found["passed"], found["oracle"]) == (True, oracle)
    assert not found["native"]["disagreements"] and not result.report["rejected_rules"]
    session, feeds = result.session(), {"x": np.ones((40, 6), np.float32)}
    assert not np.array_equal(session.run(None, feeds)[0], session.run(None, feeds)[0])


def test_a_false_rule_after_a_random_node_is_found(tmp_path):
    (tmp_path / "rules.egg").write_text(FALSE_RULE)
    model = random_model("r = RandomNormalLike(x)  s = Add(x, r)  y = Relu(s)")
    report = satura.optimize(model, shapes={"x": (4, 6)}, rules=tmp_path / "rules.egg").report
    assert [x["rule"] for x in report["rejected_rules"]] == ["false-shortcut"]
