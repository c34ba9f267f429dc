"""Sessions: ONNX Runtime's interface, wrong inputs, new shapes and overridden initializers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import satura
from support.expansions import normal
from support.results import assert_runs_as, assert_same, model_of, reference

STATIC = model_of(
    "g (float[2, 3] x, int64[2] i) => (float[2, 3] y, float[2, 3] z) "
    "{ y = Relu(x)  z = Gather(x, i) }"
)
DYNAMIC = model_of(
    "g (float[batch, 24] x) => (float[batch, 40] y) { p = MatMul(x, w)  y = Relu(p) }",
    w=normal(24, 40),
)
FEEDS = {"x": normal(2, 3), "i": np.array([1, 0])}


@pytest.fixture(scope="module")
def session():
    return satura.optimize(STATIC).session(threads=1)


def test_it_describes_the_model_as_onnx_runtime_does(session):
    described = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    assert described[:2] == [("x", "tensor(float)", [2, 3]), ("i", "tensor(int64)", [2])]
    assert [name for name, _, _ in described[2:]] == ["y", "z"]
    assert session.get_overridable_initializers() == []
    assert session.get_modelmeta().graph_name == "g"


def test_outputs_come_in_the_order_asked_for(session):
    y, z = reference(STATIC, FEEDS)
    assert_same(session.run(["z", "y"], dict(reversed(FEEDS.items()))), [z, y])


@pytest.mark.parametrize(
    "x",
    [
        FEEDS["x"].T.copy().T,
        np.repeat(FEEDS["x"], 2, axis=1)[:, ::2],
        FEEDS["x"][::-1].copy()[::-1],
        FEEDS["x"].astype(">f4"),
        np.frombuffer(b"\0" + FEEDS["x"].tobytes(), np.float32, offset=1).reshape(2, 3),
        FEEDS["x"].tolist(),
    ],
    ids=["column-major", "strided", "reversed", "big-endian", "unaligned", "list"],
)
def test_any_memory_layout_is_accepted(session, x):
    assert_same(session.run(None, {**FEEDS, "x": x}), reference(STATIC, FEEDS))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": FEEDS["x"]}, "'i' is missing"),
        ({**FEEDS, "j": 1}, "no input 'j'.*'x'"),
        ({**FEEDS, "x": np.zeros((2, 3))}, "'x' must be float32, not float64"),
        ({**FEEDS, "x": normal(3, 2)}, r"'x' has shape \[3, 2\].*\[2,3\]"),
        ({**FEEDS, "x": None}, "'x' must be float32"),
        ({**FEEDS, "x": [[1, 2], [3]]}, "'x' is not a tensor"),
        ({**FEEDS, "i": [0.5, 1]}, "'i' must be int64"),
        ({**FEEDS, "i": np.array([0, 2])}, "out of range"),
        ([FEEDS["x"]], "must be a dict"),
    ],
)
def test_wrong_inputs_are_named(session, feeds, message):
    with pytest.raises(satura.InputError, match=message):
        session.run(None, feeds)


def test_a_wrong_output_or_thread_count_is_named(session):
    with pytest.raises(satura.InputError, match="no output 'q'"):
        session.run(["q"], FEEDS)
    with pytest.raises(satura.OptionError, match="threads"):
        satura.optimize(DYNAMIC, verify=False).session(threads=0)


def test_any_shape_runs_from_many_threads():
    session = satura.optimize(DYNAMIC, verify=False).session()
    assert session.get_inputs()[0].shape == ["batch", 24]
    with ThreadPoolExecutor(4) as pool:
        batches = [normal(rows, 24, seed=seed) for seed in range(4) for rows in (0, 1, 5)]
        list(pool.map(lambda x: assert_runs_as(session, DYNAMIC, x=x), batches))


def test_a_fixed_shape_is_the_only_one():
    session = satura.optimize(DYNAMIC, shapes={"x": (5, 24)}, verify=False).session()
    assert session.get_outputs()[0].shape == [5, 40]
    with pytest.raises(satura.InputError, match="shape"):
        session.run(None, {"x": normal(4, 24)})


def test_an_initializer_can_be_overridden(tmp_path):
    model = model_of(
        "g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", w=np.ones(3, np.float32)
    )
    result = satura.optimize(model)
    result.save(tmp_path)
    for session in result.session(), satura.load(tmp_path).session():
        assert [x.name for x in session.get_overridable_initializers()] == ["w"]
        assert_runs_as(session, model, x=normal(3), w=normal(3, seed=1))
        assert_runs_as(session, model, x=normal(3))


def test_outputs_are_never_the_callers_arrays():
    model = model_of("g (float[n] x) => (float[n] x) { }")
    x = normal(3)
    (y,) = satura.optimize(model).session().run(None, {"x": x})
    assert np.array_equal(x, y) and not np.shares_memory(x, y)
