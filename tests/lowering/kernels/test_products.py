"""Matrix products, convolutions and attention, each with an epilogue."""

import numpy as np
import pytest

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.loops.syntax import For, Prefetch, Schedule, When
from satura.ir.loops.walk import scratch_bytes, statements
from satura.lowering import lower
from support.kernels import check, fused, weights, width, window, winograd
from support.native import TARGETS, run_program, runnable
from support.rewriting import graph_of, tensor

pytestmark = pytest.mark.parametrize("target", TARGETS)


def with_epilogue(x, fn=ops.UnaryFn.RELU):
    biased = build.add(x, weights(x.shape[-1]))
    return fused(ops.Unary(fn)(build.add(biased, tensor("residual", *x.shape))))


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "vectors"),
    [(1, 5, 3, 1), (17, 33, 70, 4), (50, 200, 96, 3), (13, 4400, 65, 4), (300, 24, 130, 2)],
)
def test_panel_matmul(rows, depth, columns, vectors, target):
    panels = ops.Panels(width(target, vectors))(weights(depth, columns))
    check(
        with_epilogue(ops.PanelMatMul(columns)(tensor("a", 2, rows, depth), panels)), target=target
    )


@pytest.mark.parametrize(("depth", "vectors"), [(1, 3), (7, 3), (256, 2), (4400, 3)])
def test_one_row_adds_up_its_even_and_its_odd_steps(depth, vectors, target):
    panels = ops.Panels(width(target, vectors))(weights(depth, 70))
    check(with_epilogue(ops.PanelMatMul(70)(tensor("a", 1, depth), panels)), target=target)


def test_the_steps_of_a_product_have_no_branch_however_many_rows_there_are(target):
    panels = ops.Panels(width(target, 3))(weights(512, 1024))
    graph = graph_of(fused(ops.PanelMatMul(1024)(tensor("a", "n", 512), panels)))
    (kernel,) = lower(graph, runnable(target)).kernels()
    loops = (x for x in statements(kernel.body) if isinstance(x, For))
    inner = [y for x in loops if x.counter.text.startswith("k") for y in statements(x.body)]
    assert any(isinstance(x, Prefetch) for x in inner)
    assert not any(isinstance(x, When) for x in inner)
    assert {x.schedule for x in inner if isinstance(x, For)} == {Schedule.UNROLLED}


