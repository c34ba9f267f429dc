"""`optimize(measure=True)`. No test here depends on how fast the machine is."""

import resource
from itertools import pairwise

import numpy as np
import pytest

import satura
from satura._verify import race, timing
from satura.ir.target import host
from support.expansions import normal
from support.quantizing import perceptron
from support.results import model_of

DYNAMIC = model_of(
    "g (float[batch, n, 8] x) => (float[batch, n, 8] y) { p = MatMul(x, w)  y = Relu(p) }",
    w=normal(8, 8),
)


def measure(model, **options):
    report = satura.optimize(model, measure=True, **options).report
    assert (report["measured"] is None) != (report["not_measured"] is None)
    return report["measured"] or report["not_measured"]


def test_python_measures_only_on_request():
    report = satura.optimize(DYNAMIC, native=False).report
    assert report["measured"] is None and "turned off" in report["not_measured"]


def test_all_three_forms_are_timed_at_the_typical_shapes():
    measured = measure(DYNAMIC)
    ratio = measured["original_ms"] / measured["native_ms"]
    low, high = measured["speedup_range"]
    assert low <= measured["speedup"] <= high and measured["speedup"] == pytest.approx(ratio, 0.01)
    assert measured["runs"].keys() == measured["spread"].keys() == {*race.NAMES}
    assert (measured["shapes"], measured["inputs"]) == ({"x": [1, 128, 8]}, "generated")
    assert (measured["form"], measured["threads"]) == ("native", host.usable_cores())


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"shapes": {"x": (2, 5, 8)}}, "generated"),
        ({"sample_shapes": {"x": (2, 5, 8)}, "verify": False}, "generated"),
        ({"sample_inputs": [{"x": normal(2, 5, 8)}, {"x": normal(1, 1, 8)}]}, "given"),
    ],
)
def test_the_callers_shapes_and_inputs_are_used(options, inputs):
    measured = measure(DYNAMIC, native=False, **options)
    assert (measured["shapes"], measured["inputs"]) == ({"x": [2, 5, 8]}, inputs)
    assert (measured["form"], measured["native_ms"]) == ("portable", None)


def test_a_guess_of_huge_shapes_is_not_timed():
    model = model_of("g (float[a, b, c, d, e] x) => (float[a, b, c, d, e] y) { y = Relu(x) }")
    assert np.prod(measure(model, native=False, verify=False)["shapes"]["x"]) < 10**5


def test_code_for_another_cpu_leaves_the_portable_model():
    other = "aarch64-neon" if host.architecture() != "aarch64" else "x86-64-avx2"
    measured = measure(DYNAMIC, target=other)
    assert (measured["form"], measured["native_ms"]) == ("portable", None)
    assert "another CPU" in measured["notes"][0]


def test_a_quantized_result_is_timed_too():
    assert measure(perceptron(), quantize="int8")["runs"].keys() == {*race.NAMES}


def test_runs_that_differ_in_work_are_pointed_out():
    model = model_of(
        """g (float[100000] x) => (int64[1, n] y, int64[1, m] z) {
            r = RandomNormalLike(x)  is_above = Greater(r, x)  y = NonZero(is_above)
            s = RandomNormalLike(x)  is_below = Less(s, x)  z = NonZero(is_below)
        }"""
    )
    assert any("vary in size" in note for note in measure(model, verify=False)["notes"])


def test_what_cannot_be_measured_has_a_reason():
    custom = model_of("g (float[3] x) => (float[3] y) { y = my.Op(x) }", '"": 18, "my": 1')
    assert "ONNX Runtime cannot run the original" in measure(custom)
    lists = model_of("g (seq(float[3]) x) => (int64 y) { y = SequenceLength(x) }")
    assert "no sample can be drawn for 'x'" in measure(lists)


def test_a_lack_of_memory_costs_only_the_measurement():
    limits = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (1, limits[1]))
    try:
        assert "too little memory" in measure(DYNAMIC, native=False)
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, limits)


def test_engines_take_turns_and_a_first_run_does_not_count(monkeypatch):
    clock, order = [0.0], []

    def engine(name, seconds):
        def run():
            clock[0] += seconds * (1 if order[-1:] == [name] else 3)
            order.append(name)

        return run

    monkeypatch.setattr(timing, "_wait_for_sleep", lambda: order.append("wait"))
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    turns = timing.time_in_turns({"a": engine("a", 0.01), "b": engine("b", 0.02)}, 2).turns
    assert [after for x, after in pairwise(order) if x == "wait"][:6] == [*"ababab"]
    assert np.allclose(np.concatenate(turns["a"]), 0.01) and clock[0] < 2.5
    assert np.allclose(np.concatenate(turns["b"]), 0.02)


@pytest.mark.parametrize(
    ("native", "speedup", "verdict"),
    [([1, 1, 1], 2, "faster"), ([4, 4, 4], 0.5, "slower"), ([1, 1.6, 8], 1.25, "same")],
)
def test_the_baseline_is_the_faster_way_to_run_the_original(native, speedup, verdict):
    turns = {
        race._Engine("original"): [[3.0]] * 3,
        race._Engine("original", is_told_shapes=True): [[2.0]] * 3,
        race._Engine("native"): [[x] for x in native],
    }
    measured = race._conclude(turns, "original", {}, False, 1, [])
    assert (measured.original_ms, measured.told_shapes) == (2000, ("original",))
    assert (measured.speedup, measured.verdict) == (speedup, verdict)
