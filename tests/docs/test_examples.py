"""The C programs of examples/, on tiny models that have the interfaces of the real ones."""

import subprocess
from pathlib import Path

import numpy as np

import satura
from support.c_programs import STRICT
from support.programs import require
from support.results import model_of, reference

EXAMPLES = Path(__file__).parents[2] / "examples"
VOCABULARY, WIDTH = 50, 8


def weights(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


ENCODER = model_of(
    """g (int64[b, s] input_ids, int64[b, s] attention_mask, int64[b, s] token_type_ids)
        => (float[b, s, 8] last_hidden_state) {
        word = Gather(words, input_ids)
        kind = Gather(kinds, token_type_ids)
        x = Add(word, kind)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, keys)
        mask = Unsqueeze(attention_mask, one)
        seen = Cast<to = 9>(mask)
        masked = Where(seen, scores, lowest)
        attention = Softmax(masked)
        mixed = MatMul(attention, x)
        last_hidden_state = MatMul(mixed, dense)
    }""",
    **weights(words=(VOCABULARY, WIDTH), kinds=(2, WIDTH), dense=(WIDTH, WIDTH)),
    one=np.int64([1]),
    lowest=np.float32(-1e9),
)
DECODER = model_of(
    """g (int64[b, s] input_ids, int64[b, t] attention_mask, int64[b, s] position_ids,
          float[b, 1, p, 8] "past_key_values.0.key", float[b, 1, p, 8] "past_key_values.0.value")
        => (float[b, s, 50] logits,
            float[b, 1, t, 8] "present.0.value", float[b, 1, t, 8] "present.0.key") {
        word = Gather(words, input_ids)
        place = Gather(places, position_ids)
        sum = Add(word, place)
        x = Unsqueeze(sum, one)
        key = MatMul(x, to_key)
        value = MatMul(x, to_value)
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", key)
        "present.0.value" = Concat<axis = 2>("past_key_values.0.value", value)
        keys = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
        scores = MatMul(x, keys)
        counts = CumSum<exclusive = 1>(attention_mask, last)
        columns = Unsqueeze(counts, one_two)
        rows = Unsqueeze(position_ids, one_three)
        seen = LessOrEqual(columns, rows)
        masked = Where(seen, scores, lowest)
        attention = Softmax(masked)
        mixed = MatMul(attention, "present.0.value")
        hidden = Squeeze(mixed, one)
        logits = MatMul(hidden, head)
    }""",
    **weights(
        words=(VOCABULARY, WIDTH),
        places=(32, WIDTH),
        to_key=(WIDTH, WIDTH),
        to_value=(WIDTH, WIDTH),
        head=(WIDTH, VOCABULARY),
    ),
    last=np.int64(1),
    one=np.int64([1]),
    one_two=np.int64([1, 2]),
    one_three=np.int64([1, 3]),
    lowest=np.float32(-1e9),
)


def printed_by(example, model, folder, arguments):
    satura.optimize(model).save(folder)
    source, program = EXAMPLES / example, folder / "program"
    build = [require("gcc"), *STRICT, source, f"-I{folder}", folder / "model.so", "-lm"]
    subprocess.run([*build, "-o", program], check=True)
    return subprocess.check_output([program, folder / "weights.bin", *arguments], text=True)


def test_embed_prints_the_embeddings_and_their_similarities(tmp_path):
    texts = [[3], [7, 49, 0, 12, 12], list(range(5, 42))]
    printed = printed_by("embed.c", ENCODER, tmp_path, [" ".join(map(str, x)) for x in texts])
    embeddings = []
    for text, line in zip(texts, printed.splitlines(), strict=True):
        ids = np.int64([text])
        feeds = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        mean = reference(ENCODER, feeds)[0][0].mean(axis=0)
        embeddings.append(mean / np.linalg.norm(mean))
        count, _, *start, _, _, similarity = line.split()
        expected = [len(text), *embeddings[-1][:4], embeddings[-1] @ embeddings[0]]
        np.testing.assert_allclose(np.float64([count, *start, similarity]), expected, atol=2e-4)


def test_generate_picks_the_likeliest_token_at_each_step(tmp_path):
    """The reference has no cache: it reads the whole text again for each token."""
    tokens, empty = [3, 41, 7], np.zeros((1, 1, 0, WIDTH), np.float32)
    printed = printed_by("generate.c", DECODER, tmp_path, list(map(str, tokens)))
    for _ in range(20):
        ids = np.int64([tokens])
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(len(tokens))[None],
            "past_key_values.0.key": empty,
            "past_key_values.0.value": empty,
        }
        tokens.append(int(reference(DECODER, feeds)[0][0, -1].argmax()))
    assert list(map(int, printed.split())) == tokens[3:]
    assert len(set(tokens[3:])) > 3