def test_epilogue_splits_heads(target):
    panels = ops.Panels(width(target, 4))(weights(20, 96))
    product = ops.Unary(ops.UnaryFn.GELU)(ops.PanelMatMul(96)(tensor("a", 19, 20), panels))
    heads = [ops.Transpose((1, 0, 2))(ops.Reshape((19, n, 96 // n))(product)) for n in (3, 8)]
    check(*map(fused, heads), target=target)


@pytest.mark.parametrize(
    ("left", "right"), [((3, 1, 9, 20), (4, 20, 37)), ((7, 5), (2, 5, 1)), ((2, 3, 0), (0, 4))]
)
def test_matmul_packs_at_run_time(left, right, target):
    check(ops.MatMul()(tensor("a", *left), tensor("b", *right)), target=target)


@pytest.mark.parametrize(
    "dtype", [DType.F16, DType.BF16, DType.F64, DType.I8, DType.I32, DType.U64]
)
def test_matmul_of_other_types(dtype, target):
    product = ops.MatMul()(tensor("a", 7, 9, dtype=dtype), tensor("b", 9, 19, dtype=dtype))
    check(product, target=target, tolerance=1e-2 if dtype.bytes == 2 else 1e-12)


@pytest.mark.parametrize("depth", [3, 64, 301])
def test_byte_matmul_is_exact_where_pairs_would_saturate(depth, target):
    a, b = tensor("a", 11, depth, dtype=DType.U8), tensor("b", depth, 40, dtype=DType.I8)
    packed = ops.PanelMatMul(40)(
        a, ops.Panels(width(target, 3))(weights(depth, 40, dtype=DType.I8))
    )
    check(ops.ByteMatMul()(a, b), packed, target=target)
    check(
        ops.ByteMatMul()(a, b),
        target=target,
        given={a: np.full(a.shape, 255), b: np.full(b.shape, -128)},
    )


def test_bf16_products(target):
    panels = ops.Panels(width(target, 4))(weights(38, 70, dtype=DType.BF16))
    check(ops.PanelMatMul(70)(tensor("a", 15, 38, dtype=DType.BF16), panels), target=target)


@pytest.mark.parametrize(
    ("shape", "channels", "groups", "sliding"),
    [
        ((2, 9, 11, 20), 40, 1, window((3, 3), before=1)),
        ((1, 30, 31, 3), 24, 1, window((7, 7), 2, before=3)),
        ((1, 14, 14, 32), 64, 1, window((1, 1), 2)),
        ((1, 12, 9, 36), 42, 2, window((3, 2), (2, 1), (1, 3), (2, 0), (0, 4))),
        ((1, 7, 7, 12), 24, 4, window((3, 3), before=1)),
        ((2, 200, 17), 33, 1, window((5,), 2, before=2)),
        ((1, 4, 5, 6, 16), 16, 1, window((2, 3, 2), before=1)),
        ((1, 5, 5, 520), 64, 1, window((3, 3), before=1)),
    ],
)
def test_direct_convolution(shape, channels, groups, sliding, target):
    w = weights(channels, shape[-1] // groups, *sliding.kernel)
    panels = ops.Panels(width(target, 3))(ops.FilterMatrix(groups)(w))
    check(
        with_epilogue(ops.PanelConv(sliding, groups, channels)(tensor("x", *shape), panels)),
        target=target,
    )


@pytest.mark.parametrize("channels", [3, 24])
def test_convolution_absorbs_the_change_of_layout(channels, target):
    x = ops.Transpose((0, 2, 3, 1))(tensor("x", 1, channels, 21, 37))
    panels = ops.Panels(width(target, 2))(ops.FilterMatrix(1)(weights(32, channels, 3, 3)))
    check(fused(ops.PanelConv(window((3, 3), 2, before=1), 1, 32)(x, panels)), target=target)


@pytest.mark.parametrize(
    "sliding",
    [
        window((4, 4), 2, before=1),
        window((3, 2), (2, 3), 1, (1, 0), (0, -2)),
        window((16,), 4, before=9),
        window((3,), 2, 1, -1, 0),
    ],
)
def test_transposed_convolution(sliding, target):
    x = tensor("x", 2, *[7] * len(sliding.kernel), 18)
    panels = ops.Panels(width(target, 2))(
        ops.PhaseMatrix(sliding)(weights(18, 21, *sliding.kernel))
    )
    check(with_epilogue(ops.PhaseConv(sliding, 21)(x, panels)), target=target)


@pytest.mark.parametrize("tile", [(2, 2), (2, 4), (4, 4)])
@pytest.mark.parametrize(
    ("shape", "channels", "pad"), [((2, 13, 18, 20), 70, 1), ((1, 7, 7, 32), 32, 0)]
)
def test_winograd(shape, channels, pad, tile, target):
    x, w = tensor("x", *shape), weights(channels, shape[-1], 3, 3)
    check(with_epilogue(winograd(x, w, tile, pad, width(target, 4))), target=target)


@pytest.mark.parametrize(("inner", "outer"), [(16, 32), (9, 21)])
def test_grouped_winograd_judges_each_group_alone(inner, outer, target):
    """One group has a no-data pixel, which the size of another's values must not hide."""
    x, w = tensor("x", 2, 9, 10, 3 * inner), weights(3 * outer, inner, 3, 3)
    values = np.random.default_rng(0).normal(size=x.shape).astype("f")
    values[..., :inner] *= 1e6
    values[0, 4, 4, inner : 2 * inner] = -1e6
    conv = ops.ChannelsLastConv(window((3, 3), before=1), 3)
    result = winograd(x, w, (4, 4), 1, width(target, 2))
    assert_as_accurate_as_plain(result, values, conv.evaluate, w.op.value, target)


def assert_as_accurate_as_plain(result, a, linear, w, target):
    """Against each result's own terms. Where there are none, it must be exactly zero."""
    (got,) = run_program(lower(graph_of(result), runnable(target)), [a], target)
    with np.errstate(invalid="ignore"):
        exact, terms = linear(a.astype("d"), w), linear(np.abs(a).astype("d"), np.abs(w))
    is_finite = np.isfinite(terms)
    np.testing.assert_array_equal(np.isfinite(got), is_finite)
    assert np.all(np.abs(got[is_finite] - exact[is_finite]) <= 5e-6 * terms[is_finite])


@pytest.mark.parametrize("tile", [(2, 2), (2, 4), (4, 4)])
def test_winograd_keeps_a_pixel_from_outputs_that_do_not_read_it(tile, target):
    x, w = np.random.default_rng(0).standard_normal((8, 15, 22, 20), "f"), weights(24, 20, 3, 3)
    for image, value in enumerate([-1e37, -99999, np.nan, np.inf]):
        x[image, ::7, 1::6, 3] = value
    x[4, 3:12, 4:17], x[5, :, 9:] = 0, 1e-5 * x[5, :, 9:]
    x[6], x[7] = 1e-25 * x[4], 1000 + x[7]
    plain = ops.ChannelsLastConv(window((3, 3), before=1), 1).evaluate
    result = winograd(tensor("x", *x.shape), w, tile, 1, width(target, 2))
    assert_as_accurate_as_plain(result, x, plain, w.op.value.astype("d"), target)


@pytest.mark.parametrize(
    "sliding",
    [window((3, 3), before=1), window((7, 7), before=3), window((3, 2), 2, 2, (0, 2), (1, 1))],
)
def test_depthwise_and_pooling(sliding, target):
    x = tensor("x", 2, 9, 45, 20)
    depthwise = ops.DepthwiseConv(sliding)(x, weights(np.prod(sliding.kernel).item(), 20))
    pools = [
        ops.ChannelsLastPool(how, sliding)(x) for how in (ops.Combine.SUM, ops.Combine.GREATEST)
    ]
    check(with_epilogue(depthwise), *pools, target=target)


@pytest.mark.parametrize("channels", [128, 192, 200])
def test_threads_share_the_channels_of_one_sequence(channels, target):
    x, sliding = tensor("x", 1, 37, channels), window((9,), before=4)
    depthwise = ops.DepthwiseConv(sliding)(x, weights(9, channels))
    check(
        with_epilogue(depthwise), ops.ChannelsLastPool(ops.Combine.SUM, sliding)(x), target=target
    )


@pytest.mark.parametrize(
    "sliding", [window((3, 3), before=1), window((2, 3), (2, 3), (2, 1), (1, 0), (0, 2))]
)
def test_plain_windows(sliding, target):
    x, bias = tensor("x", 2, 4, 8, 19), tensor("bias", 6)
    forward = ops.Conv(sliding, 2)(x, tensor("w", 6, 2, *sliding.kernel), bias)
    backward = ops.ConvTranspose(sliding, 2)(x, tensor("v", 4, 3, *sliding.kernel), bias)
    check(forward, backward, ops.Pool(ops.Combine.GREATEST, sliding)(x), target=target)


@pytest.mark.parametrize(
    ("queries", "length", "depth", "features"), [(1, 9, 8, 8), (53, 70, 64, 64), (30, 17, 20, 75)]
)
def test_attention(queries, length, depth, features, target):
    q, values = tensor("q", 2, 3, queries, depth), tensor("v", 2, 1, length, features)
    keys = ops.Transpose((0, 2, 3, 1))(tensor("k", 2, length, 3, depth))
    attention = ops.Attention(0.3, False)(q, keys, values, tensor("mask", 2, 1, queries, length))
    check(fused(ops.Transpose((0, 2, 1, 3))(attention)), target=target)


@pytest.mark.parametrize("zero_nan", [False, True])
def test_attention_with_a_row_masked_whole(zero_nan, target):
    mask = tensor("mask", 5, 20)
    hidden = np.where(np.tri(5, 20, -1), 0, -np.inf)
    attention = ops.Attention(1.0, zero_nan)(
        tensor("q", 5, 4), tensor("k", 4, 20), tensor("v", 20, 4), mask
    )
    check(attention, target=target, given={mask: hidden})


def strassen(a, w, target, pairs=True):
    panels = ops.Panels(width(target, 3))(ops.StrassenMatrices()(w))
    return ops.StrassenMatMul(w.shape[1], pairs)(a, panels, ops.RowSizes()(w))


def unpaired_strassen(a, w, target):
    return strassen(a, w, target, pairs=False)


def paired(a, w, target):
    panels = ops.Panels(width(target, 4))(ops.PairedMatrix()(w))
    return ops.PairedMatMul(w.shape[1])(a, panels, ops.RowSizes()(w))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4, 3), (17, 32, 70), (23, 3300, 65)])
def test_paired_matmul(rows, depth, columns, target):
    product = paired(tensor("a", 2, rows, depth), weights(depth, columns), target)
    check(with_epilogue(product), target=target)


@pytest.mark.parametrize("form", [paired, strassen, unpaired_strassen])
def test_scaled_products_are_accurate_whatever_the_units(form, target):
    rng = np.random.default_rng(0)
    rows, features, columns = (10.0 ** rng.uniform(-6, 6, n) for n in (20, 500, 40))
    a = (np.abs(rng.standard_normal((20, 500))) * rows[:, None] * features).astype("f")
    w = (rng.standard_normal((500, 40)) / features[:, None] * columns).astype("f")
    a[0], a[1, 7] = 0, a[1, 7] * 1e4
    result = form(tensor("a", 20, 500), ops.constant(w), target)
    assert_as_accurate_as_plain(result, a, np.matmul, w, target)


@pytest.mark.parametrize("form", [paired, strassen, unpaired_strassen])
@pytest.mark.parametrize("weighting", ["dense", "positive", "ignoring", "blocks", "a huge weight"])
def test_large_terms_spoil_no_result_that_ignores_them(form, weighting, target):
    rng = np.random.default_rng(0)
    a, w = rng.standard_normal((160, 200), "f"), rng.standard_normal((200, 70), "f")
    a[3, 5], a[20, :9], a[40, :100], a[60], a[80] = 1e6, 1e7, 1e6, 0, 1e-25 * a[80]
    a[100], a[120], a[140] = np.exp(12 * a[100]), np.eye(200)[5], 1e25 * a[140]
    if weighting == "positive":
        a, w = np.abs(a), np.abs(w) ** 3
    w[:9, ::2] *= weighting != "ignoring"
    w[:100, :35] *= weighting != "blocks"
    w[17, 4] = -1e9 if weighting == "a huge weight" else 1
    result = form(tensor("a", *a.shape), ops.constant(w), target)
    assert_as_accurate_as_plain(result, a, np.matmul, w, target)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("f").min])
