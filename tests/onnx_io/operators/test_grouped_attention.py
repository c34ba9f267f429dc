"""GroupQueryAttention against ONNX Runtime's kernel."""

import numpy as np
import pytest

from satura.ir.errors import InputError, ModelError
from support.dynamic import agree_at_all_sizes, compiled, open_node
from support.expansions import (
    Fixed,
    assert_outputs,
    check,
    expanded,
    integers,
    interpreted,
    normal,
    one_node,
    runtime_outputs,
    runtime_session,
)

OP = "GroupQueryAttention"
NODE = {"domain": "com.microsoft", "opset": 1, "num_heads": 4, "kv_num_heads": 2, "outputs": 3}
INPUTS = (
    *("query", "key", "value", "past_key", "past_value", "seqlens_k", "total", "cos", "sin"),
    *("ids", "bias", "sink", "k_scale", "v_scale", "q_norm", "k_norm", "query_seqlens"),
)

#: The number of queries, the size of the past, and the length of each row.
PROMPT, STEP, CHUNK = (5, 0, [5, 5]), (1, 6, [7, 3, 5]), (3, 4, [7])
BUFFERED = (4, 9, [4]), (1, 9, [3, 9]), (1, 9, [1, 4]), (2, 9, [6])
PADDED = (5, 0, [5, 2]), (4, 9, [1, 4])
STEPS = (STEP, PROMPT, CHUNK, *BUFFERED)


def operands(queries, room, lengths, *wanted, dtype=np.float32, **given):
    batch, total = len(lengths), max(lengths)

    def floats(*shape, seed=0):
        return normal(*shape, seed=seed, dtype=dtype)

    named = {
        "query": floats(batch, queries, 64 + 64 * ("packed" in wanted)),
        "past_key": floats(batch, 2, room, 16),
        "past_value": floats(batch, 2, room, 16, seed=1) + 2,
        "seqlens_k": np.int32(lengths) - 1,
        "total": np.int32(total),
    }
    if "packed" not in wanted:
        named |= {"key": floats(batch, queries, 32), "value": floats(batch, queries, 32, seed=1)}
    optional = {
        "cos": Fixed(np.cos(floats(20, 8))),
        "sin": Fixed(np.sin(floats(20, 8))),
        "ids": integers(0, 12, batch, queries),
        "bias": floats(batch if queries > 1 else 1, 4 if room else 1, queries, total),
        "sink": Fixed(floats(4)),
    }
    named |= {name: x for name, x in optional.items() if name in wanted} | given
    return [named.get(name) for name in INPUTS[: max(map(INPUTS.index, named)) + 1]]


def check_steps(calls, tolerance=2e-5, **attributes):
    check(OP, *calls[0], tolerance=tolerance, **NODE | attributes)
    agree_at_all_sizes(*open_node(OP, calls, **NODE | attributes), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 6e-3)])
@pytest.mark.parametrize(
    ("wanted", "attributes"),
    [
        ("", {}),
        ("", {"scale": 0.1, "causal": 0}),
        ("packed cos sin", {"do_rotary": 1}),
        ("cos sin ids", {"do_rotary": 1, "rotary_interleaved": 1}),
        ("cos sin", {"local_window_size": 2}),
        ("bias", {"softcap": 1.5}),
        ("bias", {"local_window_size": 3}),
        ("", {"smooth_softmax": 1}),
        ("sink bias", {"local_window_size": 3}),
        ("bias", {"qk_output": 1, "outputs": 4, "softcap": 2.0, "local_window_size": 3}),
        ("sink", {"qk_output": 2, "outputs": 4}),
    ],
)
def test_prompts_and_steps(wanted, attributes, dtype, tolerance):
    # ONNX Runtime's kernels disagree on the window of a query that is padding.
    steps = STEPS if "local_window_size" in attributes else STEPS + PADDED
    calls = [operands(*step, *wanted.split(), dtype=dtype) for step in steps]
    check_steps(calls, tolerance, **attributes)


def test_a_query_that_sees_nothing_gives_zeros():
    check_steps([operands(*step) for step in PADDED], local_window_size=2)
    check(OP, *operands(*CHUNK, bias=np.full((1, 1, 3, 7), -np.inf, np.float32)), **NODE)


def test_position_ids_may_be_longer_than_the_query():
    check(OP, *operands(*STEP, "cos", "sin", ids=integers(0, 12, 3, 4)), do_rotary=1, **NODE)


