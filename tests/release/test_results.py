"""Results that the release saved."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import satura
from support.expansions import normal
from support.results import assert_runs_as, assert_same, reference
from support.stores import altered

#: The inputs of each run, by the name of the result.
RUNS = {
    "static": [{"x": normal(1, 8, 64, 64)}],
    "lookup": [{"ids": np.array([7, 0, -2])}],
    "dynamic": [{"x": normal(n, 8)} for n in (1, 5)],
    "control-flow": [
        {"x": normal(2, 8), "flag": np.array(flag), "count": np.array(count)}
        for flag, count in ((True, 3), (False, 0))
    ],
    "overridable": [{"x": normal(2, 8)}, {"x": normal(2, 8), "w": normal(8, 8)}],
    "fallback": [{"x": normal(8, 8)}],
}

RUN_WITHOUT_COMPILING = """
import sys, numpy, satura
session = satura.load(sys.argv[1]).session(threads=3)
numpy.savez("outputs.npz", *session.run(None, dict(numpy.load("inputs.npz"))))
assert not {"egglog", "llvmlite", "onnx", "onnxruntime"} & sys.modules.keys()
"""


def original(released, name):
    return onnx.load(released / "models" / f"{name}.onnx")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", RUNS)
def test_a_result_gives_the_original_answers(released, avx2, name):
    session = satura.load(released / "results" / name).session()
    for feeds in RUNS[name]:
        assert_runs_as(session, original(released, name), **feeds)


@pytest.mark.parametrize("name", ["static", "lookup", "control-flow", "overridable"])
def test_the_stored_machine_code_is_what_runs(released, avx2, name):
    folder, feeds = released / "results" / name, RUNS[name][0]
    (folder / "model.onnx").unlink()
    np.savez(released / "inputs.npz", **feeds)
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_COMPILING, folder], cwd=released, check=True)
    with np.load(released / "outputs.npz") as outputs:
        assert_same(list(outputs.values()), reference(original(released, name), feeds))


def test_a_fault_in_stored_code_keeps_its_meaning(released, avx2):
    session = satura.load(released / "results/lookup").session()
    with pytest.raises(satura.InputError, match="out of range"):
        session.run(None, {"ids": np.array([0, 8, 0])})


@pytest.mark.parametrize("file", ["native.bin", "weights.bin"])
def test_damage_is_still_noticed(released, file):
    path = released / "results/static" / file
    path.write_bytes(altered(path.read_bytes(), -1))
    with pytest.raises(satura.LoadError, match=f"{file} is damaged"):
        satura.load(path.parent)


def test_a_session_describes_its_model(released, avx2):
    def described(values):
        return [(x.name, x.type, x.shape) for x in values]

    session = satura.load(released / "results/dynamic").session()
    assert described(session.get_inputs()) == [("x", "tensor(float)", ["n", 8])]
    assert described(session.get_outputs()) == [("y", "tensor(float)", ["n", 8])]
    assert session.get_modelmeta().graph_name == "g"
    session = satura.load(released / "results/overridable").session()
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [8, 8])]


def test_the_report_is_as_it_was_written(released):
    folder = released / "results/fallback"
    report = satura.load(folder).report
    assert report == json.loads((folder / "report.json").read_text())
    assert [entry["op_type"] for entry in report["fallback"]] == ["Imputer"]


def test_a_result_without_native_code_has_its_portable_model(released):
    result, feeds = satura.load(released / "results/portable"), {"x": normal(2, 8)}
    assert_same(reference(result.onnx, feeds), reference(original(released, "portable"), feeds))
    with pytest.raises(satura.UnsupportedError, match="no native code"):
        result.session()


@pytest.mark.parametrize("name", [*RUNS, "portable"])
def test_saving_a_loaded_result_changes_no_byte(released, name):
    folder = released / "results" / name
    names = satura.load(folder).save(released / "copy")
    assert contents(released / "copy") == contents(folder)
    assert set(names) == contents(folder).keys()


def test_a_new_result_replaces_an_old_one(released):
    folder = released / "results/static"
    names = satura.optimize(original(released, "portable"), native=False).save(folder)
    assert set(names) == contents(folder).keys() and "model.so" not in names
