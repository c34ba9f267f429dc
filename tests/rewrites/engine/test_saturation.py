"""What rules can and cannot make equal, and how saturation ends."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.interpreter import interpret
from satura.ir.target.files import resolve_target
from satura.rewrites import Budget, extract, saturate
from satura.rewrites.engine import saturation
from support.rewriting import (
    ABS,
    ADD,
    EXP,
    MUL,
    NEG,
    RELU,
    PriceList,
    graph_of,
    only_rules,
    tensor,
)

X, Y = tensor("x", 2, 3), tensor("y", 2, 3)
NEG_NEG = '(rewrite (Unary (Neg) (Unary (Neg) x)) x :name "neg-neg")'
EXPLODING = """
(rewrite (Binary (Add) a b) (Binary (Add) b a) :name "commute")
(birewrite (Binary (Add) (Binary (Add) a b) c) (Binary (Add) a (Binary (Add) b c)) :name "regroup")
"""


def become_equal(a, b, rules, **options):
    saturated = saturate(graph_of(a, b), only_rules(rules), **options)
    return saturated.class_of(a) == saturated.class_of(b)


def passes(guard, x):
    rules = only_rules(f'(rewrite (Unary (Abs) x) x :when ({guard}) :name "probe")')
    return saturate(graph_of(ABS(x)), rules).statistics.rules["probe"].matches > 0


def test_equal_operands_make_equal_results():
    assert become_equal(EXP(NEG(NEG(X))), EXP(X), NEG_NEG)
    assert not become_equal(EXP(NEG(X)), EXP(X), NEG_NEG)


def test_two_random_draws_are_never_equal():
    first, second = (ops.Random(identity, (2, 3))() for identity in (0, 1))
    assert not become_equal(NEG(NEG(first)), second, NEG_NEG)


@pytest.mark.parametrize(
    ("guard", "holds"),
    [
        ("(= (dim x 0) (dim x 1))", False),
        ("(!= (dim x 0) (dim x 1))", False),
        ("(!= (dim x 0) (Num 1))", False),
        ("(!= (dim x 2) (Num 1))", True),
        ("(!= (dim x 0) (dim+ (dim x 0) (Num 1)))", True),
        ("(> (extent x 0) 0)", False),
        ("(<= (extent x 0) 0)", False),
        ("(= (dim* (dim x 0) (dim x 1)) (dim* (dim x 1) (dim x 0)))", True),
        ("(= (dim/ (shape-product (shape x)) (Num 4)) (dim* (dim x 0) (dim x 1)))", True),
        ("(= third (dim/ (shape-product (shape x)) (Num 3)))", False),
        ("(= (shape x) (vec-of _ _ (Num n))) (= n 4)", True),
        ("(= n 4) (= (shape x) (vec-of a a (Num n)))", False),
        ("(= (shape x) (vec-of a b))", False),
        ("(> (+ n 1) 4) (= n (extent x -1))", True),
        ("(= (rank x) (extent x 7))", False),
        ("(or (> (extent x 0) 1) (= (/ 1 0) 1) (is-float (dtype x)))", True),
        ("(and (is-float (dtype x)) (is-integer (dtype x)))", False),
        ("(= (/ -7 2) -3) (= (% -7 2) -1)", True),
        ("(= (vec-empty) (ints-range 2 2))", True),
        ("(> (lanes (F32)) 0)", False),
    ],
)
def test_guards_on_a_symbolic_shape(guard, holds):
    assert passes(guard, tensor("x", "batch", "length", 4)) == holds


@pytest.mark.parametrize(
    ("value", "guard", "holds"),
    [
        (np.float32([0, -0.0]), "(all-zeros x)", True),
        (np.float32([0, -0.0]), "(= v (uniform x))", False),
        (np.float32([-0.0]), "(= (uniform x) 0.0)", False),
        (np.float32([-0.0]), "(= (uniform x) -0.0)", True),
        (np.float32([1, 1 + 2e-7, 1]), "(all-ones x)", False),
        (np.float32([]), "(all-ones x)", False),
        (np.int64([2**53 + 1]), "(= v (uniform x))", False),
        (np.float16([0.70710678]), "(all-near x 0.70710678)", True),
        (np.float32([0.707]), "(all-near x 0.70710678)", False),
        (np.float32([1, np.inf]), "(all-finite x)", False),
        (np.float32([1, np.nan]), "(>= (least x) 0.0)", False),
        (np.eye(400, dtype=np.float32), "(identity-matrix x)", True),
        (np.tri(3, dtype=np.float32), "(identity-matrix x)", False),
        (np.int32([[3], [1]]), "(= (contents x) (vec-of 3 1))", True),
    ],
)
def test_guards_on_values(value, guard, holds):
    assert passes(guard, ops.constant(value)) == holds


def test_a_uniform_value_is_seen_through_arithmetic_and_symbolic_views():
    four = MUL(*[ops.constant(np.float32([[2]]))] * 2)
    assert passes("(= (uniform x) 4.0)", ops.Broadcast(tensor("x", "n", 3).shape)(four))


def test_small_constants_with_equal_values_are_one_class():
    two = ops.constant(np.float32([2]))
    assert become_equal(ADD(two, two), MUL(two, two), "")
    zero, negative_zero = (ops.Fill(value, DType.F32, (1,))() for value in (0.0, -0.0))
    assert not become_equal(zero, negative_zero, "")


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("(Transpose x (vec-of 1 0))", "f32[2,3] cannot equal f32[3,2]"),
        ("(Cast x (F64))", "cannot equal f64[2,3]"),
        ("(MatMul x x)", "must be equal"),
        ("(Load x)", "inside a kernel"),
        ("(Reshape (Fill 0.0 (F32) (dims (vec-of -2 -3))) (shape x))", "no tensor can have"),
        ("(Cast (Dims (shape x) (vec-of 2 3)) (F32))", "2 values"),
    ],
)
def test_an_ill_typed_result_is_dropped_and_reported(result, reason):
    rules = only_rules(f'(rewrite (Unary (Relu) x) {result} :name "bad")')
    statistics = saturate(graph_of(RELU(X)), rules).statistics
    assert (statistics.rules["bad"].dropped, statistics.nodes) == (1, 2)
    assert reason in statistics.rules["bad"].drop_reason


def test_relations_carry_facts_between_rules():
    rules = """
    (relation never-negative (UnaryFn)) (never-negative (Relu)) (never-negative $exp)
    (let $exp (Exp))
    (relation non-negative (Tensor))
    (rule ((= y (Unary f x)) (never-negative f)) ((non-negative y)))
    (rule ((= y (Binary (Add) a b)) (non-negative a) (non-negative b)) ((non-negative y)))
    (rewrite (Unary (Abs) x) x :when ((non-negative x)))
    """
    assert become_equal(ABS(ADD(RELU(X), EXP(Y))), ADD(RELU(X), EXP(Y)), rules)
    assert not become_equal(ABS(ADD(RELU(X), NEG(Y))), ADD(RELU(X), NEG(Y)), rules)


def test_native_rules_run_only_for_a_target_and_can_read_it():
    rule = "(rewrite (Unary (Abs) x) x :when ((= (lanes (dtype x)) 8)) :ruleset layout)"
    assert not become_equal(ABS(X), X, rule)
    assert become_equal(ABS(X), X, rule, native=resolve_target("x86-64-avx2"))
    assert not become_equal(ABS(X), X, rule, native=resolve_target("x86-64-avx512"))


def test_a_rule_runs_in_a_later_phase_only_if_it_says_so():
    late = "(rewrite (Unary (Abs) x) (Unary (Neg) (Unary (Neg) x)) :ruleset layout)"
    target = resolve_target("x86-64-avx2")
    assert not become_equal(ABS(X), X, late + NEG_NEG, native=target)
    assert become_equal(ABS(X), X, f"{late} {NEG_NEG[:-1]} :also layout)", native=target)


def long_sum(count):
    return functools.reduce(ADD, [tensor(f"x{i}", 2, dtype=DType.I32) for i in range(count)])


def test_an_exploding_rule_is_stopped_and_the_others_finish():
    graph = graph_of(functools.reduce(lambda x, _: NEG(x), range(6), long_sum(14)))
    saturated = saturate(graph, only_rules(EXPLODING + NEG_NEG), budget=Budget(nodes=600))
    statistics = saturated.statistics
    assert statistics.stop == "node limit"
    assert statistics.nodes < 750
    assert statistics.rules["regroup"].exhausted
    assert not statistics.rules["neg-neg"].exhausted
    result = extract(saturated, PriceList())
    assert result.cost == 13
    feeds = [np.int32([i, i * i]) for i in range(14)]
    np.testing.assert_array_equal(interpret(result.graph, feeds), interpret(graph, feeds))


def test_a_pattern_that_matches_too_often_is_stopped():
    rules = '(rule ((Binary f a b) (Binary g c d) (Binary h e i)) ((Unary (Neg) a)) :name "all")'
    graph = graph_of(NEG(NEG(long_sum(40))))
    saturated = saturate(graph, only_rules(rules + NEG_NEG), budget=Budget(nodes=100))
    assert saturated.statistics.stop == "node limit"
    assert saturated.statistics.rules["all"].exhausted
    assert saturated.class_of(graph.outputs[0]) == saturated.class_of(long_sum(40))


@pytest.mark.parametrize(
    ("budget", "stop"),
    [(Budget(iterations=3), "iteration limit"), (Budget(seconds=0), "time limit")],
)
def test_a_rule_without_end_meets_its_budget(budget, stop):
    rules = only_rules("(rule ((= y (Unary (Exp) x))) ((Unary (Exp) y)))")
    saturated = saturate(graph_of(EXP(X)), rules, budget=budget)
    assert saturated.statistics.stop == stop
    assert extract(saturated, PriceList()).graph.outputs == (EXP(X),)


def test_a_phase_that_runs_out_of_time_leaves_some_for_the_later_ones(monkeypatch):
    monkeypatch.setattr(saturation, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    endless = "(rule ((= y (Unary (Exp) x))) ((Unary (Exp) y)))"
    rules = only_rules(f"{endless} {NEG_NEG[:-1]} :ruleset fusion)")
    graph, target = graph_of(EXP(NEG(NEG(X)))), resolve_target("x86-64-avx2")
    saturated = saturate(graph, rules, target, budget=Budget(seconds=80))
    stops = [phase.stop for phase in saturated.statistics.phases]
    assert stops == ["time limit", "saturated", "saturated", "saturated"]
    assert saturated.class_of(NEG(NEG(X))) == saturated.class_of(X)


def test_names_from_the_model_are_never_read_as_rule_text():
    x = tensor('x") (panic "', 'n") (panic "', 3)
    assert become_equal(NEG(NEG(ops.Reshape(x.shape)(x))), ops.Reshape(x.shape)(x), NEG_NEG)


def test_threads_share_a_rule_book_and_hand_e_graphs_over():
    rules = only_rules(NEG_NEG)
    graphs = [graph_of(NEG(NEG(tensor("x", n)))) for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda graph: saturate(graph, rules), graphs))
    for graph, saturated in zip(graphs, results):
        assert extract(saturated, PriceList()).graph.outputs == graph.inputs
