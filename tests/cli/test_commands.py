"""The `satura` command, called in this process."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

from satura import optimize
from satura._cli import main
from satura._cli.arguments import parse_shapes, read_inputs, read_samples
from satura._cli.speed import show_speed
from satura.ir.errors import OptionError
from support.expansions import normal
from support.quantizing import perceptron, rows
from support.results import FALSE_RULE, TRUE_RULE, assert_same, model_of, reference

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "make_model.py")["make_model"]()
SMALL = model_of(
    """g (float[n, 3] x) => (float[n, 3] y) {
        [first] a = Neg(x)
        [second] b = Neg(a)
        [power] e = Exp(b)
        [last] y = Abs(e)
    }"""
)


@pytest.fixture
def satura(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder with small.onnx, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(SMALL, "small.onnx")

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        printed = capsys.readouterr()
        assert exit.value.code == status, printed
        return printed.err + printed.out if status else printed.out

    return run


def test_the_example_is_optimized_run_timed_and_inspected(satura):
    onnx.save(EXAMPLE, "model.onnx")
    printed = satura("optimize model.onnx -o out")
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines()]
    assert ["BatchNormalization", "2", "0"] in table
    assert "Verification: passed, against ONNX Runtime" in printed
    headline = printed.splitlines()[0]
    assert re.fullmatch("Native code is .* than the original in ONNX Runtime", headline)
    assert "image:1,3,64,64" in printed and "redicted" not in printed

    np.save("image.npy", image := normal(1, 3, 64, 64))
    assert "probabilities" in satura("run out --input image.npy -o answers.npz")
    expected = reference(EXAMPLE, {"image": image})
    assert_same([np.load("answers.npz")["probabilities"]], expected)

    printed = satura("bench out --seconds 0")
    assert "Of roofline" in printed and "than the portable model in ONNX Runtime" in printed
    assert "other inputs or outputs" in satura("bench out --original small.onnx", 1)
    timed = json.loads(satura("bench out --seconds 0 --json --threads 1 --original model.onnx"))
    assert (timed["measured"]["baseline"], timed["measured"]["threads"]) == ("original", 1)
    kernels = timed["kernels"]
    calls = json.loads(Path("out/report.json").read_text())["native"]["calls"]
    assert sum(kernel["calls"] for kernel in kernels) == len(calls)
    assert all(kernel["measured"] > 0 < kernel["predicted"] for kernel in kernels)
    assert satura("inspect out --stage loops").strip() == Path("out/loops.txt").read_text().strip()


@pytest.fixture(scope="module")
def measured():
    return optimize(SMALL, native=False, measure=True).report["measured"]


@pytest.mark.parametrize(
    ("verdict", "speedup", "expected"),
    [("faster", 2, "2.00x faster"), ("slower", 0.5, "2.00x SLOWER"), ("same", 1.01, "no faster")],
)
def test_the_headline_says_which_way_it_went(capsys, measured, verdict, speedup, expected):
    show_speed(measured | {"verdict": verdict, "speedup": speedup})
    assert capsys.readouterr().out.startswith(f"The portable model is {expected} (")


def test_measuring_can_be_left_out(satura):
    printed = satura("optimize small.onnx -o out --no-measure --no-native")
    assert printed.startswith("Speed: not measured: measuring is turned off")


def test_a_dynamic_result_runs_at_the_shape_given(satura):
    report = json.loads(satura("optimize small.onnx -o out --json --no-verify"))
    assert report["inputs"][0]["shape"] == ["n", 3]
    assert "float32[4, 3]" in satura("run out --shape x:4,3")
    assert "Whole run" in satura("bench out --shape x:4,3 --seconds 0")
    assert "float32[128, 3]" in satura("run out")
    assert "size n = " in satura("inspect small.onnx --stage loops")
    assert "satura_shapes" in satura("inspect out --stage asm")


def test_fallback_is_said_plainly_and_names_stay_text(satura):
    model = model_of("g (float[3] x) => (string[3] y) { y = Cast <to = 8> (x) }")
    model.graph.node[0].name = "[bold]\x1b[2J"
    onnx.save(model, "text.onnx")
    printed = satura("optimize text.onnx -o out")
    assert "run in ONNX Runtime" in printed and "[bold]\\x1b[2J (Cast)" in printed
    assert "has no native code" in satura("optimize text.onnx -o out --no-fallback", 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--stage graph", "Neg"),
        ("--stage graph --dot", "digraph"),
        ("--stage portable", "f32[n,3]"),
        ("--stage optimized --shape x:2,3", "f32[2,3]"),
        ("--stage loops --shape x:2,3", "power"),
        ("--stage llvm --shape x:2,3", "define"),
        ("--stage asm --shape x:2,3", "ret"),
        ("--stage egraph --node second", "cluster"),
    ],
)
def test_each_stage_is_printed(satura, arguments, expected):
    assert expected in satura(f"inspect small.onnx {arguments}")


def test_rules_are_listed_and_explained(satura):
    Path("mine.egg").write_text(TRUE_RULE)
    (listed,) = json.loads(satura("rules list mine --rules mine.egg --json"))
    assert (listed["name"], listed["enabled"]) == ("my-abs", True)
    assert "used" in satura("rules explain small.onnx --shape x:2,3")
    assert "no match" in satura("rules explain small.onnx --rule transpose-twice")
    assert "my-abs (mine.egg:1)" in satura("rules explain small.onnx --rules mine.egg --node last")


def test_checking_a_false_rule_fails(satura):
    Path("mine.egg").write_text(TRUE_RULE + FALSE_RULE)
    printed = satura("rules check mine.egg", 1)
    assert "my-abs: passed" in printed and "false-shortcut: false" in printed


def test_checking_takes_a_model_and_gives_proofs(satura):
    Path("mine.egg").write_text(TRUE_RULE)
    printed = satura("rules check mine.egg --prove --example small.onnx")
    assert "proved: each element is the same" in printed and "1 proved, 0 unknown" in printed
    Path("mine.egg").write_text("(rewrite (Unary (Cos) (Unary (Neg) x)) (Unary (Cos) x))")
    assert "0 proved, 1 unknown" in satura("rules check mine.egg --prove", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("optimize missing.onnx -o out", "cannot read 'missing.onnx'"),
        ("optimize notes.txt -o out", "not an ONNX model"),
        ("optimize small.onnx -o notes.txt", "is a file"),
        ("optimize small.onnx -o notes.txt/out --no-native", "cannot save"),
        ("optimize small.onnx -o out --shape x", "NAME:1,3,224,224"),
        ("optimize small.onnx -o out --shape q:1,3", "'q'"),
        ("optimize small.onnx -o out --rules notes.txt", "notes.txt:1"),
        ("optimize small.onnx -o out --input notes.txt", "not a .npy or .npz"),
        ("optimize small.onnx -o out --tolerance -1", "tolerance"),
        ("run small.onnx", "is not a folder"),
        ("bench nowhere", "does not exist"),
        ("inspect small.onnx --stage egraph --node nothing", "'nothing'"),
        ("rules check missing.egg", "missing.egg"),
        ("rules list nonsense", "nonsense"),
    ],
)
def test_bad_input_gets_a_message(satura, line, message):
    Path("notes.txt").write_text("hello")
    printed = satura(line, 1)
    assert message in printed and "error: " in printed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x:1,3,224,224", {"x": (1, 3, 224, 224)}),
        ("input:0:1,128", {"input:0": (1, 128)}),
        ("x=[1, 3]", {"x": (1, 3)}),
        ("x:1x3x224", {"x": (1, 3, 224)}),
        ("scalar:", {"scalar": ()}),
        ("x:1,-1", None),
        ("x:1.5", None),
        ("x:1,,2", None),
        ("x:" + "1" * 200 + "?", None),
    ],
)
def test_shapes_are_read_as_people_write_them(text, expected):
    if expected is None:
        with pytest.raises(OptionError):
            parse_shapes([text])
    else:
        assert parse_shapes([text]) == expected


def test_quantizing_with_several_samples(satura):
    onnx.save(perceptron(11), "m.onnx")
    Path("more").mkdir()
    for seed, name in enumerate(["a", "more/b", "more/c"]):
        np.savez(name, **rows(9, seed))
    printed = satura("optimize m.onnx -o out --no-native --quantize int8 -i a.npz -i more")
    assert "2 of 2 layers in static int8, calibrated on 3 samples, opset raised from 11" in printed
    assert "Loss against the float model: 0.0" in printed and "on 3 sample inputs" in printed
    assert "passed, against the quantized model" in printed

    printed = satura("optimize m.onnx -o out --quantize int4 --max-quantization-loss 1e-5")
    assert "0 of 2 layers in int4 weights" in printed and "generated input" in printed
    assert "Float, since the loss would be over the limit: " in printed
    assert "has no .npz file" in satura("optimize m.onnx -o other -i out", status=1)


@pytest.mark.parametrize(
    "read, line, expected, repeated",
    [
        (read_samples, "a=1 b=2 a=3 b=4", [{"a": 1, "b": 2}, {"a": 3, "b": 4}], ""),
        (read_samples, "a=1 a=3 b=2 b=4", [{"a": 1, "b": 2}, {"a": 3, "b": 4}], ""),
        (read_samples, "a=1 b=2 a=3", [{"a": 3, "b": 2}], "'a'"),
        (read_inputs, "a=1 b=2 a=3 b=4", {"a": 3, "b": 4}, "'a', 'b'"),
        (read_inputs, "a=1 b=2", {"a": 1, "b": 2}, ""),
    ],
)
def test_no_input_is_dropped_in_silence(
    read, line, expected, repeated, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for value in range(1, 5):
        np.save(f"{value}.npy", value)
    assert read([f"{text}.npy" for text in line.split()]) == expected
    warning = f"warning: --input repeats {repeated}; the last of each is used\n"
    assert capsys.readouterr().err == (warning if repeated else "")
