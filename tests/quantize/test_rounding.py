"""The rounding of weights, against the plain ways."""

import numpy as np
import pytest

from satura._quantize.rounding import BLOCK, in_blocks, in_bytes
from support.quantizing import distance, normal


def decoded(codes):
    scales = np.repeat(codes.scales, BLOCK, axis=1)
    return codes.values.astype("f") * scales[:, : codes.values.shape[1]]


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_searched_scales_come_near_the_best_of_a_fine_sweep(scale):
    w = normal(200, BLOCK, scale=scale)
    extremes = np.take_along_axis(w, np.abs(w).argmax(axis=1)[:, None], 1)
    counts = np.abs(np.float64(w)) + np.abs(w).mean(axis=1, keepdims=True)

    def errors(level):
        rounded = np.clip(np.rint(w / extremes * level), -8, 7) * extremes / level
        return (counts * (rounded - w) ** 2).sum(axis=1)

    best = np.min([errors(level) for level in np.linspace(-12, 12, 480)], axis=0).sum()
    found = (counts * (decoded(in_blocks(w)) - w) ** 2).sum()
    assert found < 1.01 * best and found < 0.93 * errors(-8).sum()


def test_a_short_last_block_and_blocks_of_zeros():
    w = normal(6, 70)
    w[2], w[3, :BLOCK] = 0, 0
    codes = in_blocks(w)
    assert codes.scales.shape == (6, 3) and (np.float16(codes.scales) == codes.scales).all()
    assert distance(decoded(codes), w) < 0.1 and not decoded(codes)[2].any()


def test_important_columns_get_less_error():
    w, importance = normal(300, 64), np.where(np.arange(64) % 16, 1, 100)
    errors = (np.abs(decoded(in_blocks(w, x)) - w)[:, ::16].mean() for x in (importance, None))
    assert next(errors) < 0.7 * next(errors)


def test_the_errors_of_a_filter_cancel():
    w = normal(16, 32, 3, 3)
    codes = in_bytes(w, 64)
    errors = codes.values - w / codes.scales[:, None, None, None]
    assert np.abs(codes.values).max() == 64 and np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=(1, 2, 3))).max() <= 0.501
