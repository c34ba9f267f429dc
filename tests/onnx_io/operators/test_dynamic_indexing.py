"""Slices, pads, gathers and selections whose sizes are symbols or follow from data."""

import itertools

import numpy as np
import pytest

from satura.ir import dims
from support.dynamic import agree_at_all_sizes, check_sizes, imported, open_node
from support.expansions import Fixed, integers, normal, parsed

SIZES = (0, 1, 2, 7)
PLANES = [(0, 3), (1, 1), (2, 0), (3, 7), (5, 1)]
BOUNDS = (-(2**63), -9, -3, -1, 0, 1, 4, 9, 2**31 - 1, 2**63 - 1)


def ints(*values):
    return np.array(values, np.int64)


def test_non_zero_and_compress():
    check_sizes("NonZero", [(normal(2, *plane) > 0,) for plane in PLANES])
    calls = [(normal(n, 3), normal(m) > -0.5) for n, m in itertools.product(SIZES, SIZES)]
    check_sizes("Compress", calls, axis=0)
    check_sizes("Compress", calls)


@pytest.mark.parametrize("order", [0, 1])
def test_unique(order):
    def calls(shapes):
        return [(integers(0, 2, *shape, dtype=np.float32),) for shape in shapes]

    check_sizes("Unique", calls(PLANES), sorted=order, outputs=4)
    check_sizes("Unique", calls([(1, 1), (9, 2), (20, 3)]), sorted=order, outputs=4, axis=0)


@pytest.mark.parametrize("limits", [(), (np.float32([0.3]), np.float32([0.2]))])
def test_non_max_suppression(limits):
    shapes = [(1, 1, 0), (1, 1, 1), (0, 2, 5), (2, 0, 5), (2, 3, 70)]
    calls = [
        (np.abs(normal(b, n, 4)), normal(b, c, n) - shift, ints(most), *limits)
        for (b, c, n), shift, most in itertools.product(shapes, (0, 9), (0, 3, 2**40))
    ]
    check_sizes("NonMaxSuppression", calls)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(largest):
    def tied(n):
        return integers(0, 40, 2, n, dtype=np.float32)

    options = {"largest": largest, "outputs": 2}
    pairs = [(0, 0), (1, 1), (5, 0), (17, 17), (33, 2), (700, 9), (3, 4), (3, -1)]
    check_sizes("TopK", [(tied(n), ints(k)) for n, k in pairs], refused=2, **options)
    check_sizes("TopK", [(tied(700), ints(k)) for k in (0, 1, 50, 700)], **options)
    for k in 1, 3:
        calls = [(tied(n), Fixed([k])) for n in (k - 1, k, 16, 17, 300)]
        check_sizes("TopK", calls, refused=1, **options)


def test_extremes_and_sums_along_an_open_axis():
    calls = [(normal(*plane),) for plane in PLANES]
    check_sizes("ArgMax", calls[:2] + calls[3:], axis=1)
    check_sizes("Hardmax", calls)
    check_sizes("CumSum", [(x, Fixed(1)) for (x,) in calls], exclusive=1, reverse=1)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_range(dtype):
    triples = [(0, 0, 1), (0, 5, 1), (3, -4, -2), (3, 9, -1), (-7, 8, 5), (2, 1, 3), (0, 4, 0)]
    if np.dtype(dtype).kind == "f":
        triples += [(0, 1, 0.1), (0.3, 0.9, 0.2), (1, -1, -0.25), (0.1, 0.7, 0.3)]
    check_sizes("Range", [[np.array(x, dtype) for x in triple] for triple in triples], refused=1)
    for step in 1, -1, 3:
        ends = [(Fixed(1, dtype), np.array(n, dtype), Fixed(step, dtype)) for n in range(-5, 6)]
        check_sizes("Range", ends)


def test_a_float_range_up_to_an_extent_has_that_extent():
    model = parsed(
        """g (float[n] x) => (float[?] y) <float zero = {0}, float one = {1}> {
            n = Size(x)  limit = Cast<to = 1>(n)  y = Range(zero, limit, one)
        }"""
    )
    graph = imported(model)
    assert graph.outputs[0].shape == graph.inputs[0].shape


@pytest.mark.parametrize("step", [1, 2, -1, -3, None])
def test_slice_with_computed_bounds(step):
    steps = [Fixed([step])] if step else [ints(n) for n in (1, 3, -2, 2**63 - 1)]
    cases = list(itertools.product((0, 1, 5), BOUNDS, steps))
    for fixed in None, -2:
        calls = [
            (normal(2, n), Fixed([fixed]) if fixed else ints(start), ints(end), Fixed([1]), stride)
            for n, end, stride in cases
            for start in (BOUNDS if fixed is None else [fixed])
        ]
        check_sizes("Slice", calls)


