"""The loss in the report, the limit on it, and models that cannot be quantized."""

import numpy as np
import pytest

import satura
from satura._quantize import sensitivity, step
from support.quantizing import distance, normal, perceptron, rows
from support.results import FALSE_RULE, model_of, reference


def outcome_of(model, quantize="int8", **options):
    result = satura.optimize(model, quantize=quantize, native=False, **options)
    return result, result.report["quantization"]


def chain(length, fragile):
    """Each layer adds little to the stream, but for the fragile ones."""
    lines = (
        f"[layer{i}] p{i} = MatMul(x{i}, w{i})  t{i} = Tanh(p{i})  x{i + 1} = Add(x{i}, t{i})"
        for i in range(length)
    )
    sizes = [0.1 if i in fragile else 0.002 for i in range(length)]
    return model_of(
        f"g (float[n, 64] x0) => (float[n, 64] x{length}) {{ {' '.join(lines)} }}",
        **{f"w{i}": normal(64, 64, seed=i, scale=size) for i, size in enumerate(sizes)},
    )


def test_nothing_is_reported_unless_it_is_asked_for():
    assert outcome_of(perceptron(), None)[1] is None


def test_the_loss_is_that_of_the_result_on_all_samples():
    model, samples = perceptron(), [rows(4, seed) for seed in range(12)]
    samples[-1]["x"] *= 5  # which calibration must not miss
    result, outcome = outcome_of(model, sample_inputs=samples)
    got, want = (np.stack([reference(x, s)[0] for s in samples]) for x in (result.onnx, model))
    assert outcome["loss"] == pytest.approx(distance(got, want), 1e-3) and outcome["loss"] < 0.1
    cosine = np.vdot(got, want) / np.linalg.norm(got) / np.linalg.norm(want)
    assert outcome["outputs"][0]["cosine"] == pytest.approx(cosine, 1e-5)
    assert (outcome["method"], outcome["measured_on"]) == ("static", "sample_inputs")
    assert outcome["calibration_samples"] == outcome["samples"] == 12
    assert result.report["verification"]["portable"]["error"] < 1e-3


def test_generated_inputs_measure_and_never_calibrate():
    result, outcome = outcome_of(perceptron(), verify=False)
    assert (outcome["method"], outcome["calibration_samples"]) == ("dynamic", 0)
    assert outcome["measured_on"] == "generated" and 0 < outcome["loss"] < 0.05
    other, _ = outcome_of(perceptron(), sample_shapes={"x": [50, 64]})
    assert other.onnx == result.onnx


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_the_worst_layers_are_named_and_a_limit_keeps_them_float(mode):
    model, feeds = chain(8, fragile=(2, 5)), {"x0": rows(64)["x"]}
    _, free = outcome_of(model, mode, sample_inputs=feeds)
    assert {x["node"] for x in free["worst_layers"][:2]} == {"layer2", "layer5"}

    limit = free["loss"] / 5
    result, held = outcome_of(model, mode, sample_inputs=feeds, max_quantization_loss=limit)
    assert {x["node"] for x in held["float_layers"]} == {"layer2", "layer5"}
    assert [x["quantized"] for x in held["worst_layers"]] == [False] * 2 + [True] * 6
    assert 0 < distance(reference(result.onnx, feeds), reference(model, feeds)) <= limit


def test_a_large_model_is_searched_in_groups(monkeypatch):
    runs, load = [], sensitivity.runner_of

    def counting(model):
        run = load(model)
        return lambda feeds: runs.append(1) or run(feeds)

    monkeypatch.setattr(step, "_WORK", 0)
    monkeypatch.setattr(sensitivity, "runner_of", counting)
    _, outcome = outcome_of(chain(30, fragile=(7, 29)), "int4", verify=False)
    assert {x["node"] for x in outcome["worst_layers"][:2]} == {"layer7", "layer29"}
    assert len(runs) == 16


def test_a_limit_that_no_layer_keeps_leaves_the_float_model():
    result, outcome = outcome_of(perceptron(), "int4", max_quantization_loss=1e-6)
    assert (outcome["quantized_layers"], outcome["loss"], outcome["opset_after"]) == (0, 0, 18)
    assert result.report["after"]["weight_bytes"] == result.report["before"]["weight_bytes"]


