"""`rules check`: false rules are caught, true ones pass, and every built-in rule is true."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from satura.onnx_io import import_graph, load_model
from satura.rewrites import load_rules
from satura.rewrites.checking import check_rules
from support.results import model_of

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
    "beyond its own constant": (
        """(rewrite (Binary (Max) x c) x :math fast
                    :when ((<= (number c) -5000.0) (broadcasts-to c x) (is-float (dtype x))))""",
        "the values differ",
    ),
    "at a high rank": (
        """(rule ((= out (Reduce (Sum) x axes)))
                 ((union out (broadcasted (reduced (Sum) x (ints-slice axes 0 4))
                                          (shape out)))))""",
        r"x: \w+\[\d(,\d){4}|ill-typed",
    ),
    "for long integers": (
        """(rewrite (Cast (Cast x (F64)) (I64)) x :when ((= (dtype x) (I64))))""",
        "the values differ",
    ),
    "on a long axis": (
        """(rewrite (Reduce (Greatest) x (vec-of 0))
                    (Reduce (Greatest) (Slice x 0 (Num 0) (Num (min 500 (extent x 0))) 1)
                            (vec-of 0)))""",
        r"x: \w+\[\d{3,}",
    ),
    "on a tiny variance": (
        "(rewrite (RMSNorm x g a e) (RMSNorm x g a 1e-12) :when ((<= e 1e-9)))",
        "the values differ",
    ),
    "beside a tie": (
        "(rewrite (Unary (Round) x) (Unary (Floor) (Binary (Add) x (scalar 0.5 x))) :math fast)",
        "the values differ",
    ),
    "a zero's sign that Relu leaves open": (
        """(rewrite (Where (Binary (Less) x zero) zero x) (Unary (Relu) x)
                    :when ((= (uniform zero) 0.0) (broadcasts-to zero x)) :math strict)""",
        "the sign of zero",
    ),
    "a range that is too wide": (
        "(rewrite (Unary (Abs) x) x :when ((varying x) (>= (lower-bound x) -1.0)) :math fast)",
        "the values differ",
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


RARE = '(rewrite (Unary (Abs) x) {} :when ((imported x) (= (* 3 (extent x 0)) 231)) :name "rare")'


def test_a_rule_that_never_applies_does_not_pass(check):
    (verdict,) = check(RARE.format("x"), instances=10)
    assert (verdict.status, verdict.instances) == ("not exercised", 0)
    assert "(= (* 3 (extent x 0)) 231) never held" in verdict.detail


@pytest.mark.parametrize(
    ("result", "status"), [("x", "false"), ("(Unary (Abs) (Unary (Neg) x))", "passed")]
)
def test_an_example_exercises_it(check, tmp_path, result, status):
    example = tmp_path / "example.egg"
    example.write_text('(case "rare" (Unary (Abs) (input "x" "f32[77]")) _)')
    (verdict,) = check(RARE.format(result), instances=0, examples=[example])
    assert verdict.status == status


WIDE = "(rewrite (Unary (Tanh) (MatMul x w)) {} :when ((= (elements w) 70500) (= (rank w) 2)))"


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("(Unary (Neg) (Unary (Tanh) (MatMul (Unary (Neg) x) w)))", "passed"),
        ("(MatMul (Unary (Tanh) x) w)", "false"),
    ],
)
def test_a_model_gives_instances(check, result, status):
    model = model_of(
        """g (int64[n] ids) => (float[n, 300] y) {
            e = Gather(table, ids)  p = MatMul(e, w)  y = Tanh(p) }""",
        table=np.ones((9, 235), "f"),
        w=np.random.default_rng(0).standard_normal((235, 300), "f") / 16,
    )
    models = {"wide.onnx": import_graph(load_model(model))}
    assert check(WIDE.format(result), instances=5)[0].status == "not exercised"
    (verdict,) = check(WIDE.format(result), instances=0, models=models)
    assert verdict.status == status
    assert status == "passed" or verdict.detail.endswith("in wide.onnx")


def test_a_model_keeps_what_a_range_rests_on(check):
    model = model_of("g (float[4] x) => (float[4] y) { e = Exp(x) y = Abs(e) }")
    rule = "(rewrite (Unary (Abs) x) x :when ((>= (lower-bound x) 0.0)) :math fast)"
    (verdict,) = check(rule, instances=0, models={"m": import_graph(load_model(model))})
    assert verdict.status == "passed"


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
