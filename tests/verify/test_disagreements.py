"""Valid models on which ONNX Runtime is no oracle, and faults that must not pass for such."""

import numpy as np
import pytest

import satura
from satura._verify.departures import departures
from satura.onnx_io import load_model
from satura.onnx_io.operators import elementwise
from support.expansions import normal
from support.results import model_of

ATTENTION = "float[1, 2, 3, 8] q, float[1, 2, 5, 8] k, float[1, 2, 5, 8] v"
MODELS = {
    "one-hot": (
        9,
        """(int64[32] x) => (float[32, 3] y) <int64[1] n = {3}, float[2] v = {0, 1}>
        { y = OneHot(x, n, v) }""",
    ),
    "one-hot of computed ids": (
        9,
        """(int64[32] x) => (float[32, 3] y) <int64[1] n = {3}, float[2] v = {0, 1}>
        { i = Sub(x, n)  y = OneHot(i, n, v) }""",
    ),
    "power": (18, "(int32[99] x, int32[99] n) => (int32[99] y) { y = Pow(x, n) }"),
    "unsorted": (
        18,
        """(float[3, 40] x) => (float[3, 9] y, int64[3, 9] i) <int64[1] k = {9}>
        { y, i = TopK <sorted = 0> (x, k) }""",
    ),
    **{
        pool: (
            19,
            f"""(float[1, 2, 9, 9] x) => (float[1, 2, a, b] y) {{ y = {pool}
            <kernel_shape = [3, 3], dilations = [2, 2], auto_pad = "SAME_UPPER"> (x) }}""",
        )
        for pool in ("MaxPool", "AveragePool", "LpPool")
    },
    "resize": (
        18,
        """(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y) <float[4] s = {1, 1, 1.2, 1.2}>
        { y = Resize <mode = "linear"> (x, , s) }""",
    ),
    "masked scores": (
        23,
        f"""({ATTENTION}) => (float[1, 2, 3, 8] y, float[1, 2, 3, 5] s)
        {{ y, a, b, s = Attention <is_causal = 1, qk_matmul_output_mode = 2> (q, k, v) }}""",
    ),
    "causal with a past": (
        23,
        f"""({ATTENTION}, float[1, 2, 4, 8] pk, float[1, 2, 4, 8] pv) => (float[1, 2, 3, 8] y)
        {{ y, a, b = Attention <is_causal = 1> (q, k, v, , pk, pv) }}""",
    ),
    "mask": (10, "(float[9] x) => (float[9] y, bool[9] m) { y, m = Dropout(x) }"),
    "float mask": (7, "(float[9] x) => (float[9] y, float[9] m) { y, m = Dropout(x) }"),
    "no iterations": (
        13,
        """(int64 n, float[9] x) => (float[a, 1] y) <bool yes = {1}, int64[1] one = {1}> {
            y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[1] row) {
                d = Identity(c)  start = Reshape(i, one)  end = Add(start, one)
                row = Slice(x, start, end) }>
        }""",
    ),
    "nonzero": (18, "(float x) => (int64[a, b] y) { y = NonZero(x) }"),
    "long sum": (
        18,
        """(int64[9] x) => (int64[1] y) <int64 big = {18014398509481985}>
        { a = Add(x, big)  y = ReduceSum(a) }""",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_valid_model_is_verified(name):
    opset, text = MODELS[name]
    report = satura.optimize(model_of(f"g {text}", f'"": {opset}')).report
    found = report["verification"]
    assert found["passed"] is True and not report["rejected_rules"], found
    if name in ("one-hot", "power"):  # the samples stay inside the domain
        assert found["native"]["error"] == 0
    if name in ("masked scores", "long sum"):
        assert "agrees with onnx.reference" in found["native"]["disagreements"][0]


def test_a_wrong_import_is_a_fault_although_the_interpreter_agrees(monkeypatch):
    monkeypatch.setattr(elementwise.build, "unary", lambda fn, x: x)
    model = model_of("g (float[9] x) => (float[9] y) { y = Softsign(x) }")
    with pytest.raises(satura.VerificationError, match="fault in satura") as raised:
        satura.optimize(model)
    assert "ounding" not in str(raised.value) and "larger tolerance" not in str(raised.value)


@pytest.mark.parametrize("is_causal", [0, 1])
def test_only_a_causal_mask_excuses_attention_with_a_past(is_causal):
    _, text = MODELS["causal with a past"]
    model = model_of(f"g {text}".replace("is_causal = 1", f"is_causal = {is_causal}"), '"": 23')
    assert len(list(departures(load_model(model), "y", is_empty=False))) == is_causal


def test_a_power_that_overflows_proves_nothing():
    text = "g (int32[99] x, int32[99] n) => (int32[99] y) { m = Add(n, n)  y = Pow(x, m) }"
    found = satura.optimize(model_of(text)).report["verification"]
    assert found["passed"] is not False and found["proven"] < found["samples"]


def test_a_product_that_quantizes_inside_is_run_as_its_users_run_it():
    model = model_of(
        """g (float[3, 64] x) => (float[3, 16] y) {
            a = Tanh(x)
            y = com.microsoft.MatMulNBits
                <K = 64, N = 16, bits = 4, block_size = 32, accuracy_level = 4> (a, w, scales)
        }""",
        '"": 18, "com.microsoft": 1',
        w=np.random.default_rng(0).integers(256, size=(16, 2, 16), dtype=np.uint8),
        scales=normal(32),
    )
    assert satura.optimize(model).report["verification"]["passed"] is True
