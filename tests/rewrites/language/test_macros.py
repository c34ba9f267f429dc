"""Named patterns and guards."""

import pytest

from satura.ir import build, ops
from satura.ir.errors import RuleError
from satura.ir.ops import UnaryFn
from satura.rewrites import saturate
from support.rewriting import graph_of, only_rules, tensor

X, Y = tensor("x", 2, 3), tensor("y", 2, 3)
NAMES = """
(pattern (gated f x) (Binary (Mul) x (Unary f x)))
(pattern (scaled x) (Binary (Mul) x c) :when ((one-number c)))
(guard (one-number c) (= k (number c)) (> k 0.0))
(guard (has-columns x n) (= (shape x) (vec-of rows (Num n))))
"""


def matches(rule, node):
    book = only_rules(f'{NAMES} {rule[:-1]} :name "mine")')
    statistics = saturate(graph_of(node), book).statistics.rules.get("mine")
    return bool(statistics and statistics.matches)


def sigmoid(x):
    return build.unary(UnaryFn.SIGMOID, x)


SILU = "(rewrite (gated (Sigmoid) x) (Unary (Silu) x))"
ANY_GATE = "(rule ((= out (gated (Sigmoid) _))) ((union out (Unary (Neg) (Unary (Neg) out)))))"
TWO_SCALES = "(rewrite (Binary (Add) (scaled a) (scaled b)) (Binary (Add) a b))"
COLUMNS = "(rewrite (Unary (Sigmoid) x) (columns x (Num 0) (Num n)) :when ((has-columns x n)))"
EITHER = """(guard (matrix x) (= (rank x) 2) (varying x))
            (rewrite (Unary (Sigmoid) x) x :when ((or (matrix x) (constant x))))"""


@pytest.mark.parametrize(
    ("rule", "node", "expected"),
    [
        (SILU, build.mul(X, sigmoid(X)), True),
        (SILU, build.mul(X, sigmoid(Y)), False),
        (ANY_GATE, build.mul(X, sigmoid(X)), True),
        (ANY_GATE, build.mul(X, sigmoid(Y)), False),
        (TWO_SCALES, build.add(build.mul(X, 2), build.mul(Y, 3)), True),
        (TWO_SCALES, build.add(build.mul(X, 2), build.mul(Y, -3)), False),
        (COLUMNS, sigmoid(X), True),
        (COLUMNS, sigmoid(tensor("z", 4)), False),
        (EITHER, sigmoid(X), True),
        (EITHER, sigmoid(tensor("z", 4)), False),
    ],
)
def test_a_named_pattern_or_guard_matches_as_its_body_does(rule, node, expected):
    assert matches(rule, node) == expected


def test_a_pattern_may_be_a_result():
    book = only_rules(f"{NAMES} (rewrite (Unary (Silu) x) (gated (Sigmoid) x))")
    silu = ops.Unary(UnaryFn.SILU)(X)
    saturated = saturate(graph_of(silu), book)
    assert saturated.class_of(silu) == saturated.class_of(build.mul(X, sigmoid(X)))


DOUBLING = (
    " ".join(f"(pattern (p{n + 1} x) (p{n} (p{n} x)))" for n in range(5))
    + " (pattern (p0 x) (Binary (Add) x x))"
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(rewrite (Unary f x) (scaled x))", "scaled has guards, so it cannot be part of a result"),
        ("(rewrite (gated x) x)", "gated takes 2 arguments, not 1"),
        ("(pattern (loop x) (Unary (Neg) (loop x))) (rewrite (loop x) x)", "loop uses itself"),
        ("(guard (loop x) (loop x)) (rewrite (Unary f x) x :when ((loop x)))", "loop uses itself"),
        (f"{DOUBLING} (rewrite (p5 x) x)", "too large|nests too deeply"),
        ("(pattern (gated x) (Unary (Neg) x))", "gated is already defined"),
        ("(pattern (twice x x) (Binary (Add) x x))", "expected a new name, found x"),
        ("(pattern (sum x) (Binary Add x x)) (rewrite (sum x) x)", r"write \(Add\), with"),
        ("(pattern (bare x))", "needs a head"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(RuleError, match=message):
        only_rules(NAMES + text)


@pytest.mark.parametrize("name", ["pattern", "guard", "unstable", "lower-bound", "no-nan"])
def test_a_relation_may_take_the_name_of_a_command_or_a_helper(name):
    book = only_rules(
        f"(relation {name} (UnaryFn)) ({name} (Abs))"
        f'(rewrite (Unary f (Unary f x)) (Unary f x) :when (({name} f)) :name "mine")'
    )
    twice = ops.Unary(UnaryFn.ABS)(ops.Unary(UnaryFn.ABS)(X))
    assert saturate(graph_of(twice), book).statistics.rules["mine"].matches
