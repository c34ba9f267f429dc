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


def _require_indices(indices: TensorType) -> None:
    require(indices.dtype in (DType.I32, DType.I64), "indices must be int32 or int64")


def _wrapped(indices: Array, size: int) -> Array:
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise InputError(f"index {indices[outside].flat[0]} is out of range for an axis of {size}")
    return np.where(indices < 0, indices.astype(np.int64) + size, indices)
