"""`rules check --prove`: what is proved, what is refuted, and that "unknown" is never a pass."""

import pytest

from satura.rewrites import load_rules
from satura.rewrites.checking import check_rules
from satura.rewrites.checking.instances import RowSources
from satura.rewrites.proving import prove


@pytest.fixture
def verdict(tmp_path):
    def of(text, instances=0):
        path = tmp_path / "mine.egg"
        path.write_text(text)
        book = load_rules([path], math="fast")
        return check_rules(book, book.loaded[-1:], instances=instances, prove=prove)[0]

    return of


FALSE_RULES = {
    "at one float": (
        """(rewrite (Where (Binary (Equal) (Binary (Mul) x x) c) y x) x
                    :when ((= (uniform c) 15241.0) (= (shape y) (shape x))) :math strict)""",
        "the values differ",
    ),
    "at the least integer": (
        """(rewrite (Unary (Relu) (Unary (Abs) x)) (Unary (Abs) x)
                    :when ((= (dtype x) (I16))) :math strict)""",
        "x: i16[1] = [-32768]",
    ),
    "for unsigned integers": (
        "(rewrite (Unary (Abs) (Unary (Neg) x)) (Unary (Abs) x) :math strict)",
        "x: u",
    ),
    "in the sign of zero": (
        """(rewrite (Where (Binary (Less) x zero) zero x) (Unary (Relu) x)
                    :when ((= (uniform zero) 0.0) (broadcasts-to zero x)) :math strict)""",
        "the sign of zero differs",
    ),
    "in the zero that Max must give": (
        """(rewrite (Binary (Max) x zero) (Unary (Relu) x)
                    :when ((all-zeros zero) (broadcasts-to zero x)) :math strict)""",
        "the sign of zero differs",
    ),
    "over the reals": (
        "(rewrite (Unary (Sqrt) (Binary (Mul) x x)) x :math fast)",
        "the values differ",
    ),
    "outside a bound": (
        "(rewrite (Unary (Abs) x) x :when ((>= (lower-bound x) -1.0)) :math fast)",
        "the values differ",
    ),
    "from rank 5": (
        """(rewrite (Transpose x p) x :math strict
             :when ((= (shape-permute (shape x) p) (shape x))
                    (= (ints-slice p 0 3) (vec-of 0 1 2))))""",
        "(Transpose x [0 1 2 4 3])",
    ),
    "for a step": (
        """(rewrite (Slice (Slice x axis a n s) axis b m t) (Slice x axis (dim+ a b) m (* s t))
                    :when ((dim<= (Num 2) m)) :math strict)""",
        "matched: (Slice (Slice",
    ),
    "for two padding values": (
        """(rewrite (Pad (Pad x u a b) v c d) (Pad x v (ints-add a c) (ints-add b d))
                    :math strict)""",
        "the values differ",
    ),
}


@pytest.mark.parametrize(("text", "detail"), FALSE_RULES.values(), ids=FALSE_RULES)
def test_the_solver_finds_a_counterexample_that_the_real_rule_confirms(verdict, text, detail):
    found = verdict(text)
    assert found.status == "false", found.proof
    assert detail in found.detail and found.detail.endswith("found by the solver")


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (
            "(rewrite (Unary (Abs) (Unary (Neg) x)) (Unary (Abs) x) :when ((is-float (dtype x)))"
            " :math strict",
            "for all IEEE floats and integers",
        ),
        ("(rewrite (Binary (Sub) (Binary (Add) a b) b) a :math fast", "as real numbers"),
        ("(rewrite (Unary (Relu) x) x :when ((>= (lower-bound x) 0.0)) :math strict", "IEEE"),
        (
            "(rewrite (Slice (Unary f x) k a n s) (Unary f (Slice x k a n s)) :math strict",
            "for all sizes at ranks up to 6",
        ),
    ],
)
def test_a_proof_says_what_it_covers(verdict, text, claim):
    found = verdict(text + ")")
    assert found.proof.status == "proved" and claim in found.proof.detail


def test_a_proof_names_the_rules_whose_rows_it_rests_on(verdict):
    found = verdict(
        """(relation double (Tensor Tensor))
           (rule ((= y (Binary (Add) x x))) ((double y x)) :name "find-double")
           (rule ((double y x)) ((union y (Binary (Mul) x (scalar 2.0 x)))))"""
    )
    assert found.proof.detail.endswith("given the rows of find-double")


def test_unknown_is_no_pass(verdict):
    found = verdict("(rewrite (Unary (Cos) (Unary (Neg) x)) (Unary (Cos) x))", instances=5)
    assert (found.status, found.proof.status, found.is_pass) == ("passed", "unknown", False)


def test_guards_that_cannot_hold_prove_nothing(verdict):
    found = verdict(
        "(rewrite (Binary (Add) x c) x :when ((> (uniform c) 1.0) (< (uniform c) 0.0)))"
    )
    assert found.proof.status == "unknown"


def test_an_operator_with_no_meaning_is_named(verdict):
    found = verdict("(rewrite (Softmax (Softmax x a) a) (Softmax (Softmax x a) a))", instances=5)
    assert (found.proof.status, found.is_pass) == ("out of reach", True)
    assert found.proof.detail.endswith("Softmax")


#: The least number of proofs for each part, so that none drops out of reach unnoticed.
PARTS = {
    "casts": 2,
    "transposes": 13,
    "slices": 9,
    "layout": 10,
    "the others": 75,
}


@pytest.mark.parametrize("part", PARTS)
def test_every_builtin_rule_within_reach_is_proved(part):
    book = load_rules(math="approximate")
    named = {name: book.named(name) for name in PARTS if name != "the others"}
    others = [x for x in book.loaded if not any(x in rules for rules in named.values())]
    sources = RowSources(book)
    proofs = {rule.name: prove(rule, sources) for rule in named.get(part, others)}
    assert not {name: x for name, x in proofs.items() if x.status in ("unknown", "false")}
    assert sum(x.status == "proved" for x in proofs.values()) >= PARTS[part]
