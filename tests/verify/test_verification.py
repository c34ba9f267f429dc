"""Verification: its samples, its verdicts, and what happens when a rule is false."""

import numpy as np
import pytest

import satura
from satura._driver.bisection import find_guilty
from satura._verify.comparison import BFLOAT16, FLOAT32, difference
from satura._verify.samples import Sampler
from satura.ir.target.presets import PRESETS
from satura.onnx_io import import_graph, load_model
from satura.onnx_io.interface import interface_of
from satura.runtime import why_not_runnable
from support.expansions import normal
from support.results import FALSE_RULE, TRUE_RULE, assert_runs_as, model_of
from support.verifiers import check_function, verifier_of


def verdict(model, **options):
    return satura.optimize(model, **options).report["verification"]


def samples_of(proto):
    model = load_model(proto)
    sampler = Sampler(interface_of(model), import_graph(model), model.defaults, {})
    return [sample.feeds for sample in sampler.samples(sampler.candidates()[0])]


def test_samples_are_legal_and_telling():
    samples = samples_of(
        model_of(
            """g (int32[batch, n] ids, int64[batch, n] keep, int64[n] d, float[1] x)
                 => (float[batch, n] y, int64[n] q) {
                wide = Cast <to = 7> (ids)
                rows = Gather(table, wide)
                flags = Cast <to = 9> (keep)
                y = Where(flags, rows, x)
                q = Div(d, d)
            }""",
            table=normal(300),
        )
    )
    first = samples[0]
    assert first["ids"].shape == first["keep"].shape == (2, 7)
    assert first["ids"].min() >= 0 and 100 < first["ids"].max() < 300
    assert set(first["keep"].flat) == {0, 1}
    assert all(sample["d"].all() for sample in samples)
    assert {np.sign(sample["x"]).item() for sample in samples} >= {0, 1}


def test_samples_take_both_branches():
    model = model_of(
        """g (bool c, float[3] x) => (float[3] y) {
            y = If(c) <then_branch = a () => (float[3] t) { t = Neg(x) },
                       else_branch = b () => (float[3] e) { e = Exp(x) }>
        }"""
    )
    assert {(bool(s["c"]), bool(s["x"].any())) for s in samples_of(model)} >= {(1, 1), (0, 1)}


@pytest.mark.parametrize(
    ("actual", "expected", "within"),
    [
        ([1000, 0.9], [1000, 0], True),
        ([1000, 1.1], [1000, 0], False),
        ([1, np.nan], [1, 2], False),
        ([1, np.inf], [1, np.inf], True),
        ([1, np.inf], [1, -np.inf], False),
        ([2, np.inf], [1, np.inf], False),
        ([1, 5], [1, np.nan], True),
        ([1], [1, 1], False),
        ([], [], True),
    ],
)
def test_floats_are_measured_against_the_largest_value(actual, expected, within):
    assert difference(np.float32(actual), np.float32(expected), FLOAT32).within is within


def test_types_and_integers_must_be_exact():
    assert not difference(np.float64([1]), np.float32([1]), FLOAT32).within
    assert not difference(np.int64([2**60 + 1]), np.int64([2**60]), BFLOAT16).within


def test_each_form_has_its_verdict():
    found = verdict(model_of("g (float[5] x) => (float[5] y) { y = Log(x) }"))
    assert (found["passed"], found["oracle"]) == (True, "ONNX Runtime")
    assert found["portable"]["passed"] is found["native"]["passed"] is True


def test_only_code_that_is_compiled_ahead_is_called_verified():
    found = verdict(model_of("g (float[n] x) => (float[n] y) { y = Exp(x) }"))
    assert found["passed"] is found["portable"]["passed"] is found["native"]["passed"] is True
    found = verdict(model_of("g (float[] x) => (float[] y) { y = Exp(x) }"))
    assert found["passed"] is found["portable"]["passed"] is True
    assert found["native"]["passed"] is None and "first use" in found["native"]["reason"]


