"""From an e-graph to a graph: costs, constants, bodies, names, and the rules that were used."""

import os
import subprocess
import sys

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, postorder
from satura.ir.interpreter import interpret
from satura.ir.target.files import resolve_target
from satura.lowering import NativeCost
from satura.rewrites import extract, load_rules, saturate
from support.rewriting import (
    ABS,
    ADD,
    EXP,
    MUL,
    NEG,
    NEVER,
    RELU,
    SUB,
    PriceList,
    graph_of,
    only_rules,
    operator_counts,
    tensor,
)

X, Y = tensor("x", 2, 3), tensor("y", 2, 3)
TARGET = resolve_target("x86-64-avx2")
RULES = """
(rewrite (Unary (Neg) (Unary (Neg) x)) x :name "neg-neg")
(rewrite (Binary (Sub) a b) (Binary (Add) a (Unary (Neg) b)) :name "sub-as-add")
(rewrite (Unary (Abs) (Unary (Relu) x)) (Unary (Relu) x) :name "abs-relu")
(rewrite (Binary (Mul) (Binary (Mul) x c) d) (Binary (Mul) x (Binary (Mul) c d))
         :when ((constant c) (constant d)) :name "gather")
"""
FUSION = """
(relation way (Tensor Tensor))
(rule ((Unary f x)) ((way x (Load x))) :ruleset fusion :name "load")
(rule ((= out (Unary f x)) (way x k))
      ((union (Fused out 0) (Unary f k)) (union out (Store (Fused out 0))) (way out (Fused out 0)))
      :ruleset fusion :name "fuse")
"""


def optimized(graph, costs=None, rules=RULES, native=None):
    return extract(saturate(graph, only_rules(rules), native), costs or PriceList())


def test_the_cost_model_chooses():
    graph = graph_of(SUB(X, Y))
    assert optimized(graph).graph.outputs == (SUB(X, Y),)
    result = optimized(graph, PriceList({"Sub": 5}))
    assert result.graph.outputs == (ADD(X, NEG(Y)),)
    assert (result.cost, result.input_cost, result.gap) == (2, 5, 0)


def test_a_tie_goes_to_the_graph_as_it_was_written():
    commuted = '(rewrite (Binary (Add) a b) (Binary (Add) b a) :name "commute")'
    result = optimized(graph_of(ADD(Y, X), ADD(NEG(X), X)), rules=commuted)
    assert result.graph.outputs == (ADD(Y, X), ADD(NEG(X), X))
    assert not result.rules_used


def test_a_rule_that_only_led_to_the_result_is_used():
    result = optimized(graph_of(SUB(X, NEG(Y))))
    assert result.graph.outputs == (ADD(X, Y),)
    assert result.rules_used == {"sub-as-add", "neg-neg"}


def test_a_rule_that_only_matched_is_not_used():
    saturated = saturate(graph_of(SUB(X, ABS(RELU(Y)))), only_rules(RULES))
    assert saturated.statistics.rules["sub-as-add"].matches >= 1
    assert extract(saturated, PriceList()).rules_used == {"abs-relu"}


def test_a_rule_whose_work_was_bypassed_is_not_used():
    rules = RULES + '(rewrite (Binary (Mul) x z) z :when ((all-zeros z)) :name "times-zero")'
    zeros = ops.constant(np.zeros((2, 3), np.float32))
    result = optimized(graph_of(MUL(EXP(NEG(NEG(X))), zeros)), rules=rules)
    assert result.graph.outputs == (zeros,)
    assert result.rules_used == {"times-zero"}


def test_a_constant_expression_folds_to_the_same_node_for_any_input_shape():
    c, d = (ops.constant(np.float32([[n, 2, 3]])) for n in (5, 7))
    for rows in 2, 9:
        x = tensor("x", rows, 3)
        (output,) = optimized(graph_of(MUL(MUL(x, c), d))).graph.outputs
        assert output is MUL(x, ops.Folded(MUL(c, d))())


def test_a_large_constant_is_computed_at_run_time_where_its_bytes_cost_more():
    large = ops.Broadcast((100, 100))(ops.constant(np.float32([[2]])))
    graph = graph_of(ADD(tensor("x", 100, 100), large))
    assert operator_counts(optimized(graph).graph) == {"Add": 1}
    assert operator_counts(optimized(graph, PriceList(byte=0.01)).graph) == {
        "Add": 1,
        "Broadcast": 1,
    }


def test_a_weight_with_two_readers_is_paid_for_once():
    w = ops.constant(np.arange(6, dtype=np.float32).reshape(2, 3))
    assert optimized(graph_of(ADD(X, w), MUL(Y, w)), PriceList(byte=1)).cost == 2 + 24


def test_a_value_that_is_shown_constant_makes_its_readers_constant():
    rules = "(rewrite (Binary (Sub) x x) (Fill 0.0 (dtype x) (shape x)))"
    (output,) = optimized(graph_of(EXP(SUB(X, X))), rules=rules).graph.outputs
    assert isinstance(output.op, ops.Folded)
    np.testing.assert_array_equal(interpret(graph_of(output), []), [np.ones((2, 3))])


