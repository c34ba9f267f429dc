"""The main.c of a saved result, built by the command that it shows."""

import re
import subprocess

import numpy as np
import pytest

import satura
from support.c_programs import STRICT
from support.pages import MARKUP, marked_up_model, weights
from support.programs import require
from support.results import model_of, reference


def built(folder, model, **options):
    """What the command prints."""
    satura.optimize(model, verify=False, **options).save(folder)
    subprocess.run([require("gcc"), *STRICT, "-fsyntax-only", "main.c"], cwd=folder, check=True)
    (command,) = re.findall(r"^ \* +(cc .*)$", (folder / "main.c").read_text(), re.MULTILINE)
    return subprocess.check_output(command, shell=True, cwd=folder, text=True)


def run(folder, *files):
    return subprocess.run(["./main", *files], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("batch", ["3", "batch"])
def test_it_runs_fixed_and_dynamic_models(tmp_path, batch):
    model, x = marked_up_model(batch), weights(3, 3, 8, 6) + 5
    printed = built(tmp_path, model, sample_shapes={MARKUP + "x": x.shape})
    assert printed.splitlines() == [
        f"{MARKUP}y [3, 4, 8, 6]:{' 0' * 8} ...",
        f"{MARKUP}z [6, 8, 4, 3]:{' 0' * 8} ...",
    ]

    x.tofile(tmp_path / "x.bin")
    lines = run(tmp_path, "x.bin").stdout.splitlines()
    for line, expected in zip(lines, reference(model, {MARKUP + "x": x}), strict=True):
        values = np.float32(line.rpartition(":")[2].split()[:-1])
        np.testing.assert_allclose(values, expected.flat[:8], rtol=1e-4, atol=1e-4)

    for files, message in [
        (["model.h"], "takes 1728 bytes"),
        (["none"], "none: No such file"),
        (["x.bin", "x.bin"], "one for each of the 1 inputs"),
    ]:
        done = run(tmp_path, *files)
        assert done.returncode == 1 and message in done.stderr


def test_scalars_other_types_and_sizes_that_data_decides(tmp_path):
    model = model_of(
        """g (int64 k, bool[n] on) => (int64 next, int64[1, m] where, float16 half) {
            next = Sub (k, one)
            where = NonZero (on)
            half = Cast <to = 10> (next)
        }""",
        one=np.int64(1),
    )
    assert built(tmp_path, model).splitlines() == [
        "next []: -1",
        "where [1, 0]:",
        "half []: 0xbc00",
    ]


def test_a_model_with_no_input(tmp_path):
    model = model_of("g () => (float[2] y) { y = Neg (w) }", w=np.float32([1, 2]))
    assert built(tmp_path, model) == "y [2]: -1 -2\n"
