"""ONNX operators in patterns and results, and the definitions of custom ones."""

import pickle

import numpy as np
import pytest

import satura
from satura import onnx_io
from satura._report.artifacts import STAGE_FILES
from satura.ir.errors import RuleError, UnsupportedError
from satura.ir.ops.named import Header, qualified
from satura.ir.profile import resolve_profile
from satura.onnx_io import calls
from satura.onnx_io.registry import converters
from satura.rewrites import load_rules, saturate
from satura.rewrites.checking import check_rules
from satura.rewrites.language.syntax import Source
from support.expansions import Fixed, assert_outputs, normal, one_node, runtime_outputs
from support.portable import model_of, op_types, price
from support.rewriting import only_rules

AFFINE = """(operator (acme.Affine x :scale f64 :shift 0.0)
                      (Binary (Add) (times x scale) (scalar shift x)))"""
CODES, BLOCKS = Fixed(np.ones((4, 1, 16), np.uint8)), {"K": 32, "N": 4, "block_size": 32}
ENCODING = Fixed(0.5, np.float32), Fixed(3, np.uint8)


def custom(body, opset=17, shape="n,4", **weights):
    model = model_of(f"g (float[{shape}] x) => (y) {{ {body} }}", opset, **weights)
    model.opset_import.add(domain="acme", version=1)
    return model


@pytest.fixture
def optimize(tmp_path):
    def run(model, rules, **options):
        (tmp_path / "mine.egg").write_text(rules)
        result = satura.optimize(model, rules=tmp_path / "mine.egg", **options)
        assert not result.report["rejected_rules"]
        return result

    return run


@pytest.mark.parametrize(
    ("pattern", "body", "opset", "matches"),
    [
        ("(onnx.LeakyRelu x :alpha 0.1)", "LeakyRelu<alpha = 0.1>(x)", 17, True),
        ("(onnx.LeakyRelu x :alpha 0.1)", "LeakyRelu<alpha = 0.2>(x)", 17, False),
        ("(onnx.LeakyRelu x :alpha a)", "LeakyRelu(x)", 9, True),
        ("(onnx.LeakyRelu x)", "LeakyRelu<alpha = 0.01>(x)", 17, True),
        ("(onnx.LeakyRelu x)", "LeakyRelu<alpha = 0.2>(x)", 17, False),
        ("(onnx.Softmax x :axis 1)", "Softmax<axis = 1>(x)", 13, True),
        ("(onnx.Softmax x :axis 1)", "Softmax<axis = 1>(x)", 11, False),  # over two axes
        ("(onnx.Softmax x :axis 2)", "Softmax<axis = 2>(x)", 11, True),
        ('(onnx.Clip x "" high)', "Clip(x, , k)", 17, True),
        ("(onnx.Clip x low)", "Clip(x, , k)", 17, False),
        ("(onnx.Conv x w)", "Conv<kernel_shape = [1], pads = [0, 0]>(x, w)", 17, True),
        ("(onnx.Conv x w)", "Conv<strides = [2]>(x, w)", 17, False),
        ("(onnx.Conv x w :strides (vec-of s))", "Conv<strides = [2]>(x, w)", 17, True),
        ("(onnx.QuantizeLinear x s)", "QuantizeLinear(x, k)", 17, True),
    ],
)
def test_a_node_matches_if_the_pattern_says_all_that_matters(pattern, body, opset, matches):
    model = custom(f"y = {body}", opset, "2,3,4", k=np.float32(1), w=normal(3, 3, 1))
    graph = onnx_io.import_graph(onnx_io.load_model(model), for_export=True)
    book = only_rules(f'(relation seen (Tensor)) (rule ({pattern}) ((seen x)) :name "r")')
    assert ("r" in saturate(graph, book).statistics.rules) is matches


