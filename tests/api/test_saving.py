"""Saved results."""

import json
import os
import pickle
import subprocess
import sys
import zipfile

import onnx
import pytest

import satura
from support.expansions import normal
from support.results import assert_runs_as, assert_same, model_of, reference
from support.stores import altered

MODEL = model_of(
    """g (float[batch, 24] x) => (float[batch, 40] y) {
        p = MatMul(x, w)
        q = Mul(p, scale)
        y = Relu(q)
    }""",
    w=normal(24, 40),
    scale=normal(40),
)
SHAPES = {"x": (5, 24)}


@pytest.fixture(scope="module")
def static():
    return satura.optimize(MODEL, shapes=SHAPES)


@pytest.fixture(scope="module")
def dynamic():
    return satura.optimize(MODEL, external_data=True, verify=False)


def test_a_loaded_result_is_the_saved_one(static, tmp_path):
    names = static.save(tmp_path / "new" / "first")
    assert sorted(names) == sorted(os.listdir(tmp_path / "new" / "first"))
    assert {"model.onnx", "report.json", "model.so", "model.h", "loops.txt", "model.s"} < set(names)
    assert satura.load(tmp_path / "new" / "first").save(tmp_path / "second") == names
    loaded = satura.load(tmp_path / "second")
    assert loaded.report == static.report and loaded.onnx == static.onnx
    assert loaded.session().get_inputs() == static.session().get_inputs()
    assert_runs_as(loaded.session(), MODEL, x=normal(5, 24))


def test_running_a_saved_static_model_imports_no_compiler(static, tmp_path):
    static.save(tmp_path)
    script = (
        "import sys, numpy, satura\n"
        "satura.load(sys.argv[1]).session().run(None, {'x': numpy.ones((5, 24), 'f')})\n"
        "print({'onnx', 'onnxruntime', 'egglog', 'llvmlite', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


WITHOUT_A_COMPILER = """
import pickle, sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))  # importing these now fails
import satura
session = satura.load(sys.argv[1]).session()
pickle.dump([session.run(None, x) for x in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


def assert_runs_without(packages, folder, model):
    feeds = [{"x": normal(rows, 24)} for rows in (5, 0, 1, 2, 3, 8, 37, 1000, 5)]
    command = [sys.executable, "-c", WITHOUT_A_COMPILER, folder, *packages]
    answers = pickle.loads(subprocess.check_output(command, input=pickle.dumps(feeds)))
    for feed, outputs in zip(feeds, answers, strict=True):
        assert_same(outputs, reference(model, feed))


def test_a_saved_dynamic_model_runs_every_shape_with_numpy_alone(dynamic, tmp_path):
    assert "model.onnx.data" in dynamic.save(tmp_path)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert_runs_without(["egglog", "llvmlite", "onnx", "onnxruntime"], tmp_path, MODEL)


def test_saved_segments_run_every_shape_with_no_compiler(tmp_path):
    model = model_of(
        """g (float[batch, 24] x) => (float[batch, 24] y) {
            whole = Floor(x)
            text = Cast <to = 8> (whole)
            back = Cast <to = 1> (text)
            y = Add(back, x)
        }"""
    )
    result = satura.optimize(model)
    assert result.report["fallback"] and not result.report["native"]["first_use"]
    result.save(tmp_path)
    assert_runs_without(["egglog", "llvmlite"], tmp_path, model)


def test_the_same_input_gives_the_same_bytes_in_any_process(static, tmp_path):
    onnx.save(MODEL, tmp_path / "in.onnx")
    script = f"import satura; satura.optimize('in.onnx', {SHAPES}, verify=False).save('there')"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    for name in set(static.save(tmp_path / "here")) - {"report.json", "report.html"}:  # timings
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()


def test_saving_replaces_an_earlier_result_and_nothing_else(static, dynamic, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    static.save(tmp_path)
    names = dynamic.save(tmp_path)
    assert sorted(os.listdir(tmp_path)) == sorted([*names, "notes.txt"])


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data"])
def test_a_users_own_file_is_never_overwritten(dynamic, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(satura.OptionError, match="choose another folder"):
        dynamic.save(tmp_path)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "mine"


def flip_a_bit(path):
    path.write_bytes(altered(path.read_bytes()))


def edit_manifest(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("satura.json", os.remove, "has no satura.json"),
        ("satura.json", lambda path: path.write_text("[1"), "damaged"),
        ("satura.json", edit_manifest(version=99), "format version 99"),
        ("satura.json", edit_manifest(interface=3), "damaged"),
        ("report.json", os.remove, "cannot read"),
        ("model.onnx.data", flip_a_bit, "checksum"),
        ("model.onnx", os.remove, "cannot read"),
    ],
)
def test_damage_is_a_load_error(dynamic, tmp_path, name, damage, message):
    dynamic.save(tmp_path)
    damage(tmp_path / name)
    with pytest.raises(satura.LoadError, match=message):
        satura.load(tmp_path).onnx  # noqa: B018


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_zip_file_is_a_load_error_however_it_was_compressed(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "result.zip", "w", method) as archive:
        archive.writestr("satura.json", str(list(range(1000))))
    content = path.read_bytes()
    path.write_bytes(content[:60] + b"\xff" * 30 + content[90:])
    with pytest.raises(satura.LoadError, match=r"result\.zip is damaged"):
        satura.load(path)