@pytest.mark.parametrize(("exp", "kernels"), [(1, 2), (50, 3)])
def test_a_fused_value_is_paid_for_at_every_use(exp, kernels):
    class Costs(PriceList):
        def operator(self, op, operands, result):
            own = super().operator(op, operands, result)
            return own if result.is_fused or isinstance(op, ops.Store) else own + 20

    shared = EXP(X)
    costs = Costs({"Exp": exp, "Store": 10, "Load": 1})
    result = optimized(graph_of(NEG(shared), ABS(shared)), costs, FUSION, TARGET)
    assert operator_counts(result.graph)["Store"] == kernels
    assert result.cost == (2 * (1 + exp + 1 + 10) if kernels == 2 else exp + 11 + 2 * 12)
    assert result.rules_used == {"load", "fuse"}


def test_a_spelling_serves_where_the_primitive_cannot_be_emitted():
    spelled = ops.Onnx("Exp", 0, X.type)
    value = EXP(NEG(NEG(X)))
    graph = graph_of(value, spellings={value: (spelled(NEG(NEG(X))),)})
    assert optimized(graph, PriceList({"Exp": NEVER})).graph.outputs == (spelled(X),)


def test_an_operator_that_cannot_be_emitted_is_named():
    graph = graph_of(NEG(EXP(X)), origins={EXP(X): ("growth",)})
    with pytest.raises(UnsupportedError, match="node 'growth': Unary"):
        optimized(graph, PriceList({"Exp": NEVER}))


def test_names_follow_their_values_and_new_nodes_inherit():
    origins = {RELU(Y): ("relu",), ABS(RELU(Y)): ("abs",), SUB(X, ABS(RELU(Y))): ("sub",)}
    graph = graph_of(SUB(X, ABS(RELU(Y))), origins=origins)
    names = optimized(graph, PriceList({"Sub": 5})).graph.origins
    assert set(names[RELU(Y)]) == {"relu", "abs"}
    assert names[NEG(RELU(Y))] == names[ADD(X, NEG(RELU(Y)))] == ("sub",)


def test_bodies_are_optimized():
    then = Graph((X,), (EXP(NEG(NEG(X))),), ("a",))
    otherwise = Graph((X,), (ABS(RELU(X)),), ("b",))
    branch = ops.If(then, otherwise)(tensor("flag", dtype=DType.BOOL), Y)
    saturated = saturate(graph_of(ops.Result(0)(branch)), only_rules(RULES))
    result = extract(saturated, PriceList())
    op = result.graph.outputs[0].inputs[0].op
    assert (op.then.outputs, op.otherwise.outputs) == ((EXP(X),), (RELU(X),))
    assert result.rules_used == {"neg-neg", "abs-relu"}
    assert saturated.statistics.rules["neg-neg"].matches >= 1


def residual_network(blocks):
    rng, window = np.random.default_rng(0), ops.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))

    def conv(x):
        w, b = (ops.constant(rng.random(s, np.float32)) for s in [(32, 32, 3, 3), (32,)])
        return ops.Conv(window, 1)(x, w, b)

    x = tensor("x", 1, 32, 14, 14)
    for _ in range(blocks):
        x = RELU(ADD(conv(RELU(conv(x))), x))
    return graph_of(x)


def test_a_residual_network_is_converted_only_at_its_ends_and_fused_throughout():
    result = extract(saturate(residual_network(6), load_rules(), TARGET), NativeCost(TARGET))
    counts = operator_counts(result.graph)
    assert sum(n for name, n in counts.items() if "Transpose" in name) <= 3
    assert counts["Relu"] == 12
    assert counts["Store"] <= 14
    assert result.gap < 1e-3


def test_the_result_does_not_depend_on_the_process():
    script = (
        f"import runpy; names = runpy.run_path({__file__!r}); globals().update(names)\n"
        "from satura.ir.text import graph_text\n"
        "e = extract(saturate(residual_network(2), load_rules(), TARGET), NativeCost(TARGET))\n"
        "print(graph_text(e.graph), e.cost, sorted(e.rules_used))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for seed in ("1", "2")
    )
    assert b"Store" in first
    assert first == second


def test_a_kernel_does_not_name_the_node_that_made_its_operand():
    rules = """(rule ((= out (Unary f view)) (= view (Transpose x p)))
      ((union (Fused view 0) (Transpose (Load x) p)) (union out (Store (Unary f (Fused view 0)))))
      :ruleset fusion)"""

    class FusedIsFree(PriceList):
        def operator(self, op, operands, result):
            return 0 if result.is_fused else 1

    first = EXP(X)
    second = NEG(ops.Transpose((1, 0))(first))
    graph = graph_of(first, second, origins={first: ("first",), second: ("second",)})
    result = optimized(graph, FusedIsFree(), rules, TARGET).graph
    kernel = postorder(result.outputs[1:], lambda node: set(node.inputs) - {first})
    assert [node.op.name for node in kernel] == ["Load", "Transpose", "Unary", "Store"]
    assert {name for node in kernel for name in result.origins.get(node, ())} == {"second"}
