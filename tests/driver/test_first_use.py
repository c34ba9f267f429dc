"""What cannot be a size, such as a rank or a list of axes, is compiled when it is first used."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import satura
from satura._api.result import contents_of
from satura._driver.native import NativeCompiler
from support.expansions import normal
from support.results import assert_runs_as, model_of
from support.servers import PATIENCE_SECONDS

AXES = model_of(
    """g (float[n, 24] x, int64[1] axes) => (float[a] y) {
        p = MatMul(x, w)
        [sum] y = ReduceSum <keepdims = 0> (p, axes)
    }""",
    w=normal(24, 40),
)
UNRANKED = model_of("g (float[] x) => (float[] y) { y = Softmax(x) }")


def waiting(result):
    return [entry["node"] for entry in result.report["native"]["first_use"]]


def sum_along(session, axis, rows=3):
    assert_runs_as(session, AXES, x=normal(rows, 24), axes=np.array([axis]))


@pytest.fixture
def builds(monkeypatch):
    """Each graph that is compiled."""
    graphs, build = [], NativeCompiler.build
    monkeypatch.setattr(NativeCompiler, "build", lambda *x: graphs.append(x[1]) or build(*x))
    return graphs


def test_axes_are_listed_and_each_value_is_compiled_once_for_all_sizes(builds):
    result = satura.optimize(AXES, fallback=False, verify=False)
    assert waiting(result) == ["sum"] and not result.report["native"]["standalone"]
    session, axes = result.session(), np.array([0])
    assert_runs_as(session, AXES, x=normal(3, 24), axes=axes)
    axes[0] = 1  # the same array, so a key that held it would be stale
    assert_runs_as(session, AXES, x=normal(3, 24), axes=axes)
    builds.clear()
    for rows in 1, 9, 100:
        sum_along(session, 0, rows)
        sum_along(session, 1, rows)
    assert not builds
    with pytest.raises(satura.InputError, match="'sum'"):
        sum_along(session, 2)


def test_an_unknown_rank_is_listed_and_a_saved_result_compiles_it(tmp_path):
    result = satura.optimize(UNRANKED)
    assert waiting(result) == ["x"]
    result.save(tmp_path)
    session = satura.load(tmp_path).session()
    for shape in (5,), (2, 3, 4), (3, 1, 9):
        assert_runs_as(session, UNRANKED, x=normal(*shape))


def test_what_comes_before_the_wait_is_computed_once():
    model = model_of(
        """g (float[n, 24] x) => (float[a] y) <float zero = {0}, int64[1] one = {1}> {
            [product] p = MatMul(x, w)
            total = ReduceSum <keepdims = 0> (p)
            is_high = Greater(total, zero)
            axis = Cast <to = 7> (is_high)
            axes = Reshape(axis, one)
            y = ReduceMax <keepdims = 0> (p, axes)
        }""",
        w=normal(24, 40),
    )
    result = satura.optimize(model, fallback=False, verify=False)
    for x in normal(5, 24), -normal(5, 24):
        assert_runs_as(result.session(), model, x=x)
        contents_of(result).variants().run({"x": x}, trace=(trace := []))
        counts = [sum("matmul" in call.kernel for call in x.code.calls) for x, _ in trace]
        assert counts == [1, 0]


def test_a_random_value_before_the_wait_is_drawn_once():
    model = model_of(
        """g () => (float[a] y, float[2, 3] draws) <float half = {3}, int64[1] one = {1}> {
            draws = RandomUniform <shape = [2, 3]> ()
            total = ReduceSum <keepdims = 0> (draws)
            is_high = Greater(total, half)
            axis = Cast <to = 7> (is_high)
            axes = Reshape(axis, one)
            y = ReduceMax <keepdims = 0> (draws, axes)
        }"""
    )
    result = satura.optimize(model, fallback=False)
    assert waiting(result)
    session = result.session()
    for y, draws in (session.run(None, {}) for _ in range(30)):
        if abs(draws.sum() - 3) > 1e-4:
            assert y.tolist() == draws.max(axis=int(draws.sum() > 3)).tolist()


def exit_code_of(work):
    """In a forked child."""
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE_SECONDS)
    code = child.exitcode
    child.kill()
    return code


def test_a_child_that_is_forked_after_optimize_can_compile():
    session = satura.optimize(AXES, verify=False).session(threads=2)
    sum_along(session, 0)
    assert exit_code_of(lambda: [sum_along(session, axis) for axis in (0, 1)]) == 0


@pytest.fixture
def held(monkeypatch):
    """A session that has summed along axis 0, while a thread is held in compiling axis 1."""
    session = satura.optimize(AXES, verify=False).session()
    sum_along(session, 0)
    started, released, build = threading.Event(), threading.Event(), NativeCompiler.build

    def held_build(*arguments):
        started.set()
        assert released.wait(PATIENCE_SECONDS)
        return build(*arguments)

    monkeypatch.setattr(NativeCompiler, "build", held_build)
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(sum_along, session, 1)
        assert started.wait(PATIENCE_SECONDS)
        yield session, released
        released.set()
        compiling.result()


def test_known_values_run_while_another_thread_compiles(held):
    session, released = held
    sum_along(session, 0, rows=7)
    released.set()
    sum_along(session, -1)


def test_a_child_that_is_forked_while_another_thread_compiles_can_compile(held):
    session, released = held
    threading.Timer(0.2, released.set).start()  # the fork waits for the compiler
    assert exit_code_of(lambda: [sum_along(session, axis) for axis in (1, -1)]) == 0