def test_heads_that_turn_in_part():
    tables = {"cos": normal(20, 8), "sin": normal(20, 8, seed=1)}
    wide = {"past_key": normal(1, 1, 4, 32), "past_value": normal(1, 1, 4, 32, seed=1)}
    attributes = NODE | {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    check(OP, *operands(*CHUNK, **tables, **wide), **attributes)


@pytest.mark.parametrize("outputs", [1, 3])
def test_without_a_past(outputs):
    steps = PROMPT, PADDED[0], (1, 0, [1])
    check_steps([operands(*x, past_key=None, past_value=None) for x in steps], outputs=outputs)


def test_a_layer_that_only_reads_the_cache():
    def call(queries, room, lengths):
        nothing = normal(len(lengths), 0, 32)
        return operands(queries, room, lengths, "cos", "sin", key=nothing, value=nothing)

    check_steps([call(1, 6, [6, 3]), call(3, 3, [3, 2]), call(2, 9, [4])], do_rotary=1)


def test_what_a_buffer_holds_beyond_its_length_is_not_read():
    given = operands(1, 9, [3, 6])
    for past in given[3:5]:
        past[0, :, 2:] = past[1, :, 5:] = np.nan
    assert np.isfinite(interpreted(*one_node(OP, *given, **NODE))[0]).all()
    check(OP, *given, **NODE)


@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("bits", "dtype"), [(8, np.int8), (4, np.uint8)])
def test_quantized_caches(bits, dtype, kind):
    def call(queries, room, lengths):
        past = integers(-128, 128, len(lengths), 2, room, 2 * bits, dtype=dtype)
        shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
        k, v = (Fixed((1 + abs(normal(*shape, seed=i))) / 2**bits * 2) for i in range(2))
        return operands(
            queries, room, lengths, past_key=past, past_value=~past, k_scale=k, v_scale=v
        )

    attributes = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    check_steps([call(*step) for step in STEPS], 1e-4, **attributes)


@pytest.mark.parametrize("window", [-1, 2])
def test_padded_chunks(window):
    counts = [2, 3], [0, 1], [1]
    calls = [
        operands(*step, "cos", "sin", query_seqlens=np.int32(count), total=np.int32(total))
        for step, count, total in zip(
            ((3, 8, [5, 3]), (1, 8, [5, 3]), (3, 2, [3])), counts, (8, 6, 5)
        )
    ]
    model, feeds = open_node(OP, calls, do_rotary=1, local_window_size=window, **NODE)
    run, session = compiled(model), runtime_session(model)
    for feed, count in zip(feeds, counts):
        (y, *presents), (expected, *caches) = run(feed), session.run(None, feed)
        is_valid = np.arange(y.shape[1]) < np.array(count)[:, None]
        assert_outputs([y[is_valid], *presents], [expected[is_valid], *caches])


@pytest.mark.parametrize("room", [3, 5])
def test_a_sliding_cache(room):
    steps = (2, [2]), (1, [5, 6, 7, 8, 9, 2]), (3, [8]), (7, [7, 7]), (6, [11])
    calls = [operands(queries, room, lengths, "cos", "sin") for queries, lengths in steps]
    attributes = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1}
    model, feeds = open_node(OP, calls, **attributes, **NODE)
    run, session, slack = compiled(model), runtime_session(model), room - 2
    for feed, (_, lengths) in zip(feeds, steps):
        held = np.array([n - slack * max(0, -((room - n) // slack)) for n in lengths])
        is_held = np.arange(room) < held[:, None]
        specified = (
            [y, *(x.swapaxes(1, 2)[is_held] for x in presents)]
            for y, *presents in (run(feed), session.run(None, feed))
        )
        assert_outputs(*specified)


def test_norms_of_queries_and_keys():
    """No kernel for CPUs has them, so they are computed beforehand."""

    def normed(x, weight, epsilon):
        heads = x.reshape(-1, 16)
        return (heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weight).reshape(
            x.shape
        )

    weights, node = {"q_norm": normal(16), "k_norm": normal(16, seed=1)}, NODE | {"do_rotary": 1}
    q, k, *rest = operands(*CHUNK, "cos", "sin")
    before = normed(q, weights["q_norm"], 0.5), normed(k, weights["k_norm"], 0.25)
    given = operands(*CHUNK, "cos", "sin", **weights)
    actual = interpreted(*one_node(OP, *given, qk_norm_epsilon=0.5, k_norm_epsilon=0.25, **node))
    assert_outputs(actual, runtime_outputs(*one_node(OP, *before, *rest, **node)))


@pytest.mark.parametrize(("last", "total"), [(-1, 3), (5, 5), (7, 9), (0, 0), (2, -1)])
def test_lengths_that_do_not_fit_are_refused(last, total):
    given = operands(1, 6, [7], seqlens_k=np.int32([last]), total=np.int32(total))
    with pytest.raises(InputError):
        interpreted(*one_node(OP, *given, **NODE))


@pytest.mark.parametrize(
    ("given", "attributes", "message"),
    [
        ({}, {"kv_num_heads": 3}, "4 query heads cannot share 3"),
        ({}, {"do_rotary": 1}, "needs cos_cache"),
        ({}, {"outputs": 4}, "needs qk_output"),
        ({"value": None}, {}, "key and value go together"),
        ({"past_key": normal(1, 4, 4, 16)}, {}, "the past must have shape"),
        ({"past_key": normal(1, 2, 4, 16, dtype=np.float16)}, {}, "the past must be f32"),
        ({"seqlens_k": np.int32([6, 6])}, {}, "there must be 1 of seqlens_k"),
        ({"total": np.int64(7)}, {}, "must be i32"),
    ],
)
def test_invalid_nodes(given, attributes, message):
    with pytest.raises(ModelError, match=message):
        expanded(*one_node(OP, *operands(*CHUNK, **given), **NODE | attributes))
