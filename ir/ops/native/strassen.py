"""One level of Strassen's algorithm: seven half-sized products for eight, which may be paired.

The quadrants of `a` are its even and odd rows by the halves of K. Those of the weights are the
halves of K by the halves of N. Both are first scaled as in `paired`, so rows and columns that are
added together are of one size. Rows that are not spread far enough are multiplied plainly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op
from satura.ir.ops.native.packed import require_panels, unpacked
from satura.ir.ops.native.paired import PARTS, RowSizes, balanced, least_spread
from satura.ir.types import TensorType, require

# With the quadrants in the order 11, 12, 21, 22: product p is (LEFT[p] . a) @ (RIGHT[p] . w), and
# quadrant q of the result is RESULT[q] . products.
# fmt: off
LEFT = ((1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1),
        (1, 1, 0, 0), (-1, 0, 1, 0), (0, 1, 0, -1))
RIGHT = ((1, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, -1), (-1, 0, 1, 0),
         (0, 0, 0, 1), (1, 1, 0, 0), (0, 0, 1, 1))
RESULT = ((1, 0, 0, 1, -1, 0, 1), (0, 0, 1, 0, 1, 0, 0),
          (0, 1, 0, 1, 0, 0, 0), (1, -1, 1, 0, 0, 1, 0))
# fmt: on
PRODUCTS = len(LEFT)
#: A plain product needs each quadrant alone, and only two of them are right factors.
_STORED = (*RIGHT, (0, 1, 0, 0), (0, 0, 1, 0))
MATRICES = len(_STORED)
#: Which of the stored matrices each quadrant is.
QUADRANTS = tuple(_STORED.index(tuple(signs)) for signs in np.eye(4))
#: Whose last rows hold the scales (this one and the next), and the `least_spread`.
SCALE_MATRIX, SPREAD_MATRIX = 4, 6

#: The second half of N starts at a multiple of this, so that its vectors stay aligned.
_COLUMN_UNIT = 16


def strassen_steps(depth: int) -> int:
    return math.ceil(depth / (2 * PARTS))


def half_columns(columns: int) -> int:
    return math.ceil(columns / (2 * _COLUMN_UNIT)) * _COLUMN_UNIT


@dataclass(frozen=True)
class StrassenMatrices(Op):
    """The right factors and two quadrants, each with its thirds interleaved, and one more row.

    In the first four that row is a quadrant's share of the sums of b0*b1. In the next two it is
    the scale of each half's columns, and in the seventh the `least_spread`.
    """

    def infer(self, w: TensorType) -> TensorType:
        depth, columns = RowSizes().infer(w).size, w.extents[1]
        return w.with_shape((MATRICES, PARTS * strassen_steps(depth) + 1, half_columns(columns)))

    def evaluate(self, w: Array) -> Array:
        steps, half = strassen_steps(len(w)), half_columns(w.shape[1])
        whole, scales = balanced(w, 2 * PARTS * steps, 2 * half)
        quadrants = whole.reshape(2, PARTS, steps, 2, half).transpose(0, 3, 2, 1, 4)
        result = np.zeros((MATRICES, PARTS * steps + 1, half), w.dtype)
        factors = [matrix[:-1].reshape(steps, PARTS, half) for matrix in result]
        for factor, signs in zip(factors, _STORED):
            for quadrant in np.flatnonzero(signs):
                combine = np.add if signs[quadrant] > 0 else np.subtract
                combine(factor, quadrants[divmod(quadrant, 2)], out=factor)
        pairs = [np.einsum("kn,kn->n", factor[:, 0], factor[:, 1]) for factor in factors[:PRODUCTS]]
        result[: len(RESULT), -1] = np.array(RESULT) @ pairs
        result[SCALE_MATRIX:SPREAD_MATRIX, -1] = scales.reshape(2, half)
        result[SPREAD_MATRIX, -1] = least_spread(whole)
        return result


@dataclass(frozen=True)
class StrassenMatMul(Op):
    """a @ w, given `Panels` of the `StrassenMatrices` of w, and its `RowSizes`."""

    columns: int
    #: Whether the seven products are paired ones.
    pairs: bool

    def infer(self, a: TensorType, panels: TensorType, sizes: TensorType) -> TensorType:
        require(a.rank >= 2 and a.dtype is DType.F32, f"{a} is not made of float32 matrices")
        require(sizes.shape == a.shape[-1:], f"{sizes} does not fit {a}")
        depth = PARTS * strassen_steps(sizes.size) + 1
        require_panels(panels, (MATRICES,), depth, half_columns(self.columns))
        return a.with_dim(a.rank - 1, self.columns)

    def evaluate(self, a: Array, panels: Array, sizes: Array) -> Array:
        half = half_columns(self.columns)
        matrices = unpacked(panels, panels.shape[2], half)
        quadrants = matrices[list(QUADRANTS), :-1]
        whole = quadrants.reshape(2, 2, -1, PARTS, half).transpose(0, 3, 2, 1, 4)
        w = whole.reshape(-1, 2 * half) * matrices[SCALE_MATRIX:SPREAD_MATRIX, -1].ravel()
        return (a * sizes) @ w[: len(sizes), : self.columns]
