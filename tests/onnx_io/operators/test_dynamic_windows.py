"""Convolutions and pools over images of every size, down to those that the window exceeds."""

import itertools

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.errors import ModelError
from support.dynamic import check_sizes, imported, open_node
from support.expansions import Fixed, check, integers, interpreted, normal, one_node

SAME = ["SAME_UPPER", "SAME_LOWER"]
#: Kernel and stride.
WINDOWS = [(1, 2), (2, 2), (3, 1), (3, 2), (4, 2), (2, 3), (5, 3)]
LINES = [normal(2, 2, n) for n in range(12)]
IMAGES = [normal(*shape) for shape in [(1, 2, 1, 1), (0, 2, 4, 4), (2, 2, 6, 7), (1, 2, 9, 2)]]


def paddings(kernel):
    return [{"pads": [a, b]} for a, b in {(0, 0), (kernel // 2, 0), (0, kernel - 1)}]


@pytest.mark.parametrize(("kernel", "stride"), WINDOWS)
def test_conv(kernel, stride):
    calls = [(x, Fixed(normal(3, 2, kernel))) for x in LINES]
    for padding in *paddings(kernel), *({"auto_pad": mode} for mode in ("VALID", *SAME)):
        check_sizes("Conv", calls[1:], strides=[stride], refused=None, **padding)
    check_sizes("Conv", calls, strides=[stride], dilations=[2], refused=2 * kernel - 1)


@pytest.mark.parametrize("mode", SAME)
@pytest.mark.parametrize("groups", [1, 2])
def test_same_padding_on_two_axes(mode, groups):
    options = {"auto_pad": mode, "strides": [2, 3], "group": groups}
    check_sizes("Conv", [(x, Fixed(normal(4, 2 // groups, 3, 5))) for x in IMAGES], **options)
    weights = Fixed(integers(0, 256, 4, 2 // groups, 3, 5, dtype=np.uint8))
    images = [integers(0, 256, *x.shape, dtype=np.uint8) for x in IMAGES if len(x)]
    check_sizes("ConvInteger", [(x, weights, np.uint8(9)) for x in images], **options)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (2, 2), (4, 2), (1, 2)])
def test_same_padding_that_starts_alike_for_all_sizes_needs_no_copy(kernel, stride):
    calls = [(x, Fixed(normal(3, 2, kernel))) for x in LINES]
    graph = imported(open_node("Conv", calls, strides=[stride], auto_pad="SAME_UPPER")[0])
    (y,) = graph.outputs
    assert isinstance(y.op, ops.Conv)
    assert y.inputs[0] is graph.inputs[0]


@pytest.mark.parametrize(("kernel", "stride"), WINDOWS)
def test_conv_transpose(kernel, stride):
    calls = [(x, Fixed(normal(2, 3, kernel)), Fixed(normal(3))) for x in LINES[1:]]
    for options in {"pads": [kernel - 1, 1]}, *({"auto_pad": mode} for mode in SAME):
        check_sizes("ConvTranspose", calls, strides=[stride], refused=None, **options)
    check_sizes("ConvTranspose", calls, strides=[stride], output_shape=[9], refused=None)


@pytest.mark.parametrize(("kernel", "stride"), WINDOWS)
@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ],
)
def test_pools(kernel, stride, op_type, options):
    options = {**options, "kernel_shape": [kernel], "strides": [stride]}
    calls = [(x,) for x in LINES]
    for padding, ceil_mode in itertools.product(paddings(kernel), (0, 1)):
        check_sizes(op_type, calls, ceil_mode=ceil_mode, refused=None, **padding, **options)
    if kernel >= stride:
        for mode, ceil_mode in itertools.product(SAME, (0, 1)):
            check_sizes(op_type, calls, auto_pad=mode, ceil_mode=ceil_mode, refused=1, **options)


def test_pools_of_images():
    calls = [(x,) for x in IMAGES]
    options = {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}
    check_sizes("MaxPool", calls, outputs=2, storage_order=1, **options)
    check_sizes("AveragePool", calls, **options)
    for op_type in "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool":
        check_sizes(op_type, calls)
    check_sizes("LRN", [(normal(1, c, 2, c),) for c in (1, 2, 7)], size=5)


@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_a_window_of_any_size_takes_only_the_time_of_its_image(op_type):
    """EfficientNet's exports pool like this. With all its taps, the test would run for hours."""
    options = {"kernel_shape": [20_000, 20_000], "strides": [20_000, 20_000], "ceil_mode": 1}
    images = [normal(2, 3, 7, 5), normal(1, 3, 1, 9)]
    check(op_type, images[0], **options)
    check_sizes(op_type, [(x,) for x in images], **options)


def test_fixed_images_smaller_than_the_window():
    for n in 2, 3, 4:
        check("MaxPool", LINES[n], kernel_shape=[5], strides=[2])
        check("AveragePool", LINES[n], kernel_shape=[5], strides=[2], count_include_pad=1)
    for node in (
        one_node("MaxPool", LINES[1], kernel_shape=[5], strides=[2]),
        one_node("Conv", LINES[4], Fixed(normal(3, 2, 5))),
    ):
        with pytest.raises(ModelError, match="the window exceeds its input"):
            interpreted(*node)
