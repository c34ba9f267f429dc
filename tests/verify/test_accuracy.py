"""Forms that are accurate only near zero fail, and forms that only round differently pass."""

import numpy as np
import pytest

import satura
from satura.runtime.executable import Executable
from support.expansions import normal
from support.results import model_of
from support.verifiers import check_function, check_model

W = normal(64, 48)


def dense(w=W, before="a = Identity(x)", after="y = Identity(p)"):
    return model_of(
        f"g (float[n, 64] x) => (float[n, 48] y) {{ {before}  p = MatMul(a, w)  {after} }}", w=w
    )


def paired(x, w):
    """Winograd's inner product, whose error follows the squares of both operands."""
    cross = (x[:, 0::2, None] + w[1::2]) * (x[:, 1::2, None] + w[0::2])
    return cross.sum(1) - (x[:, 0::2] * x[:, 1::2]).sum(1)[:, None] - (w[0::2] * w[1::2]).sum(0)


def through_neighbours(product, x, axis):
    """As Strassen's and Winograd's methods do, it adds a neighbour and takes it away again."""
    other = np.roll(x, 1, axis)
    return product(x + other) - product(other)


def test_another_order_of_summation_passes():
    found = check_function(dense(), lambda x: x[:, ::-1] @ W[::-1])
    assert found.passed and found.error < 1e-5


def test_forty_times_the_rounding_error_passes():
    def product(x):
        exact = x.astype(np.float64) @ W
        return (exact + 40 * (x @ W - exact)).astype(np.float32)

    assert check_function(dense(), product).passed


def test_a_large_column_does_not_hide_the_others():
    w = W.copy()
    w[0, 0] = -1e9
    found = check_function(dense(w), lambda x: x @ w + np.float32(0.1) * x[:, :1])
    assert found.passed is False and "mixed sample" in found.reason


def test_a_feature_must_not_reach_outputs_that_ignore_it():
    w = W.copy()
    w[17, :3] = 0

    def product(x):
        return through_neighbours(lambda v: x @ v, w, 1)

    found = check_function(dense(w), product)
    assert found.passed is False and "outliers sample" in found.reason


@pytest.mark.parametrize(
    "product", [lambda x: paired(x, W), lambda x: through_neighbours(lambda a: a @ W, x, 0)]
)
def test_products_that_mix_large_and_small_values_fail(product):
    found = check_function(dense(), product)
    assert (found.passed, found.cause) == (False, "accuracy")


@pytest.mark.parametrize("reader", ["y = Sqrt(p)", "e = Equal(p, zero)  y = Cast <to = 1> (e)"])
def test_exact_zeros_must_stay(reader):
    def model(nodes):
        head = "g (float[1, 8, 12, 12] mask) => (float[1, 1, 10, 10] y) <float zero = {0}>"
        w = np.abs(normal(1, 8, 3, 3))
        return model_of(f"{head} {{ {nodes}  {reader} }}", w=w)

    # The residue is of the size of a rounding error, and only where the image is not all zeros.
    residue = """c = Conv(mask, w)  most = ReduceMax(c)  tiny = Constant <value_float = -1e-8> ()
                 r = Mul(most, tiny)  p = Add(c, r)"""
    found = check_model(model("p = Conv(mask, w)"), model(residue))
    assert found.passed is False and "padded sample" in found.reason


def test_a_mean_must_not_move_behind_a_product():
    def model(nodes):
        text = f"g (float[n, 64] x) => (float[n, 48] y) {{ {nodes} }}"
        return model_of(text, w=W, mean=normal(64) + np.float32(1e5))

    original = model("a = Sub(x, mean)  y = MatMul(a, w)")
    found = check_model(original, model("p = MatMul(x, w)  q = MatMul(mean, w)  y = Sub(p, q)"))
    assert found.passed is False and "offset sample" in found.reason


def test_float16_must_not_overflow_where_the_original_does_not():
    model = model_of(
        """g (float16[64] a, float16[64] b) => (float16[64] y) {
            p = Mul(a, half)  q = Mul(b, half)  y = Add(p, q)
        }""",
        half=np.float16(0.5),
    )
    with np.errstate(over="ignore"):
        found = check_function(model, lambda a, b: (a + b) / 2)
    assert found.passed is False and "large sample" in found.reason


