"""Operators that move elements to places known only from data.

An index may count from the end, as -1 does. One that is out of range is an error at run time.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType, widened
from satura.ir.errors import InputError
from satura.ir.graph import Op, Trait
from satura.ir.ops.reductions import UFUNCS, Combine
from satura.ir.types import TensorType, agreed, require, require_axis, require_same_dtype


@dataclass(frozen=True)
class WrapIndex(Op):
    """Checks indices into an axis of `size` elements, and gives them as non-negative int64."""

    size: Dim

    traits = Trait.ELEMENTWISE

    def infer(self, indices: TensorType) -> TensorType:
        _require_indices(indices)
        return TensorType(DType.I64, indices.shape)

    def evaluate(self, indices: Array) -> Array:
        return _wrapped(indices, cast(int, self.size))


@dataclass(frozen=True)
class Gather(Op):
    """Replaces one axis of `data` by the axes of `indices`."""

    axis: int

    traits = Trait.SELECTING

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        require_axis(self.axis, data)
        _require_indices(indices)
        return data.with_shape(
            data.shape[: self.axis] + indices.shape + data.shape[self.axis + 1 :]
        )

    def evaluate(self, data: Array, indices: Array) -> Array:
        return data.take(_wrapped(indices, data.shape[self.axis]), self.axis)


@dataclass(frozen=True)
class Scatter(Op):
    """data[R, C] with row indices[u] combined with updates[u, :], for each u in order."""

    combine: Combine

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require_same_dtype(data, updates)
        _require_indices(indices)
        require((data.rank, indices.rank, updates.rank) == (2, 1, 2), "ranks must be 2, 1 and 2")
        require(self.combine is not Combine.MEAN, "a scatter cannot take a mean")
        agreed(indices.shape[0], updates.shape[0])
        agreed(data.shape[1], updates.shape[1])
        return data

    def evaluate(self, data: Array, indices: Array, updates: Array) -> Array:
        result, rows = data.copy(), _wrapped(indices, len(data))
        if self.combine is Combine.LAST:
            result[rows] = updates
        else:
            UFUNCS[self.combine].at(result, rows, updates)
        return result


@dataclass(frozen=True)
class ArgSort(Op):
    """The int64 positions that sort the last axis. Ties keep their order; NaN is the greatest."""

    descending: bool

    def infer(self, x: TensorType) -> TensorType:
        require_axis(0, x)
        return TensorType(DType.I64, x.shape)

    def evaluate(self, x: Array) -> Array:
        if not self.descending:
            return np.argsort(widened(x), kind="stable")
        return x.shape[-1] - 1 - np.argsort(widened(x)[..., ::-1], kind="stable")[..., ::-1]


@dataclass(frozen=True)
class Suppress(Op):
    """Non-maximum suppression: for each image and class, up to `most` boxes, and then -1s.

    It takes boxes [images, n, 4] as two low edges and two high ones, scores [images, classes, n],
    which of those are eligible, and a limit. From the best score down, and the first of equals, a
    box is kept unless its intersection over union with a kept one is above the limit.
    """

    most: Dim

    def infer(
        self, boxes: TensorType, scores: TensorType, eligible: TensorType, limit: TensorType
    ) -> TensorType:
        require({boxes.dtype, scores.dtype, limit.dtype} == {DType.F32}, "it is for float32")
        require(scores.rank == 3 and limit.rank == 0, f"{scores} or {limit} has the wrong rank")
        require(boxes.shape == (scores.shape[0], scores.shape[2], 4), f"{boxes} has no such boxes")
        require(eligible == TensorType(DType.BOOL, scores.shape), f"{eligible} is no such mask")
        return TensorType(DType.I64, (*scores.shape[:2], self.most))

    def evaluate(self, boxes: Array, scores: Array, eligible: Array, limit: Array) -> Array:
        result = np.full((*scores.shape[:2], cast(int, self.most)), -1)
        for row in np.ndindex(scores.shape[:2]):
            low, high = boxes[row[0], :, :2], boxes[row[0], :, 2:]
            area, left = (high - low).prod(axis=1), np.flatnonzero(eligible[row])
            left = left[np.argsort(-scores[row][left], kind="stable")]
            for place in range(result.shape[2]):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                result[(*row, place)] = best
                sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                shared = np.maximum(sides, 0).prod(axis=1)
                left = left[~(limit < shared / (area[left] + area[best] - shared))]
        return result


def _require_indices(indices: TensorType) -> None:
    require(indices.dtype in (DType.I32, DType.I64), "indices must be int32 or int64")


def _wrapped(indices: Array, size: int) -> Array:
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise InputError(f"index {indices[outside].flat[0]} is out of range for an axis of {size}")
    return np.where(indices < 0, indices.astype(np.int64) + size, indices)
