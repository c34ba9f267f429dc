"""Models of ONNX Runtime's operators are verified with no inputs from the user."""

import itertools

import numpy as np
import pytest

import satura
from support.decoders import decoder
from support.expansions import normal
from support.results import model_of
from support.verifiers import verifier_of

OPSETS = '"": 18, "com.microsoft": 1, "ai.onnx.ml": 1'


def accepted(model):
    """The feeds that ONNX Runtime took. It must take all the first ones."""
    reference = verifier_of(model).reference
    assert reference.oracle.name == "ONNX Runtime" and len(reference.cases) == 3
    return [case.sample.feeds for case in reference.cases + reference.further]


@pytest.mark.parametrize("lengths", ["mask", "inputs"])
def test_a_decoder_gets_prompts_and_steps_with_both_kinds_of_cache(lengths):
    seen = []
    for feeds in accepted(decoder(lengths, layers=2, ids=True)):
        queries, room = feeds["input_ids"].shape[1], feeds["past_key0"].shape[2]
        if lengths == "mask":
            total, rows = feeds["attention_mask"].shape[1], feeds["attention_mask"].sum(1)
        else:
            total, rows = feeds["total_sequence_length"], feeds["seqlens_k"] + 1
        kind = "prompt" if total == queries else "step" if queries == 1 else "chunk"
        seen.append((kind, "buffer" if total < room else "growing", len(set(rows)) > 1))
    assert seen[0][0] == "chunk"
    wanted = {("chunk", "growing"), *itertools.product(("prompt", "step"), ("growing", "buffer"))}
    assert wanted <= {x[:2] for x in seen}
    assert {"prompt", "step"} <= {kind for kind, _, is_ragged in seen if is_ragged}


def decoder_shapes(queries, room, total):
    caches = dict.fromkeys(("past_key0", "past_value0"), (1, 2, room, 16))
    return {"input_ids": (1, queries), "attention_mask": (1, total), **caches}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (decoder("inputs", attributes="local_window_size = 3"), {}),
        (decoder(), {"shapes": decoder_shapes(1, 32, 9)}),
        (decoder(), {"sample_shapes": {"input_ids": (1, 6)}, "native": False}),
        (decoder(attributes="local_window_size = 3, sliding_window_cache = 1"), {"native": False}),
    ],
)
def test_a_decoder_is_verified(model, options):
    report = satura.optimize(model, fallback=False, **options).report
    assert report["verification"]["passed"] is True and not report["rejected_rules"]
    assert report["verification"]["oracle"] == "ONNX Runtime"
    assert report["verification"]["proven"] == report["verification"]["samples"] >= 3


@pytest.mark.parametrize("shape", ["batch", "rows", "batch, keys", "batch, n, keys"])
def test_masks_of_attention(shape):
    model = model_of(
        f"""g (float[batch, n, 6] x, int32[{shape}] m, float[2, batch, 2, past, 4] p) => (y, c) {{
            y, c = com.microsoft.Attention <num_heads = 2> (x, w, b, m, p) }}""",
        OPSETS,
        w=normal(6, 24),
        b=normal(24),
    )
    feeds = accepted(model)[0]
    mask, keys = feeds["m"], feeds["x"].shape[1] + feeds["p"].shape[3]
    if mask.ndim == 1:
        assert keys > 2 and 1 <= mask[0] <= keys
    else:
        assert mask.shape[-1] == keys > 2 and set(mask.flat) == {0, 1} and mask[..., 0].all()


def test_the_length_of_a_shared_buffer_and_its_beams():
    model = model_of(
        """g (float[4, 1, 8] x, float[4, 2, 9, 4] p, int32[1] used, int32[2, 2, 9] beams)
            => (y, k, v) {
            y, k, v = com.microsoft.MultiHeadAttention <num_heads = 2>
                (x, x, x, , , , p, p, used, beams) }""",
        OPSETS,
    )
    feeds = accepted(model)[0]
    assert 0 < feeds["used"] < 9 and set(feeds["beams"].flat) == {0, 1}


def test_ids_of_embeddings_and_rotations():
    model = model_of(
        """g (int64[b, n] ids, int32[b, n] kinds, int32[b, n] m, int64[1] first) => (y, count) {
            narrow = Cast <to = 6> (ids)
            e, count = com.microsoft.EmbedLayerNormalization
                (narrow, kinds, words, places, two, k, k, m)
            y = com.microsoft.RotaryEmbedding(e, first, table, table) }""",
        OPSETS,
        **{"words": normal(40, 4), "places": normal(8, 4), "two": normal(2, 4)},
        **{"k": normal(4), "table": normal(8, 2)},
    )
    feeds = accepted(model)[0]
    assert feeds["ids"].max() > 9 and set(feeds["kinds"].flat) == set(feeds["m"].flat) == {0, 1}


def test_categories_that_an_encoder_insists_on():
    model = model_of(
        """g (int64[n, 3] x) => (y) {
            y = ai.onnx.ml.OneHotEncoder <cats_int64s = [20, 35], zeros = 0> (x) }""",
        OPSETS,
    )
    assert np.unique(accepted(model)[0]["x"]).tolist() == [20, 35]


def test_sizes_that_must_add_up_to_a_fixed_mask():
    model = model_of(
        """g (float[b, n, 8] x, int32[b, 5] m, float[b, 2, past, 4] p) => (y, k, v) {
            y, k, v = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, , m, , p, p) }""",
        OPSETS,
    )
    assert all(x["x"].shape[1] + x["p"].shape[2] == 5 for x in accepted(model))


def test_onnx_runtime_is_not_asked_about_a_past_with_no_present():
    model = model_of(
        """g (float[1, 2, 8] x, float[1, 2, 3, 4] p) => (y) {
            y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, , , , p, p) }""",
        OPSETS,
    )
    assert verifier_of(model).reference.oracle.name == "the NumPy interpreter"
