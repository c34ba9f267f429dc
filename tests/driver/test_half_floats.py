"""Above strict, native code keeps float32 between the operators of a float16 model."""

import ml_dtypes
import numpy as np
import pytest

import satura
from support.expansions import normal
from support.results import assert_same, model_of, reference

NORMS = {
    "spelled out": "p = Mul(x, x)  s = ReduceSum(p, last)  r = Sqrt(s)  y = Div(x, r)",
    "one operator's sum": "s = ReduceSumSquare(x, last)  r = Sqrt(s)  y = Div(x, r)",
    "through views": """t = Transpose(x)  g = MatMul(x, t)  v = Transpose(g)  s = ReduceMax(v, last)
                        r = Sqrt(s)  y = Div(x, r)""",
    "in a branch": """total = ReduceMax<keepdims = 0>(x)  flag = Cast<to = 9>(total)
        y = If(flag) <
            then_branch = a () => (float16[4, 64] u) {
                s = ReduceSumSquare(x, last)  r = Sqrt(s)  u = Div(x, r) },
            else_branch = b () => (float16[4, 64] v) { v = Neg(x) }>""",
}


def run(model, math="relaxed", **feeds):
    result = satura.optimize(model, math=math, fallback=False, verify=False)
    return result.session(threads=1).run(None, feeds)


def norm(body):
    return model_of(f"g (float16[4, 64] x) => (float16[4, 64] y) {{ {body} }}", last=[1])


@pytest.mark.parametrize("form", NORMS)
def test_a_sum_of_squares_may_pass_the_largest_float16(form):
    x = (300 * normal(4, 64)).astype(np.float16)
    expected = x / np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True)
    if form == "through views":
        expected = x / np.sqrt((x.astype(np.float64) @ x.T.astype(np.float64)).max(1))[:, None]
    assert_same(run(norm(NORMS[form]), x=x), [expected.astype(np.float16)], 2e-3)


def test_strict_rounds_each_result():
    (y,) = run(norm(NORMS["spelled out"]), "strict", x=np.full((4, 64), 300, np.float16))
    assert not y.any()


@pytest.mark.parametrize("math", ["strict", "relaxed"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_the_interpreter_as_an_oracle_rounds_where_native_code_does(name, dtype, math):
    model = model_of(  # ONNX Runtime has no float64 Conv
        f"""g ({name}[64] x, double[1, 1, 4] z) => ({name}[64] y, double[1, 1, 1] u) {{
            a = Add(x, c)  y = Sub(a, c)  u = Conv(z, z)
        }}""",
        c=np.array(1000, dtype),
    )
    verification = satura.optimize(model, math=math).report["verification"]
    assert verification["passed"] and "interpreter" in verification["oracle"]


def test_only_casts_and_outputs_round():
    model = model_of(
        """g (float16[32] x, float[32] z) => (float[32] kept, float[32] rounded, float16[32] p) {
            p = Mul(x, x)  kept = Cast<to = 1>(p)
            h = Cast<to = 10>(z)  s = Add(h, x)  rounded = Cast<to = 1>(s)
        }"""
    )
    x, z = normal(32).astype("e"), normal(32, seed=1)
    wide = x.astype(np.float32)
    expected = [wide * wide, z.astype("e").astype(np.float32) + wide, (wide * wide).astype("e")]
    assert_same(run(model, x=x, z=z), expected, 0)


def test_tables_and_other_large_constants_stay_half():
    table, offsets = (normal(*shape).astype(np.float16) for shape in ((500, 64), (200, 64)))
    model = model_of(
        """g (int64[200] ids) => (float16[200, 64] y) {
            rows = Gather(table, ids)  s = Add(rows, offsets)  y = Tanh(s)
        }""",
        table=table,
        offsets=offsets,
    )
    result, feeds = satura.optimize(model), {"ids": np.arange(200)}
    assert result.report["native"]["weight_bytes"] < 1.1 * (table.nbytes + offsets.nbytes)
    assert_same(result.session(threads=1).run(None, feeds), reference(model, feeds), 2e-3)


def test_weights_on_the_left_of_a_product_stay_half():
    w = normal(256, 256).astype(np.float16)
    model = model_of("g (float16[256, 4] x) => (float16[256, 4] y) { y = MatMul(w, x) }", w=w)
    result, feeds = satura.optimize(model), {"x": normal(256, 4).astype(np.float16)}
    assert result.report["native"]["weight_bytes"] < 1.1 * w.nbytes
    assert_same(result.session(threads=1).run(None, feeds), reference(model, feeds), 2e-3)
