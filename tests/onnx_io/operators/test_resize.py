"""Resize and Upsample against ONNX Runtime."""

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.errors import ModelError, UnsupportedError
from support.expansions import Fixed, check, expanded, integers, interpreted, normal, one_node

IMAGE = normal(2, 3, 7, 10)
TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
TARGETS = [
    (Fixed([1, 1, 2, 3], np.float32),),
    (Fixed([1, 1, 0.6, 0.7], np.float32),),
    (Fixed([1, 1, 1.7, 0.5], np.float32),),
    (None, Fixed([2, 3, 1, 25])),
    (None, Fixed([2, 3, 12, 6])),
]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(transformation, rounding):
    for target in TARGETS:
        options = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
        check("Resize", IMAGE, None, *target, **options)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(transformation, mode):
    for target in TARGETS:
        check(
            "Resize", IMAGE, None, *target, mode=mode, coordinate_transformation_mode=transformation
        )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude", [0, 1])
def test_antialias(mode, exclude):
    for target in TARGETS:
        check("Resize", IMAGE, None, *target, mode=mode, antialias=1, exclude_outside=exclude)


def test_antialias_over_a_wide_window():
    check(
        "Resize", normal(1, 2, 90, 70), None, None, Fixed([1, 2, 3, 4]), mode="linear", antialias=1
    )


def test_an_absurd_scale_is_declined_before_anything_is_allocated():
    with pytest.raises(UnsupportedError, match="more than 16,777,216"):
        interpreted(*one_node("Resize", IMAGE, None, Fixed([1, 1, 1, 1e12], np.float32)))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_opsets(mode):
    scales = Fixed([1, 1, 1.5, 2], np.float32)
    check("Upsample", IMAGE, opset=7, mode=mode, scales=[1.0, 1.0, 2.5, 2.0])
    check("Upsample", IMAGE, scales, opset=9, mode=mode)
    check("Resize", IMAGE, Fixed([1, 1, 0.6, 1.5], np.float32), opset=10, mode=mode)
    empty = Fixed([], np.float32)
    check("Resize", IMAGE, empty, empty, Fixed([2, 3, 9, 4]), opset=11, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop_extrapolates(mode):
    roi = Fixed([0, 0, 0.3, -0.2, 1, 1, 1.3, 0.8], np.float32)
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check("Resize", IMAGE, roi, None, Fixed([2, 3, 5, 8]), mode=mode, **options)


def test_other_ranks_and_types():
    check("Resize", normal(2, 3, 4, 5, 3), None, None, Fixed([2, 3, 7, 3, 6]), mode="linear")
    check("Resize", normal(2, 3, 5), None, Fixed([1, 1, 2.2], np.float32))
    check("Resize", integers(0, 256, 1, 2, 3, 4, dtype=np.uint8), None, None, Fixed([1, 2, 5, 9]))


def test_whole_number_upsampling_is_a_view():
    graph = expanded(*one_node("Resize", IMAGE, None, *TARGETS[0]))
    assert {type(x.op) for x in graph.nodes()} == {ops.Input, ops.Reshape, ops.Broadcast}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ((Fixed([1, 1, 0, 2], np.float32),), "must be positive"),
        ((Fixed([2, 2], np.float32),), "4 scales"),
        ((), "either scales or sizes"),
        ((None, Fixed([2, 3, -1, 4])), "cannot resize"),
    ],
)
def test_invalid_targets(target, message):
    with pytest.raises(ModelError, match=message):
        interpreted(*one_node("Resize", IMAGE, None, *target))
