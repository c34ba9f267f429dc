"""A portable model holds only what its profile allows."""

import json
import re

import numpy as np
import onnx
import pytest

import satura
from support.expansions import normal
from support.portable import model_of, op_types

NPU = """Add AveragePool Cast Clip Concat Conv Div Exp Gather MatMul MaxPool Mul Pad ReduceMax
         ReduceMean ReduceSum Relu Reshape Sigmoid Slice Sqrt Sub Tanh Transpose"""
WEIGHTS = {
    "w": normal(8, 8),
    "b": normal(8, seed=1),
    "six": np.array([2, 2, 2, 2, 2, 4]),
    "flat": np.array([2, -1]),
    "gains": normal(2, 1, 2, 1, 1, 4, seed=2),
    "heads": np.array([2, 8, 2, 4]),
    "joined": np.array([2, 8, 8]),
    "odd": np.array([1, 3, 5]),
    "margins": np.array([0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0]),
}


def profile(operators=NPU, **fields):
    return {"version": 1, "name": "npu", "operators": operators.split(), "max_rank": 4, **fields}


def model(body, shape="2,8,8", opset=20):
    used = {name: x for name, x in WEIGHTS.items() if name in re.findall(r"\w+", body)}
    return model_of(f"g (float[{shape}] x) => (y) {{ {body} }}", opset, **used)


def legalized(source, allowed, **options):
    """The operators of a verified result, whose ranks ONNX's own inference has confirmed."""
    result = satura.optimize(source, profile=allowed, native=False, **options)
    assert result.report["verification"]["passed"] and not result.report["rejected_rules"]
    graph = onnx.shape_inference.infer_shapes(result.onnx, strict_mode=True).graph
    assert {node.op_type for node in graph.node} <= set(allowed["operators"])
    assert all(len(x.type.tensor_type.shape.dim) <= 4 for x in graph.value_info)
    assert all(len(x.dims) <= 4 for x in graph.initializer)
    return op_types(result.onnx)


HIGH = "h = Reshape(x, six)  {}  y = Reshape(r, flat)"


@pytest.mark.parametrize(
    ("body", "math"),
    [
        ("s = Softmax<axis = 1>(x)  y = LayerNormalization(s, b, b)", "strict"),
        ('g = Gelu<approximate = "tanh">(x)  h = HardSwish(g)  y = LeakyRelu(h)', "relaxed"),
        ("a = Abs(x)  n = Neg(a)  r = ReduceMin(n)  y = Flatten(r)", "relaxed"),
        ("g = Gelu(x)  y = Erf(g)", "approximate"),
        (HIGH.format("t = Transpose<perm = [4, 2, 0, 5, 3, 1]>(h)  r = Tanh(t)"), "strict"),
        (HIGH.format("m = Mul(h, gains)  s = Softmax<axis = 2>(m)  r = Pad(s, margins)"), "strict"),
        (HIGH.format("c = Concat<axis = 2>(h, h)  r = ReduceSum(c, odd)"), "relaxed"),
        (HIGH.format("t = Transpose<perm = [0, 1, 2, 3, 5, 4]>(h)  r = MatMul(h, t)"), "strict"),
        ("y = Identity(x)", "strict"),
    ],
)
def test_what_a_profile_lacks_is_written_otherwise(body, math):
    legalized(model(body), profile(), math=math)


def test_operators_of_onnx_runtime_are_spelled_out_for_another_runtime():
    source = model("y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x)")
    source.opset_import.add(domain="com.microsoft", version=1)
    assert "Exp" in legalized(source, profile())


def test_a_product_becomes_a_convolution():
    assert "Conv" in legalized(model("y = MatMul(x, w)"), profile("Conv Reshape"))


def test_costs_choose_between_legal_forms():
    source, operators = model("y = Softmax(x)"), f"{NPU} Softmax"
    assert legalized(source, profile(operators)) == ["Softmax"]
    assert "Exp" in legalized(source, profile(operators, costs={"Softmax": 50}))


