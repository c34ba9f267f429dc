"""Rules take results back to ONNX's operators, by prices that follow ONNX Runtime."""

import re

import numpy as np
import pytest

from support.expansions import normal
from support.portable import model_of, op_types, portable, same_answers
from support.quantized_models import saved_by_runtime

IMAGE, SHAPE = "float[1,8,16,16] x", (1, 8, 16, 16)
THERE, BACK = "a = Transpose<perm = [0, 3, 1, 2]>(x)", "y = Transpose<perm = [0, 2, 3, 1]>(r)"
WEIGHTS = {
    "w": normal(32, 32),
    "b": normal(32, seed=1),
    "positive": abs(normal(32, seed=2)) + 1,
    "filters": normal(8, 8, 3, 3),
    "others": normal(8, 8, 3, 3, seed=1),
    "gains": normal(16, 1, 1),
    **{name: np.float32(x) for name, x in {"low": -1, "half": 0.5, "six": 6, "eight": 8}.items()},
    **{f"i{n}": np.array([n]) for n in (0, 1, 2, 3, 4, 8, 16)},
    "middle": np.uint8(128),
    "margins": np.array([0, 0, 1, 1] * 2),
    "rows": np.arange(16).reshape(16, 1),
    "spread": np.array([1, 8, 16, 1, 16, 1]),
    "twice": np.array([1, 8, 16, 2, 16, 2]),
    "large": np.array([1, 8, 32, 32]),
}


def optimized(body, opset=18, shape=(16, 32), math="relaxed"):
    """The operators of a result that agrees with the original, also far from zero."""
    used = {name: x for name, x in WEIGHTS.items() if name in re.findall(r"\w+", body)}
    model = model_of(f"g (float{list(shape)} x) => (y) {{ {body} }}", opset, **used)
    result = portable(model, math=math)
    same_answers(result, model, {"x": normal(*shape)}, {"x": normal(*shape) + 50}, tolerance=1e-4)
    return op_types(result)


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        ("r = Clip(x, low, six)  y = Clip(r, half, eight)", "Clip"),
        ("r = Relu(x)  y = Clip(r, low, six)", "Clip"),
        ("p = Gemm(x, w, b)  y = BatchNormalization(p, b, b, b, positive)", "Gemm"),
        ("z = Sin(x)  p = Gemm(x, w)  y = Sum(p, z)", "Sin Gemm"),
        ("t = Transpose(x)  p = MatMul(t, x)  y = Add(p, b)", "Gemm"),
        ("z = Sin(x)  r = ScatterND(x, rows, z)  y = Relu(r)", "Sin Relu"),
        ("s = ReduceSum(x, i1)  y = Squeeze(s, i1)", "ReduceSum"),
        ("s = Mul(x, half)  y = Max(x, s)", "LeakyRelu"),
        ("s = Sin(x)  c = Concat<axis = 1>(x, s)  y = Concat<axis = 1>(s, c)", "Sin Concat"),
        ("p = Slice(x, i1, i4, i0)  y = Slice(p, i2, i8, i1)", "Slice"),
        (
            "p = Slice(x, i0, i4, i0)  q = Slice(x, i4, i16, i0)  y = Concat<axis = 0>(q, p)",
            "Split Concat",
        ),
        ("s = Softmax(x)  y = ArgMax<axis = 1>(s)", "Softmax ArgMax"),
    ],
)
def test_matrices(body, operators):
    assert optimized(body) == operators.split()


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (f"{THERE}  r = LeakyRelu(a)  {BACK}", "LeakyRelu"),
        (f"{THERE}  r = Elu<alpha = 0.5>(a)  {BACK}", "Elu"),
        (f"{THERE}  r = HardSigmoid(a)  {BACK}", "HardSigmoid"),
        (f"{THERE}  r = PRelu(a, gains)  {BACK}", "PRelu"),
        (f"{THERE}  r = LogSoftmax<axis = 1>(a)  {BACK}", "LogSoftmax"),
        (
            f"""{THERE}  q = QuantizeLinear(a, half, middle)
                r = DequantizeLinear(q, half, middle)  {BACK}""",
            "QuantizeLinear DequantizeLinear",
        ),
        (f"{THERE}  y = ArgMax<axis = 1, keepdims = 0>(a)", "ArgMax"),
        ("p = Pad(x, margins)  y = AveragePool<kernel_shape = [3, 3]>(p)", "AveragePool"),
        ("p = Reshape(x, spread)  e = Expand(p, twice)  y = Reshape(e, large)", "Resize"),
        (
            """p = Conv(x, filters)  s = Sin(x)  q = Conv(s, others)  c = Concat<axis = 1>(p, q)
               m = Mul(c, gains)  y = Relu(m)""",
            "Conv Relu Sin Conv Relu Concat",
        ),
    ],
)
def test_images(body, operators):
    assert optimized(body, shape=SHAPE) == operators.split()