@pytest.mark.parametrize(
    ("nodes", "options", "reason"),
    [
        ("z = Sub(x, x)  y = Div(z, z)", {}, "NaN"),
        ("y = Neg(x)", {"verify": False}, "turned off"),
    ],
)
def test_what_is_not_checked_is_null(nodes, options, reason):
    found = verdict(model_of(f"g (float[5] x) => (float[5] y) {{ {nodes} }}"), **options)
    assert found["passed"] is None and reason in found["reason"]


def test_code_for_another_cpu_is_not_checked_and_does_not_run():
    name = next(name for name, target in PRESETS.items() if why_not_runnable(target))
    result = satura.optimize(model_of("g (float[5] x) => (float[5] y) { y = Neg(x) }"), target=name)
    found = result.report["verification"]
    assert found["portable"]["passed"] and found["passed"] is found["native"]["passed"] is None
    with pytest.raises(satura.LoadError, match=name):
        result.session()


def test_the_interpreter_is_the_oracle_where_onnx_runtime_has_no_kernel():
    model = model_of(
        "g (double[1, 2, 5] x) => (double[1, 3, 3] y) { y = Conv(x, w) }",
        w=normal(3, 2, 3, dtype=np.float64),
    )
    found = verdict(model)
    assert (found["passed"], found["oracle"]) == (True, "the NumPy interpreter")


def test_sizes_are_found_that_the_model_accepts():
    model = model_of(
        "g (float[1, 1, h, w] x) => (float[1, 1, a, b] y) "
        "{ y = MaxPool <kernel_shape = [32, 32]> (x)  }"
    )
    assert verdict(model, native=False)["passed"] is True


def test_sizes_are_chosen_that_strides_do_not_shrink_to_nothing():
    """ONNX Runtime gives a row where the standard gives none, for a window a little too large."""
    model = model_of(
        "g (float[1, 1, h, 8] x) => (float[1, 1, a, 8] y) "
        "{ y = AveragePool <kernel_shape = [8, 1], strides = [8, 1]> (x) }"
    )
    assert verdict(model)["passed"] is True


def test_users_can_give_the_samples():
    model = model_of("g (float[35] x, int64[3] s) => (float[a, b, c] y) { y = Reshape(x, s) }")
    given = {"x": normal(35), "s": np.array([5, 1, 7])}
    found = verdict(model, sample_inputs=given)
    assert (found["passed"], found["samples"]) == (True, 1)
    with pytest.raises(satura.InputError, match="'s' is missing"):
        verdict(model, sample_inputs={"x": normal(35)})


def test_a_model_that_amplifies_its_own_rounding_is_not_failed():
    model = model_of(
        """g (float[50, 64] x) => (float[50, 64] y) <float huge = {1e6}> {
            p = MatMul(x, w)
            q = MatMul(p, w)
            scaled = Mul(q, huge)
            y = Sin(scaled)
        }""",
        w=normal(64, 64),
    )
    report = satura.optimize(model).report
    assert report["verification"]["passed"] is not False and not report["rejected_rules"]


def test_tiny_values_are_confirmed_by_the_interpreter():
    model = model_of(
        "g (float[9] x) => (float[9] y) <float bias = {-19}> { z = Add(x, bias)  y = Sigmoid(z) }"
    )
    assert verdict(model)["passed"] is True


@pytest.mark.parametrize("spread", [1, 6], ids=["all tiny", "some tiny"])
def test_no_rule_is_blamed_for_the_rounding_of_onnx_runtimes_sigmoid(monkeypatch, spread):
    """Its results are multiples of 6e-8, and any other order of a sum moves some by one step."""
    model = model_of(
        """g (float[2000, 16] x) => (float[2000, 16] y) <float bias = {-11}> {
            a = MatMul(x, u)  b = MatMul(a, v)  z = Add(b, bias)  y = Sigmoid(z)
        }""",
        u=normal(16, 16) / 16,
        v=normal(16, 16).T / 16,
    )
    monkeypatch.setattr("satura._verify.noise.Noise.trials", lambda *_: iter(()))  # they are slow
    report = satura.optimize(model, sample_inputs={"x": spread * normal(2000, 16)}).report
    assert not report["rejected_rules"] and report["after"]["nodes"] < 4
    assert report["verification"]["passed"] is True


