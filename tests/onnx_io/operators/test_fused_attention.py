"""ONNX Runtime's Attention, MultiHeadAttention and RotaryEmbedding, against its kernels."""

import numpy as np
import pytest
from onnx import helper

from satura.ir.errors import ModelError, UnsupportedError
from support.dynamic import agree_at_all_sizes, check_sizes, open_node
from support.expansions import (
    Fixed,
    agree,
    assert_outputs,
    check,
    expanded,
    integers,
    interpreted,
    normal,
    one_node,
    runtime_outputs,
)

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
FLOATS = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 8e-3)])
SIZES = (2, 3), (1, 1), (3, 5)


def mask_of(kind, batch, queries, keys):
    """Each query sees the first key, or the one at which its row starts."""
    ends = integers(1, keys + 1, batch, dtype=np.int32)
    raw = integers(-1, 3, batch, queries, keys, dtype=np.int32)
    raw[..., 0] = 1
    return {
        None: None,
        "ends": ends,
        "ends and starts": np.concatenate([ends, ends // 2]),
        "ends and offsets": np.concatenate([ends, np.ones(2 * batch + 2, np.int32)]),
        "keys": raw[:, 0],
        "one column": raw[:, 0, :1] * 0,
        "scores": raw,
    }[kind]


def check_fixed_and_open(op_type, calls, tolerance=2e-5, **options):
    (model, feeds), (dynamic, all_feeds) = (
        one_node(op_type, *calls[0], **options, **MICROSOFT),
        open_node(op_type, calls, **options, **MICROSOFT),
    )
    for output in *model.graph.output, *dynamic.graph.output:  # it cannot infer that of the scores
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(calls[0][0].dtype)
    agree(model, feeds, tolerance)
    agree_at_all_sizes(dynamic, all_feeds, tolerance)


def projection(columns=24, dtype=np.float32):
    return Fixed(normal(6, columns) / 2, dtype), Fixed(normal(columns), dtype)


@pytest.mark.parametrize(
    ("mask", "unidirectional"),
    [
        *((x, 0) for x in (None, "ends", "ends and starts", "ends and offsets", "one column")),
        *((x, y) for x in ("keys", "scores") for y in (0, 1)),
        *((x, 1) for x in (None, "ends")),
    ],
)
def test_attention_with_masks(mask, unidirectional):
    calls = [(normal(b, s, 6), *projection(), mask_of(mask, b, s, s)) for b, s in SIZES]
    check_fixed_and_open("Attention", calls, num_heads=2, unidirectional=unidirectional)


def test_the_size_of_a_mask_decides_its_form_at_run_time():
    x, options = normal(2, 4, 6), {"num_heads": 2, "refused": 1, **MICROSOFT}
    masks = [mask_of(kind, 2, 4, 4) for kind in ("ends", "ends and starts", "ends and offsets")]
    check_sizes("Attention", [(x, *projection(), m) for m in (*masks, masks[2][:3])], **options)
    masks = [mask_of(kind, 2, 4, 4) for kind in ("keys", "one column")]
    check_sizes("Attention", [(x, *projection(), m) for m in (*masks, masks[0][:, :3])], **options)


@FLOATS
def test_attention_with_a_bias_and_wider_values(dtype, tolerance):
    calls = [
        (
            *(normal(b, s, 6, dtype=dtype), *projection(20, dtype), mask_of("keys", b, s, s), None),
            normal(*leading, s, s, dtype=dtype),
        )
        for (b, s), leading in zip(SIZES, ((1, 2), (1, 1), (3, 1)))
    ]
    options = {"qkv_hidden_sizes": [4, 4, 12], "scale": 0.3, "mask_filter_value": -2.0}
    check_fixed_and_open("Attention", calls, tolerance, num_heads=2, **options)


@FLOATS
def test_attention_with_a_past(dtype, tolerance):
    calls = [
        (
            *(normal(b, s, 6, dtype=dtype), *projection(24, dtype), mask_of("keys", b, s, s + p)),
            normal(2, b, 2, p, 4, dtype=dtype),
        )
        for (b, s), p in zip(SIZES, (2, 4, 0))
    ]
    options = {"unidirectional": 1, "mask_filter_value": -3.4e38, "outputs": 2}
    check_fixed_and_open("Attention", calls, tolerance, num_heads=2, **options)


def test_attention_with_a_shared_buffer():
    """No kernel for CPUs takes one, so it is compared with a past that grows."""
    start, past = (normal(2, 2, 6), *projection(), None), normal(2, 2, 2, 7, 4)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2, **MICROSOFT}
    y, present = runtime_outputs(*one_node("Attention", *start, past[..., :3, :].copy(), **options))
    shared = one_node(
        "Attention", *start, past, None, np.int32(3), past_present_share_buffer=1, **options
    )
    assert_outputs(interpreted(*shared), [y, np.concatenate([present, past[..., 5:, :]], 3)])


@FLOATS
@pytest.mark.parametrize(
    ("mask", "unidirectional"),
    [(None, 0), (None, 1), ("ends", 0), ("ends and offsets", 0), ("keys", 1), ("scores", 0)],
)
def test_multi_head_attention(mask, unidirectional, dtype, tolerance):
    calls = [
        (
            *(normal(b, n, size, dtype=dtype) for n, size in ((s, 8), (keys, 8), (keys, 6))),
            *(Fixed(normal(22), dtype), mask_of(mask, b, s, keys)),
            normal(b, 1, s, keys, dtype=dtype),
        )
        for (b, s), keys in zip(SIZES, (4, 2, 3))
    ]
    options = {"unidirectional": unidirectional, "outputs": 4 if dtype is np.float32 else 3}
    check_fixed_and_open("MultiHeadAttention", calls, tolerance, num_heads=2, **options)


def test_multi_head_attention_with_an_open_width():
    calls = [tuple(normal(1, 3, width, seed=i) for i in range(3)) for width in (8, 12)]
    check_fixed_and_open("MultiHeadAttention", calls, num_heads=2)


def test_multi_head_attention_to_keys_by_head():
    calls = [
        (normal(b, s, 8), normal(b, 2, 4, 4), normal(b, 2, 4, 4, seed=1), normal(24))
        for b, s in SIZES
    ]
    check_fixed_and_open("MultiHeadAttention", calls, num_heads=2, scale=0.7, outputs=3)


def cached(batch, queries, room, mask=None):
    new = (normal(batch, queries, 8, seed=i) for i in range(3))
    return *new, None, mask, None, *(normal(batch, 2, room, 4, seed=i) for i in range(2))


def test_multi_head_attention_with_a_past():
    calls = [cached(b, s, p, mask_of("keys", b, s, s + p)) for (b, s), p in zip(SIZES, (2, 4, 0))]
    check_fixed_and_open("MultiHeadAttention", calls, num_heads=2, unidirectional=1, outputs=4)


def test_multi_head_attention_with_a_shared_buffer():
    calls = [(*cached(b, s, 8), np.int32([used])) for (b, s), used in zip(SIZES, (2, 7, 0))]
    check_fixed_and_open("MultiHeadAttention", calls, num_heads=2, unidirectional=1, outputs=4)


def test_multi_head_attention_with_beams():
    calls = [
        (*cached(2 * b, s, 6), np.int32([used]), integers(0, 2, b, 2, 6, dtype=np.int32))
        for b, s, used in ((2, 1, 4), (1, 1, 5), (1, 2, 0))
    ]
    check_fixed_and_open("MultiHeadAttention", calls, num_heads=2, outputs=3)


def test_multi_head_attention_with_packed_operands():
    """No kernel for CPUs takes them, so they are compared with plain ones."""
    packed, options = normal(2, 5, 2, 3, 4), {"num_heads": 2, **MICROSOFT}
    q, k, v = (packed[:, :, :, i].reshape(2, 5, 8) for i in range(3))
    expected = runtime_outputs(*one_node("MultiHeadAttention", q, k, v, **options))
    for operands in (packed,), (q, packed[:, :, :, 1:]):
        assert_outputs(interpreted(*one_node("MultiHeadAttention", *operands, **options)), expected)


@FLOATS
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("rank", "pairs", "attributes"),
    [(3, 4, {}), (4, 4, {}), (3, 2, {"num_heads": 2, "rotary_embedding_dim": 4})],
)
def test_rotary_embedding(rank, pairs, attributes, interleaved, dtype, tolerance):
    tables = [Fixed(normal(9, pairs, seed=i), dtype) for i in range(2)]
    xs = [normal(*((b, s, 16) if rank == 3 else (b, 2, s, 8)), dtype=dtype) for b, s in SIZES]
    options = {"interleaved": interleaved, "tolerance": tolerance, **attributes, **MICROSOFT}
    ids = [integers(0, 9, *size) for size in SIZES]
    check("RotaryEmbedding", xs[0], np.int64(2), *tables, **options)
    for positions in [*ids, ids[0] - 9], [np.array([n]) for n in (6, 8, 0, 7)]:
        calls = [(x, at, *tables) for x, at in zip([*xs, xs[0]], positions)]
        check_sizes("RotaryEmbedding", calls, refused=1, **options)


