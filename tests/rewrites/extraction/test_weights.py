"""Branches that read the same weights."""

import numpy as np

import satura
from support.expansions import normal
from support.results import assert_runs_as, model_of


def test_a_prompt_branch_and_a_step_branch_keep_one_copy():
    weights = normal(256, 384)
    model = model_of(
        """g (float[n, 256] x, float[1, 256] last, bool is_step) => (float[?, 384] y) {
            y = If(is_step) <
                then_branch = step () => (float[1, 384] a) { a = MatMul(last, w) },
                else_branch = prompt () => (float[n, 384] b) { b = MatMul(x, w) }>
        }""",
        w=weights,
    )
    result = satura.optimize(model)
    assert result.report["native"]["weight_bytes"] < 1.2 * weights.nbytes
    for is_step in True, False:
        feeds = {"x": normal(37, 256), "last": normal(1, 256), "is_step": np.array(is_step)}
        assert_runs_as(result.session(), model, **feeds)
