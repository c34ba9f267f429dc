"""Convolution and pooling against ONNX Runtime, over seeded draws of their attributes."""

import numpy as np
import pytest

from satura.ir.errors import UnsupportedError
from support.expansions import Fixed, expanded, normal, one_node
from support.portable import round_trip

SEEDS = range(16)


def draw(seed, dilated=True):
    """The spatial extents of an input, and a window that fits it."""
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    kernel = rng.integers(1, 4, rank)
    window = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    mode = ["NOTSET", "SAME_UPPER", "NOTSET", "SAME_LOWER", "VALID"][seed % 5]
    if mode == "NOTSET":
        window["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
        if dilated:
            window["dilations"] = rng.integers(1, 3, rank).tolist()
    else:
        window["auto_pad"] = mode
        window["strides"] = np.minimum(window["strides"], kernel).tolist()
    return rng.integers(5, 9, rank).tolist(), window


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    spatial, window = draw(seed)
    groups, bias = 1 + seed % 2, Fixed(normal(6)) if seed % 3 else None
    weights = Fixed(normal(6, 4 // groups, *window["kernel_shape"]))
    round_trip("Conv", normal(2, 4, *spatial), weights, bias, group=groups, **window)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    spatial, window = draw(seed)
    if "pads" in window:
        window["output_padding"] = [stride - 1 for stride in window["strides"]]
    groups = 1 + seed % 2
    weights, bias = Fixed(normal(4, 3, *window["kernel_shape"])), Fixed(normal(3 * groups))
    round_trip("ConvTranspose", normal(2, 4, *spatial), weights, bias, group=groups, **window)


@pytest.mark.parametrize("shape", [[9, 7], [10, 8], [8, 6]])
def test_conv_transpose_to_a_given_shape(shape):
    x, weights = normal(1, 2, 3, 3), normal(2, 2, 3, 3)
    round_trip("ConvTranspose", x, weights, strides=[3, 2], output_shape=shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool(seed):
    spatial, window = draw(seed)
    x = normal(2, 3, *spatial) - 3
    round_trip("MaxPool", x, ceil_mode=seed % 2 * ("pads" in window), **window)
    round_trip("MaxPool", x, outputs=2, storage_order=seed % 2, **window)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_average_pool(seed, count_include_pad):
    spatial, window = draw(seed, dilated=False)
    window |= {"ceil_mode": int("pads" in window), "count_include_pad": count_include_pad}
    round_trip("AveragePool", normal(2, 3, *spatial), **window)


def test_other_pools():
    x = normal(2, 3, 5, 6)
    round_trip("LpPool", x, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1], p=3)
    for op_type in "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool":
        round_trip(op_type, x)


def test_same_padding_that_runtimes_dispute_is_left_to_them():
    model, feeds = one_node(
        "Conv", normal(1, 1, 8), normal(1, 1, 1), strides=[4], auto_pad="SAME_UPPER"
    )
    with pytest.raises(UnsupportedError, match="runtimes disagree"):
        expanded(model, feeds)
