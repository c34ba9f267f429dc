"""Kernels that fold or run along an axis."""

import numpy as np
import pytest

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.ops import Combine
from support.kernels import check, fused
from support.native import TARGETS
from support.rewriting import tensor


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_reductions(axes, target):
    x = tensor("x", 3, 5, 83)
    check(*(ops.Reduce(how, axes)(x) for how in (Combine.MEAN, Combine.GREATEST)), target=target)


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.I8, DType.I64, DType.F16])
def test_reductions_of_other_types(dtype):
    x = tensor("x", 4, 19, dtype=dtype)
    hows = [Combine.LEAST] + ([] if dtype is DType.BOOL else [Combine.SUM, Combine.PRODUCT])
    check(*(ops.Reduce(how, (1,))(x) for how in hows), tolerance=2e-3)


def test_reduction_of_nothing_is_the_identity():
    x = tensor("x", 3, 0, 2)
    check(*(ops.Reduce(how, (1,))(x) for how in (Combine.SUM, Combine.PRODUCT, Combine.GREATEST)))


def test_mean_of_more_elements_than_their_type_can_count():
    check(ops.Reduce(Combine.MEAN, (1,))(tensor("x", 3, 260, dtype=DType.I8)))


def test_nan_wins_a_maximum_and_spoils_only_its_own_softmax():
    x, values = tensor("x", 3, 40), np.arange(120.0).reshape(3, 40)
    values[0, 21], values[1, :30] = np.nan, -np.inf
    check(ops.Reduce(Combine.GREATEST, (1,))(x), ops.Softmax(1)(x), given={x: values})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_and_norms_after_a_residual(axis, target):
    x = build.add(tensor("x", 3, 6, 70), tensor("y", 3, 6, 70))
    scale, bias = tensor("scale", 1, 1, 70), tensor("bias", 1, 6, 1)
    results = (
        ops.Softmax(axis)(x),
        ops.LayerNorm(axis, 1e-5)(x, scale, bias),
        ops.RMSNorm(axis, 1e-5)(x, scale),
    )
    check(*map(fused, results), target=target)


def test_layer_norm_keeps_a_small_variance_beside_a_large_mean():
    x, one = tensor("x", 2, 64), ops.constant([[1.0]], DType.F32)
    values = 4096 + np.arange(128).reshape(2, 64) % 4
    check(ops.LayerNorm(1, 1e-5)(x, one, one), given={x: values})


@pytest.mark.parametrize("axis", [0, 1])
def test_cumulative(axis):
    check(ops.Cumulative(Combine.SUM, axis)(tensor("x", 9, 21)))


@pytest.mark.parametrize("how", [Combine.LAST, Combine.SUM, Combine.GREATEST])
@pytest.mark.parametrize("columns", [1, 19])
def test_scatter_with_repeated_rows(how, columns):
    rows = tensor("rows", 4, dtype=DType.I64)
    scatter = ops.Scatter(how)(tensor("x", 5, columns), rows, tensor("updates", 4, columns))
    check(scatter, given={rows: [1, -1, 1, 0]})


@pytest.mark.parametrize("length", [1, 2, 37, 128, 129, 1000])
def test_sorting_is_stable_and_puts_nan_last(length):
    x = tensor("x", 3, length)
    odd = [0.0, -0.0, 1.0, -2.0, -2.0000002, 1e-44, np.nan, -np.nan, np.inf, -np.inf]
    values = np.random.default_rng(0).choice(odd, x.shape)
    check(ops.ArgSort(False)(x), ops.ArgSort(True)(x), given={x: values})


@pytest.mark.parametrize("dtype", DType)
def test_sorting_reads_every_bit(dtype):
    rng, rows = np.random.default_rng(0), [tensor(f"x{n}", 2, n, dtype=dtype) for n in (21, 300)]
    top = 2 if dtype is DType.BOOL else 256
    given = {
        x: rng.integers(top, size=x.tensor.bytes, dtype=np.uint8).view(dtype.numpy).reshape(x.shape)
        for x in rows
    }
    check(*(ops.ArgSort(way)(x) for x in rows for way in (False, True)), given=given)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("length", "most"), [(1, 1), (9, 9), (300, 5), (1500, 1500)])
def test_suppression(length, most, target):
    rng = np.random.default_rng(length)
    boxes, scores = tensor("boxes", 2, length, 4), tensor("scores", 2, 3, length)
    eligible, limit = tensor("eligible", *scores.shape, dtype=DType.BOOL), tensor("limit")
    low, sides = (rng.integers(n, size=(2, length, 2)) for n in (40, 12))
    edges = np.concatenate([low, low + sides], 2).astype("f")
    edges[0, ::17, 1] = np.nan
    given = {
        boxes: edges,
        scores: rng.choice([-np.inf, -1, -0.0, 0, 0.5, 3, np.inf, np.nan], scores.shape),
        eligible: rng.random(scores.shape) < np.reshape([0, 0.3, 1], (3, 1)),
        limit: 0.25,
    }
    check(ops.Suppress(most)(boxes, scores, eligible, limit), given=given, target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("axes", [(1,), (0, 1)])
def test_reductions_in_strips(axes, target):
    x = tensor("x", 2, 7, 1536)
    check(*(ops.Reduce(how, axes)(x) for how in (Combine.MEAN, Combine.GREATEST)), target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("how", [Combine.SUM, Combine.GREATEST])
@pytest.mark.parametrize("channels", [3, 150])
def test_pooled_regions(channels, how, target):
    rng, given, axes = np.random.default_rng(0), {}, []
    for name, bins, taps in ("row", 2, 4), ("column", 3, 5):
        places = tensor(f"{name}s", 4, bins, taps, dtype=DType.I64)
        counts = tensor(f"{name} counts", 4, dtype=DType.I64)
        given |= {places: rng.integers(-2, 8, places.shape), counts: [-1, 1, taps, 9]}
        axes += [places, tensor(f"{name} weights", *places.shape), counts]
    check(ops.PoolRegions(how)(tensor("x", 6, 7, channels), *axes), given=given, target=target)


def test_regions_are_not_pooled_in_half_precision():
    places, counts = tensor("places", 4, 2, 3, dtype=DType.I64), tensor("n", 4, dtype=DType.I64)
    axis = places, tensor("weights", 4, 2, 3, dtype=DType.F16), counts
    with pytest.raises(InvalidIRError, match="float32 and float64"):
        ops.PoolRegions(Combine.SUM)(tensor("x", 6, 7, 8, dtype=DType.F16), *axis, *axis)