@pytest.mark.parametrize("case", ["causal", "padded", "a query sees nothing", "a NaN is hidden"])
def test_attention_skips_masked_keys_only_where_they_cannot_matter(case, hidden, target):
    mask, values = tensor("mask", 2, 70, 205), tensor("v", 2, 205, 8)
    seen, numbers = np.tile(np.tri(70, 205, 60), (2, 1, 1)), np.cos(np.arange(2 * 205 * 8))
    if case == "padded":
        seen = np.broadcast_to(np.arange(205) < np.reshape([1, 199], (2, 1, 1)), seen.shape)
    seen = seen * (np.arange(70)[:, None] != 9 if case == "a query sees nothing" else 1)
    numbers[-1] = np.nan if case == "a NaN is hidden" else 0
    given = {mask: np.where(seen, 0, hidden), values: numbers.reshape(values.shape)}
    q, keys = tensor("q", 2, 70, 8), tensor("k", 2, 8, 205)
    check(ops.Attention(1.0, False)(q, keys, values, mask), target=target, given=given)


@pytest.mark.parametrize("large", ["q", "k"])
def test_attention_skips_no_key_whose_score_outweighs_its_mask(large, target):
    q, keys, mask = tensor("q", 70, 8), tensor("k", 8, 205), tensor("mask", 1, 205)
    is_hidden = np.arange(205)[None] >= 60
    given = {
        q: np.full(q.shape, 1e30 if large == "q" else 1),
        keys: np.tile(np.eye(1, 205, 200) * (1e32 if large == "k" else 100), (8, 1)),
        mask: np.where(is_hidden, -1e30, 0),
    }
    attention = ops.Attention(1.0, False)(q, keys, tensor("v", 205, 8), mask)
    check(attention, target=target, given=given)