def test_every_operator_with_a_converter_can_be_named():
    assert {qualified(*key) for key in converters()} <= calls.known_names()
    assert all(calls.signatures(*key) for key in converters())


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("MatMulNBits", [normal(2, 32), CODES, Fixed(normal(4))], BLOCKS),
        (
            "QLinearConcat",
            [*ENCODING, *[np.ones((2, 3), np.uint8), *ENCODING] * 2],
            {"axis": 1},
        ),
    ],
)
def test_a_pattern_matches_onnx_runtimes_quantized_operators(op_type, operands, attributes):
    model, _ = one_node(op_type, *operands, domain="com.microsoft", opset=1, **attributes)
    graph = onnx_io.import_graph(onnx_io.load_model(model), for_export=True)
    words = [f"x{at}" for at in range(len(operands))] + [f":{x} {x}" for x in attributes]
    pattern = f"(com.microsoft.{op_type} {' '.join(words)})"
    book = only_rules(f'(relation seen (Tensor)) (rule ({pattern}) ((seen x0)) :name "r")')
    assert "r" in saturate(graph, book).statistics.rules


def test_a_convolution_of_bytes_costs_the_same_whoever_wrote_it():
    x, w = np.ones((1, 8, 9, 9), np.uint8), Fixed(np.ones((16, 8, 3, 3), np.uint8))
    model = onnx_io.load_model(one_node("QLinearConv", x, *ENCODING, w, *ENCODING * 2)[0])
    (written,) = onnx_io.import_graph(model, for_export=True).outputs
    named = calls.as_call(written, {})
    assert named.op.work == 16 * 7 * 7 * 8 * 3 * 3
    cost = onnx_io.PortableCost(model)
    assert price(cost, written) == pytest.approx(price(cost, named), abs=0.1)


@pytest.mark.parametrize(
    "op_type, operands, attributes",
    [
        ("FusedConv", (normal(1, 8, 9, 9), Fixed(normal(16, 8, 3, 3))), {"activation": "Relu"}),
        ("FusedMatMul", (normal(64, 32), Fixed(normal(32, 48))), {"alpha": 2.0}),
        ("MatMulNBits", (normal(512, 32), CODES, Fixed(normal(4))), BLOCKS),
    ],
)
def test_a_product_outside_the_standard_has_one_price(op_type, operands, attributes):
    proto, _ = one_node(op_type, *operands, domain="com.microsoft", opset=1, **attributes)
    model = onnx_io.load_model(proto)
    (kept,) = onnx_io.import_graph(model, for_export=True).outputs
    named = calls.as_call(kept, {})
    cost = onnx_io.PortableCost(model, resolve_profile("onnxruntime"))
    assert named.op.work > 50_000
    assert price(cost, kept) == pytest.approx(price(cost, named), abs=0.1)


@pytest.mark.parametrize(
    "op_type, operands, attributes",
    [
        ("Einsum", (normal(64, 32), normal(32, 48)), {"equation": "ij,jk->ik"}),
        ("Attention", (normal(1, 2, 32, 32),) * 3, {}),
    ],
)
def test_a_standard_operator_pays_for_its_products_as_written_too(op_type, operands, attributes):
    model = onnx_io.load_model(one_node(op_type, *operands, opset=23, **attributes)[0])
    graph = onnx_io.import_graph(model, for_export=True)
    (written,) = graph.spellings[graph.outputs[0]]
    named, cost = calls.as_call(written, {}), onnx_io.PortableCost(model)
    assert named.op.work > 50_000
    assert price(cost, written) == pytest.approx(price(cost, named), abs=0.1)


def test_a_rule_may_rewrite_a_product_outside_the_standard(optimize):
    rules = """(rewrite (Unary (Neg) (com.microsoft.FusedMatMul x w :alpha a))
                        (com.microsoft.FusedMatMul x w :alpha (neg a)))"""
    body = "p = com.microsoft.FusedMatMul<alpha = 2.0>(x, w)  y = Neg(p)"
    model = custom(body, shape="64,256", w=normal(256, 64))
    model.opset_import.add(domain="com.microsoft", version=1)
    result = optimize(model, rules, native=False)
    assert op_types(result.onnx) == ["FusedMatMul"] and result.report["verification"]["passed"]


def test_a_result_that_only_its_own_runtime_can_run_is_not_verified(optimize):
    rules = """(operator (acme.Bump x) :like x)
               (rewrite (Unary (Exp) (Unary (Sin) x)) (acme.Bump x))"""
    profile = {"version": 1, "operators": ["acme.Bump"]}
    result = optimize(custom("s = Sin(x)  y = Exp(s)"), rules, native=False, profile=profile)
    found = result.report["verification"]
    assert (found["passed"], found["proven"]) == (None, 0) and "acme.Bump" in found["reason"]


