"""The runner of rule tests must fail when it should."""

import pytest

from satura.ir.errors import RuleError
from satura.ir.ops import UnaryFn
from satura.rewrites.checking.scripts import run_script
from support.rewriting import only_rules

BOOK = '(rewrite (Unary (Abs) x) (Unary (Relu) x) :when ((= (rank x) 2)) :name "mine")'
SETUP = """(let $x (input "x" "f32[n,3]")) (let $v (weight "v" "f32[3]"))
(let $out (Unary (Abs) $x)) (let $miss (Unary (Abs) $v))
"""


def run(tmp_path, commands):
    (tmp_path / "t.egg").write_text(SETUP + commands)
    book = only_rules(BOOK)
    return run_script(tmp_path / "t.egg", book, book.rules)


def test_checks_take_terms_patterns_and_guards(tmp_path):
    commands = """(fail (check (= $out (Unary (Relu) $x)))) (run)
    (check (= $out (Unary (Relu) $x)))
    (check (= $out (Unary (Relu) y)) (= (dim y 0) (Sym "n")))
    (fail (check (= $miss (Unary (Relu) y))))"""
    assert run(tmp_path, commands).statistics.rules["mine"].matches == 1


def test_a_test_may_take_the_name_of_a_built_in_value(tmp_path):
    commands = """(let $first (Unary (Neg) $x)) (let $strided (Unary (Exp) $x))
    (check (= $strided (Unary (Exp) $x)))"""
    assert run(tmp_path, commands).graph.outputs[-1].op.fn is UnaryFn.EXP


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("(run) (check (= $miss (Unary (Relu) $v)))", r"t.egg:3:7: (?s:.*)1 refused by \(= \(rank"),
        ("(run) (check (= $out $x))", "this check failed"),
        ("(math strict) (run) (check (= $out (Unary (Relu) $x)))", "this check failed"),
        ("(run) (fail (check (= $out (Unary (Relu) $x))))", "not a check that fails"),
        ("(fail (check (= $out (Unary (Rellu) $x))))", "Rellu is not part"),
        ("(fail (check (= $typo $x)))", r"\$typo"),
        ("(let $x $v)", "let needs a new name"),
        ("(chek (= $out $x))", "not a command"),
    ],
)
def test_a_wrong_test_fails(tmp_path, commands, message):
    with pytest.raises(RuleError, match=message):
        run(tmp_path, commands)
