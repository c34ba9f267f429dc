"""model.ll and model.s, read by LLVM's parser and by an assembler."""

import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest

import satura
from satura.ir.target.features import Architecture
from satura.ir.target.files import resolve_target
from support.programs import require
from support.results import model_of

#: Several kernels, with parallel loops, constants, padding and functions of libm in common.
MODEL = model_of(
    """g (float[n, 3, h, w] x) => (float[n, 3, h, w] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        b = Sin(a)
        c = Conv<pads = [2, 2, 2, 2]>(b, second)
        d = Softmax<axis = 1>(c)
        y = Sin(d)
    }""",
    first=np.random.default_rng(0).standard_normal((8, 3, 3, 3), np.float32),
    second=np.random.default_rng(1).standard_normal((3, 8, 5, 5), np.float32),
)

pytestmark = [
    pytest.mark.parametrize("target", ["x86-64-avx512", "aarch64-neon"], scope="module"),
    pytest.mark.parametrize("shapes", [{}, {"x": (1, 3, 40, 40)}], ids=str, scope="module"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, target, shapes):
    folder = tmp_path_factory.mktemp("listings")
    satura.optimize(MODEL, target=target, shapes=shapes).save(folder)
    return folder


def test_the_llvm_text_is_one_module(folder):
    module = llvm.parse_assembly((folder / "model.ll").read_text())
    module.verify()
    declared = {x.name for x in module.functions if x.is_declaration}
    assert "satura_main" in {x.name for x in module.functions} - declared
    assert {x for x in declared if not x.startswith(("llvm.", "satura_"))} <= {"sin", "sinf"}


def test_the_assembly_is_one_file(folder, target):
    assembler = require(f"{Architecture.of(resolve_target(target).triple)}-linux-gnu-as")
    command = [assembler, folder / "model.s", "-o", folder / "assembled.o"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