@pytest.mark.parametrize(
    ("body", "operator"),
    [
        ("s = Softmax(x)  y = ArgMax<axis = 1>(s)", "ArgMax"),
        ("s = Softmax(x)  y = Log(s)", "LogSoftmax"),
    ],
)
def test_what_needs_finite_values(body, operator):
    assert optimized(body, math="fast") == [operator]


@pytest.mark.parametrize("opset", [10, 12, 21])
def test_an_operator_is_written_as_its_opset_has_it(opset):
    assert optimized("r = Max(x, low)  y = Min(r, six)", opset) == ["Clip"]
    assert optimized("p = MatMul(x, w)  y = Add(p, b)", opset) == ["Gemm"]


def test_a_product_that_is_read_twice_is_computed_once():
    assert "Gemm" not in optimized("p = MatMul(x, w)  s = Add(p, b)  t = Sin(p)  y = Mul(s, t)")


def runs(model, tmp_path):
    """The operators that are left once ONNX Runtime has optimized the model."""
    return op_types(saved_by_runtime(model, tmp_path, "ORT_ENABLE_ALL"))


NORM = """m = ReduceMean<axes = [-1]>(s)  c = Sub(s, m)  p = Pow(c, two)
          v = ReduceMean<axes = [-1]>(p)  e = Add(v, tiny)  r = Sqrt(e)  d = Div(c, r)
          g = Mul(d, gain)  y = Add(g, gain)"""


@pytest.mark.parametrize("norm", [NORM, "y = LayerNormalization(s, gain, gain)"])
def test_a_norm_is_kept_from_the_slow_fusion_with_its_sum(norm, tmp_path):
    text = f"g (float[1,64,32] x) => (y) {{ t = Sin(x)  s = Add(t, x)  {norm} }}"
    model = model_of(text, 17, gain=normal(32), two=np.float32(2), tiny=np.float32(1e-5))
    assert "SkipLayerNormalization" in runs(model, tmp_path)
    assert runs(portable(model), tmp_path) == ["Sin", "Sum", "LayerNormalization"]


def test_a_norm_that_strict_does_not_recognise_still_fuses(tmp_path):
    text = f"g (float[64,32] x) => (y) {{ s = Sin(x)  {NORM} }}"
    model = model_of(text, 17, gain=normal(32), two=np.float32(2), tiny=np.float32(1e-5))
    assert runs(portable(model, math="strict"), tmp_path) == ["Sin", "LayerNormalization"]


def test_activations_stay_with_their_convolutions(tmp_path):
    body = """p = Conv(x, filters)  s = Sin(x)  q = Conv(s, others)  a = Relu(p)  b = Relu(q)
              y = Concat<axis = 1>(a, b)"""
    model = model_of(
        f"g ({IMAGE}) => (y) {{ {body} }}",
        filters=normal(8, 8, 3, 3),
        others=normal(8, 8, 3, 3, seed=1),
    )
    assert "Relu" not in runs(portable(model), tmp_path)


def test_a_batch_norm_is_folded_although_onnx_runtime_would_do_that():
    text = """g (float[1,512,7,7] x) => (y) {
        c = Conv(x, w)  n = BatchNormalization(c, a, b, b, v)  y = Relu(n) }"""
    vectors = {"a": normal(512), "b": normal(512, seed=1), "v": abs(normal(512, seed=2)) + 1}
    model = model_of(text, w=normal(512, 512, 1, 1), **vectors)
    assert op_types(portable(model)) == ["Conv", "Relu"]