@pytest.mark.parametrize(
    "sliding", [window((3, 3), before=1), window((3, 3), 2, 2, 0, 3), window((2, 2), 3)]
)
def test_windows_fused_line_by_line(sliding, target):
    def conv(x, channels, sliding):
        w = weights(channels, x.shape[-1], *sliding.kernel)
        panels = ops.Panels(width(target, 2))(ops.FilterMatrix(1)(w))
        return ops.Unary(ops.UnaryFn.RELU)(ops.PanelConv(sliding, 1, channels)(x, panels))

    x = ops.Transpose((0, 2, 3, 1))(tensor("x", 3, 3, 47, 19))
    wide = ops.Buffered()(conv(x, 40, window((3, 3), before=1)))
    depthwise = ops.DepthwiseConv(sliding)(wide, weights(np.prod(sliding.kernel).item(), 40))
    narrow = conv(ops.Buffered()(depthwise), 12, window((1, 1)))
    check(
        with_epilogue(narrow),
        fused(ops.ChannelsLastPool(ops.Combine.GREATEST, sliding)(wide)),
        target=target,
    )


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4, 3), (24, 96, 128), (131, 1300, 150)])
@pytest.mark.parametrize("form", [strassen, unpaired_strassen])
def test_strassen(form, rows, depth, columns, target):
    product = form(tensor("a", rows, depth), weights(depth, columns), target)
    check(with_epilogue(product), target=target)


