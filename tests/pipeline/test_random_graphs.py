"""Seeded random graphs give ONNX Runtime's answers, as portable ONNX and as native code.

Set SATURA_TEST_SEEDS to a larger number for a longer search.
"""

import os

import onnx
import pytest

import satura
from support.random_graphs import random_model
from support.results import assert_same, reference

SEEDS = range(int(os.environ.get("SATURA_TEST_SEEDS", 24)))


@pytest.mark.parametrize("seed", SEEDS)
def test_both_forms_match_the_oracle(seed):
    model, feeds = random_model(seed, dynamic_batch=seed % 3 == 0)
    expected = reference(model, feeds)
    # Verification is off, since it would leave a false rule out and so hide it.
    math = "strict" if seed % 4 == 1 else "relaxed"
    result = satura.optimize(model, math=math, fallback=False, verify=False)
    onnx.checker.check_model(result.onnx, full_check=True)
    assert_same(reference(result.onnx, feeds), expected, 1e-3)
    assert_same(result.session(threads=1 + seed % 2).run(None, feeds), expected, 1e-3)
