"""Users' rules that choose kernels and fusions, and what becomes of the illegal ones."""

import numpy as np
import pytest

import satura
from support.results import model_of

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((64, 48), "f")
X = RANDOM.standard_normal((48, 64), "f") + 3


def optimized(tmp_path, body, rules, shape="48,48", **options):
    (path := tmp_path / "mine.egg").write_text(rules)
    model = model_of(f"g (float[48,64] x) => (float[{shape}] y) {{ p = MatMul(x, w) {body} }}", w=W)
    return satura.optimize(model, rules=[path], **options)


PACKING = """
(rule ((= out (MatMul a w)) (constant w) (= n (extent w -1)))
      ((union out (PanelMatMul a (Panels w (* 2 (lanes (F32)))) n)))
      :name "my-packing" :math strict :ruleset kernels)"""


def test_a_rule_chooses_a_kernel(tmp_path):
    rules = "(unstable native)" + PACKING
    result = optimized(tmp_path, "y = Relu(p)", rules, disable=["packing"])
    assert result.report["rules"]["my-packing"]["used"] and not result.report["rejected_rules"]
    (y,) = result.session().run(None, {"x": X})
    np.testing.assert_allclose(y, np.maximum(X @ W, 0), atol=1e-3)


def test_a_rule_fuses_by_the_relations_of_the_builtin_ones(tmp_path):
    rules = """(unstable native)
        (rule ((= out (Unary (Relu) x)) (fuses x n))
              ((union (Fused out n) (Unary (Relu) (Fused x n))) (fuses out n))
              :name "my-relu" :math strict :ruleset fusion)"""
    result = optimized(tmp_path, "y = Relu(p)", rules, disable=["fuse-unary"])
    assert result.report["rules"]["my-relu"]["used"] and not result.report["rejected_rules"]


def test_the_error_says_how_to_opt_in(tmp_path):
    with pytest.raises(satura.RuleError, match=r"PanelMatMul .* holds \(unstable native\)"):
        optimized(tmp_path, "y = Relu(p)", PACKING)


@pytest.mark.parametrize(
    ("body", "shape", "pattern", "fused", "reason"),
    [
        (
            "y = Softmax(p)",
            "48,48",
            "(Softmax p axis)",
            "(Softmax (Fused p 1) axis)",
            "cannot share a kernel",
        ),
        (
            "y = Concat<axis = 0>(p, p)",
            "96,48",
            "(Concat p p 0)",
            "(Concat (Fused p 1) (Load (Fill 0.0 (F32) (shape p))) 0)",
            "Concat cannot follow",
        ),
        (
            "y = Tanh(p)",
            "48,48",
            "(Unary (Tanh) p)",
            "(Buffered (Transpose (Slice (Fused p 1) 0 (Num 0) (Num 48) 1) (vec-of 0 1)))",
            "Slice cannot follow",
        ),
    ],
)
def test_an_illegal_fusion_is_blamed_on_its_rule(tmp_path, body, shape, pattern, fused, reason):
    rules = f"""(unstable native)
        (rule ((= out {pattern}) (fuses p 1)) ((union out (Store {fused})))
              :name "illegal" :math strict :ruleset fusion)"""
    result = optimized(tmp_path, body, rules, shape, verify=False)
    (rejected,) = result.report["rejected_rules"]
    assert rejected["rule"] == "illegal" and reason in rejected["reason"]
    assert result.session().run(None, {"x": X})[0].shape == tuple(map(int, shape.split(",")))
