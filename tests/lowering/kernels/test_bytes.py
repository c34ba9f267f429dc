"""Convolutions of bytes: each algorithm must give exactly the sums of the definition."""

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.interpreter import evaluate, interpret
from satura.ir.ops.native.split import remainder_table
from satura.ir.ops.native.winograd import is_exact
from satura.ir.target.files import resolve_target
from support.kernels import check, fused, weights, width, window
from support.native import TARGETS
from support.rewriting import graph_of, tensor

U8, I8, I16 = DType.U8, DType.I8, DType.I16
SIZES = [{"n": n, "h": h, "w": w} for n, h, w in [(1, 3, 3), (2, 9, 21), (0, 4, 4), (1, 16, 5)]]


def filters(*shape, spread=40):
    values = np.random.default_rng(shape).normal(0, spread, shape)
    return ops.constant(values.clip(-128, 127), I8)


def defined(x, w, slide, groups=1, zero=0):
    zeros = ops.constant(np.zeros(w.shape[0]), I8)
    return ops.ByteConv(slide, groups)(x, ops.constant(zero, U8), w, zeros)


def assert_same_sums(node, definition):
    """In the interpreter, which `check` then holds the kernel to."""
    graph = graph_of(node, definition)
    shape = [n if isinstance(n, int) else 5 for n in graph.inputs[0].shape]
    got, want = interpret(graph, [np.random.default_rng(0).integers(0, 256, shape, np.uint8)])
    np.testing.assert_array_equal(got, want)


def split(x, w, slide, groups, run, target, vectors=2):
    lanes, matrices = resolve_target(target).vector_bytes // 4, ops.FilterMatrix(groups)(w)
    table = ops.constant(remainder_table(evaluate(matrices), run, lanes))
    panels = ops.Panels(width(target, vectors))(ops.DensePart(run)(matrices))
    node = ops.SplitConv(slide, groups, w.shape[0], run, lanes)(x, panels, table)
    assert_same_sums(node, defined(x, w, slide, groups))
    return node


def test_the_definition_has_a_kernel():
    x, zero = tensor("x", "n", "h", "w", 6, dtype=U8), tensor("zero", dtype=U8)
    w, zeros = tensor("w", 10, 3, 2, 3, dtype=I8), tensor("zeros", 10, dtype=I8)
    check(ops.ByteConv(window((2, 3), (2, 1), before=1), 2)(x, zero, w, zeros), sizes=SIZES)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("run", "spread"), [(1, 40), (2, 25), (8, 5), (4, 200), (1, 0)])
def test_split_filters(target, run, spread):
    x, w = tensor("x", 2, 7, 9, 64, dtype=U8), filters(42, 32, 3, 2, spread=spread)
    check(split(x, w, window((3, 2), (1, 2), before=1), 2, run, target), target=target)


@pytest.mark.parametrize("run", [1, 2])
@pytest.mark.parametrize("weight", [127, -128])
def test_no_pair_saturates(run, weight):
    x, w = tensor("x", 1, 3, 16, dtype=U8), ops.constant(np.full((9, 16, 1), weight), I8)
    check(split(x, w, window((1,)), 1, run, "host"), given={x: np.full(x.shape, 255)})


def test_split_filters_deeper_than_a_slab_at_any_size():
    x, w = tensor("x", "n", "h", "w", 2048, dtype=U8), filters(20, 2048, 3, 3, spread=20)
    check(split(x, w, window((3, 3), before=1), 1, 2, "host"), sizes=SIZES[:1] + SIZES[2:])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [I8, I16])
def test_direct_convolution(target, dtype):
    x = tensor("x", 1, 6, 7, 12, dtype=U8 if dtype is I8 else I16)
    panels = ops.Panels(width(target, 2))(ops.FilterMatrix(1)(weights(19, 12, 3, 3, dtype=dtype)))
    check(ops.PanelConv(window((3, 3), before=1), 1, 19)(x, panels), target=target)


def winograd(x, w, tile, slide, zero):
    panels = ops.Panels(width("host", 2))(ops.WinogradFilters(tile)(ops.Cast(I16)(w)))
    node = ops.ByteWinogradConv(slide, tile, w.shape[0])(x, ops.constant(zero, U8), panels)
    assert_same_sums(node, defined(x, w, slide, zero=zero))
    return node


@pytest.mark.parametrize(("tile", "zero"), [((2, 2), 0), ((2, 4), 255), ((4, 4), 101)])
def test_winograd(tile, zero):
    x, w = tensor("x", "n", "h", "w", 21, dtype=U8), filters(19, 21, 3, 3, spread=80)
    check(winograd(x, w, tile, window((3, 3), before=(1, 0), after=(2, 1)), zero), sizes=SIZES)


@pytest.mark.parametrize("weight", [127, -128])
def test_winograd_is_exact_up_to_its_bound(weight):
    w = np.full((3, 114, 3, 3), weight, np.int8)
    assert is_exact(w, (4, 4)) and not is_exact(np.tile(w, (1, 2, 1, 1)), (4, 4))
    x, values = tensor("x", 2, 6, 6, 114, dtype=U8), np.full((2, 6, 6, 114), 255)
    values[1] *= (np.indices((6, 6)).sum(axis=0) // 2 % 2)[..., None]
    check(winograd(x, ops.constant(w), (4, 4), window((3, 3)), 0), given={x: values})


@pytest.mark.parametrize("dtype", [I8, I16])
@pytest.mark.parametrize(
    ("slide", "channels", "zero"),
    [
        (window((3, 3), before=1), 16, 0),
        (window((5, 3), 2, before=(2, 3), after=(4, 1)), 11, 77),
        (window((2, 2), dilations=2, before=3), 8, 255),
    ],
)
def test_depthwise(dtype, slide, channels, zero):
    w = filters(channels, 1, *slide.kernel, spread=80)
    by_line = ops.Transpose((2, 1, 0))(ops.Reshape((channels, *slide.kernel))(ops.Cast(dtype)(w)))
    operands = ops.constant(zero, U8), ops.Panels(channels)(by_line)
    for shape, sizes in ((2, 7, 30), [{}]), (("n", "h", "w"), [*SIZES, {"n": 1, "h": 0, "w": 2}]):
        x = tensor("x", *shape, channels, dtype=U8)
        node = ops.ByteDepthwiseConv(slide)(x, *operands)
        assert_same_sums(node, defined(x, w, slide, channels, zero))
        # An image of no lines needs padding that holds a whole window.
        check(node, sizes=sizes if slide.before != (1, 1) else sizes[:4])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [U8, I8, I16, DType.U16])
def test_saturation(target, dtype):
    values = [np.nan, np.inf, -np.inf, 1e10, -1e10, 0.5, 1.5, -0.5, -0.2, 127.5, 254.5, -128.5, 7e4]
    x = tensor("x", len(values))
    steps = ops.Saturate(dtype)(x)
    reciprocal = ops.Unary(ops.UnaryFn.RECIPROCAL)(ops.Cast(DType.F32)(steps))
    check(steps, fused(reciprocal), target=target, given={x: values})
