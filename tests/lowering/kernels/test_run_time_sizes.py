"""Each kernel, compiled once and run at many sizes, with guard pages around its tensors."""

import numpy as np
import pytest

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.ops import Combine
from support.kernels import check, fused, weights, width, window, winograd
from support.native import TARGETS
from support.rewriting import tensor

pytestmark = pytest.mark.parametrize("target", TARGETS)

N = dims.symbol("n")
#: Every height of a tile, both sides of each vector and of each trip, and several tasks.
LENGTHS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 47, 64, 65, 130, 523]
ROWS = [{"b": 1 + n % 3, "n": n} for n in LENGTHS] + [{"b": 0, "n": 5}]
IMAGES = [
    dict(zip("bhw", sizes))
    for sizes in [
        (0, 4, 4),
        (1, 1, 1),
        (2, 1, 9),
        (1, 9, 1),
        (1, 2, 3),
        (3, 7, 7),
        (1, 17, 30),
        (2, 45, 61),
    ]
]


def with_epilogue(x):
    biased = build.add(x, weights(x.shape[-1]))
    return fused(ops.Unary(ops.UnaryFn.RELU)(biased))


def large_enough(sliding):
    least = [span - lo - hi for span, lo, hi in zip(sliding.spans, sliding.before, sliding.after)]
    return [x for x in IMAGES if x["h"] >= least[0] and x["w"] >= least[1]]


@pytest.mark.parametrize(
    ("depth", "columns", "vectors"), [(33, 70, 4), (200, 96, 3), (4400, 65, 4)]
)
def test_panel_matmul(depth, columns, vectors, target):
    panels = ops.Panels(width(target, vectors))(weights(depth, columns))
    product = ops.PanelMatMul(columns)(tensor("a", "b", "n", depth), panels)
    check(with_epilogue(product), target=target, sizes=ROWS, typical={"b": 1})


def test_more_rows_than_the_table_of_splits_knows(target):
    product = ops.PanelMatMul(5)(tensor("a", "n", 3), ops.Panels(width(target, 1))(weights(3, 5)))
    check(product, target=target, sizes=[{"n": 40_001}])


@pytest.mark.parametrize(
    ("matrices", "product"),
    [
        (ops.PairedMatrix, ops.PairedMatMul(150)),
        (ops.StrassenMatrices, ops.StrassenMatMul(150, True)),
        (ops.StrassenMatrices, ops.StrassenMatMul(150, False)),
    ],
)
def test_products_on_the_adders(matrices, product, target):
    w = weights(100, 150)
    panels = ops.Panels(width(target, 3))(matrices()(w))
    result = product(tensor("a", "b", "n", 100), panels, ops.RowSizes()(w))
    check(with_epilogue(result), target=target, sizes=ROWS, typical={"b": 1})


def test_byte_products(target):
    a = tensor("a", "b", "n", 30, dtype=DType.U8)
    packed = ops.PanelMatMul(40)(a, ops.Panels(width(target, 3))(weights(30, 40, dtype=DType.I8)))
    both = ops.ByteMatMul()(
        tensor("c", 3, "n", dtype=DType.U8), tensor("d", "n", "b", dtype=DType.I8)
    )
    check(packed, both, target=target, sizes=ROWS)


def test_matmul_with_every_extent_open(target):
    product = ops.MatMul()(tensor("x", "a", "m", "k"), tensor("y", "b", "k", "n"))
    shapes = [
        (1, 1, 1, 1, 1),
        (2, 2, 7, 0, 3),
        (1, 3, 5, 17, 70),
        (3, 1, 40, 33, 9),
        (2, 2, 0, 3, 4),
        (0, 1, 2, 3, 4),
    ]
    check(product, target=target, sizes=[dict(zip("abmkn", x)) for x in shapes])


