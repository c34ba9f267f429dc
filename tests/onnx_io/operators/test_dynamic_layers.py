"""Recurrent layers, attention, products, norms and transforms at every length and batch size."""

import numpy as np
import pytest

from support.dynamic import check_sizes, compiled, open_node
from support.expansions import Fixed, assert_outputs, integers, normal

PLANES = [(0, 3), (1, 1), (2, 0), (3, 7), (5, 1)]


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_recurrent_layers(op_type, gates, direction):
    count = 1 + (direction == "bidirectional")
    weights = [Fixed(normal(count, 4 * gates, n) / 2) for n in (3, 4)]
    options = {"direction": direction, "hidden_size": 4, "outputs": 2}
    sizes = [(1, 1), (2, 3), (7, 2)]
    check_sizes(op_type, [(normal(t, b, 3), *weights) for t, b in sizes], **options)
    calls = [
        (
            normal(t, b, 3),
            *weights,
            None,
            integers(1, t + 1, b, dtype=np.int32),
            normal(count, b, 4),
        )
        for t, b in sizes
    ]
    wrong = (*calls[1][:-1], normal(count, 1, 4))
    check_sizes(op_type, [*calls, wrong], refused=1, **options)


def test_a_recurrent_layer_of_no_steps_keeps_its_state():
    weights = [Fixed(normal(1, 4, n)) for n in (3, 4)]
    calls = [(normal(t, 2, 3), *weights, None, None, normal(1, 2, 4)) for t in (0, 1)]
    model, feeds = open_node("RNN", calls, hidden_size=4, outputs=2)
    assert_outputs(compiled(model)(feeds[0]), [normal(0, 1, 2, 4), normal(1, 2, 4)])


@pytest.mark.parametrize("heads", [[(4, 2, 8)] * 3, [(4, 2, 8), (3, 3, 4), (2, 1, 5)]])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_with_a_past(heads, masked):
    calls = []
    for (b, new, past), (h, kv, size) in zip([(1, 3, 0), (2, 1, 5), (1, 2, 1)], heads):
        keys, values = (normal(b, kv, new, size, seed=seed) for seed in (1, 2))
        cache = (normal(b, kv, past, size, seed=seed) for seed in (3, 4))
        mask = normal(new, past + new) if masked else None
        calls.append((normal(b, h, new, size), keys, values, mask, *cache))
    check_sizes("Attention", calls, opset=23, outputs=3, is_causal=int(not masked))


def test_einsum():
    sizes = [(1, 1, 1, 1), (2, 3, 4, 4), (2, 0, 3, 3), (3, 2, 0, 0), (2, 3, 1, 4), (2, 3, 4, 1)]
    calls = [(normal(b, m, k), normal(b, j, 2)) for b, m, k, j in sizes]
    wrong = (normal(2, 3, 4), normal(2, 3, 2))
    check_sizes("Einsum", [*calls, wrong], equation="bmk,bkn->bmn", refused=1)
    check_sizes("Einsum", [(normal(n, n),) for n in (1, 4)], equation="ii->i")


@pytest.mark.parametrize("name", ["Mean", "Sum", "Max", "Prod", "L2", "LogSumExp"])
def test_reductions(name):
    check_sizes(f"Reduce{name}", [(normal(*plane), Fixed([1])) for plane in PLANES])


def test_norms():
    rows = [normal(*plane) for plane in PLANES]
    for op_type in "Softmax", "LogSoftmax", "LpNormalization":
        check_sizes(op_type, [(x,) for x in rows])
    calls = [(x, normal(x.shape[1]), normal(x.shape[1], seed=1)) for x in rows if x.shape[1]]
    check_sizes("LayerNormalization", calls, 1e-4)
    images = [normal(n, 4, h, w) for n, h, w in [(1, 1, 2), (2, 3, 5)]]
    calls = [(x, Fixed(normal(4)), Fixed(normal(4, seed=1))) for x in images]
    check_sizes("InstanceNormalization", calls, 1e-4)
    check_sizes("GroupNormalization", calls, 1e-4, num_groups=2)
    check_sizes("BatchNormalization", [(*call, normal(4), np.ones(4, "f")) for call in calls])


def test_quantization():
    check_sizes("DynamicQuantizeLinear", [(normal(*plane),) for plane in PLANES], outputs=3)
    calls = [(normal(2, n), np.abs(normal(m)) / 9) for n, m in [(1, 1), (4, 4), (4, 1), (4, 3)]]
    check_sizes("QuantizeLinear", calls, refused=1)
    calls = [(integers(0, 9, 2, n, dtype=np.int8), normal(2, -(-n // 4))) for n in (5, 8, 13)]
    check_sizes("DequantizeLinear", calls, block_size=4)
    weights = Fixed(integers(-9, 9, 5, 3, dtype=np.int8))
    calls = [
        (integers(0, 256, *plane, 5, dtype=np.uint8), weights, np.uint8(7)) for plane in PLANES
    ]
    check_sizes("MatMulInteger", calls)


@pytest.mark.parametrize("options", [{}, {"inverse": 1}, {"onesided": 1}])
def test_dft(options):
    parts = 1 if "onesided" in options else 2
    signals = [normal(2, n, parts, dtype=np.float64) for n in (1, 2, 3, 8, 17, 100)]
    check_sizes("DFT", [(x,) for x in signals], 1e-4, **options)
    check_sizes("DFT", [(x, np.array(n)) for x in signals[2:] for n in (4, 21)], 1e-4, **options)


def test_an_inverse_real_dft():
    calls = [(normal(2, n, 2, dtype=np.float64),) for n in (2, 5, 12)]
    model, feeds = open_node("DFT", calls, inverse=1, onesided=1)
    run = compiled(model)
    for feed in feeds:
        assert_outputs(run(feed), [np.fft.irfft(feed["x0"] @ [1, 1j])[..., None]], 1e-9)


def test_stft():
    calls = [(normal(b, n, 1), Fixed(3), Fixed(normal(8))) for b, n in [(1, 7), (1, 8), (2, 50)]]
    check_sizes("STFT", calls, 1e-4, refused=1)
    calls = [(normal(1, 40, 1), np.array(step), None, np.array(n)) for step, n in [(3, 8), (5, 11)]]
    check_sizes("STFT", calls, 1e-4)


def test_det_and_n_grams():
    check_sizes("Det", [(normal(b, n, n),) for b, n in [(1, 1), (2, 4), (0, 3)]], 1e-4)
    options = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2, "mode": "TF"}
    options |= {"pool_int64s": [1, 2, 1, 2], "ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2]}
    check_sizes("TfIdfVectorizer", [(integers(1, 3, 2, n),) for n in (1, 2, 3, 9)], **options)


def test_operators_that_their_functions_define():
    check_sizes("HannWindow", [(np.array(n),) for n in (1, 2, 9)])
    calls = [(normal(n, c), integers(0, c, n)) for n, c in [(1, 1), (4, 3)]]
    check_sizes("SoftmaxCrossEntropyLoss", calls)
    calls = [
        (normal(b, 2, n, 4), normal(b, n, 2), normal(b, n, 2, seed=1)) for b, n in [(1, 1), (2, 5)]
    ]
    check_sizes("RotaryEmbedding", calls, opset=23)