def test_a_defined_operator_runs_natively_and_types_what_follows(optimize, tmp_path):
    body = "a = acme.Affine<scale = 3.0>(x)  b = acme.Affine<scale = 0.5, shift = 7.0>(a)"
    w, x = normal(4, 5), normal(3, 4) + 100
    result = optimize(custom(f"{body}  y = MatMul(b, w)", w=w), AFFINE, fallback=False)
    assert result.report["verification"]["passed"]
    result.save(tmp_path / "saved")
    for compiled in result, satura.load(tmp_path / "saved"):
        assert_outputs(compiled.session().run(None, {"x": x}), [(1.5 * x + 7) @ w], 1e-4)


def test_the_first_clause_that_fits_defines_a_node(optimize):
    rules = """(operator (acme.Pair x :mode "sum") (Unary (Neg) x) (Unary (Exp) x)
                         :when ((= mode "sum")))
               (operator (acme.Pair x :mode "sum") x (Unary (Abs) x))
               (operator (acme.Pair x z) (onnx.Sub x z) z)"""
    body = 'a, b = acme.Pair(x)  c, d = acme.Pair<mode = "other">(a)  y = acme.Pair(b, d)'
    x = normal(3, 4)
    session = optimize(custom(body), rules, fallback=False).session()
    assert_outputs(session.run(None, {"x": x}), [np.exp(x) - abs(x)])


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [("", "needs the attribute 'scale'"), ("<scale = 2>", "needs f64"), ("<axis = 1>", "has no")],
)
def test_a_node_that_its_definition_does_not_cover_says_why(optimize, attributes, reason):
    with pytest.raises(UnsupportedError, match=f"mine.egg:1:1 {reason}"):
        optimize(custom(f"y = acme.Affine{attributes}(x)"), AFFINE, fallback=False)


def test_a_pattern_becomes_a_vendors_operator(optimize):
    rules = """(operator (com.vendor.Dense x w) (Unary (Relu) (MatMul x w)) :version 3)
               (rewrite (onnx.Relu (onnx.MatMul x w)) (com.vendor.Dense x w) :math strict)"""
    model, x = custom("p = MatMul(x, w)  r = Relu(p)  y = Sin(r)", w=normal(4, 5)), normal(3, 4)
    result = optimize(model, rules)
    assert op_types(result.onnx) == ["Dense", "Sin"] and result.report["verification"]["passed"]
    assert {x.domain: x.version for x in result.onnx.opset_import}["com.vendor"] == 3
    assert_outputs(result.session().run(None, {"x": x}), runtime_outputs(model, {"x": x}))


def test_a_rule_between_onnx_operators_serves_both_results(optimize, tmp_path):
    rules = """(rewrite (onnx.Elu (onnx.Softplus x) :alpha a) (onnx.Softplus x) :name "mine")"""
    result = optimize(custom("s = Softplus(x)  y = Elu(s)"), rules)
    assert op_types(result.onnx) == ["Softplus"]
    result.save(tmp_path / "saved")
    text = (tmp_path / "saved" / STAGE_FILES["optimized"]).read_text()
    assert "Softplus" in text and "Where" not in text


def test_an_operator_with_only_a_type_is_matched_but_not_verified(optimize):
    rules = """(operator (acme.Round x :digits 0) :like x)
               (rewrite (acme.Round (acme.Round x :digits n) :digits n) (acme.Round x :digits n))"""
    body = "a = acme.Round(x)  b = acme.Round<digits = 0>(a)  y = acme.Round<digits = 1>(b)"
    result = optimize(custom(body), rules, native=False)
    assert op_types(result.onnx) == ["Round", "Round"]
    assert result.report["verification"]["passed"] is None


def test_an_attribute_is_written_as_an_input_where_the_opset_wants_that(optimize):
    rules = """(rewrite (Unary (Sqrt) (Reduce (Sum) (Binary (Mul) x x) axes))
                        (onnx.ReduceL2 x :axes axes))"""
    body = "s = Mul(x, x)  t = ReduceSum(s, one)  y = Sqrt(t)"
    for opset, inputs in (17, 1), (18, 2):
        (node,) = optimize(custom(body, opset, one=[1]), rules, native=False).onnx.graph.node
        assert (node.op_type, len(node.input)) == ("ReduceL2", inputs)


