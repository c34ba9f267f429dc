"""`rules check`: false rules are caught, true ones pass, and every built-in rule is true."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from satura.rewrites import load_rules
from satura.rewrites.checking import check_rules

RULE_TESTS = Path(__file__).parents[1] / "rules"


@pytest.fixture
def check(tmp_path):
    def verdicts(text, **options):
        path = tmp_path / "mine.egg"
        path.write_text(text)
        book = load_rules([path], math="approximate")
        return check_rules(book, [rule for rule in book.loaded if not rule.is_builtin], **options)

    return verdicts


FALSE_RULES = {
    "a wrong identity": (
        """(rewrite (Unary (Relu) (Binary (Add) a b))
                    (Binary (Add) (Unary (Relu) a) (Unary (Relu) b)) :math fast)""",
        "the values differ",
    ),
    "a missing broadcast guard": (
        "(rewrite (Binary (Mul) x one) x :when ((all-ones one)))",
        "the types differ",
    ),
    "false only for integers": (
        """(rewrite (Binary (Div) (Binary (Add) a b) c)
                    (Binary (Add) (Binary (Div) a c) (Binary (Div) b c)) :math fast)""",
        r"the values differ(.|\n)*  a: [iu]\d",
    ),
    "operands of a product swapped": (
        "(rewrite (MatMul a b) (MatMul b a) :when ((= (shape a) (shape b))))",
        "the values differ",
    ),
    "a missing rank guard": (
        "(rewrite (Transpose (Transpose x p) q) (Transpose x (vec-of 0 1)))",
        "the result is ill-typed|the types differ|the values differ",
    ),
    "a tiny constant taken for zero": (
        """(rewrite (Binary (Add) x c) x
                    :when ((is-float (dtype x)) (broadcasts-to c x) (all-near c 1e-7)))""",
        "the values differ",
    ),
    "NaN lost below fast": (
        "(rewrite (Unary (Exp) (Unary (Log) x)) x :math relaxed)",
        "NaN or infinity is lost or gained, which relaxed",
    ),
    "rounding at strict": (
        """(rewrite (Binary (Mul) (Binary (Mul) a b) c) (Binary (Mul) a (Binary (Mul) b c))
                    :math strict)""",
        "which strict does not allow",
    ),
    "the sign of zero at strict": (
        "(rewrite (Unary (Neg) x) (Binary (Sub) (scalar 0.0 x) x) :math strict)",
        "the sign of zero",
    ),
    "an unstable form": (
        """(rule ((= out (Softmax x axis)))
                 ((let e (Unary (Exp) x))
                  (union out (Binary (Div) e (Reduce (Sum) e (vec-of axis))))))""",
        "the result overflows",
    ),
    "zeros in a maximum": (
        """(rewrite (Pool how (Pad x zero before after) window)
                    (Pool how x (padded-window window before after)) :when ((all-zeros zero)))""",
        r"Pool \(Greatest\)",
    ),
    "a false row": (
        """(relation double (Tensor Tensor))
           (rule ((= y (Binary (Mul) x x))) ((double y x)) :name "mistaken")
           (rule ((double y x)) ((union y (Binary (Add) x x))))""",
        "given the rows of: mistaken",
    ),
}


@pytest.mark.parametrize(("text", "pattern"), FALSE_RULES.values(), ids=FALSE_RULES)
def test_a_false_rule_gets_a_counterexample(check, text, pattern):
    verdict = check(text)[-1]
    assert verdict.status == "false"
    assert re.search(pattern, verdict.detail), verdict.detail
    assert "matched: (" in verdict.detail


def test_the_same_rules_pass_with_their_guards(check):
    verdicts = check(
        """(rewrite (Binary (Mul) x one) x
                    :when ((all-ones one) (broadcasts-to one x)) :math strict)
           (rewrite (Binary (Div) (Binary (Add) a b) c)
                    (Binary (Add) (Binary (Div) a c) (Binary (Div) b c))
                    :when ((is-float (dtype a))) :math fast)
           (rewrite (Unary (Exp) (Unary (Log) x)) x :math fast)""",
        instances=40,
    )
    assert [(verdict.status, verdict.instances) for verdict in verdicts] == [("passed", 40)] * 3


def test_a_counterexample_is_small_and_repeats(check):
    text, _ = FALSE_RULES["a wrong identity"]
    (first,), (again,) = check(text), check(text)
    assert first == again
    assert len(first.detail) < 400
    assert (Path(first.file).name, first.line) == ("mine.egg", 1)


RARE = '(rewrite (Unary (Abs) x) {} :when ((imported x) (= (extent x 0) 77)) :name "rare")'


def test_a_rule_that_never_applies_does_not_pass(check):
    (verdict,) = check(RARE.format("x"), instances=10)
    assert (verdict.status, verdict.instances) == ("not exercised", 0)
    assert "(= (extent x 0) 77) never held" in verdict.detail


@pytest.mark.parametrize(
    ("result", "status"), [("x", "false"), ("(Unary (Abs) (Unary (Neg) x))", "passed")]
)
def test_an_example_exercises_it(check, tmp_path, result, status):
    example = tmp_path / "example.egg"
    example.write_text('(case "rare" (Unary (Abs) (input "x" "f32[77]")) _)')
    (verdict,) = check(RARE.format(result), instances=0, examples=[example])
    assert verdict.status == status


def test_a_huge_result_is_not_evaluated(check):
    (verdict,) = check(
        """(rewrite (Unary (Abs) x)
                    (Slice (Broadcast x (dims (vec-of 1000000000000))) 0 (Num 0) (Num 1) 1)
                    :when ((= (shape x) (vec-of (Num 1)))))""",
        instances=5,
    )
    assert verdict.status == "not exercised"


def assert_all_pass(verdicts):
    failures = [f"{x.name} is {x.status}: {x.detail}" for x in verdicts if x.status != "passed"]
    assert not failures, "\n".join(failures)


def test_every_builtin_equation_is_true_of_random_instances():
    book = load_rules(math="approximate")
    assert_all_pass(check_rules(book, [rule for rule in book.loaded if rule.has_equation]))


def test_every_builtin_rule_is_true_of_its_tests():
    book = load_rules(math="approximate")
    assert_all_pass(check_rules(book, book.loaded, [RULE_TESTS], instances=0))


@pytest.mark.parametrize(
    ("name", "guard"),
    [
        ("layout-through-gather", "(= 1 (rank indices))"),
        ("conv-pointwise", "(ints-all strides 1)"),
        ("conv-transpose-by-phase", "(ints-all dilations 1)"),
    ],
)
def test_random_instances_catch_a_native_rule_without_its_guard(name, guard):
    book = load_rules(math="approximate")
    (rule,) = book.named(name)
    unguarded = replace(rule, guards=tuple(x for x in rule.guards if x.text != guard))
    (verdict,) = check_rules(book, [unguarded], instances=100)
    assert verdict.status == "false"
