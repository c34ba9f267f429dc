"""Tuning picks among equal kernels, and remembers what it measured."""

import json
from collections import Counter

import numpy as np
import pytest

from satura._driver import tuning
from satura.ir import ops
from satura.ir.errors import OptionError
from satura.ir.estimates import NO_ESTIMATE
from satura.ir.target.files import resolve_target
from satura.ir.target.presets import PRESETS
from satura.lowering import lower
from satura.runtime import why_not_runnable
from support.kernels import draw, weights
from support.native import run_program
from support.rewriting import graph_of, tensor

HOST = resolve_target("host")
GRAPH = graph_of(
    ops.PanelMatMul(96)(tensor("a", 60, 80), ops.Panels(HOST.vector_bytes // 2)(weights(80, 96)))
)
(NAME,) = (kernel.name for kernel in lower(GRAPH, HOST).kernels())


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_every_schedule_gives_the_same_bits():
    feeds = [draw(GRAPH.inputs[0].type, np.random.default_rng(0))]
    programs = [lower(GRAPH, HOST, choices={NAME: rank}) for rank in range(4)]
    assert len({program.kernels()[0].name for program in programs}) == 4
    results = [
        run_program(program, feeds)[0]
        for program in (*programs, tuning.tuned(GRAPH, HOST, NO_ESTIMATE))
    ]
    assert all(np.array_equal(result, results[0]) for result in results)
    assert NAME in json.loads(tuning.cache_file(HOST).read_text())["winners"]


@pytest.mark.parametrize("damage", ["", "[1]", '{"version": 1, "winners": 3}'])
def test_the_fastest_wins_and_is_not_timed_again(damage, monkeypatch):
    tuning.cache_file(HOST).parent.mkdir()
    tuning.cache_file(HOST).write_text(damage)
    timings = [[Counter({NAME: time}) for time in (100, 99, 80, 120)]]
    monkeypatch.setattr(tuning, "_time", lambda *_: timings.pop())
    for _ in range(2):
        assert (
            tuning.tuned(GRAPH, HOST, NO_ESTIMATE).kernels()
            == lower(GRAPH, HOST, choices={NAME: 2}).kernels()
        )


def test_another_machines_code_cannot_be_tuned():
    foreign = next(target for target in PRESETS.values() if why_not_runnable(target))
    with pytest.raises(OptionError, match="tuning has to run the code"):
        tuning.tuned(GRAPH, foreign, NO_ESTIMATE)
