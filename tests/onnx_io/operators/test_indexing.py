"""Gathers, scatters, rankings and selections against ONNX Runtime."""

import numpy as np
import pytest

from satura.ir.errors import InputError, ModelError
from support.expansions import (
    Fixed,
    agree,
    assert_outputs,
    check,
    integers,
    interpreted,
    normal,
    one_node,
    parsed,
)

X = normal(4, 5, 3)
TIED = integers(0, 4, 4, 9, 3, dtype=np.float32)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_elements(axis):
    indices = integers(-3, 3, 3, 2, 2)
    check("GatherElements", X, indices, axis=axis)
    check("GatherElements", X, indices.astype(np.int32), axis=axis)
    for reduction in "none", "add", "mul", "max", "min":
        check("ScatterElements", X, indices, normal(3, 2, 2), axis=axis, reduction=reduction)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_coordinate_tuples(depth):
    indices = integers(-3, 3, 4, 2, depth)
    check("GatherND", X, indices)
    check("GatherND", normal(4, 5, 3, 3), indices, batch_dims=1)
    check("ScatterND", X, indices, normal(4, 2, *X.shape[depth:]), reduction="add")


def test_no_indices():
    check("GatherND", X, np.zeros((0, 2), np.int64))
    check("ScatterND", X, np.zeros((0, 2), np.int64), normal(0, 3))


@pytest.mark.parametrize(
    "node",
    [
        ("GatherElements", X, np.full((1, 1, 1), 4)),
        ("GatherND", X, np.array([[0, 5]])),
        ("GatherND", normal(3, 1), np.array([[0, 1]])),
        ("GatherND", normal(3, 1), Fixed([[0, 1]])),
        ("ScatterND", X, np.array([[0, -6]]), normal(1, 3)),
        ("ReverseSequence", X, np.array([1, 2, 5, 1, 1])),
    ],
)
def test_an_index_cannot_reach_into_the_next_row(node):
    with pytest.raises(InputError, match="out of range"):
        interpreted(*one_node(*node))


def test_updates_must_fit():
    with pytest.raises(ModelError, match=r"updates must have shape \[1, 3\]"):
        interpreted(*one_node("ScatterND", X, np.array([[0, 1]]), normal(3, 1)))


def test_one_hot_and_reverse_sequence():
    check("OneHot", integers(-6, 6, 2, 3), Fixed(4), np.float32([2, 7]), axis=1)
    check("ReverseSequence", X, np.array([0, 5, 2, 1]), batch_axis=0, time_axis=1)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("flag", [0, 1])
def test_ties(axis, flag):
    check("ArgMax", TIED, axis=axis, select_last_index=flag, keepdims=flag)
    check("ArgMin", TIED.astype(np.int32), axis=axis, select_last_index=flag)
    check("Hardmax", TIED, axis=axis, opset=13 if flag else 11)
    for k in 0, 1, 3:
        check("TopK", TIED, Fixed([k]), axis=axis, largest=flag, outputs=2)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("values", [1, 7, 5000])
def test_a_few_of_many(largest, dtype, values):
    x = integers(0, values, 2, 1013, 3, dtype=dtype)
    for k in 1, 2, 50:
        check("TopK", x, Fixed([k]), axis=1, largest=largest, outputs=2)


def test_nan_does_not_hide_its_neighbours_from_the_smallest():
    x = np.arange(100, dtype=np.float32)
    x[0] = np.nan
    _, indices = interpreted(*one_node("TopK", x, Fixed([2]), largest=0, outputs=2))
    assert indices.tolist() == [1, 2]


def test_nan_is_the_extreme():
    x = np.float32([[1, np.nan, 5], [-np.inf] * 3])
    assert_outputs(interpreted(*one_node("ArgMax", x, axis=1, keepdims=0)), [x.argmax(1)])


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumsum(exclusive, reverse):
    check("CumSum", X, Fixed(-2), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("x", [TIED, TIED > 9, TIED > 1, np.zeros((2, 0), "f")])
def test_non_zero(x):
    check("NonZero", x)


@pytest.mark.parametrize(
    ("output", "nodes"),
    [
        ("int64[2] y", "y = Shape(found)"),
        ("int64[?,?] y", "y = EyeLike(found)"),
        ("float[?,?] y", "s = Shape(found)  y = ConstantOfShape(s)"),
        ("int64[?] y", "s = Size(found)  y = Range(zero, s, one)"),
    ],
)
def test_reading_only_a_shape_that_depends_on_data(output, nodes):
    constants = "<int64 zero = {0}, int64 one = {1}>"
    model = parsed(f"g (float[4,9,3] x) => ({output}) {constants} {{ found = NonZero(x) {nodes} }}")
    agree(model, {"x": TIED})


def test_compress():
    check("Compress", X, np.array([True, False, True]), axis=1)
    check("Compress", X, X.ravel() > 0)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": -1}])
def test_unique(order, attributes):
    check("Unique", integers(0, 2, 20, 3, dtype=np.float32), sorted=order, outputs=4, **attributes)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("most", [Fixed([3]), np.array([2**40]), Fixed([0])])
def test_non_max_suppression(centred, most):
    boxes, scores = np.abs(normal(2, 600, 4)), np.round(normal(2, 3, 600), 1)
    limits = np.float32([0.3]), np.float32([0.2])
    check("NonMaxSuppression", boxes, scores, most, *limits, center_point_box=centred)
    check("NonMaxSuppression", boxes, scores, most, center_point_box=centred)
    for fewer in scores - 2, scores - 9:
        check("NonMaxSuppression", boxes, fewer, most, *limits, center_point_box=centred)