def test_outputs_that_are_not_floats_count_their_differences():
    model = model_of(
        "g (float[n, 64] x) => (int64[n, 1] y) { p = MatMul(x, w) y = ArgMax <axis = 1> (p) }",
        w=normal(64, 100),
    )
    feeds = rows(200)
    result, outcome = outcome_of(model, "int4", sample_inputs=feeds)
    share = np.mean(reference(result.onnx, feeds)[0] != reference(model, feeds)[0])
    assert share and outcome["outputs"] == [{"name": "y", "loss": share, "cosine": None}]


def test_a_false_rule_does_not_pass_for_a_loss(tmp_path):
    (file := tmp_path / "false.egg").write_text(FALSE_RULE)
    model = model_of(
        """g (float[4, 64] x) => (float[4, 64] y) {
            t = Tanh(x)  s = Add(t, x)  r = Relu(s)  y = MatMul(r, w)
        }""",
        w=normal(64, 64),
    )
    result, outcome = outcome_of(model, rules=file)
    assert [x["rule"] for x in result.report["rejected_rules"]] == ["false-shortcut"]
    assert outcome["loss"] < 0.03


def test_a_model_that_cannot_run_is_quantized_only_without_calibration():
    model = model_of(
        "g (float[2, 64] x) => (float[2, 8] y) { p = MatMul(x, w) y = custom.Unknown(p) }",
        '"": 13, "custom": 1',
        w=normal(64, 8),
    )
    _, outcome = outcome_of(model, "int4")
    assert outcome["quantized_layers"] == 1 and outcome["loss"] is None
    assert "Unknown" in outcome["reason"]
    for options in {"sample_inputs": rows(2)}, {"max_quantization_loss": 0.1}:
        with pytest.raises(satura.OptionError, match="must run in ONNX Runtime"):
            outcome_of(model, **options)


@pytest.mark.parametrize(
    ("signature", "body", "w", "cause"),
    [
        ("(float[4, 4] x) => (float[4, 4] y)", "Add(x, w)", normal(4, 4), "no MatMul, Gemm, Conv"),
        ("(double[4, 4] x) => (double[4, 4] y)", "MatMul(x, w)", np.eye(4) + 1, "in float64"),
        (
            "(float[4, 4] x, float[4, 4] w) => (float[4, 4] y)",
            "MatMul(x, w)",
            normal(4, 4),
            "override",
        ),
        ("(float[4, 4] x) => (float[4, 4] y)", "MatMul(w, x)", normal(4, 4), "first operand"),
        ("(float[4, 4] x) => (float[4, 4] y)", "MatMul(x, w)", normal(4, 4) * np.inf, "not finite"),
    ],
)
def test_a_model_with_nothing_to_quantize_is_refused(signature, body, w, cause):
    with pytest.raises(satura.OptionError, match=f"nothing to quantize to int8: .*{cause}"):
        outcome_of(model_of(f"g {signature} {{ y = {body} }}", w=w))


@pytest.mark.parametrize("first", ["int8", "int4"])
def test_a_quantized_model_is_not_quantized_again(first):
    with pytest.raises(satura.OptionError, match="quantized already"):
        outcome_of(outcome_of(perceptron(), first)[0].onnx)


def test_operators_that_only_onnx_runtime_has_survive_a_raised_opset():
    model = model_of(
        """g (float[n, 64] x) => (float[n, 32] y) {
            h = SimplifiedLayerNormalization(x, scale)  p = MatMul(h, w)  y = Softmax(p)
        }""",
        '"": 11',
        scale=normal(64),
        w=normal(64, 32, scale=0.05),
    )
    result, outcome = outcome_of(model, "int4")
    assert outcome["opset_after"] == 21
    assert distance(reference(result.onnx, rows(5)), reference(model, rows(5))) < 0.1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quantize": "int2"}, satura.OptionError, "quantize: .*'int8' or 'int4'"),
        (
            {"quantize": None, "max_quantization_loss": 0.1},
            satura.OptionError,
            "only with quantize",
        ),
        ({"max_quantization_loss": 0}, satura.OptionError, "greater than 0"),
        ({"sample_inputs": [rows(1)] * 20 + [{"z": 1}]}, satura.InputError, "no input 'z'"),
        ({"sample_inputs": {"x": rows(1)["x"] * np.nan}}, satura.InputError, "sample 1 has NaN"),
        ({"sample_inputs": rows(0)}, satura.InputError, "only zeros, or nothing"),
        ({"sample_inputs": {"x": np.zeros((1, 64), "f")}}, satura.InputError, "only zeros"),
    ],
)
def test_bad_options_and_samples(options, error, message):
    with pytest.raises(error, match=message):
        outcome_of(perceptron(), **options)
