"""Operators that move elements, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

from support.expansions import Fixed, integers, interpreted, normal, one_node
from support.portable import round_trip

INT64 = np.iinfo(np.int64)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("shape", [[-1], [0, -1], [4, 0, -1], [0, 0, 2, 2], [1, 24, 1]])
def test_reshape(shape, opset):
    round_trip("Reshape", normal(2, 3, 4), Fixed(shape), opset=opset)


def test_reshape_of_an_empty_tensor():
    round_trip("Reshape", normal(2, 0, 4), Fixed([0, 8]), allowzero=1)


def test_changes_of_rank():
    x = normal(1, 3, 1, 4)
    for axis in -4, 0, 2, 4:
        round_trip("Flatten", x, axis=axis)
    round_trip("Squeeze", x)
    round_trip("Squeeze", x, Fixed([-2]))
    round_trip("Squeeze", x, axes=[0, 2], opset=11)
    round_trip("Unsqueeze", x, Fixed([-1, 1]))
    round_trip("Transpose", x)
    round_trip("Transpose", x, perm=[1, 3, 0, 2])


def test_shapes_as_values():
    round_trip("Shape", normal(2, 3, 4))
    round_trip("Shape", normal(2, 3, 4), start=-2, end=9)
    round_trip("Size", normal(2, 3, 4))


def test_repetition():
    round_trip("Expand", normal(3, 1), Fixed([2, 1, 4]))
    round_trip("Expand", normal(2, 3), Fixed([1]))
    round_trip("Tile", normal(2, 1, 3), Fixed([2, 3, 1]))
    round_trip("Tile", normal(2, 3), Fixed([0, 2]))
    round_trip("ConstantOfShape", Fixed([2, 3]), value=numpy_helper.from_array(np.int32([7])))
    round_trip("ConstantOfShape", Fixed([40, 50]))


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int64, (3, 9, 3)),
        (np.int32, (10, 3, -2)),
        (np.int64, (5, 1, 1)),
        (np.int64, (-7, 3000, 2)),
        (np.float32, (0.5, 2, 0.4)),
    ],
)
def test_range(dtype, bounds):
    round_trip("Range", *(Fixed(bound, dtype) for bound in bounds))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_clamps_as_onnx_runtime_does(step):
    rng = np.random.default_rng(step % 7)
    bounds = [INT64.min + 1, -9, -5, -2, -1, 0, 1, 4, 5, 9, INT64.max]
    for start, end in rng.choice(bounds, (20, 2)):
        round_trip("Slice", normal(5), Fixed([start]), Fixed([end]), Fixed([-1]), Fixed([step]))


def test_slice_on_several_axes():
    round_trip("Slice", normal(4, 5, 6), starts=[1, -3], ends=[3, 99], axes=[2, 0], opset=9)
    round_trip("Slice", normal(4, 5), Fixed([1, 2], np.int32), Fixed([-1, 4], np.int32))


def test_split_concat_and_gather():
    round_trip("Split", normal(6, 2), outputs=3, opset=11)
    round_trip("Split", normal(2, 7), axis=-1, num_outputs=3, outputs=3)
    round_trip("Split", normal(2, 7), Fixed([2, 0, 5]), axis=1, outputs=3)
    round_trip("Concat", *(normal(2, n, seed=n) for n in (1, 0, 3, 2, 5)), axis=-1)
    round_trip("Gather", normal(3, 4, 2), integers(-4, 4, 2, 3), axis=1)
    round_trip("Gather", normal(3, 4), Fixed(-1, np.int32))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    round_trip("Pad", normal(4, 5), Fixed([1, 2, 3, 0]), mode=mode)
    round_trip("Pad", normal(4, 5), Fixed([2, 1]), None, Fixed([-1]), mode=mode)


def test_pad_with_values_and_crops():
    round_trip("Pad", normal(4, 5), Fixed([-1, 2, 1, -3]), np.float32(7))
    round_trip("Pad", normal(4, 5), pads=[0, 1, 2, 0], value=1.5, opset=9)


def test_pad_of_no_axes():
    round_trip("Pad", normal(4, 5), Fixed([], np.int64), None, Fixed([], np.int64))


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_border_may_be_wider_than_its_axis(mode):
    x = normal(3)
    (padded,) = interpreted(*one_node("Pad", x, Fixed([7, 5]), mode=mode))
    np.testing.assert_array_equal(padded, np.pad(x, (7, 5), mode))
