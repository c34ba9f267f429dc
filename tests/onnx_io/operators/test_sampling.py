"""Operators that sample or rearrange images, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support.expansions import Fixed, assert_outputs, check, interpreted, normal, one_node

IMAGE = normal(2, 4, 6, 9)
REGIONS = np.float32([[0, 0, 17, 11], [3.3, 1.2, 9.9, 4], [-5, -4, 30, 9], [4, 4, 4.2, 4.1]])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check("GridSample", IMAGE, normal(2, 5, 7, 2) * 2, tolerance=1e-4, **attributes)
    if mode != "cubic":
        check("GridSample", normal(2, 2, 3, 4, 5), normal(2, 3, 2, 4, 3), **attributes)


def test_a_grid_far_outside_reads_zeros():
    grid = np.float32([[[[1e30, 0], [0, -np.inf]]]] * 2)
    (y,) = interpreted(*one_node("GridSample", IMAGE, grid))
    assert not y.any()


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    images = np.array([0, 1, 1, 0])
    check("RoiAlign", IMAGE, REGIONS, images, opset=opset, sampling_ratio=ratio, **attributes)


def test_roi_align_of_no_regions():
    (y,) = interpreted(*one_node("RoiAlign", IMAGE, REGIONS[:0], np.zeros(0, np.int64)))
    assert y.shape == (0, 4, 1, 1)


def test_max_roi_pool():
    regions = np.hstack([np.float32([[0], [1], [1], [0]]), REGIONS])
    check("MaxRoiPool", IMAGE, regions, pooled_shape=[2, 3], spatial_scale=0.5)


def test_deform_conv():
    operands = IMAGE, normal(6, 2, 2, 3), normal(2, 24, 3, 6), normal(6), normal(2, 12, 3, 6)
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    model, feeds = one_node("DeformConv", *operands, group=2, offset_group=2, **attributes)
    assert_outputs(interpreted(model, feeds), ReferenceEvaluator(model).run(None, feeds), 1e-4)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space(mode):
    check("DepthToSpace", normal(2, 12, 3, 5), blocksize=2, mode=mode)


def test_space_to_depth():
    check("SpaceToDepth", IMAGE, blocksize=3)


def test_col2im():
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check("Col2Im", normal(2, 12, 18), Fixed([6, 9]), Fixed([2, 3]), **attributes)


@pytest.mark.parametrize("beta", [0.75, 0.6])
def test_lrn(beta):
    check("LRN", IMAGE, size=3, alpha=0.3, beta=beta, bias=2.0)
    check("LRN", IMAGE, size=101, alpha=0.3, beta=beta)