@pytest.mark.parametrize(
    ("inner", "channels", "groups", "sliding"),
    [
        (20, 40, 1, window((3, 3), before=1)),
        (3, 24, 1, window((7, 7), 2, before=3)),
        (32, 64, 1, window((1, 1), 2)),
        (36, 42, 2, window((3, 2), (2, 1), (1, 3), (2, 0), (0, 4))),
    ],
)
def test_direct_convolution(inner, channels, groups, sliding, target):
    w = weights(channels, inner // groups, *sliding.kernel)
    panels = ops.Panels(width(target, 2))(ops.FilterMatrix(groups)(w))
    planar = ops.Transpose((0, 2, 3, 1))(tensor("planar", "b", inner, "h", "w"))
    convolve = ops.PanelConv(sliding, groups, channels)
    results = (
        with_epilogue(convolve(x, panels)) for x in (tensor("x", "b", "h", "w", inner), planar)
    )
    check(*results, target=target, sizes=large_enough(sliding), typical={"b": 1, "h": 28, "w": 28})


@pytest.mark.parametrize("sliding", [window((4, 4), 2, before=1), window((3, 2), (3, 2))])
def test_transposed_convolution(sliding, target):
    panels = ops.Panels(width(target, 2))(
        ops.PhaseMatrix(sliding)(weights(18, 20, *sliding.kernel))
    )
    result = ops.PhaseConv(sliding, 20)(tensor("x", "b", "h", "w", 18), panels)
    check(with_epilogue(result), target=target, sizes=IMAGES, typical={"b": 1})


@pytest.mark.parametrize(("tile", "padding"), [((2, 2), 1), ((4, 4), 1), ((2, 4), 2)])
def test_winograd(tile, padding, target):
    x, w = tensor("x", "b", "h", "w", 20), weights(40, 20, 3, 3)
    result = winograd(x, w, tile, padding, width(target, 2))
    sizes = [*IMAGES, {"b": 1, "h": 0, "w": 3}]
    check(with_epilogue(result), target=target, sizes=sizes, typical={"b": 1}, tolerance=1e-4)


@pytest.mark.parametrize(
    "sliding",
    [window((3, 3), before=1), window((3, 3), 2, before=1), window((2, 5), (1, 3), 2, (0, 2))],
)
def test_depthwise_convolution_and_pooling(sliding, target):
    x = tensor("x", "b", "h", "w", 21)
    depthwise = ops.DepthwiseConv(sliding)(x, weights(int(np.prod(sliding.kernel)), 21))
    pools = (ops.ChannelsLastPool(how, sliding)(x) for how in (Combine.SUM, Combine.GREATEST))
    check(with_epilogue(depthwise), *pools, target=target, sizes=large_enough(sliding))


def test_pooling_of_padding_alone(target):
    pool = ops.Pool(Combine.SUM, window((3, 3), before=(0, 2), after=(3, 2)))
    check(pool(tensor("x", "b", 2, 0, 3)), target=target, sizes=[{"b": 2}])


def test_windows_by_lines(target):
    def pointwise(x, inner, channels):
        panels = ops.Panels(width(target, 2))(ops.FilterMatrix(1)(weights(channels, inner, 1, 1)))
        return ops.PanelConv(window((1, 1)), 1, channels)(x, panels)

    wide = ops.Unary(ops.UnaryFn.RELU)(pointwise(tensor("x", "b", "h", "w", 8), 8, 48))
    slid = ops.DepthwiseConv(window((3, 3), 2, before=1))(ops.Buffered()(wide), weights(9, 48))
    check(
        fused(pointwise(ops.Buffered()(slid), 48, 20)),
        target=target,
        sizes=IMAGES,
        typical={"b": 1},
    )


def test_windows_in_the_layout_of_onnx(target):
    x, sliding = tensor("x", "b", 4, "h", "w"), window((3, 2), (1, 2), before=1)
    w, bias = weights(4, 2, 3, 2), weights(4)
    results = ops.Conv(sliding, 2)(x, w, bias), ops.ConvTranspose(sliding, 2)(x, w, bias)
    check(*results, ops.Pool(Combine.GREATEST, sliding)(x), target=target, sizes=IMAGES)


@pytest.mark.parametrize("keys_by_row", [True, False])
def test_attention(keys_by_row, target):
    keys = tensor("k", "b", 2, *(("t", 24) if keys_by_row else (24, "t")))
    keys = ops.Transpose((0, 1, 3, 2))(keys) if keys_by_row else keys
    q, values = tensor("q", "b", 2, "s", 24), tensor("v", "b", 2, "t", 20)
    result = ops.Attention(0.2, False)(q, keys, values, tensor("mask", "c", 1, "r", "u"))
    shapes = [(1, 1), (1, 0), (5, 0), (0, 3), (1, 77), (3, 16), (4, 4), (9, 130), (70, 70)]
    sizes = [{"b": 2, "s": s, "t": t, "c": 2, "r": s, "u": t} for s, t in shapes]
    sizes += [{"b": 2, "s": s, "t": 20, "c": 1, "r": 1, "u": 1} for s in (1, 9)]
    sizes += [{"b": 1, "s": 1, "t": 20, "c": 3, "r": r, "u": 20} for r in (2, 9)]
    check(fused(result), target=target, sizes=sizes, typical={"b": 1, "c": 1})


def test_attention_on_keys_of_no_depth_weighs_by_the_mask(target):
    operands = tensor("q", 2, "s", 0), tensor("k", 2, 0, 7), tensor("v", 2, 7, 3)
    result = ops.Attention(1.0, False)(*operands, tensor("mask", 1, "s", 7))
    check(result, target=target, sizes=[{"s": 1}, {"s": 9}])


@pytest.mark.parametrize("depth", [7, 24])
def test_attention_in_bfloat16(depth, target):
    """The mask hides the keys from an odd one on, which are skipped where there are enough."""
    q, keys, values = (
        tensor("q", 2, "s", depth),
        tensor("k", 2, depth, "t"),
        tensor("v", 2, "t", 20),
    )
    is_hidden = build.less(70, build.iota(dims.symbol("t"), 2, 3))
    mask = build.where(is_hidden, build.scalar(-np.inf, q.dtype), 0)
    sizes = [{"s": s, "t": t} for s, t in [(1, 9), (5, 0), (4, 1), (9, 33), (70, 64), (31, 201)]]
    result = ops.BfloatAttention(0.2, False)(q, keys, values, mask)
    check(result, target=target, sizes=sizes, tolerance=1.5e-2)


def test_attention_reads_grouped_heads_of_a_cache_and_its_new_rows(target):
    def cached(name):
        whole = ops.Concat(2)(tensor(f"past {name}", 1, 2, "p", 32), tensor(name, 1, 2, "s", 32))
        spread = build.broadcast_to(build.unsqueeze(whole, [2]), (1, 2, 3, *whole.shape[2:]))
        return build.reshape(spread, (1, 6, *whole.shape[2:]))

    keys, zeros = (
        ops.Transpose((0, 1, 3, 2))(cached("k")),
        ops.constant(np.zeros((1,) * 4, np.float32)),
    )
    result = ops.Attention(0.2, True)(tensor("q", 1, 6, "s", 32), keys, cached("v"), zeros)
    sizes = [{"p": p, "s": s} for p, s in [(0, 1), (0, 21), (21, 1), (300, 2), (70, 13)]]
    check(fused(result), target=target, sizes=sizes)


def test_reductions_and_norms(target):
    x, gain = tensor("x", "b", 3, "n"), tensor("gain", 1, 1, "n")
    reductions = [
        ops.Reduce(how, axes)(x)
        for how in (Combine.SUM, Combine.GREATEST)
        for axes in [(2,), (0,), (0, 2)]
    ]
    softmaxes = [ops.Softmax(axis)(x) for axis in (0, 2)]
    norms = ops.LayerNorm(2, 1e-5)(x, gain, gain), ops.RMSNorm(1, 1e-5)(x, gain)
    check(
        *reductions,
        ops.Reduce(Combine.MEAN, (2,))(x),
        *softmaxes,
        *norms,
        target=target,
        sizes=ROWS,
        tolerance=1e-4,
    )


def test_sorts_running_totals_and_scatters(target):
    x = tensor("x", "b", "n")
    rows = ops.Scatter(Combine.SUM)(x, ops.Iota(x.shape[0])(), x)
    totals = (ops.Cumulative(Combine.SUM, axis)(x) for axis in (0, 1))
    check(ops.ArgSort(False)(x), rows, *totals, target=target, sizes=ROWS)


def test_views(target):
    x = tensor("x", "b", "n", 6)
    views = [
        ops.Transpose((2, 0, 1))(x),
        ops.Transpose((0, 2, 1))(ops.Reshape((3, 2, x.shape[0] * N))(x)),
        ops.Slice(1, N - 1, dims.ceil_div(N, 3), -3)(x),
        ops.Concat(2)(*[ops.Transpose((0, 2, 1))(x)] * 2),
        ops.Pad((0, 2, 0), (1, 0, 3))(x, ops.constant(7, DType.F32)),
        ops.Gather(1)(x, ops.Iota(N)()),
    ]
    check(*map(fused, views), ops.Dims((N, 3, 2 * N + 1), (3,))(), target=target, sizes=ROWS)


def test_an_extent_of_one_broadcasts_at_run_time(target):
    total = build.add(tensor("x", "a", "m"), tensor("y", "b", "n"))
    shapes = [
        (1, 1, 1, 1),
        (3, 1, 1, 40),
        (1, 40, 3, 40),
        (3, 40, 3, 1),
        (0, 1, 1, 0),
        (90, 700, 1, 700),
    ]
    check(total, target=target, sizes=[dict(zip("ambn", x)) for x in shapes])
