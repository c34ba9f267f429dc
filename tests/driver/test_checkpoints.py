"""The search for native code goes on from the import and the algebra of the portable model's."""

import pytest

import satura
from satura.onnx_io import import_graph, load_model
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.rewrites.engine.saturation import Saturation
from support.expansions import normal
from support.results import assert_runs_as, model_of

LAYERS = model_of(
    """g (float[n, 8] x) => (float[n, 4] y, float[n, 4] z) <int64[2] parts = {4, 4}> {
        a = MatMul(x, w)  b = Mul(a, scale)  c = LeakyRelu(b)  d = LogSoftmax(c)
        y, z = Split <axis = 1> (d, parts)
    }""",
    w=normal(8, 8),
    scale=normal(8),
)
JOINED = model_of(
    """g (float[1, 2, 3, 3] a, float[1, 2, 3, 3] b) => (float[1, 4, 3, 3] y) {
        joined = Concat <axis = 1> (a, b)  y = Relu(joined)
    }"""
)


@pytest.fixture
def phases(monkeypatch):
    names, run = [], Saturation.run
    monkeypatch.setattr(
        Saturation,
        "run",
        lambda self, name, *a, **k: names.append(name) or run(self, name, *a, **k),
    )
    return names


def test_algebra_runs_once_and_gives_the_same_code(phases, monkeypatch):
    shared = satura.optimize(LAYERS, fallback=False)
    assert phases.count("algebra") == 1
    assert_runs_as(shared.session(), LAYERS, x=normal(5, 8))

    monkeypatch.setattr(Checkpoint, "for_graph", lambda self, graph: None)
    apart = satura.optimize(LAYERS, fallback=False)
    assert phases.count("algebra") == 3
    assert shared.report["native"]["calls"] == apart.report["native"]["calls"]
    assert shared.report["rules"]["scale-after-matmul"]["used"]


def test_native_code_gets_nothing_from_rules_for_portable_models(phases):
    assert satura.optimize(JOINED).report["rules"]["unary-of-concat"]["matches"]
    assert phases.count("algebra") == 2


def test_a_model_is_imported_once(monkeypatch):
    monkeypatch.setattr("satura._driver.native.import_graph", None)
    assert_runs_as(satura.optimize(LAYERS, fallback=False).session(), LAYERS, x=normal(5, 8))


@pytest.mark.parametrize(
    ("given", "nodes", "shape"),
    [
        ("2, 8", "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", (2, 8)),
        ("n, 8", "y = ReduceMean(x)", (0, 8)),
        ("1, c, 4", "y = Conv(x, w)", (1, 3, 4)),
    ],
)
def test_a_graph_that_only_suits_a_portable_model_is_imported_again(given, nodes, shape):
    model = model_of(f"g (float[{given}] x) => (y) {{ {nodes} }}", w=normal(2, 3, 1))
    assert import_graph(load_model(model), for_export=True).is_for_export
    assert_runs_as(satura.optimize(model, fallback=False).session(), model, x=normal(*shape))


def test_no_checkpoint_is_taken_for_a_portable_model_alone(monkeypatch):
    monkeypatch.setattr(Saturation, "checkpoint", None)
    assert satura.optimize(LAYERS, native=False).report["rules"]["scale-after-matmul"]["used"]
