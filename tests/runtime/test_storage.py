"""Saving compiled code, and loading it whole or damaged."""

import subprocess
import sys

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.errors import LoadError
from satura.lowering import lower
from satura.runtime import Executable, load_native, save_native
from support.kernels import weights
from support.loop_programs import TABLE, lookup_ids, lookup_program
from support.native import build, runnable
from support.rewriting import graph_of, tensor

FILES = ["native.json", "native.bin", "weights.bin"]


@pytest.fixture
def saved(tmp_path):
    executable = build(lookup_program(input_name='naïve "name"\n'))
    assert save_native(tmp_path, executable.code, executable.weights) == FILES
    return executable.code


def test_loaded_code_is_the_same_and_outlives_its_files(tmp_path, saved):
    code, weights = load_native(tmp_path)
    assert code == saved
    save_native(tmp_path, code, [np.zeros_like(weight) for weight in weights])
    for name in FILES:
        (tmp_path / name).unlink()
    (y,) = Executable(code, weights).run([lookup_ids()])
    np.testing.assert_allclose(y, np.tanh(TABLE[lookup_ids()]), rtol=1e-6)


def test_loading_imports_no_compiler(tmp_path, saved):
    script = """if True:
        import sys, numpy
        from satura.runtime import Executable, load_native
        Executable(*load_native(sys.argv[1])).run([numpy.zeros(37, "int64")])
        slow = {"llvmlite", "egglog", "onnx", "ml_dtypes", "satura.ir.graph", "satura.ir.loops"}
        print(*sorted(slow & sys.modules.keys()))
    """
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"\n"


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "flipped"])
def test_a_damaged_file_is_named(tmp_path, saved, name, damage):
    data = bytearray((tmp_path / name).read_bytes())
    (tmp_path / name).unlink()
    data[len(data) // 2] ^= damage == "flipped"
    if damage != "missing":
        (tmp_path / name).write_bytes({"empty": b"", "cut": data[:-9], "flipped": data}[damage])
    with pytest.raises(LoadError, match=name):
        load_native(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "format version 3"),
        ('"arena_bytes": 3024', '"arena_bytes": 24', "checksum"),
    ],
)
def test_an_edited_manifest_is_refused(tmp_path, saved, old, new, message):
    manifest = tmp_path / "native.json"
    manifest.write_text(manifest.read_text().replace(old, new, 1))
    with pytest.raises(LoadError, match=message):
        load_native(tmp_path)


def test_dynamic_code_keeps_its_formulas_and_requirements(tmp_path):
    x = tensor("x", "n", "k")
    program = lower(graph_of(ops.MatMul()(x, weights(8, 3))), runnable("host"))
    saved = build(program)
    save_native(tmp_path, saved.code, saved.weights)
    code, _ = load_native(tmp_path)
    assert code.calls == saved.code.calls and code.calls[0].work.formulas
    assert code.requirements == saved.code.requirements != ()