@pytest.mark.parametrize("step", [1, -2])
def test_slice_with_bounds_of_unknown_sign(step):
    model = parsed(
        f"""g (float[n] x, float[m] z) => (float[?] y, float[?] w)
        <int64[1] three = {{3}}, int64[1] axis = {{0}}, int64[1] step = {{{step}}}> {{
            m = Shape(z)  bound = Sub(m, three)
            y = Slice(x, bound, three, axis, step)  w = Slice(x, three, bound, axis, step)
        }}"""
    )
    assert not imported(model).sizes
    agree_at_all_sizes(model, [{"x": normal(n), "z": normal(m)} for n in SIZES for m in range(9)])


def test_an_extent_tells_the_sign_of_a_bound():
    model = parsed(
        """g (float[n] x) => (float[?] y) <int64[1] one = {1}, int64[2] crop = {0, -1}> {
            twice = Concat<axis = 0>(x, x)  odd = Pad(twice, crop)
            n = Shape(x)  start = Sub(n, one)  end = Shape(odd)  y = Slice(odd, start, end)
        }"""
    )
    graph = imported(model)
    assert graph.outputs[0].shape == graph.inputs[0].shape
    agree_at_all_sizes(model, [{"x": normal(n)} for n in SIZES], refused=1)


def test_split():
    sizes = [(0, 0, 0), (1, 0, 1), (7, 3, 4), (7, 3, 3), (2, 3, -1)]
    check_sizes(
        "Split", [(normal(n, 2), ints(*parts)) for n, *parts in sizes], outputs=2, refused=2
    )
    check_sizes("Split", [(normal(n),) for n in (3, 5, 7, 9)], outputs=3, num_outputs=3)
    check_sizes("Split", [(normal(n),) for n in (0, 2, 5)], outputs=2, opset=13, refused=1)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    amounts = [(0, 0), (2, 1), (-2, 1), (2, -1), (0, 2), (-1, -3)]
    calls = [(normal(2, n), ints(0, a, 0, b)) for n in (5, 8) for a, b in amounts]
    check_sizes("Pad", [*calls, (normal(2, 2), ints(0, -2, 0, -1))], mode=mode, refused=1)
    for a, b in amounts[1:-1]:
        calls = [(normal(2, n), Fixed([0, a, 0, b])) for n in range(9)]
        check_sizes("Pad", calls, mode=mode, refused=None)


def test_constant_padding_comes_before_cropping():
    calls = [(normal(n), ints(a, b), np.float32(7)) for n in (0, 3) for a, b in [(-4, 6), (5, -4)]]
    check_sizes("Pad", calls)


def test_axes_that_a_computed_list_leaves_alone_keep_their_extents():
    model = parsed(
        """g (float[2,3,n] x, int64[1] amount) => (float[?,?,?] y) <int64[5] zeros = {0,0,0,0,0}> {
            pads = Concat<axis = 0>(zeros, amount)  y = Pad(x, pads)
        }"""
    )
    assert imported(model).outputs[0].shape[:2] == (2, 3)
    agree_at_all_sizes(model, [{"x": normal(2, 3, 4), "amount": ints(n)} for n in (-4, 0, 2)])


def test_tensors_from_sizes():
    check_sizes("ConstantOfShape", [(ints(*plane),) for plane in PLANES])
    check_sizes("EyeLike", [(normal(*plane),) for plane in PLANES], k=1)
    check_sizes("Trilu", [(normal(2, *plane), np.array(-1)) for plane in PLANES])
    for dtype in np.int64, np.float32:
        calls = [(integers(-3, 3, n), np.array(n + 1, dtype), np.float32([2, 7])) for n in SIZES]
        check_sizes("OneHot", calls)


def test_gathers_and_scatters():
    shapes = [(3, 4, 0), (1, 1, 1), (4, 6, 3)]
    pairs = [(normal(a, b), integers(-b, b, a, c)) for a, b, c in shapes]
    check_sizes("Gather", pairs, axis=1)
    check_sizes("GatherElements", [*pairs, (normal(1, 2), integers(0, 2, 2, 1))], axis=1, refused=1)
    triples = [(x, i, normal(*i.shape)) for x, i in pairs]
    wrong = (*pairs[2], normal(3, 4))
    check_sizes("ScatterElements", [*triples, wrong], axis=1, reduction="add", refused=1)
    check_sizes("GatherND", [(x, i[..., None]) for x, i in pairs], batch_dims=1)
    calls = [(normal(a, b), integers(0, a, c, 1), normal(c, b)) for a, b, c in shapes]
    check_sizes("ScatterND", calls, reduction="add")
    calls = [(normal(t, b, 2), integers(1, t + 1, b)) for t, b in [(1, 1), (4, 3), (2, 0)]]
    check_sizes("ReverseSequence", calls)


def test_a_count_is_one_symbol():
    graph = imported(open_node("NonZero", [(normal(*plane),) for plane in PLANES])[0])
    assert graph.defined == {dims.symbol_name(graph.outputs[0].shape[1])}
