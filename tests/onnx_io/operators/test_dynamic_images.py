"""Resize and the sampling operators on images of every size, with computed sizes and scales."""

import numpy as np
import pytest

from satura.ir import ops
from support.dynamic import agree_at_all_sizes, check_sizes, imported, open_node
from support.expansions import Fixed, integers, normal, parsed

IMAGES = [normal(*shape) for shape in [(1, 2, 1, 1), (0, 2, 3, 4), (2, 2, 7, 10), (1, 2, 30, 3)]]
TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
SCALES = [(2, 3), (0.5, 1.5), (0.7, 1.2), (1, 1.1)]
SIZES = [(1, 25), (7, 6), (21, 3)]


def scales(pair):
    return np.float32([1, 1, *pair])


def targets():
    """Lists of calls: with each constant scale, a constant size, computed scales and sizes."""
    yield from ([(x, None, Fixed(scales(pair))) for x in IMAGES] for pair in SCALES)
    yield [(x, None, scales(pair)) for x in IMAGES for pair in SCALES]
    yield [(x, None, None, Fixed([1, 2, 5, 9])) for x in IMAGES if len(x) == 1]
    yield [(x, None, None, np.array([*x.shape[:2], *size])) for x in IMAGES for size in SIZES]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(transformation, rounding):
    options = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    for calls in targets():
        check_sizes("Resize", calls, **options)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(transformation, mode):
    for calls in targets():
        check_sizes("Resize", calls, 1e-4, mode=mode, coordinate_transformation_mode=transformation)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode):
    for calls in targets():
        check_sizes("Resize", calls, 1e-4, mode=mode, antialias=1, exclude_outside=1)


def test_every_pair_of_lengths_picks_the_same_neighbours():
    lengths = range(1, 24)
    calls = [(np.arange(n, dtype="f"), None, None, np.array([m])) for n in lengths for m in lengths]
    check_sizes("Resize", calls)
    check_sizes("Resize", calls, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_a_kept_aspect_ratio(policy):
    calls = [(x, None, None, np.array(size)) for x in IMAGES[::2] for size in SIZES]
    check_sizes("Resize", calls, axes=[2, 3], keep_aspect_ratio_policy=policy)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_computed_region(mode):
    roi = np.float32([0, 0, 0.3, -0.2, 1, 1, 1.3, 0.8])
    # ONNX Runtime, unlike the standard, ignores the region of an axis that keeps its extent.
    sizes = [(1, 25), (8, 6)]
    calls = [(x, roi, None, np.array([*x.shape[:2], *size])) for x in IMAGES[2:] for size in sizes]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check_sizes("Resize", calls, mode=mode, **options)


def test_older_opsets_and_wrong_targets():
    check_sizes("Upsample", [(x, scales((1.5, 2))) for x in IMAGES], opset=9)
    check_sizes("Resize", [(x, scales(pair)) for x in IMAGES for pair in SCALES], opset=10)
    wrong = [(IMAGES[2], None, scales((1, scale))) for scale in (2, 0, -1, np.nan)]
    check_sizes("Resize", wrong, refused=3)


def test_whole_number_upsampling_is_a_view():
    by_scale, _ = open_node("Resize", [(x, None, Fixed(scales((2, 3)))) for x in IMAGES])
    by_size = parsed(
        """g (float[n,2,h,w] x) => (float[?,?,?,?] y) <int64[4] times = {1, 1, 2, 3}> {
            shape = Shape(x)  sizes = Mul(shape, times)  y = Resize(x, , , sizes)
        }"""
    )
    for graph in map(imported, (by_scale, by_size)):
        n, _, h, w = graph.inputs[0].shape
        assert graph.outputs[0].shape == (n, 2, 2 * h, 3 * w)
        assert {type(x.op) for x in graph.nodes()} == {ops.Input, ops.Reshape, ops.Broadcast}


def test_computed_scales_leave_the_channels_fixed():
    model = parsed(
        """g (float[n,2,h,w] x, float[2] s) => (float[?,?,?,?] y) <float[2] ones = {1, 1}> {
            scales = Concat<axis = 0>(ones, s)  y = Resize<mode = "linear">(x, , scales)
        }"""
    )
    graph = imported(model)
    assert graph.outputs[0].shape[:2] == graph.inputs[0].shape[:2]
    agree_at_all_sizes(model, [{"x": x, "s": np.float32([1.5, 2])} for x in IMAGES])


def boxes(count):
    corners = np.abs(normal(count, 2)) * 2
    return np.concatenate([corners, corners + np.abs(normal(count, 2, seed=1)) * 5], 1)


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align(ratio):
    calls = [(x, boxes(n), integers(0, len(x), n)) for x in IMAGES if len(x) for n in (0, 1, 5)]
    calls.append((IMAGES[2], boxes(2), integers(0, 2, 1)))
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio}
    check_sizes("RoiAlign", calls, refused=1, **options)


def test_max_roi_pool():
    regions = [np.concatenate([np.zeros((n, 1), "f"), boxes(n)], 1) for n in (0, 1, 4)]
    check_sizes("MaxRoiPool", [(x, r) for x in IMAGES[2:] for r in regions], pooled_shape=[2, 2])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(padding, corners):
    calls = [(x, normal(len(x), n, n + 1, 2)) for x in IMAGES for n in (0, 3)]
    check_sizes("GridSample", calls, padding_mode=padding, align_corners=corners)


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    for rank, sides in (2, [(2, 2), (3, 7), (5, 4)]), (3, [(2, 3, 4), (5, 2, 2)]):
        calls = [(normal(n, rank, rank + 1), np.array([n, 3, *s])) for s in sides for n in (1, 2)]
        check_sizes("AffineGrid", calls, align_corners=corners)


def test_rearrangements():
    calls = [(normal(n, 8, 2 * h, 2 * w),) for n, h, w in [(1, 1, 1), (0, 2, 1), (2, 3, 4)]]
    check_sizes("DepthToSpace", calls, blocksize=2)
    check_sizes("SpaceToDepth", [*calls, (normal(1, 8, 3, 2),)], blocksize=2, refused=1)
    sides = [(2, 2), (3, 5), (6, 4)]
    calls = [(normal(1, 8, (h - 1) * (w - 1)), np.array([h, w]), Fixed([2, 2])) for h, w in sides]
    check_sizes("Col2Im", calls)
    calls = [(normal(1, 1, n), 2 * np.arange(n).reshape(1, 1, n)) for n in (1, 4)]
    check_sizes("MaxUnpool", calls, kernel_shape=[2], strides=[2])
    calls = [(x, np.array(size)) for x in IMAGES for size in SIZES]
    check_sizes("CenterCropPad", calls, axes=[2, 3])


def test_deform_conv():
    calls = [
        (normal(n, 2, h, w), Fixed(normal(3, 2, 2, 2)), normal(n, 8, h - 1, w - 1))
        for n, h, w in [(1, 2, 2), (2, 4, 5)]
    ]
    check_sizes("DeformConv", calls, 1e-4)
