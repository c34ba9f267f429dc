"""The built-in rules together: they reach a small fixpoint, and find what takes several steps."""

import onnx
import pytest

import satura
from satura.ir import build
from satura.ir.dtypes import DType
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import TensorType
from satura.rewrites import load_rules, saturate
from satura.rewrites.checking.scripts import seeded_weight
from support.results import model_of
from support.rewriting import graph_of, tensor

WIDTH = 72  # a square weight is then too large to be known by its value


def weight(name, *shape):
    return seeded_weight(name, TensorType(DType.F32, shape))


def layer(x, name):
    return build.add(build.matmul(x, weight(f"w{name}", WIDTH, WIDTH)), weight(f"b{name}", WIDTH))


def residual_stream(x):
    for at in range(40):
        x = build.add(x, layer(build.unary(UnaryFn.RELU, x), at))
    return x


def one_token_of_a_residual_stream(x):
    return build.slice_axis(residual_stream(x), 1, 0, 1)


def linear_layers(x):
    for at in range(8):
        x = layer(x, at)
    return x


def matrix_chain(x):
    for at in range(8):
        x = build.matmul(x, tensor(f"m{at}", WIDTH, WIDTH))
    return x


def scales_and_shifts(x):
    for at in range(10):
        x = build.add(build.mul(x, weight(f"s{at}", WIDTH)), weight(f"t{at}", WIDTH))
    return x


def scales_that_cancel(x):
    y = build.mul(build.mul(build.mul(layer(x, 0), 2), 4), 0.125)
    return layer(build.unary(UnaryFn.NEG, build.unary(UnaryFn.NEG, y)), 1)


def shifts_that_cancel(x):
    shift = weight("shift", WIDTH)
    return layer(build.sub(build.add(layer(x, 0), shift), shift), 1)


def transposes_around_everything(x):
    for _ in range(12):
        x = build.unary(UnaryFn.TANH, build.transpose(x, (1, 2, 0)))
    return x


def sum_of_many_heads(x):
    total = layer(x, "first")
    for at in range(16):
        total = build.add(total, layer(x, at))
    return build.reduce(Combine.MEAN, total, [1])


def clips(x):
    for at in range(10):
        x = build.clip(x, -20 + at, 30 - at)
    return x


GRAPHS = [
    residual_stream,
    one_token_of_a_residual_stream,
    linear_layers,
    matrix_chain,
    scales_and_shifts,
    scales_that_cancel,
    shifts_that_cancel,
    transposes_around_everything,
    sum_of_many_heads,
    clips,
]


@pytest.mark.parametrize("make", GRAPHS, ids=lambda make: make.__name__)
def test_saturation_ends_by_itself(make):
    graph = graph_of(make(tensor("x", 2, 5, WIDTH)))
    statistics = saturate(graph, load_rules(math="fast")).statistics
    assert statistics.stop == "saturated"
    assert statistics.nodes <= 25 * len(graph.nodes())
    assert not [name for name, rule in statistics.rules.items() if rule.dropped]


def optimized(body, inputs, **weights):
    """The operators of the portable result, which `optimize` has verified in ONNX Runtime."""
    values = {name: weight(name, *shape).op.value / 4 for name, shape in weights.items()}
    model = model_of(f"g ({inputs}) => (float[] y) {{ {body} }}", '"": 17', **values)
    result = satura.optimize(onnx.shape_inference.infer_shapes(model), native=False)
    assert result.report["verification"]["passed"] and not result.report["rejected_rules"]
    return [node.op_type for node in result.onnx.graph.node]


def test_an_adapter_and_its_dropout_fold_into_the_weight():
    body = """base = MatMul(x, w)  kept = Dropout(x)  down = MatMul(kept, a)  up = MatMul(down, b)
              update = Mul(up, s)  y = Add(base, update)"""
    assert optimized(body, "float[n,64] x", w=(64, 48), a=(64, 8), b=(8, 48), s=()) == ["MatMul"]


def test_a_chain_of_weights_is_one_product():
    body = "ab = MatMul(a, b)  abc = MatMul(ab, c)  y = MatMul(abc, v)"
    assert optimized(body, "float[n,64] a", b=(64, 64), c=(64, 64), v=(64, 2)) == ["MatMul"]


def test_trained_branches_become_one_convolution():
    body = """wide = Conv<pads = [1, 1, 1, 1]>(x, w)  narrow = Conv(x, v)  scaled = Mul(narrow, s)
              both = Add(wide, scaled)  y = Add(both, x)"""
    weights = {"w": (8, 8, 3, 3), "v": (8, 8, 1, 1), "s": (8, 1, 1)}
    assert optimized(body, "float[n,8,14,14] x", **weights) == ["Conv"]


def test_only_the_token_that_is_read_is_computed():
    body = """h = MatMul(x, w)  r = Tanh(h)  logits = MatMul(r, v)
              last = Constant<value = int64 {-1}>()  y = Gather<axis = 1>(logits, last)"""
    operators = optimized(body, "float[1,50,64] x", w=(64, 64), v=(64, 200))
    assert operators[0] in ("Gather", "Slice")


def test_pooling_moves_ahead_of_a_linear_layer():
    body = "h = MatMul(x, w)  z = Add(h, b)  y = ReduceMean<axes = [1]>(z)"
    assert optimized(body, "float[2,50,64] x", w=(64, 64), b=(64,))[0] == "ReduceMean"


def test_the_left_tail_of_a_spelled_out_sigmoid_is_kept():
    body = """one = Constant<value = float {1}>()  n = Neg(x)  e = Exp(n)  s = Add(e, one)
              y = Div(one, s)"""
    assert "Sigmoid" not in optimized(body, "float[8] x")
