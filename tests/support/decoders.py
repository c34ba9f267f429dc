"""A small decoder with grouped heads, as onnxruntime-genai writes it and in standard operators."""

import numpy as np

from support.expansions import normal
from support.results import model_of

_LENGTHS_FROM_MASK = """
    sums = ReduceSum <keepdims = 1> (attention_mask, one)
    last = Sub(sums, one)
    seqlens_k = Cast <to = 6> (last)
    extents = Shape(attention_mask)
    width = Gather(extents, second)
    total_sequence_length = Cast <to = 6> (width)"""

_FUSED_LAYER = """
    qkv{i} = MatMul(n{i}, wqkv{i})
    a{i}, present_key{i}, present_value{i} = com.microsoft.GroupQueryAttention
        <num_heads = {heads}, kv_num_heads = {shared}, do_rotary = 1 {attributes}>
        (qkv{i}, , , past_key{i}, past_value{i}, seqlens_k, total_sequence_length, cos, sin {ids})
    o{i} = MatMul(a{i}, wo{i})
    m{i}, "", "", r{i} = com.microsoft.SkipSimplifiedLayerNormalization
        <epsilon = 1e-5> (h{i}, o{i}, gain)
    {mlp}
    n{j}, "", "", h{j} = com.microsoft.SkipSimplifiedLayerNormalization
        <epsilon = 1e-5> (r{i}, d{i}, gain)"""

_STANDARD_LAYER = """
    qkv{i} = MatMul(n{i}, wqkv{i})
    q{i}, k{i}, v{i} = Split <axis = 2> (qkv{i}, widths)
    rq{i} = RotaryEmbedding <num_heads = {heads}> (q{i}, cos, sin, position_ids)
    rk{i} = RotaryEmbedding <num_heads = {shared}> (k{i}, cos, sin, position_ids)
    a{i}, present_key{i}, present_value{i} = Attention
        <q_num_heads = {heads}, kv_num_heads = {shared}, is_causal = 1>
        (rq{i}, rk{i}, v{i}, , past_key{i}, past_value{i})
    o{i} = MatMul(a{i}, wo{i})
    r{i} = Add(h{i}, o{i})
    m{i} = RMSNormalization(r{i}, gain)
    {mlp}
    h{j} = Add(r{i}, d{i})
    n{j} = RMSNormalization(h{j}, gain)"""

_MLP = """g{i} = MatMul(m{i}, wg{i})  u{i} = MatMul(m{i}, wu{i})  s{i} = Sigmoid(g{i})
    t{i} = Mul(g{i}, s{i})  p{i} = Mul(t{i}, u{i})  d{i} = MatMul(p{i}, wd{i})"""


def decoder(lengths="mask", layers=1, heads=4, shared=2, size=16, attributes="", ids=False):
    """GroupQueryAttention takes its `lengths` from a "mask" or as "inputs".

    With None, the decoder is written in standard operators.
    """
    width, cache = heads * size, f"float[batch, {shared}, past, {size}]"
    inputs = {
        "mask": ["int64[batch, total] attention_mask"],
        "inputs": ["int32[batch] seqlens_k", "int32 total_sequence_length"],
        None: [],
    }[lengths] + ["int64[batch, length] position_ids"] * (ids or not lengths)
    caches = [f"{kind}{i}" for i in range(layers) for kind in ("key", "value")]
    inputs += [f"{cache} past_{name}" for name in caches]
    outputs = [f"{cache.replace('past', 'total')} present_{name}" for name in caches]
    body = "".join(
        (_FUSED_LAYER if lengths else _STANDARD_LAYER).format(
            **{"i": i, "j": i + 1, "heads": heads, "shared": shared, "mlp": _MLP.format(i=i)},
            **{"attributes": attributes and f", {attributes}", "ids": ", position_ids" * ids},
        )
        for i in range(layers)
    )
    text = f"""g (int64[batch, length] input_ids, {", ".join(inputs)})
        => (float[batch, length, 50] logits, {", ".join(outputs)}) {{
        {_LENGTHS_FROM_MASK * (lengths == "mask")}
        h0 = Gather(words, input_ids)
        n0 = {"SimplifiedLayerNormalization" if lengths else "RMSNormalization"}(h0, gain)
        {body}
        logits = MatMul(n{layers}, head) }}"""

    angles = np.outer(np.arange(512), 1e4 ** -np.linspace(0, 1, size // 2)).astype(np.float32)
    widths = np.array([heads, shared, shared]) * size
    weights = {"cos": np.cos(angles), "sin": np.sin(angles), "gain": normal(width) / 8 + 1}
    weights |= {"words": normal(50, width), "one": np.array([1]), "second": np.array(1)}
    shapes = {"wqkv": (width, sum(widths)), "wo": (width, width), "wd": (2 * width, width)}
    shapes |= dict.fromkeys(("wg", "wu"), (width, 2 * width))
    shapes = {f"{name}{i}": x for name, x in shapes.items() for i in range(layers)}
    for seed, (name, shape) in enumerate({**shapes, "head": (width, 50)}.items()):
        weights[name] = normal(*shape, seed=seed) / np.float32(shape[0] ** 0.5)
    return model_of(text, '"": 23, "com.microsoft": 1', widths=widths, **weights)
