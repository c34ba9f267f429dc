"""Rounds weights to integers and scales. The output channels are along the first axis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from satura.ir.dtypes import Array

#: Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, and ONNX Runtime lets that
#: saturate. No pair of weights of this size can make it, so the model is right on every CPU.
PRODUCT_LIMIT = 64
#: For weights that no such instruction reads.
BYTE_LIMIT = 127
BLOCK = 32

#: The levels tried for a block's extreme value, where int4 ends at -8 and 7.
_EXTREMES = (-8.0, -9.0, -8.6, -8.3, -7.7, -7.4, -7.0, -6.6, 7.4, 7.0, 6.6)
#: Blocks that are searched together, so that they stay in the cache.
_BATCH = 2048
_TINY = np.float32(1e-30)


@dataclass(frozen=True, eq=False)
class Codes:
    """Integers, with a scale for each row or for each block of a row."""

    values: Array
    scales: Array

    @property
    def zero_point(self) -> np.generic:
        return np.uint8(128) if self.values.dtype == np.uint8 else np.int8(0)

    def unsigned(self) -> Codes:
        return Codes(self.values.view(np.uint8) ^ np.uint8(128), self.scales)

    @cached_property
    def transposed(self) -> Codes:
        return Codes(np.ascontiguousarray(self.values.T), np.ascontiguousarray(self.scales.T))


def in_bytes(rows: Array, limit: int, least_scales: Array | float = 0) -> Codes:
    flat = rows.reshape(len(rows), -1)
    extremes = np.maximum(flat.max(axis=1), -flat.min(axis=1)).astype(np.float32)
    scales = np.maximum(extremes / limit, least_scales).astype(np.float32)
    scales[scales < _TINY] = scales.max() if scales.max() >= _TINY else 1
    steps = flat / scales[:, None]
    codes = np.rint(steps)
    if rows.ndim > 2:
        # Neighbouring pixels are alike, and most activations are positive. So a filter's errors add
        # up unless they cancel, within each kernel and over all of it.
        kernels = (*rows.shape[:2], -1)
        codes = _balanced(codes.reshape(kernels), steps.reshape(kernels)).reshape(steps.shape)
        codes = np.clip(_balanced(codes, steps), -limit, limit)
    return Codes(codes.astype(np.int8, order="C").reshape(rows.shape), scales)


def _balanced(codes: Array, steps: Array) -> Array:
    """Rounds the nearest ties the other way, until the errors along the last axis cancel."""
    errors = codes - steps
    excess = np.rint(errors.sum(axis=-1, keepdims=True))
    ranks = np.argsort(-np.sign(excess) * errors, axis=-1, kind="stable").argsort(axis=-1)
    return np.asarray(codes - np.sign(excess) * (ranks < np.abs(excess)))


def in_blocks(rows: Array, importance: Array | None = None) -> Codes:
    """int4, with the scales of least weighted error. `importance` weighs each column's."""
    count, depth = rows.shape
    padding = -depth % BLOCK
    if importance is not None:
        importance = np.pad(importance, (0, padding)).astype(np.float32).reshape(-1, BLOCK)
    values = np.empty(rows.shape, np.int8)
    scales = np.empty((count, (depth + padding) // BLOCK), np.float32)
    step = max(1, _BATCH // scales.shape[1])
    for start in range(0, count, step):
        part = slice(start, start + step)
        padded = np.pad(rows[part].astype(np.float32, order="C"), ((0, 0), (0, padding)))
        blocks = padded.reshape(len(padded), -1, BLOCK)
        scales[part] = found = _best_scales(blocks, importance)
        values[part] = _nearest(blocks / found[..., None]).reshape(padded.shape)[:, :depth]
    return Codes(values.astype(ml_dtypes.int4), _narrowed(scales))


def _best_scales(blocks: Array, importance: Array | None) -> Array:
    """Each trial fixes the integers, for which the best scale is a least-squares fit."""
    extremes = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1)[..., None], -1)
    extremes[np.abs(extremes) < _TINY] = 1
    blocks = blocks / extremes
    # Large weights matter more. With all alike, the search gives them up and SmolLM2 does worse.
    counts = np.abs(blocks)
    counts = (counts + counts.mean(axis=-1, keepdims=True)) * (
        1 if importance is None else importance
    )
    best, scales = np.zeros(blocks.shape[:-1], np.float32), np.ones(blocks.shape[:-1], np.float32)
    for level in _EXTREMES:
        codes = _nearest(blocks * level)
        weighted = codes * counts
        overlap = np.einsum("...i,...i", weighted, blocks)
        fit = overlap / np.maximum(np.einsum("...i,...i", weighted, codes), _TINY)
        explained = fit * overlap
        scales = np.where(explained > best, fit, scales)
        best = np.maximum(explained, best)
    return np.asarray(scales * extremes[..., 0])


def _nearest(steps: Array) -> Array:
    return np.asarray(np.clip(np.rint(steps, out=steps), -8, 7, out=steps))


def _narrowed(scales: Array) -> Array:
    """To values of float16, which native code then stores, unless that would add an error."""
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16).astype(np.float32)
    sizes = np.abs(scales).max(axis=1, keepdims=True)
    return halves if (np.abs(halves - scales) <= sizes / 256).all() else scales
