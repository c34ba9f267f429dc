"""What guards know of the terms that rules make."""

import pytest

from satura.ir import build, ops
from satura.rewrites import saturate
from support.rewriting import EXP, graph_of, only_rules, tensor

X = tensor("x", 4)
FLOOR, LOG = (ops.Unary(ops.UnaryFn(name)) for name in ("Floor", "Log"))
#: Each makes the negation of an Exp, which no graph here has.
ONCE = "(union out (Unary (Abs) (Unary (Neg) (Unary (Neg) out))))"
TWICE = "(let n (Unary (Neg) out)) (union out (Binary (Max) (Unary (Neg) n) (Unary (Abs) n)))"
UNREAD = "(Unary (Neg) out)"


def holds(guard, action, output):
    book = only_rules(
        f"""(rule ((= out (Unary (Exp) x))) ({action}) :name "make" :math strict)
        (relation seen (Tensor))
        (rule ((= made (Unary (Neg) (Unary (Exp) x))) ({guard} made)) ((seen made))
              :name "ask" :math strict)"""
    )
    asked = saturate(graph_of(output), book).statistics.rules["ask"]
    assert asked.candidates
    return bool(asked.matches)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (EXP(X), True),
        (FLOOR(build.add(EXP(X), X)), False),
        (LOG(EXP(X)), False),
        (ops.Binary(ops.BinaryFn.POW)(EXP(X), X), False),
    ],
)
def test_a_made_term_tolerates_rounding_only_if_its_readers_do(output, expected):
    assert holds("tolerates-rounding", ONCE, output) is expected


@pytest.mark.parametrize(("action", "expected"), [(ONCE, True), (TWICE, False), (UNREAD, False)])
def test_a_made_term_is_unshared_only_if_it_has_one_known_reader(action, expected):
    assert holds("unshared", action, EXP(X)) is expected
