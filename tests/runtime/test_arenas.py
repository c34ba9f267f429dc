"""Memory whose size the shapes decide."""

import numpy as np
import pytest

import satura
from satura.ir.target import host
from support.results import assert_runs_as, model_of


def test_a_run_that_is_out_of_memory_leaves_enough_for_the_next(monkeypatch):
    model = model_of(
        """g (int64[1] size) => (float[?] totals) {
            all = ConstantOfShape<value = float[1] {1}>(size)
            totals = CumSum(all, axis)
        }""",
        axis=np.int64(0),
    )
    result = satura.optimize(model, verify=False)
    monkeypatch.setattr(host, "usable_memory", lambda: 64 << 20)
    session = result.session()
    # The first size gets the program's arena, and leaves no room for the output's.
    for millions in 13, 20:
        with pytest.raises(satura.LimitError, match="memory"):
            session.run(None, {"size": np.int64([millions << 20])})
        assert_runs_as(session, model, size=np.int64([1 << 20]))