@pytest.mark.parametrize(
    ("left", "right", "status"),
    [
        ("(onnx.Relu (onnx.Abs x))", "(onnx.Abs x) :when ((is-float (dtype x)))", "passed"),
        ("(onnx.Relu (onnx.Abs x))", "(onnx.Abs x) :when ((is-signed (dtype x)))", "false"),
        (
            "(onnx.LeakyRelu (onnx.Neg x) :alpha a)",
            "(onnx.Neg (onnx.LeakyRelu x :alpha a))",
            "false",
        ),
        ("(acme.Affine x :scale s)", "(times x s) :when ((is-float (dtype x)))", "passed"),
        ("(acme.Affine x :scale s :shift t)", "(acme.Affine x :scale t :shift s)", "false"),
        ("(onnx.Gemm a b :transB 1)", "(onnx.Gemm a (onnx.Transpose b))", "passed"),
        ("(Output (onnx.Split x :num_outputs 2 :outputs 2) 0)", "x", "false"),
        ("(acme.Blur (acme.Blur x))", "(acme.Blur x)", "not exercised"),
    ],
)
def test_rules_with_onnx_operators_are_checked(left, right, status):
    book = only_rules(f"{AFFINE} (operator (acme.Blur x) :like x) (rewrite {left} {right})")
    (verdict,) = check_rules(book, book.rules, instances=8)
    assert verdict.status == status, verdict.detail


CHAIN = "(operator (a.F0 x) x)" + "".join(
    f"(operator (a.F{n + 1} x) (a.F{n} (a.F{n} x)))" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(rewrite (onnx.LeakyRelux x) x)", "did you mean onnx.LeakyRelu"),
        ("(rewrite (acme.Thing x) x)", "declare it first"),
        ("(rewrite (onnx.LeakyRelu x :alfa a) x)", "no attribute alfa"),
        ("(rewrite (onnx.LeakyRelu x :alpha 1) x)", "expected f64"),
        ("(rewrite (onnx.LeakyRelu x :alpha) x)", "takes one value"),
        ("(rewrite (onnx.Relu x x) x)", "cannot have 2 inputs"),
        ("(operator (onnx.Relu x) x)", "already defined"),
        ("(operator (Thing x) x)", "expected a domain"),
        ("(operator (acme.Thing x))", "either its results"),
        ("(operator (acme.Thing x :k Tensor) x)", "expected one of i64"),
        ("(operator (acme.Thing x) (acme.Thing x))", "declare it first"),
        ("(operator (a.F x :k i64) x) (operator (a.F x :k f64) x)", "contradicts mine.egg:1:1"),
        ("(rewrite (onnx.Gelu x) x :math approximate)", "go together"),
        (CHAIN, "too large"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(RuleError, match=f"mine.egg:1:.*{message}"):
        load_rules([Source("mine.egg", text)])


def test_a_definition_reaches_another_process():
    definition = only_rules(AFFINE).definitions["acme.Affine"]
    copy = pickle.loads(pickle.dumps(definition))
    assert copy == definition and copy.sorts == {"scale": "f64", "shift": "f64"}


def test_a_files_own_names_win_over_those_added_to_the_language():
    book = only_rules("(relation operator (i64)) (operator 1) (relation Output (i64)) (Output 2)")
    assert [row.values for row in book.rows[-2:]] == [(1,), (2,)]


@pytest.mark.parametrize(("error", "status"), [("4.8e-4", "passed"), ("1e-4", "false")])
def test_an_approximation_is_held_to_its_stated_error(error, status):
    text = f"(rewrite (onnx.Gelu x) (Unary (GeluTanh) x) :math approximate :error {error})"
    book = only_rules(text, math="approximate")
    assert [x.status for x in check_rules(book, book.rules, instances=20)] == [status]


def test_an_attribute_keeps_the_sign_of_its_zero():
    plus, minus = (Header("", "LeakyRelu", (("alpha", x),)) for x in (0.0, -0.0))
    assert plus != minus and plus == Header("", "LeakyRelu", (("alpha", 0.0),))
