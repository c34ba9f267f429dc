"""Forms that rules derive with arithmetic on extents, where those are symbols."""

import numpy as np

import satura
from support.expansions import normal
from support.results import assert_runs_as, model_of

SIZES = [(1, 3, 3), (2, 9, 4), (1, 20, 31)]


def assert_offers(rule, model, channels, make=normal):
    result = satura.optimize(model, sample_shapes={"x": (1, channels, 28, 28)})
    assert result.report["rules"][rule]["matches"]  # whether cost picks it depends on the CPU
    for batch, *image in SIZES:
        assert_runs_as(result.session(), model, x=make(batch, channels, *image))


def test_a_convolution_of_bytes_is_right_at_every_size():
    rng = np.random.default_rng(0)
    model = model_of(
        """g (uint8[n, 64, h, w] x) => (float[n, 64, ?, ?] y) {
            image = DequantizeLinear(x, scale, zero)
            filters = DequantizeLinear(w, scale)
            y = Conv <strides = [2, 2], pads = [1, 0, 1, 2]> (image, filters)
        }""",
        w=rng.integers(-60, 60, (64, 64, 3, 3), np.int8),
        scale=np.float32(0.02),
        zero=np.uint8(7),
    )
    assert_offers("quantized-conv", model, 64, lambda *shape: rng.integers(0, 256, shape, np.uint8))


def test_a_transposed_convolution_whose_windows_tile_the_result_is_right_at_every_size():
    model = model_of(
        """g (float[n, 32, h, w] x) => (float[n, 1, ?, ?] y) {
            y = ConvTranspose <strides = [4, 4]> (x, w)
        }""",
        w=normal(32, 1, 4, 4),
    )
    assert_offers("conv-transpose-by-window", model, 32)
