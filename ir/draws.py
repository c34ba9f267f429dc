"""The stream of random numbers that `ops.Random` stands for in native code: SplitMix64."""

from __future__ import annotations

import numpy as np

from satura.ir.dtypes import Array

#: Its increment, and its rounds of shift and multiplier.
GAMMA = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
SIGNIFICANT_BITS = 24


def pinned_draws(count: int) -> Array:
    """The first draws of the stream that an entropy of 0 names."""
    x = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(GAMMA)
    for shift, multiplier in ROUNDS:
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(multiplier)
    top = x >> np.uint64(64 - SIGNIFICANT_BITS)
    return top.astype(np.float32) * np.float32(2.0**-SIGNIFICANT_BITS)
