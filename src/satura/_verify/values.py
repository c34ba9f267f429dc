"""The values of one input in each kind of sample."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any

import numpy as np

from satura._verify.domains import Domain
from satura.ir import dims
from satura.ir.dtypes import Array, DType

_LARGEST_INTEGER = 9
#: This keeps the powers of that inside int32.
_LARGEST_EXPONENT = 5


class Draw(StrEnum):
    MIXED = "mixed"
    POSITIVE = "positive"  # inside the domain of Log, Sqrt, Asin and the like
    ZERO = "zero"
    NEGATIVE = "negative"
    OUTLIERS = "outliers"
    PADDED = "padded"
    SCALED = "unequally scaled"
    OFFSET = "offset"
    LARGE = "large"  # near the top of float16

    @property
    def is_harsh(self) -> bool:
        """Whether it is meant to show a loss of accuracy."""
        return self not in (Draw.MIXED, Draw.POSITIVE, Draw.ZERO, Draw.NEGATIVE)


def draw_values(
    random: np.random.Generator,
    draw: Draw,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    domain: Domain,
    sizes: Mapping[str, int],
    masked: Collection[int],
) -> Array:
    """`sizes` are the symbols' values, and `masked` the lengths of the sample's masks."""
    if dtype.kind == "O":
        return np.asarray(random.choice(["a", "b", "one two", "3"], shape)).astype(object)
    if dtype.kind == "b" or domain.is_mask:
        values = draw_mask(random, draw, shape)
    elif dtype.kind in "iu":
        values = _integers(random, draw, dtype, shape, domain, sizes)
    elif not draw.is_harsh:
        values = _floats(random, draw, shape)
    elif domain.is_count or not math.prod(shape):
        values = _floats(random, Draw.POSITIVE, shape)
    else:
        values = _harsh_floats(random, draw, dtype, shape, domain, masked)
    return np.asarray(values).astype(dtype)


def draw_mask(random: np.random.Generator, draw: Draw, shape: tuple[int, ...]) -> Array:
    """Rows start with a one, since what attention makes of a row masked whole is arbitrary."""
    if np.prod(shape) <= 1:
        return np.full(shape, draw not in (Draw.ZERO, Draw.NEGATIVE, Draw.SCALED))
    if draw is Draw.POSITIVE:
        return np.ones(shape, bool)
    if draw is Draw.PADDED:
        return np.broadcast_to(np.arange(shape[-1]) < _unpadded(shape[-1]), shape).copy()
    mask = random.random(shape) < (0.3 if draw in (Draw.ZERO, Draw.NEGATIVE) else 0.7)
    if shape[-1] > 1:
        mask[..., 0] = True
    return mask


def _unpadded(extent: int) -> int:
    """Even, so that the first window with only padding shares a tile with one that has data."""
    return max(2, extent // 3 * 2)


def _integers(
    random: np.random.Generator,
    draw: Draw,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    domain: Domain,
    sizes: Mapping[str, int],
) -> Array:
    # Small settings come up by chance. Two samples are left to take the way of no setting.
    settings = [x for x in domain.settings if abs(x) > _LARGEST_INTEGER]
    if settings and math.prod(shape) == 1 and draw not in (Draw.POSITIVE, Draw.ZERO):
        return np.full(shape, settings[list(Draw).index(draw) % len(settings)])
    low, high = _integer_range(Draw.MIXED if draw.is_harsh else draw, dtype, domain, sizes)
    return random.integers(low, high, shape, endpoint=True)


def _integer_range(
    draw: Draw, dtype: np.dtype[Any], domain: Domain, sizes: Mapping[str, int]
) -> tuple[int, int]:
    if domain.indexes:
        extents = [dims.substitute(extent, sizes) for extent in domain.indexes]
        last = min(extent if isinstance(extent, int) else 1 for extent in extents) - 1
        return 0, 0 if draw is Draw.ZERO else int(np.clip(last, 0, DType.of(dtype).limits[1]))
    if domain.is_exponent:
        return int(domain.is_divisor), 1 if draw is Draw.ZERO else _LARGEST_EXPONENT
    # Bytes are data, which fills its range. Wider integers may be counts, which must stay small.
    low, high = -_LARGEST_INTEGER, _LARGEST_INTEGER
    if dtype.itemsize == 1:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "u":
        low = 0
    if draw is Draw.POSITIVE or domain.is_divisor:
        return (low, -2) if draw is Draw.ZERO and low else (1, high)
    return {Draw.MIXED: (low, high), Draw.ZERO: (0, 0), Draw.NEGATIVE: (low, 0)}[draw]


def _floats(random: np.random.Generator, draw: Draw, shape: tuple[int, ...]) -> Array:
    match draw:
        case Draw.MIXED:
            return np.asarray(random.standard_normal(shape))
        case Draw.POSITIVE:
            return np.asarray(random.uniform(0.05, 1, shape))
        case Draw.NEGATIVE:
            return random.uniform(-2, -0.05, shape)
    return np.zeros(shape)


def _harsh_floats(
    random: np.random.Generator,
    draw: Draw,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    domain: Domain,
    masked: Collection[int],
) -> Array:
    # How many powers of ten the values may span, so that their squares stay finite.
    decades = 2 if dtype == np.float16 else 7
    values = _floats(random, Draw.POSITIVE if draw is Draw.PADDED else Draw.MIXED, shape)
    match draw:
        case Draw.OUTLIERS:
            _add_outliers(random, values, 10.0**decades, domain.ignored)
        case Draw.PADDED:
            for axis, extent in enumerate(shape):
                if axis >= len(shape) - 2 or extent in masked:
                    np.moveaxis(values, axis, 0)[_unpadded(extent) :] = 0
        case Draw.SCALED:
            axes = [axis for axis, extent in enumerate(shape) if extent > 1]
            for axis in axes:
                along = [extent if i == axis else 1 for i, extent in enumerate(shape)]
                values *= 10 ** (random.uniform(-0.5, 0.5, along) * decades / len(axes))
        case Draw.OFFSET:
            values += _centre(domain.centre, shape, 10.0 ** (decades // 2))
        case Draw.LARGE if dtype == np.float16:
            values = random.uniform(0.5, 0.95, shape) * float(np.finfo(np.float16).max)
    return values


def _add_outliers(
    random: np.random.Generator, values: Array, size: float, ignored: int | None
) -> None:
    """Most rows and pixels get none, so that they show what spreads from the others."""
    rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    count = 2 if values.ndim > 3 else -(-len(rows) // 3)
    chosen = random.permutation(len(rows))[:count]
    columns = random.integers(rows.shape[1], size=len(chosen))
    if ignored is not None and ignored < rows.shape[1]:
        columns[::2] = ignored
    rows[chosen, columns] = size * random.uniform(0.5, 1, len(chosen))


def _centre(centre: Array | None, shape: tuple[int, ...], otherwise: float) -> Array | float:
    if centre is None:
        return otherwise
    try:
        return np.broadcast_to(centre, shape)
    except ValueError:  # a view comes between
        return float(centre.mean())
