"""Shares the few large channels of an input with the weights that it meets, as SmoothQuant does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from satura._quantize.calibration import Grid, Observed
from satura._quantize.layers import Channels, Weight
from satura._quantize.rounding import PRODUCT_LIMIT
from satura.ir.dtypes import Array

#: At 0 the weights' columns come out alike, and at 1 the input's channels.
_STRENGTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
#: As a share of the median. A channel that the samples left small may be larger on other inputs.
_LEAST_SIZE = 0.5
_MOST_DAMPING = 256


@dataclass(frozen=True, eq=False)
class Smoothed:
    """Each channel of a product's input is multiplied by a factor, and its weights divided."""

    factors: Array
    grid: Grid


def smoothed(seen: Observed, matrices: Sequence[Array]) -> Smoothed:
    """The strength is that for which the rounding of both operands adds the least noise."""
    sizes = np.abs(np.concatenate(matrices), dtype=np.float32)
    columns, energies = sizes.max(axis=0), np.einsum("nk,nk->k", sizes, sizes, dtype=np.float64)

    def at(strength: float) -> Smoothed:
        factors = balancing_factors(seen.extremes, columns, strength)
        return Smoothed(factors, seen.grid(factors))

    def noise(trial: Smoothed) -> float:
        steps = (sizes / trial.factors).max(axis=1).astype(np.float64) / PRODUCT_LIMIT
        of_input = trial.grid.scale**2 * (energies / trial.factors**2).sum()
        return float(of_input + steps @ steps * (seen.mean_square * trial.factors**2).sum())

    return min(map(at, _STRENGTHS), key=noise)


def damping_factors(matrices: Sequence[Array]) -> Array:
    """With no samples: training leaves small weights for the channels that are large.

    No channel is enlarged, and a small column grows only to the median one.
    """
    norms = (np.sqrt(np.einsum("nk,nk->k", x, x, dtype=np.float64)) for x in matrices)
    shares = np.min([_relative(x, 1 / _MOST_DAMPING) for x in norms], axis=0)
    return np.asarray(np.minimum(shares, 1), np.float32)


def by_input(weights: Iterable[Weight]) -> dict[Channels, list[Weight]]:
    """The matrices that can be scaled for their input, since no other layer reads them."""
    readers: dict[Channels, list[Weight]] = defaultdict(list)
    for weight in weights:
        layer, *others = weight.layers
        if layer.channel_axis == -1 and not (others or layer.is_lookup):
            readers[layer.channels].append(weight)
    return readers


def balancing_factors(channels: Array, columns: Array, strength: float = 0.5) -> Array:
    """For an input whose channels have these sizes, and weights whose columns have those."""
    factors = _relative(columns) ** (1 - strength) / _relative(channels) ** strength
    return np.asarray(factors, np.float32)


def _relative(sizes: Array, least: float = _LEAST_SIZE) -> Array:
    """Dead channels, which training leaves by the dozen, do not count for the median."""
    if not sizes.any():
        return np.ones(len(sizes))
    median = np.median(sizes[sizes > 1e-6 * sizes.max()])
    return np.asarray(np.maximum(sizes.astype(np.float64) / median, least))