X = normal(2, 3, 6)
TABLES = normal(9, 3), normal(9, 3)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("Attention", [X, *projection()], {}, "'num_heads' must be a positive number"),
        ("Attention", [X, *projection()], {"num_heads": 3}, "cannot be split into 3 heads"),
        ("Attention", [X, *projection(25)], {"num_heads": 2}, "does not hold queries"),
        ("Attention", [X, *projection(), np.ones(3, np.int32)], {"num_heads": 2}, "mask of rank 1"),
        ("Attention", [X, *projection(), np.ones((2, 3), int)], {"num_heads": 2}, "must be i32"),
        ("MultiHeadAttention", [X, X, X[:, :2]], {"num_heads": 2}, "the values, by head,"),
        ("MultiHeadAttention", cached(1, 1, 2)[:-1], {"num_heads": 2}, "go together"),
        ("MultiHeadAttention", [X], {"num_heads": 2}, "a packed operand"),
        ("RotaryEmbedding", [X, np.arange(3), *TABLES], {}, "position_ids of rank 1"),
        ("RotaryEmbedding", [X, np.arange(1), *TABLES], {"num_heads": 3}, "must be equal"),
    ],
)
def test_invalid_nodes(op_type, operands, attributes, message):
    with pytest.raises(ModelError, match=message):
        expanded(*one_node(op_type, *operands, **attributes, **MICROSOFT))


def test_what_only_gpus_define_is_declined():
    with pytest.raises(UnsupportedError, match="GPUs"):
        expanded(*one_node("Attention", X, *projection(), num_heads=2, do_rotary=1, **MICROSOFT))
