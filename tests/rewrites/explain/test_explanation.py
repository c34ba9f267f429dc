"""Why a result uses a rule or does not."""

import math
from dataclasses import replace

import pytest

from satura.ir.errors import OptionError
from satura.rewrites import Budget, Explainer, neighbourhood, saturate
from support.rewriting import ABS, EXP, NEG, NEVER, SUB, PriceList, graph_of, only_rules, tensor

RULES = """
(rewrite (Unary (Neg) (Unary (Neg) x)) x :name "neg-neg")
(rewrite (Binary (Sub) a b) (Binary (Add) a (Unary (Neg) b)) :name "sub-as-add")
(rewrite (Unary (Abs) x) (Binary (Max) x (Unary (Neg) x)) :name "abs-as-max")
(rewrite (Unary (Abs) x) x :when ((is-float (dtype x)) (constant x)) :name "picky")
(rewrite (Unary (Exp) x) (MatMul x x) :name "broken")
(rewrite (Softmax x axis) x :name "absent")
(rewrite (Unary (Exp) x) x :math fast :name "reckless")
(rewrite (Unary (Exp) x) x :name "switched-off")
(rewrite (Unary (Exp) x) x :ruleset layout :name "late")
"""
X, Y = tensor("x", 2, 3), tensor("y", 2, 3)
INNER = SUB(X, Y)
OUTER = SUB(EXP(ABS(INNER)), NEG(Y))


@pytest.fixture(scope="module")
def explainer():
    origins = {INNER: ("inner",), ABS(INNER): ("abs",), OUTER: ("outer",)}
    book = only_rules(RULES, disable=["switched-off"])
    saturated = saturate(graph_of(OUTER, origins=origins), book)
    return Explainer(saturated, book, PriceList({"Max": NEVER, "Neg": 3}))


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("neg-neg", "used", "rests on it"),
        ("abs-as-max", "not chosen", "no output can be computed from its forms"),
        ("picky", "refused", "1 by (constant x)"),
        ("broken", "ill-typed", "dimensions 3 and 2 must be equal"),
        ("absent", "no match", "does not occur"),
        ("reckless", "not run", "needs math=fast, and math is relaxed"),
        ("switched-off", "not run", "disabled"),
        ("late", "not run", "native code only"),
    ],
)
def test_each_rule_gets_its_reason(explainer, name, status, reason):
    (explanation,) = explainer.rules(name)
    assert explanation.status == status
    assert reason in explanation.reason
    assert {x.name: x.status for x in explainer.overview()}[name] == status


def test_a_rule_is_used_at_one_node_and_costlier_at_another(explainer):
    (outer,) = explainer.rules("sub-as-add", node="outer")
    (inner,) = explainer.rules("sub-as-add", node="inner")
    assert (outer.status, inner.status) == ("used", "not chosen")
    assert (inner.cost, inner.cost_with_rule, inner.nodes) == (4, 7, ("inner",))


def test_a_node_lists_the_rules_that_matched_there(explainer):
    found = {x.name: (x.status, x.cost_with_rule) for x in explainer.node("abs")}
    assert found == {"abs-as-max": ("not chosen", math.inf), "picky": ("refused", None)}
    with pytest.raises(OptionError, match="did you mean inner"):
        explainer.node("iner")


def test_the_neighbourhood_of_a_node_is_closed_and_marks_the_choice(explainer):
    focus, *rest = neighbourhood(explainer, "inner", limit=1)
    forms = [(x.op, x.rule, x.is_chosen) for x in focus.enodes]
    assert forms == [("Binary fn=Sub", None, True), ("Binary fn=Add", "sub-as-add", False)]
    assert {k for x in focus.enodes for k in x.operands} == {c.id for c in rest}
    assert (focus.is_focus, focus.origins, focus.type) == (True, ("inner",), "f32[2,3]")


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        (
            "(Unary (Exp) (Unary (Relu) x))",
            "1 of its 2 parts match: (Unary (Exp) _); "
            "but where it wants (Unary (Relu) x), the model has (Unary (Abs) _)",
        ),
        (
            "(Unary (Exp) (Unary (Abs) (MatMul x y)))",
            "2 of its 3 parts match at abs: (Unary (Exp) _) and (Unary (Abs) _); "
            "but where it wants (MatMul x y), the model has (Binary (Sub) _ _)",
        ),
        ("(Unary (Abs) (Binary (Sub) x x))", "(Binary (Sub) x x) has a different x"),
        ("(Unary (Abs) (Binary (Sub) (Softmax x 0) y))", "the model has an Input"),
        ("(Unary (Relu) x)", "there is no (Unary (Relu) x), only (Unary (Abs) _), (Unary (Exp) _)"),
    ],
)
def test_the_nearest_partial_match_is_shown(pattern, hint):
    book = only_rules(f'(rewrite {pattern} x :name "near")')
    saturated = saturate(graph_of(OUTER, origins={ABS(INNER): ("abs",)}), book)
    (explanation,) = Explainer(saturated, book, PriceList({})).rules("near")
    assert explanation.status == "no match" and hint in explanation.reason


def test_a_form_that_lost_has_its_costs_node_by_node():
    book = only_rules('(rewrite (Binary (Sub) a b) (Binary (Add) a (Unary (Neg) b)) :name "sub")')
    saturated = saturate(graph_of(EXP(INNER), origins={INNER: ("inner",)}), book)
    (found,) = Explainer(saturated, book, PriceList({"Neg": 3, "Add": 2, "Sub": 4})).rules("sub")
    assert [(x.microseconds, x.origins) for x in found.only_with_rule] == [(3, ()), (2, ("inner",))]
    assert [(x.microseconds, x.origins) for x in found.only_in_result] == [(4, ("inner",))]
    assert found.cost_with_rule - found.cost == pytest.approx(1)


@pytest.mark.parametrize("iterations", [8, 10_000])
def test_a_rule_that_keeps_growing_is_named(iterations):
    book = only_rules(
        """(rewrite (Unary (Exp) x) (Unary (Exp) (Unary (Neg) (Unary (Neg) x))) :name "endless")
           (rewrite (Unary (Abs) x) (Unary (Abs) (Unary (Abs) x)) :when ((imported x)))"""
    )
    budget = replace(Budget(), iterations=iterations, nodes=200)
    (sentence,) = saturate(graph_of(OUTER), book, budget=budget).statistics.growth
    assert sentence.startswith("rule endless was") and "growing the e-graph" in sentence
