"""The graphs of the portable benchmark: parts of published architectures, at their usual sizes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from layers import Network


def adapters(net: Network, rank: int) -> str:
    """Four 768-wide projections over 128 tokens, each with an unmerged LoRA adapter."""
    x = net.input(1, 128, 768)
    for _ in range(4):
        update = net.linear(net.linear(x, 768, rank, bias=False), rank, 768, bias=False)
        x = net.op("Relu", net.sum(net.linear(x, 768, 768), net.scale(update, 0.5)))
    return x


def matrix_chain(net: Network) -> str:
    """Whitening, a projection and a linear probe, applied to 256 embeddings in turn."""
    x = net.op("Sub", net.input(256, 768), net.weight(768))
    return net.linear(net.linear(net.linear(x, 768, 768, bias=False), 768, 512), 512, 100)


def linear_attention(net: Network) -> str:
    """Attention with ReLU features and no softmax over 1,024 tokens, written as (Q K^T) V."""
    x = net.input(1, 1024, 256)
    queries = net.op("Relu", net.heads(x, 256, 8))
    keys = net.op("Relu", net.heads(x, 256, 8, perm=(0, 2, 3, 1)))
    context = net.op("MatMul", net.op("MatMul", queries, keys), net.heads(x, 256, 8))
    return net.joined_heads(net.scale(context, 1 / 1024), 256)


def graph_convolution(net: Network) -> str:
    """A two-layer GCN on 1,000 nodes with a dense adjacency matrix, written as (A X) W."""
    adjacency, x = net.input(1000, 1000), net.input(1000, 500)
    x = net.op("Relu", net.linear(net.op("MatMul", adjacency, x), 500, 64))
    return net.linear(net.op("MatMul", adjacency, x), 64, 7)


def repvgg(net: Network) -> str:
    """Four RepVGG blocks as trained: 3x3, 1x1 and identity branches."""
    x = net.input(1, 48, 56, 56)
    for _ in range(4):
        branches = net.conv_bn(x, 48, (3, 3)), net.conv_bn(x, 48, (1, 1)), net.batch_norm(x, 48)
        x = net.op("Relu", net.sum(*branches))
    return x


def acnet(net: Network) -> str:
    """Four ACNet blocks as trained: 3x3, 1x3 and 3x1 branches."""
    x = net.input(1, 64, 56, 56)
    for _ in range(4):
        branches = (net.conv_bn(x, 64, kernel) for kernel in [(3, 3), (1, 3), (3, 1)])
        x = net.op("Relu", net.sum(*branches))
    return x


def mobileone(net: Network) -> str:
    """Two MobileOne-S0 blocks as trained: four depthwise, then four pointwise branches."""
    x = net.input(1, 128, 28, 28)
    for _ in range(2):
        depthwise = [net.conv_bn(x, 128, (3, 3), groups=128) for _ in range(4)]
        scaled = net.conv_bn(x, 128, (1, 1), groups=128)
        x = net.op("Relu", net.sum(net.batch_norm(x, 128), scaled, *depthwise))
        pointwise = [net.conv_bn(x, 128, (1, 1)) for _ in range(4)]
        x = net.op("Relu", net.sum(net.batch_norm(x, 128), *pointwise))
    return x


def first_token_classifier(net: Network, layers: int) -> str:
    """A BERT encoder over 128 tokens, whose classifier reads only the first."""
    x = net.input(1, 128, 384)
    for _ in range(layers):
        x = net.encoder_layer(x, 384, 12)
    return net.linear(net.op("Tanh", net.linear(net.token(x, 0), 384, 384)), 384, 2)


def last_token_logits(net: Network) -> str:
    """A language model's head over 64 tokens, of whose logits only the last row is read."""
    x = net.layer_norm(net.input(1, 64, 576), 576)
    return net.token(net.linear(x, 576, 32000, bias=False), -1)


def mean_pooled_projection(net: Network) -> str:
    """A speech classifier's head: project 500 frames, average them, classify."""
    frames = net.linear(net.layer_norm(net.input(1, 500, 768), 768), 768, 256)
    return net.linear(net.op("ReduceMean", frames, axes=[1], keepdims=0), 256, 12)


def encoder(net: Network) -> str:
    """Two plain BERT layers with every token read: a control, with no arithmetic to save."""
    return net.encoder_layer(net.encoder_layer(net.input(1, 128, 384), 384, 12), 384, 12)


GRAPHS: dict[str, Callable[[Network], str]] = {
    "lora-rank-16": partial(adapters, rank=16),
    "lora-rank-128": partial(adapters, rank=128),
    "matrix-chain": matrix_chain,
    "linear-attention": linear_attention,
    "graph-convolution": graph_convolution,
    "repvgg": repvgg,
    "acnet": acnet,
    "mobileone": mobileone,
    "first-token-2-layers": partial(first_token_classifier, layers=2),
    "first-token-6-layers": partial(first_token_classifier, layers=6),
    "last-token-logits": last_token_logits,
    "mean-pooled-projection": mean_pooled_projection,
    "plain-encoder": encoder,
}