def test_a_failure_that_no_rule_explains_raises():
    model = model_of("g (float[200] x) => (float[200] y) { y = Erf(x) }")
    given = {"x": np.arange(-100, 100, dtype=np.float32) % 4}
    with pytest.raises(satura.VerificationError, match=r"native code.*output 'y'"):
        satura.optimize(model, tolerance=1e-30, sample_inputs=given)


def test_bf16_has_its_own_tolerance_for_native_code_only():
    model = model_of(
        "g (float[32, 64] x) => (float[32, 64] y) { y = MatMul(x, w) }", w=normal(64, 64)
    )
    found = verdict(model, precision="bf16")
    assert found["passed"] is True
    assert (found["portable"]["metric"], found["native"]["metric"]) == ("max", "l2")


@pytest.mark.parametrize("guilty", range(7))
def test_bisection_finds_the_rule(guilty):
    names = list("abcdefg")
    assert find_guilty(names, lambda left_out: names[guilty] not in left_out) == names[guilty]
    assert find_guilty(names, lambda left_out: True) is None


def test_a_false_rule_is_named_and_left_out(tmp_path, caplog):
    model = model_of(
        """g (float[n] x, float[n] z) => (float[n] y) {
            e = Exp(x)
            a = Abs(e)
            s = Add(a, z)
            y = Relu(s)
        }"""
    )
    (tmp_path / "rules.egg").write_text(FALSE_RULE + TRUE_RULE)
    result = satura.optimize(model, shapes={"x": (9,)}, rules=tmp_path / "rules.egg")
    report = result.report
    assert [entry["rule"] for entry in report["rejected_rules"]] == ["false-shortcut"]
    assert "false-shortcut" in caplog.text
    assert report["verification"]["passed"] is True and report["rules"]["my-abs"]["used"]
    assert_runs_as(result.session(), model, x=normal(9), z=normal(9, seed=1))


def test_excused_samples_count_in_the_error_and_prove_nothing():
    w = normal(64, 64)
    model = model_of("g (float[8, 64] x) => (float[8, 64] y) { y = MatMul(x, w) }", w=w)
    found = check_function(model, lambda x: (x @ w) * np.float32(1 + 5e-7), tolerance=1e-8)
    assert 4e-7 < found.error < 2e-6
    assert (found.passed, found.proven, found.proven_error) == (None, 1, 0)


def test_a_list_whose_length_rounding_decides_may_have_that_length_by_chance():
    model = model_of(
        """g (float[4000] x) => (int64[1, n] y) <float k = {3.3}> {
            down = Div(x, k)  up = Mul(down, k)  is_above = Greater(up, x)  y = NonZero(is_above)
        }"""
    )

    def others(x):
        count = np.count_nonzero(x / np.float32(3.3) * np.float32(3.3) > x)
        return np.arange(count)[None]

    check = check_function(model, others)
    assert check.passed is None and "unstable" in check.reason


def test_a_frame_of_sound_is_found_beside_a_state():
    model = model_of(
        """g (float[?, ?] x, float[2, ?, 4] state, int64 rate) => (float[?, ?] y)
            <int64 wide = {16000}, int64[2] frames = {-1, 256}, int64[1] both = {0}> {
            is_wide = Equal(rate, wide)
            y = If(is_wide) <then_branch = a () => (float[?, ?] t) {
                rows = Reshape(x, frames)
                s = ReduceSum <keepdims = 0> (state, both)
                t = Concat <axis = 1> (x, s)
                }, else_branch = b () => (float[?, ?] e) { e = Reshape(x, frames) }>
        }"""
    )
    reference = verifier_of(model).reference
    assert {case.sample.feeds["rate"].item() for case in reference.cases} >= {0, 16000}


def test_indices_of_an_operator_that_is_not_understood_are_narrowed():
    model = model_of(
        "g (int32[10, 1] ids) => (float[10, 4] y) { y = com.microsoft.GatherND(words, ids) }",
        '"": 18, "com.microsoft": 1',
        words=normal(2, 4),
    )
    assert verdict(model, native=False)["passed"] is True
