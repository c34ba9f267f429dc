"""A model of ONNX Runtime's fused operators gets the kernels of one in standard operators."""

import numpy as np
import pytest

import satura
from support.decoders import decoder
from support.expansions import integers, normal
from support.results import assert_same, model_of, oracle


def kernels(result):
    return [call["kernel"] for call in result.report["native"]["calls"]]


def test_an_encoder_layer_gets_the_fused_kernels():
    model = model_of(
        """g (float[batch, n, 64] x, int32[batch] ends) => (float[batch, n, 64] y) {
            a = com.microsoft.Attention <num_heads = 2> (x, wqkv, bqkv, ends)
            h = com.microsoft.SkipLayerNormalization(a, x, k, k, k)
            u = MatMul(h, w)
            g = com.microsoft.BiasGelu(u, k)
            d = MatMul(g, w)
            y = com.microsoft.SkipLayerNormalization(d, h, k, k, k) }""",
        '"": 11, "com.microsoft": 1',
        **{"wqkv": normal(64, 192) / 8, "bqkv": normal(192), "w": normal(64, 64) / 8},
        k=normal(64),
    )
    result = satura.optimize(model, fallback=False)
    assert result.report["verification"]["passed"] is True
    assert result.onnx.graph.node == model.graph.node
    names = kernels(result)
    assert sum(x.startswith("attention") for x in names) == 1
    assert sum(x.startswith("layer_norm") for x in names) == 2
    assert any("matmul" in x and "gelu" in x for x in names)


@pytest.fixture(scope="module")
def compiled():
    """The same decoder with GroupQueryAttention and in standard operators, priced for a step."""
    sizes = {"heads": 8, "shared": 2, "size": 32}
    shapes = {"input_ids": (1, 1), **dict.fromkeys(("past_key0", "past_value0"), (1, 2, 128, 32))}
    return [
        satura.optimize(decoder(lengths, **sizes), sample_shapes=shapes | more, verify=False)
        for lengths, more in (
            ("mask", {"attention_mask": (1, 129)}),
            (None, {"position_ids": (1, 1)}),
        )
    ]


def test_a_step_of_grouped_attention_costs_what_the_standard_one_does(compiled):
    fused, standard = (result.report["native"] for result in compiled)
    (attention,) = (x for x in fused["calls"] if x["kernel"].startswith("attention"))
    cache_bytes = 2 * 2 * 129 * 32 * 4
    assert attention["bytes"] < 2 * cache_bytes  # repeating the heads would make it four times
    assert fused["cost_after"] < 1.15 * standard["cost_after"]


@pytest.mark.parametrize("room", [0, 16])
def test_generation_from_a_padded_prompt_matches_onnx_runtime(compiled, room):
    session, reference = compiled[0].session(), oracle(decoder(heads=8, shared=2, size=32))
    mask, ids = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]]), integers(0, 50, 2, 5)
    caches = [np.zeros((2, 2, room, 32), np.float32)] * 2
    for _ in range(4):
        feeds = {"input_ids": ids, "attention_mask": mask}
        feeds |= dict(zip(("past_key0", "past_value0"), caches))
        logits, *caches = session.run(None, feeds)
        assert_same([logits, *caches], reference.run(None, feeds))
        ids, mask = logits[:, -1:].argmax(2), np.pad(mask, [(0, 0), (1, 0)], constant_values=1)
