"""A Where hides a score of attention whatever that score is, in both forms."""

import numpy as np
import pytest

import satura
from support.expansions import normal
from support.results import assert_same, model_of, reference

LEAST = np.finfo(np.float32).min
MASKS = {
    "keeping": ("m = Where(keep, s, fill)", LEAST),
    "dropping": ("drop = Not(keep)  m = Where(drop, fill, s)", -np.inf),
    "mild, over a bias": ("b = Add(s, bias)  w = Where(keep, b, fill)  m = Mul(w, two)", -1e4),
}


@pytest.mark.parametrize("queries", [2, 64])
@pytest.mark.parametrize("form", MASKS)
def test_hidden_keys_do_not_reach_the_result(form, queries):
    mask, fill = MASKS[form]
    model = model_of(
        f"""g (float[2, {queries}, 16] q, float[2, 16, 200] k, float[2, 200, 16] v,
               bool[1, {queries}, 200] keep) => (float[2, {queries}, 16] y) {{
            s = MatMul(q, k)  {mask}  p = Softmax(m)  y = MatMul(p, v)
        }}""",
        fill=np.float32(fill),
        two=np.float32(2),
        bias=normal(2, 1, 200),
    )
    result = satura.optimize(model, verify=False)
    assert any("attention" in call["kernel"] for call in result.report["native"]["calls"])
    session = result.session(threads=1)
    for hidden in 1, np.nan, np.inf, 3e38, 1e30:
        keep = np.tile((np.arange(200) < 100) & (np.arange(200) != 5), (1, queries, 1))
        keep[0, 1] = False
        k = normal(2, 16, 200, seed=1)
        k[..., 5] = k[..., 150] = hidden
        feeds = {"q": normal(2, queries, 16), "k": k, "v": normal(2, 200, 16), "keep": keep}
        expected = reference(model, feeds)
        assert np.isfinite(expected[0][:, 0]).all()
        assert_same(session.run(None, feeds), expected)
        assert_same(reference(result.onnx, feeds), expected)
