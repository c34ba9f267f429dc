"""`satura.optimize`: its options, its stages and its report."""

import gc
import json
import os

import onnx
import pytest

import satura
from satura._api.options import RemoteOptions
from satura._driver.progress import Stage
from support.expansions import normal
from support.results import model_of

MODEL = model_of("g (float[n, 3] x) => (float[n, 3] y) { a = Neg(x)  b = Neg(a)  y = Relu(b) }")


def conv_then(nodes, outputs):
    return model_of(
        f"g (float[1, 16, 8, 8] x) => ({outputs}) {{ [conv] c = Conv(x, w)  {nodes} }}",
        w=normal(16, 16, 3, 3),
    )


def test_a_model_is_a_path_bytes_or_a_proto_and_is_never_modified(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    before = MODEL.SerializeToString()
    sources = MODEL, before, tmp_path / "model.onnx", str(tmp_path / "model.onnx")
    results = [satura.optimize(source, native=False) for source in sources]
    assert all(result.report["verification"]["passed"] for result in results)
    assert len({result.onnx.SerializeToString() for result in results}) == 1
    assert MODEL.SerializeToString() == before


def test_the_report_is_plain_data_about_each_stage(tmp_path):
    seen = []
    report = satura.optimize(MODEL, {"x": (2, 3)}, progress=seen.append, dump=tmp_path).report
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert set(seen) == set(Stage) - {Stage.QUANTIZE, Stage.MEASURE}
    assert set(seen) == {*report["seconds"], "report"}
    assert report["before"]["operators"] == {"Neg": 2, "Relu": 1}
    assert report["after"]["operators"] == {"Relu": 1}
    assert report["after"]["cost"] < report["before"]["cost"]
    assert report["egraph"]["native"]["stopped"] == "saturated"
    assert any(rule["used"] and rule["matches"] for rule in report["rules"].values())
    assert "Relu" in (tmp_path / "02-import.txt").read_text()
    assert sorted(os.listdir(tmp_path))[-1].endswith("lower.txt")


def test_a_session_does_not_report_progress():
    seen = []
    unranked = model_of("g (float[] x) => (float[] y) { y = Relu(x) }")
    session = satura.optimize(unranked, verify=False, progress=seen.append).session()
    session.run(None, {"x": normal(1, 3)})
    assert seen[-1] == "report"


def test_only_the_portable_model_can_be_asked_for():
    result = satura.optimize(MODEL, native=False)
    assert result.report["native"] is result.report["verification"]["native"] is None
    with pytest.raises(satura.UnsupportedError, match="no native code"):
        result.session()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"math": "sloppy"}, "math: .*'strict'"),
        ({"shapes": {"x": (-1, 3)}}, "shapes.x.0"),
        ({"shapes": {"z": (1, 3)}}, "'z'"),
        ({"shapes": {"x": (1, 4)}}, "does not fit"),
        ({"sample_shapes": {"x": (1, 4)}}, "does not fit"),
        ({"sample_inputs": 3}, "sample_inputs"),
        ({"target": "pdp11"}, "pdp11"),
        ({"disable": ["no-such-rule"]}, "no-such-rule"),
        ({"tolerance": float("nan")}, "tolerance"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(satura.OptionError, match=message):
        satura.optimize(MODEL, **options)


def test_shapes_beyond_memory_are_refused_before_anything_is_allocated():
    found = satura.optimize(MODEL, {"x": (10**13, 3)}, native=False).report["verification"]
    assert found["passed"] is None and "do not fit in memory" in found["reason"]
    with pytest.raises(satura.LimitError, match="input 'x'"):
        satura.optimize(MODEL, {"x": (2**62, 3)})


@pytest.mark.parametrize("values", [{"target": "../t.json"}, {"rules": ["a.egg"]}, {"dump": "x"}])
def test_remote_options_cannot_name_a_path(values):
    with pytest.raises(satura.OptionError):
        RemoteOptions.parse(values)


def test_the_report_says_what_became_of_conv_cast_relu():
    model = conv_then("[cast] d = Cast <to = 11> (c)  [relu] y = Relu(d)", "double[1, 16, 6, 6] y")
    report = satura.optimize(model, verify=False).report
    accounts = report["fused"] + [item for item in report["missed"] if item["kind"] == "fusion"]
    assert sum({"conv", "cast", "relu"} <= set(item["nodes"]) for item in accounts) == 1

    report = satura.optimize(model, verify=False, disable=["fuse-cast", "layout"]).report
    assert any("a Cast to f64 lies between" in item["message"] for item in report["missed"])


def test_the_report_says_why_a_conv_with_two_consumers_is_stored():
    model = conv_then(
        "[relu] y = Relu(c)  [tanh] z = Tanh(c)", "float[1, 16, 6, 6] y, float[1, 16, 6, 6] z"
    )
    missed = satura.optimize(model, verify=False).report["missed"]
    assert any(
        "second consumer" in item["message"] and {"conv", "tanh"} <= set(item["nodes"])
        for item in missed
    )


def test_the_report_lists_passes_that_only_move_data_and_spent_budgets():
    model = model_of(
        """g (float[4, 5] x, float[1, 5] row) => (float[5, 4] y, float[4, 5] z)
            <int64[2] shape = {4, 5}> {
            [turn] y = Transpose(x)
            [spread] z = Expand(row, shape)
        }"""
    )
    missed = satura.optimize(model, verify=False).report["missed"]
    assert [(x["kind"], x["nodes"]) for x in missed] == [
        ("layout", ["turn"]),
        ("broadcast", ["spread"]),
    ]
    missed = satura.optimize(MODEL, native=False, max_iterations=1).report["missed"]
    assert [x["kind"] for x in missed] == ["budget", "budget"]
    assert "max_iterations" in missed[0]["message"] and "still growing" in missed[1]["message"]


def test_limits_as_a_dict_are_refused_by_name():
    with pytest.raises(satura.OptionError, match=r"limits must be a satura\.onnx_io\.Limits"):
        satura.optimize(b"", limits={"nodes": 5})


def test_the_cycle_collector_is_on_again_afterwards():
    satura.optimize(MODEL, native=False)
    with pytest.raises(satura.ModelError):
        satura.optimize(b"no model")
    assert gc.isenabled()