@pytest.mark.parametrize("form", [paired, strassen, unpaired_strassen])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_row_that_is_not_finite_spoils_no_other(form, special, target):
    a, w = np.cos(np.arange(6 * 50, dtype="f")).reshape(6, 50), weights(50, 40)
    a[2, 7] = special
    graph = graph_of(form(tensor("a", 6, 50), w, target))
    (got,) = run_program(lower(graph, runnable(target)), [a], target)
    assert not np.isfinite(got[2]).any()
    np.testing.assert_allclose(np.delete(got, 2, 0), np.delete(a, 2, 0) @ w.op.value, atol=1e-4)


@pytest.mark.parametrize("half", [DType.F16, DType.BF16])
def test_half_weights_are_widened_in_the_tile(target, half):
    panels = ops.Panels(width(target, 2))(weights(70, 45, dtype=half))
    product = ops.PanelMatMul(45)(tensor("a", "m", 70), panels)
    check(product, target=target, sizes=[{"m": m} for m in (1, 7, 40)])


@pytest.mark.parametrize("form", [strassen, unpaired_strassen])
def test_a_tall_product_stages_no_more_than_a_low_one(form, target):
    def scratch(rows):
        graph = graph_of(form(tensor("a", rows, 1536), weights(1536, 512), target))
        return max(scratch_bytes(x.body, 64) for x in lower(graph, runnable(target)).kernels())

    assert scratch(64_000) < 2 * scratch(400)
