"""Setting forms aside makes the native search smaller, and its result no dearer."""

import functools
import math

import numpy as np
import pytest

from satura._api.options import Options
from satura._api.request import request_for
from satura._driver.search import saturate_by
from satura.ir import ops
from satura.lowering import NativeCost
from satura.onnx_io import import_graph, load_model
from satura.rewrites import extract, for_native_code
from satura.rewrites.engine.terms import Terms
from support.expansions import normal
from support.results import model_of
from support.rewriting import ABS, EXP, NEG, RELU, graph_of, tensor

IMAGE = "float[1, 16, 14, 14]"
FILTERS = {"w": normal(16, 16, 3, 3), "v": normal(16, 16, 1, 1)}
CHANNELS = {"scale": normal(16, 1, 1), "shift": normal(16, 1, 1)}
HALVES = normal(256, 256, dtype=np.float16).astype(np.float32)

BLOCK = """
    a{i} = Conv <pads = [1, 1, 1, 1]> (x{i}, w)  b{i} = Mul(a{i}, scale)  c{i} = Add(shift, b{i})
    d{i} = Relu(c{i})  e{i} = Conv(d{i}, v)  f{i} = Add(e{i}, x{i})  x{j} = Relu(f{i})
"""
RESIDUAL = model_of(
    f"g ({IMAGE} x0) => ({IMAGE} x8) {{ {''.join(BLOCK.format(i=i, j=i + 1) for i in range(8))} }}",
    **FILTERS,
    **CHANNELS,
)
SPELLED_NORM = model_of(
    """g (float[32, 64] x) => (float[32, 64] y) <float e = {1e-5}> {
        mean = ReduceMean <keepdims = 1> (x, last)  centred = Sub(x, mean)
        squares = Mul(centred, centred)  variance = ReduceMean <keepdims = 1> (squares, last)
        safe = Add(variance, e)  spread = Sqrt(safe)  unit = Div(centred, spread)
        scaled = Mul(unit, scale)  y = MatMul(scaled, w)
    }""",
    last=np.array([-1]),
    scale=normal(64),
    w=normal(64, 64),
)
TWO_READERS = model_of(
    f"""g ({IMAGE} x) => ({IMAGE} y, {IMAGE} z) {{
        a = Conv <pads = [1, 1, 1, 1]> (x, w)  b = Mul(a, scale)  y = Relu(b)  z = Tanh(a)
    }}""",
    w=FILTERS["w"],
    scale=CHANNELS["scale"],
)
SCALED_HALVES = model_of(
    "g (float[1, 256] x) => (float[1, 256] y) { a = MatMul(x, w)  y = Mul(a, scale) }",
    w=HALVES,
    scale=normal(256),
)
PARALLEL = model_of(
    """g (float[4, 64] x) => (float[4, 8] y) {
        q = MatMul(x, u)  k = MatMul(x, v)  a = Add(q, bias)  b = Add(k, bias)  y = Mul(a, b)
    }""",
    u=normal(64, 8),
    v=normal(64, 8) + 1,
    bias=normal(8),
)
MODELS = {
    "residual": RESIDUAL,
    "spelled norm": SPELLED_NORM,
    "two readers": TWO_READERS,
    "scaled halves": SCALED_HALVES,
    "parallel": PARALLEL,
}


def searched(model, keep_detours=False, **options):
    options = Options.parse({"target": "x86-64-avx2", **options})
    recipe = request_for(options, [], None).recipe
    graph, cost = for_native_code(import_graph(load_model(model))), NativeCost(recipe.target)
    saturated = saturate_by(recipe, graph, cost, keep_detours=keep_detours)
    return saturated, extract(saturated, cost)


@functools.cache
def terms_and_cost(name, keep_detours):
    saturated, extracted = searched(MODELS[name], keep_detours)
    return len(saturated.terms.nodes), extracted.cost


@pytest.mark.parametrize("name", MODELS)
def test_the_whole_search_finds_nothing_cheaper(name):
    narrow, whole = (terms_and_cost(name, keep)[1] for keep in (False, True))
    assert narrow == pytest.approx(whole, rel=0.005)


@pytest.mark.parametrize("name", ["residual", "spelled norm"])
def test_the_steps_of_algebra_get_no_kernels(name):
    narrow, whole = (terms_and_cost(name, keep)[0] for keep in (False, True))
    assert narrow < 0.6 * whole


def test_a_users_native_rule_sees_every_form(tmp_path):
    rule = tmp_path / "late.egg"
    rule.write_text('(rewrite (Unary (Sqrt) x) (Unary (Sqrt) x) :name "late" :ruleset fusion)')
    assert any(
        x.op == ops.Unary(ops.UnaryFn.SQRT) for x in searched(SPELLED_NORM)[0].terms.set_aside
    )
    assert searched(SPELLED_NORM, rules=rule)[0].statistics.rules["late"].matches == 1


def test_a_term_that_a_rule_writes_again_is_taken_back_with_its_operands():
    x = tensor("x", 4)
    matched = ABS(x)
    inner = ops.Unary(ops.UnaryFn.SQRT)(matched)
    outer, other = EXP(inner), NEG(x)
    terms = Terms(graph_of(outer, other))
    terms.put_aside({matched, inner, outer, other})
    terms.recall(RELU(outer), [matched])
    assert terms.recalled == [outer, inner]
    assert terms.set_aside == {matched, other}


def test_a_tree_may_be_longer_than_any_float():
    """Each residual sum doubles the tree, and the last one meets a value with no length yet."""
    steps = "".join(f"r{i} = Sin(x{i})  x{i + 1} = Add(x{i}, r{i})\n" for i in range(1030))
    last = "a = Neg(x1030)  y = Add(x1029, a)"
    model = model_of(f"g (float[4] x0) => (float[4] y) {{ {steps} {last} }}")
    assert math.isfinite(searched(model)[1].cost)
