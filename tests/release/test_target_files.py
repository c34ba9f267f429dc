"""Target files of version 1."""

import json

import numpy as np
import onnx
import pytest

import satura
from satura.ir.target.files import resolve_target
from support.results import assert_runs_as


@pytest.mark.parametrize(
    ("name", "expected"),
    [("znver5", True), ("znver4", False), ("avx2", False), ("znver5-without-avx512", False)],
)
def test_spare_adders_follow_from_the_cpu(released, name, expected):
    path = released / "targets" / f"{name}.json"
    written = json.loads(path.read_text())
    assert written["version"] == 1 and "has_spare_adders" not in written
    assert resolve_target(path).has_spare_adders is expected


def test_a_model_compiles_for_an_old_file(released, avx2):
    model = onnx.load(released / "models/lookup.onnx")
    result = satura.optimize(model, target=released / "targets/avx2.json")
    assert_runs_as(result.session(), model, ids=np.array([1, 2, 3]))
