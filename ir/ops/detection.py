"""Operators whose work depends on the boxes that a detector has found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op
from satura.ir.ops.indexing import ArgSort
from satura.ir.ops.reductions import UFUNCS, Combine
from satura.ir.types import TensorType, require, require_same_dtype


@dataclass(frozen=True)
class Suppress(Op):
    """Non-maximum suppression: for each image and class, up to `most` boxes, and then -1s.

    It takes boxes [images, n, 4] as two low edges and two high ones, scores [images, classes, n],
    which of those are eligible, and a limit. In the order of a descending `ArgSort` of the scores,
    a box is kept unless its intersection over union with a kept one is above the limit.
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
            left = left[ArgSort(descending=True).evaluate(scores[row][left])]
            for place in range(result.shape[2]):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                result[(*row, place)] = best
                sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                shared = np.maximum(sides, 0).prod(axis=1)
                left = left[~(limit < shared / (area[left] + area[best] - shared))]
        return result


@dataclass(frozen=True)
class PoolRegions(Op):
    """The Sum or the Greatest of the weighted pixels that each bin of each region reads.

    It takes x [height, width, channels], and then for the rows and for the columns: positions
    [regions, bins, taps], their weights, and how many of the taps each region uses. A bin reads
    every pair of its rows and columns. One outside the image gives a term of zero.
    """

    combine: Combine

    def infer(self, x: TensorType, *axes: TensorType) -> TensorType:
        require(self.combine in (Combine.SUM, Combine.GREATEST), f"cannot pool by {self.combine}")
        require(x.dtype in (DType.F32, DType.F64), "it is for float32 and float64")
        require(x.rank == 3 and len(axes) == 6, "these are not its operands")
        rows, _, _, columns, _, _ = axes
        for places, weights, counts in axes[:3], axes[3:]:
            require_same_dtype(x, weights)
            require(places.rank == 3 and places.shape == weights.shape, f"{places} are no taps")
            require(places.dtype is counts.dtype is DType.I64, "taps are counted in int64")
            require(counts.shape == places.shape[:1] == rows.shape[:1], "the regions differ")
        return x.with_shape((*rows.shape[:2], columns.shape[1], x.shape[2]))

    def evaluate(self, x: Array, *axes: Array) -> Array:
        rows, row_weights, row_counts, columns, column_weights, column_counts = axes
        shape = *rows.shape[:2], columns.shape[1], x.shape[2]
        result = np.full(shape, self.combine.identity(DType.of(x.dtype)), x.dtype)
        for region, total in enumerate(result):
            for i, j in np.ndindex(
                min(max(row_counts[region], 0), rows.shape[2]),
                min(max(column_counts[region], 0), columns.shape[2]),
            ):
                y, at = np.meshgrid(rows[region, :, i], columns[region, :, j], indexing="ij")
                is_real = (y >= 0) & (y < x.shape[0]) & (at >= 0) & (at < x.shape[1])
                weights = np.outer(row_weights[region, :, i], column_weights[region, :, j])
                term = np.zeros_like(total)
                term[is_real] = x[y[is_real], at[is_real]] * weights[is_real][:, None]
                UFUNCS[self.combine](total, term, out=total)
        return result
