"""What guards know of the terms that rules make."""

import pytest

from satura import rewrites
from satura.ir import build, ops
from satura.ir.graph import Graph
from support.kernels import tensor

X = tensor("x", 4)
EXP, FLOOR, LOG = (ops.Unary(ops.UnaryFn(name)) for name in ("Exp", "Floor", "Log"))
#: Each makes the negation of an Exp, which no graph here has.
ONCE = "(union out (Unary (Abs) (Unary (Neg) (Unary (Neg) out))))"
TWICE = "(let n (Unary (Neg) out)) (union out (Binary (Max) (Unary (Neg) n) (Unary (Abs) n)))"
UNREAD = "(Unary (Neg) out)"


def holds(guard, action, output, tmp_path):
    file = tmp_path / "mine.egg"
    file.write_text(
        f"""(rule ((= out (Unary (Exp) x))) ({action}) :name "make" :math strict)
        (relation seen (Tensor))
        (rule ((= made (Unary (Neg) (Unary (Exp) x))) ({guard} made)) ((seen made))
              :name "ask" :math strict)"""
    )
    book = rewrites.load_rules([file])
    book = book.only([*book.named("make"), *book.named("ask")])
    asked = rewrites.saturate(Graph((X,), (output,), ("y",)), book).statistics.rules["ask"]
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
def test_a_made_term_tolerates_rounding_only_if_its_readers_do(output, expected, tmp_path):
    assert holds("tolerates-rounding", ONCE, output, tmp_path) is expected


@pytest.mark.parametrize(("action", "expected"), [(ONCE, True), (TWICE, False), (UNREAD, False)])
def test_a_made_term_is_unshared_only_if_it_has_one_known_reader(action, expected, tmp_path):
    assert holds("unshared", action, EXP(X), tmp_path) is expected