def test_a_hidden_nan_must_stay_hidden():
    def model(masking):
        return model_of(
            f"""g (float[9, 4] k, bool[9] keep) => (float[9] y)
                <float zero = {{0}}, float least = {{-1e30}}> {{
                n = ReduceL2(k, last)  unit = Div(k, n)  s = MatMul(unit, q)
                {masking}
                y = Softmax(m)
            }}""",
            last=np.array([1]),
            q=normal(4),
        )

    added = model("bias = Where(keep, zero, least)  m = Add(s, bias)")
    found = check_model(model("m = Where(keep, s, least)"), added)
    assert found.passed is False and "padded sample" in found.reason


def test_a_rule_that_loses_accuracy_is_left_out(tmp_path):
    rule = """(rewrite (Binary (Mul) (Binary (Sub) x c) (Binary (Add) x c))
                       (Binary (Sub) (Binary (Mul) x x) (Binary (Mul) c c))
                       :name "my-squares" :math relaxed)"""
    (tmp_path / "rules.egg").write_text(rule)
    model = model_of(
        "g (float[64] x) => (float[64] y) { a = Sub(x, c)  b = Add(x, c)  y = Mul(a, b) }",
        c=normal(64) + np.float32(1e6),
    )
    report = satura.optimize(model, rules=tmp_path / "rules.egg", native=False).report
    assert [x["rule"] for x in report["rejected_rules"]] == ["my-squares"]
    assert report["verification"]["passed"] is True


def test_a_loss_of_accuracy_that_no_rule_explains_is_not_verified(monkeypatch):
    def lossy(self, inputs):
        return [through_neighbours(lambda a: a @ W, inputs[0], 0)]

    monkeypatch.setattr(Executable, "run", lossy)
    monkeypatch.setattr("satura._driver.rejection._blame", lambda *_: None)
    found = satura.optimize(dense(), shapes={"x": (6, 64)}).report["verification"]
    assert found["passed"] is found["native"]["passed"] is None
    assert "further off than rounding explains" in found["reason"]


def test_floats_that_become_counts_stay_small():
    model = model_of(
        """g (float n) => (float[k] y) <float zero = {0}, float step = {0.001}> {
            y = Range(zero, n, step)
        }"""
    )
    seen = []
    check_function(model, lambda n: seen.append(n) or np.arange(0, n, 0.001, np.float32))
    assert seen and max(seen) < 10


def quantized(layers, width, wrong=None):
    """Layer number `wrong` has a scale that is 15% off."""
    nodes, weights = [], {}
    for i in range(layers):
        nodes.append(
            f"""q{i}, s{i}, z{i} = DynamicQuantizeLinear(x{i})
            p{i} = MatMulInteger(q{i}, w{i}, z{i})
            f{i} = Cast <to = 1> (p{i})  t{i} = Mul(s{i}, k{i})  m{i} = Mul(f{i}, t{i})
            h{i} = Sin(m{i})  x{i + 1} = Add(x{i}, h{i})"""
        )
        weights[f"w{i}"] = (normal(width, width, seed=i) * 15).astype(np.int8)
        weights[f"k{i}"] = np.float32((1.15 if i == wrong else 1) / 15 / width**0.5)
    head = f"g (float[n, {width}] x0) => (float[n, {width}] x{layers})"
    return model_of(f"{head} {{ {' '.join(nodes)} }}", **weights)


@pytest.mark.parametrize(("layers", "wrong"), [(1, 0), (8, 0), (8, 7)])
def test_a_scale_that_is_off_fails_in_a_quantized_model(layers, wrong):
    assert check_model(quantized(layers, 32), quantized(layers, 32, wrong)).passed is False


def test_a_small_fault_is_told_from_quantization_noise(monkeypatch):
    monkeypatch.setattr("satura._verify.judge.Judge._level", lambda *_: 0.2)
    found = check_model(quantized(8, 32), quantized(8, 32, wrong=7))
    assert found.passed is False and "small samples" in found.reason


def test_quantization_noise_passes():
    report = satura.optimize(quantized(4, 32)).report
    assert report["verification"]["passed"] is True and not report["rejected_rules"]
    assert report["verification"]["native"]["tolerance"] < 0.05
