"""Seeded random graphs give ONNX Runtime's answers, as portable ONNX and as native code.

Set SATURA_TEST_SEEDS to a larger number for a longer search.
"""

import os

import numpy as np
import onnx
import pytest

import satura
from support.random_graphs import random_model
from support.results import assert_same, reference

SEEDS = range(int(os.environ.get("SATURA_TEST_SEEDS", 24)))


@pytest.mark.parametrize("seed", SEEDS)
def test_both_forms_match_the_oracle(seed, tmp_path):
    dynamic = seed % 3 == 0
    model, feeds = random_model(seed, dynamic)
    expected = reference(model, feeds)
    # Verification is off, since it would leave a false rule out and so hide it.
    math = "strict" if seed % 4 == 1 else "relaxed"
    result = satura.optimize(model, math=math, fallback=False, verify=False)
    onnx.checker.check_model(result.onnx, full_check=True)
    assert_same(reference(result.onnx, feeds), expected, 1e-3)
    session = result.session(threads=1 + seed % 2)
    assert_same(session.run(None, feeds), expected, 1e-3)
    assert all(call["origins"] for call in result.report["native"]["calls"] if call["flops"])
    if seed % 6 == 1:  # the readable artifacts must cope with any graph too
        assert "details.json" in result.save(tmp_path)
    for batch in (1, 7) if dynamic else ():
        resized = {name: np.resize(x, (batch, *x.shape[1:])) for name, x in feeds.items()}
        assert_same(session.run(None, resized), reference(model, resized), 1e-3)
