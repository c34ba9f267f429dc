"""Small graphs that optimizers are known to get wrong, as portable models and as native code."""

import numpy as np
import onnx
import pytest

import satura
from support.expansions import assert_outputs, integers, normal, runtime_outputs
from support.portable import model_of

BATCH_NORM = {"g": normal(4), "o": normal(4, seed=1), "m": normal(4, seed=2), "v": normal(4) ** 2}
IMAGE = {"x": normal(1, 4, 4, 4)}
ROWS = {"x": normal(3, 4) * 4}


def case(name, signature, body, feeds, opset=17, **weights):
    return pytest.param(model_of(f"g {signature} {{ {body} }}", opset, **weights), feeds, id=name)


CASES = [
    case(
        "neutral constants that broadcast",
        "(float[3,4] x) => (float y)",
        "a = Add(x, zeros)  b = Mul(a, ones)  y = ReduceSum<keepdims = 0>(b)",
        ROWS,
        zeros=np.zeros((2, 1, 1), np.float32),
        ones=np.ones((5, 1, 1, 4), np.float32),
    ),
    case(
        "a cast through integers truncates",
        "(float[3,4] x) => (float[3,4] y)",
        "i = Cast<to = 6>(x)  f = Cast<to = 1>(i)  y = Sub(x, f)",
        ROWS,
    ),
    case(
        "clips with missing and disjoint bounds",
        "(float[3,4] x) => (float[3,4] y, float[3,4] z)",
        "a = Clip(x, one)  y = Clip(a, , three)  b = Clip(x, two, three)  z = Clip(b, , one)",
        ROWS,
        **dict(zip(["one", "two", "three"], np.float32([1, 2, 3]))),
    ),
    case(
        "a convolution with two readers",
        "(float[1,4,4,4] x) => (float[1,4,4,4] y)",
        "c = Conv(x, w)  n = BatchNormalization(c, g, o, m, v)  y = Add(n, c)",
        IMAGE,
        w=normal(4, 4, 1, 1),
        **BATCH_NORM,
    ),
    case(
        "a pad that crops before a convolution",
        "(float[1,4,4,4] x) => (float[1,2,2,3] y)",
        "p = Pad(x, pads)  y = Conv(p, w)",
        IMAGE,
        pads=[0, 0, -1, 1, 0, 0, 0, -1],
        w=normal(2, 4, 2, 2),
    ),
    case(
        "a reshape computed from open dimensions",
        "(float[b,n,4] x) => (float[?,?] y)",
        """s = Shape<end = 2>(x)  rows = ReduceProd(s)  t = Concat<axis = 0>(four, rows)
           y = Reshape(x, t)""",
        {"x": normal(3, 5, 4)},
        four=[4],
    ),
    case(
        "outputs that are equal, an input or a constant",
        "(float[3,4] x) => (float[3,4] c, float[3,4] a, float[3,4] b, float[3,4] same, float[2] k)",
        "a = Sin(x)  b = Sin(x)  c = Identity(a)  same = Identity(x)  k = Neg(w)",
        ROWS,
        w=normal(2),
    ),
    case(
        "a scaled gemm before a batch norm",
        "(float[3,4] x) => (float[3,4] y)",
        """p = Gemm<alpha = 0.3, beta = -1.5, transB = 1>(x, w, o)
           y = BatchNormalization(p, g, o, m, v)""",
        ROWS,
        w=normal(4, 4),
        **BATCH_NORM,
    ),
    case(
        "constants after a grouped convolution that are no bias",
        "(float[1,4,4,4] x) => (float[1,4,4,4] y)",
        "c = Conv<group = 2>(x, w)  a = Add(c, by_width)  y = Add(a, whole)",
        IMAGE,
        w=normal(4, 2, 1, 1),
        by_width=normal(4),
        whole=normal(4, 4, 4),
    ),
    case(
        "a grouped transposed convolution before a batch norm",
        "(float[1,4,4,4] x) => (float[1,4,5,5] y)",
        "c = ConvTranspose<group = 2>(x, w)  y = BatchNormalization(c, g, o, m, v)",
        IMAGE,
        w=normal(4, 2, 2, 2),
        **BATCH_NORM,
    ),
    case(
        "values that only branches read",
        "(float[3,4] x, bool c) => (float[3,4] y)",
        """same = Identity(x)  flipped = Neg(x)
           y = If(c) <then_branch = t () => (float[3,4] p) { p = Mul(same, w) },
                      else_branch = e () => (float[3,4] q) { q = Add(flipped, w) }>""",
        {**ROWS, "c": np.array(False)},
        w=normal(4),
    ),
    case(
        "an initializer that the caller overrides",
        "(float[3,4] x, float[4] w) => (float[3,4] y)",
        "k = Add(w, w)  y = Mul(x, k)",
        {**ROWS, "w": normal(4)},
        w=np.ones(4, np.float32),
    ),
    case(
        "division of negative integers",
        "(int64[9] x) => (int64[9] y, int64[9] r, int64[2] folded)",
        """q = Div(x, d)  y = Mul(q, d)  r = Mod(x, d)
           a = Div(k, d)  b = Mod(k, d)  folded = Sub(a, b)""",
        {"x": integers(-20, 20, 9)},
        d=[8],
        k=[-13, 13],
    ),
    case(
        "a normalization of a middle axis",
        "(float[1,4,4,4] x) => (float[1,4,4,4] y)",
        """m = ReduceMean<axes = [1]>(x)  c = Sub(x, m)  s = Mul(c, c)
           v = ReduceMean<axes = [1]>(s)  e = Add(v, eps)  d = Sqrt(e)  n = Div(c, d)
           y = Mul(n, gain)""",
        IMAGE,
        eps=np.float32(1e-5),
        gain=normal(4),
    ),
    case(
        "a bias of higher rank than the product",
        "(float[3,4] x) => (float[2,3,5] y)",
        "p = MatMul(x, w)  y = Add(p, bias)",
        ROWS,
        w=normal(4, 5),
        bias=normal(2, 1, 5),
    ),
    case(
        "a zero that is an empty axis",
        "(float[3,4] x, float[2,0] e) => (float[3,4] y)",
        """a = Reshape<allowzero = 1>(e, s)  b = Reshape<allowzero = 1>(a, t)
           y = Concat<axis = 0>(b, x)""",
        {**ROWS, "e": normal(2, 0)},
        s=[7, 0],
        t=[0, 4],
    ),
    case(
        "a zero that copies an intermediate axis",
        "(float[3,4] x) => (float[2,3,2] y)",
        "a = Reshape(x, s)  y = Reshape(a, t)",
        ROWS,
        s=[2, 6],
        t=[0, -1, 2],
    ),
    case(
        "a slice that reverses",
        "(float[3,4] x) => (float[3,4] y)",
        "y = Slice(x, last, beyond, last, last)",
        ROWS,
        last=[-1],
        beyond=[-99],
    ),
    case(
        "softmax over trailing axes",
        "(float[1,4,4,4] x) => (float[1,4,4,4] y)",
        "y = Softmax(x)",
        IMAGE,
        opset=11,
    ),
    case(
        "two strided slices of one axis",
        "(float[2,12] x) => (float[2,2] y)",
        "a = Slice(x, one, end, one, three)  y = Slice(a, one, three, last)",
        {"x": normal(2, 12)},
        **{"one": [1], "three": [3], "end": [12], "last": [-1]},
    ),
    case(
        "a tiled constant",
        "(float[512] x) => (float[512,512] y)",
        "t = Tile(w, counts)  y = Add(t, x)",
        {"x": normal(512)},
        w=normal(2, 4),
        counts=[256, 128],
    ),
    case(
        "an epsilon that is not zero",
        "(float[2] x) => (float[2] y, float[2] z)",
        "e = Add(x, tiny)  y = Div(x, e)  z = Log(e)",
        {"x": np.float32([0, 1])},
        tiny=np.float32(1e-30),
    ),
    case(
        "a large constant added and taken away rounds",
        "(float[3,4] x) => (float[3,4] y)",
        "a = Add(x, large)  y = Sub(a, large)",
        ROWS,
        large=np.float32(1.5 * 2**23),
    ),
    case(
        "a mask that absorbs a whole row",
        "(float[3,4] x) => (float[3,4] y, float[3,4] z)",
        "m = Add(x, mask)  y = Softmax(m)  z = LayerNormalization(m, g)",
        ROWS,
        mask=np.float32([[0], [-(2**30)], [0]]),
        g=normal(4),
    ),
    case(
        "a missing bound is the largest finite number",
        "(float[3] x) => (float[3] y, float[3] z)",
        "a = Clip(x, zero)  y = Mul(a, zero)  b = Clip(x, , zero)  z = Mul(b, zero)",
        {"x": np.float32([np.inf, -np.inf, 1])},
        zero=np.float32(0),
    ),
    case(
        "sums of nothing, from different operands",
        "(float[3,0] a, float[0,4] b) => (float[3,4] y, float[3,4] z)",
        "y = MatMul(a, b)  z = MatMul(a, w)",
        {"a": normal(3, 0), "b": normal(0, 4)},
        w=normal(0, 4),
    ),
    case(
        "an empty axis where a reshape would copy one",
        "(float[a,b,c] x) => (float[?,?,?] y)",
        """f = Unsqueeze<axes = [0]>(x)  t = Transpose<perm = [1, 2, 0, 3]>(f)
           u = Flatten<axis = 2>(t)  v = Unsqueeze<axes = [0]>(u)  r = Relu(v)
           y = Transpose<perm = [1, 0, 2]>(r)""",
        {"x": normal(2, 0, 3)},
        opset=11,
    ),
    case(
        "an epsilon after a difference that is zero",
        "(float[2] p) => (float[2] y, float[2] z)",
        """q = Sub(one, p)  e = Add(q, tiny)  y = Log(e)
           d = Sub(p, one)  f = Add(d, tiny)  z = Pow(f, power)""",
        {"p": np.float32([1, 1])},
        one=np.float32(1),
        tiny=np.float32(1e-8),
        power=np.float32(-0.25),
    ),
    case(
        "a root at the edge of its domain",
        "(float[4] x) => (float[4] y)",
        "q = Div(x, limit)  d = Sub(one, q)  s = Mul(d, limit)  y = Sqrt(s)",
        {"x": np.float32([3, 41, 55, 0.7])},
        limit=np.float32([3, 41, 55, 0.7]),
        one=np.float32(1),
    ),
    case(
        "a large scale after a difference",
        "(float[2] x) => (float[2] y)",
        "d = Sub(x, centre)  s = Mul(d, scale)  y = Add(s, one)",
        {"x": np.float32([255.5, 255.5])},
        centre=np.float32(255.5),
        scale=np.float32(1e5),
        one=np.float32(1),
    ),
    case(
        "two random draws",
        "(float[999] x) => (bool y)",
        """a = RandomUniformLike(x)  b = RandomUniformLike(x)  d = Sub(a, b)  s = Abs(d)
           m = ReduceMax<keepdims = 0>(s)  y = Greater(m, gap)""",
        {"x": normal(999)},
        gap=np.float32(0.1),
    ),
    case(
        "zeros padded before a maximum",
        "(float[1,1,3,3] x) => (float[1,1,4,4] y)",
        "p = Pad(x, pads)  y = MaxPool<kernel_shape = [2, 2]>(p)",
        {"x": normal(1, 1, 3, 3) - 9},
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
    ),
]


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_pitfall(model, feeds):
    expected = runtime_outputs(model, feeds)
    # Without verification, since that would hide a wrong rule by retrying without it.
    result = satura.optimize(model, fallback=False, verify=False)

    onnx.checker.check_model(result.onnx, full_check=True)
    assert result.onnx.graph.input == model.graph.input
    assert result.onnx.graph.output == model.graph.output
    assert result.onnx.ByteSize() < model.ByteSize() + 2000
    assert_outputs(runtime_outputs(result.onnx, feeds), expected, 1e-4)
    assert_outputs(result.session(threads=1).run(None, feeds), expected, 1e-4)
