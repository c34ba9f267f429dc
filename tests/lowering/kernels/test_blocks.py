"""Products with block-quantized weights, against their definition."""

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.dtypes import DType
from support.kernels import check, fused, weights, width
from support.native import TARGETS
from support.rewriting import tensor

LEVELS = tuple(float(x) for x in np.float32(np.linspace(-1, 1, 16) ** 3))


def matrix(columns, depth, bits, block, has_zeros=False, dtype=DType.F32):
    blocks, rng = -(-depth // block), np.random.default_rng(depth)
    zeros = rng.integers(0, 2**bits, (columns, blocks)) if has_zeros else [[2 ** (bits - 1)]]
    codes = weights(columns, blocks * block * bits // 8, dtype=DType.U8)
    return codes, weights(columns, blocks, dtype=dtype), ops.constant(zeros, DType.F16)


def product(x, parts, panel_width, bits, rounds, levels=()):
    panels = (
        w
        if w is parts[2] and w.shape == (1, 1)
        else ops.Panels(panel_width)(ops.Transpose((1, 0))(w))
        for w in parts
    )
    return ops.PanelBlockMatMul(bits, levels, rounds, parts[0].shape[0])(x, *panels)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "has_zeros", "vectors"),
    [
        (1, 96, 40, 4, 32, False, 2),
        (2, 70, 9, 2, 16, True, 1),
        (1, 512, 33, 8, 256, True, 2),
        (3, 17, 1, 8, 16, False, 1),
        (29, 1376, 50, 4, 32, True, 2),
        (13, 300, 70, 4, 128, False, 3),
        (7, 144, 20, 2, 48, True, 2),
    ],
)
def test_formats(target, rounds, rows, depth, columns, bits, block, has_zeros, vectors):
    parts = matrix(columns, depth, bits, block, has_zeros, DType.F16 if has_zeros else DType.F32)
    x = tensor("x", rows, depth)
    check(product(x, parts, width(target, vectors), bits, rounds), target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [1, 9])
def test_levels(target, rows):
    codes, scales, _ = matrix(21, 128, 4, 64)
    parts = codes, scales, ops.constant([[0]], DType.F32)
    check(product(tensor("x", rows, 128), parts, width(target, 2), 4, False, LEVELS), target=target)


@pytest.mark.parametrize("rounds", [False, True])
def test_a_stream_an_epilogue_and_any_rows(rounds):
    x = ops.Binary(ops.BinaryFn.MUL)(*(tensor(name, "b", "n", 80) for name in "xy"))
    y = product(x, matrix(70, 80, 4, 32, True), width("host", 2), 4, rounds)
    sizes = [{"b": b, "n": n} for b, n in [(1, 1), (2, 1), (1, 3), (0, 4), (3, 7), (2, 150)]]
    check(fused(ops.Unary(ops.UnaryFn.RELU)(y)), sizes=sizes)


@pytest.mark.parametrize("rounds", [False, True])
def test_weights_that_are_packed_at_run_time(rounds):
    parts = tensor("codes", 19, 32, dtype=DType.U8), tensor("scales", 19, 2), tensor("zeros", 19, 2)
    check(ops.BlockMatMul(4, (), rounds)(tensor("x", 5, 60), *parts))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_largest_sums_do_not_overflow(target, bits):
    codes = ops.constant(np.full((8, 256 * bits // 8), 255), DType.U8)
    parts = codes, weights(8, 1), ops.constant([[0]], DType.F32)
    x = tensor("x", 4, 256)
    given = {x: np.array([[1e6], [-3], [0], [-1e-42]]) * np.ones(256)}
    check(product(x, parts, width(target, 1), bits, True), target=target, given=given)


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("rows", [2, 5])
def test_nan_stays_in_its_row(rounds, rows):
    x, values = tensor("x", rows, 64), np.ones((rows, 64))
    values[1, 40] = np.nan
    check(product(x, matrix(8, 64, 4, 32), width("host", 1), 4, rounds), given={x: values})