def test_types_keep_out_the_forms_that_need_others():
    source = model(
        "z = Constant<value = float {0}>()  c = Less(x, z)  p = Mul(x, b)  y = Where(c, p, x)"
    )
    allowed = profile(f"{NPU} Less Where", costs={"Relu": 100, "Clip": 100})
    assert "Where" in legalized(source, allowed)
    assert "Where" not in legalized(source, allowed | {"types": ["float32"]})


def test_branches_are_legalized_too():
    source = model_of(
        """g (float[4] x, bool c) => (float[4] y) {
            y = If(c) <then_branch = a () => (float[4] p) { p = Softmax(x) },
                       else_branch = b () => (float[4] q) { q = Neg(x) }> }"""
    )
    result = satura.optimize(source, profile=profile(f"{NPU} If"), native=False)
    assert result.report["verification"]["passed"]
    assert "Softmax" not in onnx.printer.to_text(result.onnx)


@pytest.mark.parametrize(
    ("body", "shape", "message"),
    [
        (
            "s = Softmax(x)  [curve] e = Erf(s)  y = Softmax(e)",
            "2,8",
            r"'curve' \(Erf\).*'approximate'",
        ),
        ("[wave] y = Sin(x)", "2,8", r"'wave' \(Sin\).*no Sin.*\(rewrite \(onnx.Sin x0\) ...\)$"),
        ("y = Tanh(x)", "1,2,3,4,5", "input 'x' has a rank of 5"),
    ],
)
def test_what_has_no_legal_form_is_named(body, shape, message):
    with pytest.raises(satura.UnsupportedError, match=message):
        satura.optimize(model(body, shape), profile=profile(), native=False)


def test_a_rule_supplies_the_missing_form(tmp_path):
    source, rules = model("y = Tanh(x)"), tmp_path / "mine.egg"
    allowed = profile("Mul Sigmoid Sub Add")
    rule = """(rewrite (onnx.Tanh x)
                       (Binary (Sub) (times (onnx.Sigmoid (times x {})) 2.0) (scalar 1.0 x))
                       :name "mine")"""
    rules.write_text(rule.format(2.0))
    assert "Sigmoid" in legalized(source, allowed, rules=rules, math="fast")
    rules.write_text(rule.format(1.0))
    with pytest.raises(satura.VerificationError, match=r"rule mine is left out.*has no Tanh"):
        legalized(source, allowed, rules=rules)


def test_the_preset_may_use_the_fused_operators_of_onnx_runtime():
    source = model(
        """h = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(h)
           k = Transpose<perm = [0, 2, 3, 1]>(h)  s = MatMul(q, k)  p = Softmax(s)  c = MatMul(p, q)
           t = Transpose<perm = [0, 2, 1, 3]>(c)  y = Reshape(t, joined)"""
    )
    result = satura.optimize(source, profile="onnxruntime", native=False)
    assert (
        op_types(result.onnx) == ["MultiHeadAttention"] and result.report["verification"]["passed"]
    )
    assert not any(node.domain for node in satura.optimize(source, native=False).onnx.graph.node)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"operators": ["Add"]}, "version"),
        (profile(ranks=4), "field 'ranks'"),
        (profile("Add Mult"), "no operator 'Mult'"),
        (profile(max_rank=0), "positive integer"),
        (profile(types=["float"]), "type 'float' is not one of"),
        (profile(costs={"Erf": 2}), "not one of the operators"),
        (profile(costs={"Add": -1}), "above 0"),
    ],
)
def test_a_wrong_profile_is_refused(content, message, tmp_path):
    (path := tmp_path / "profile.json").write_text(json.dumps(content))
    for given in content, path:
        with pytest.raises(satura.OptionError, match=message):
            satura.optimize(model("y = Add(x, x)"), profile=given, native=False)
