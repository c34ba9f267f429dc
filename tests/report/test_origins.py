"""Which ONNX nodes each kernel is said to compute, and how often it is said to run."""

import numpy as np
import pytest

import satura
from satura._report.absent import absent_nodes
from satura.onnx_io import load_model
from support.pages import attention_model, looping_model, pooled_model, weights
from support.results import model_of


def native_of(model, **options):
    return satura.optimize(model, verify=False, target="x86-64-zen3", **options).report["native"]


def computing(calls, name):
    return [call for call in calls if name in call["origins"]]


def test_a_merged_product_names_all_its_layers():
    calls = native_of(attention_model())["calls"]
    (merged,) = computing(calls, "query")
    assert "matmul" in merged["kernel"]
    assert merged["origins"][:3] == ["query", "key", "value"]
    (attention,) = computing(calls, "scores")
    assert attention["kernel"].startswith("attention")
    assert {"softmax", "context"} <= set(attention["origins"])


def test_a_convolution_whose_bias_moves_into_its_reader():
    calls = native_of(pooled_model())["calls"]
    assert [x["origins"][0] for x in calls if "conv" in x["kernel"]] == ["narrow", "wide"]
    assert all(call["origins"] for call in calls)


def test_a_quantized_product_is_named_and_not_only_its_scaling():
    sample = {"x": weights(1, 256, 7, 7)}
    calls = native_of(pooled_model(), quantize="int8", sample_inputs=sample)["calls"]
    products = [call for call in calls if "conv" in call["kernel"]]
    assert [call["origins"][0].partition("/")[0] for call in products] == ["narrow", "wide"]


def test_a_repeated_node_and_an_identity_are_computed_too():
    model = model_of(
        """g (float[8] x) => (float[8] y, float[8] z) {
            first = Exp (x)
            again = Exp (x)
            y = Identity (first)
            z = Softmax (again)
        }"""
    )
    (call,) = computing(native_of(model)["calls"], "first")
    assert {"again", "y"} <= set(call["origins"])


def test_a_loop_counts_each_trip_and_an_if_its_dearer_arm():
    native = native_of(looping_model())
    calls = native["calls"]
    counted = {
        name: [(call["runs"], call["runs_vary"]) for call in computing(calls, name)]
        for name in ("step", "dear", "cheap")
    }
    assert counted == {"step": [(1000, False)], "dear": [(1, True)], "cheap": [(0, True)]}
    assert all(call["origins"] for call in calls)
    total = sum(call["runs"] * call["microseconds"] for call in calls)
    assert native["cost_after"] == pytest.approx(total)


@pytest.mark.parametrize(
    ("limit", "going", "runs", "varies"),
    [
        ("outer", "Identity (on)", 30 * 50, False),
        ("outer", "Less (i, n)", 30 * 50, True),
        ("n", "Identity (on)", 128 * 50, True),
        ('""', "Less (i, n)", 128 * 50, True),
    ],
)
def test_nested_loops_multiply(limit, going, runs, varies):
    model = model_of(
        f"""g (float[4] x, int64 n) => (float[4] y) {{
            y = Loop ({limit}, yes, x) <body = a (int64 i, bool on, float[4] s)
                => (bool more, float[4] t) {{
                more = {going}
                t = Loop (inner, yes, s) <body = b (int64 j, bool up, float[4] u)
                    => (bool still, float[4] deep) {{
                    still = Identity (up)
                    deep = Tanh (u)
                }}>
            }}>
        }}""",
        outer=np.int64(30),
        inner=np.int64(50),
        yes=np.True_,
    )
    (call,) = computing(native_of(model)["calls"], "deep")
    assert (call["runs"], call["runs_vary"]) == (runs, varies)


def test_the_steps_of_a_recurrent_layer_have_its_name():
    model = model_of(
        "g (float[t, 1, 8] x) => (float[t, 1, 1, 8] rnn) { rnn = RNN <hidden_size = 8> (x, w, r) }",
        w=weights(1, 8, 8),
        r=weights(1, 8, 8, seed=1),
    )
    calls = native_of(model, sample_shapes={"x": (20, 1, 8)})["calls"]
    assert {tuple(call["origins"]) for call in calls} == {("rnn",)}
    assert {call["runs"] for call in calls} == {1, 20}


def test_equal_bodies_keep_their_own_names():
    for name in "one", "other":
        kept = satura.optimize(looping_model(step=name), verify=False)
        assert computing(kept.report["native"]["calls"], name)


def test_what_became_of_nodes_that_no_graph_shows():
    model = model_of(
        """g (float[n, 4] x) => (float[n, 4] y) {
            doubled = Add (w, w)
            shape = Shape (x)
            spread = Expand (doubled, shape)
            idle = Neg (x)
            y = Mul (x, spread)
        }""",
        w=weights(4),
    )
    absent = absent_nodes(load_model(model), {"y"})
    assert [(x["name"], x["source"], x["readers"]) for x in absent] == [
        ("doubled", "constants", ["spread"]),
        ("shape", "shapes", ["spread"]),
        ("spread", "shapes", ["y"]),
        ("idle", None, []),
    ]
