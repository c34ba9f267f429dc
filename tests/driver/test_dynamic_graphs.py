"""Seeded random graphs, compiled once, give ONNX Runtime's answers at many sizes.

Set SATURA_TEST_SEEDS to a larger number for a longer search.
"""

import os

import onnx
import pytest

import satura
from satura._api.result import contents_of
from satura.ir.interpreter import interpret
from satura.ir.loops.interpreter import interpret_program
from support.dynamic import REFUSALS, imported
from support.dynamic_graphs import feeds_at_many_sizes, random_dynamic_model
from support.guards import guarded_run
from support.native import TARGETS, runnable
from support.results import assert_same, oracle

SEEDS = range(int(os.environ.get("SATURA_TEST_SEEDS", 12)))
#: Its model has an axis with symbols that is empty at every size.
ALWAYS_EMPTY = 46
TOLERANCE = 1e-3


def agree(found, expected):
    try:
        assert_same(found, expected, TOLERANCE)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("seed", sorted({*SEEDS, ALWAYS_EMPTY}))
def test_both_forms_match_the_oracle_at_every_size(seed):
    """Where ONNX Runtime departs from the standard on an empty tensor, the interpreter decides."""
    model, target = random_dynamic_model(seed), TARGETS[seed % 3 == 2]
    runnable(target)
    # Verification is off, since it would leave a false rule out and so hide it.
    math = "strict" if seed % 4 == 1 else "relaxed"
    result = satura.optimize(model, math=math, target=target, fallback=False, verify=False)
    onnx.checker.check_model(result.onnx, full_check=True)
    original, portable, graph = oracle(model), oracle(result.onnx), imported(model)
    program = contents_of(result).segments().whole
    executable, agreements = program.executable(threads=1 + seed % 2), []
    for feeds in feeds_at_many_sizes(model, seed):
        inputs = [feeds[name] for name in program.inputs]
        try:
            expected = original.run(None, feeds)
        except REFUSALS:
            expected = None
        try:
            meant = interpret(graph, inputs)
        except satura.InputError as error:
            agreements.append(expected is None)
            if "out of range" not in str(error):  # an empty result reads no index
                with pytest.raises(satura.InputError, match=r"input '\w+' has shape"):
                    guarded_run(executable, inputs)
            continue
        agreements.append(expected is not None and agree(meant, expected))
        assert_same(
            guarded_run(executable, inputs), expected if agreements[-1] else meant, TOLERANCE
        )
        if agreements[-1]:
            assert_same(portable.run(None, feeds), expected, TOLERANCE)
    assert sum(agreements) > len(agreements) / 2


@pytest.mark.parametrize("seed", SEEDS[4::4])
def test_no_access_leaves_its_tensor_inside_an_arena(seed):
    model = random_dynamic_model(seed, steps=4)
    result = satura.optimize(model, fallback=False, verify=False)
    (build,) = contents_of(result)._job.native.builds
    compared = 0
    for feeds in feeds_at_many_sizes(model, seed):
        inputs = list(feeds.values())
        try:
            expected = build.compiled.run(inputs, threads=1)
        except satura.InputError:
            continue
        if sum(x.size for x in (*inputs, *expected)) < 500:  # the interpreter is slow
            assert_same(interpret_program(build.program, inputs), expected, TOLERANCE)
            compared += 1
    assert compared
