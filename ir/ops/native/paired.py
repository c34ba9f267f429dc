"""A matrix product by Winograd's inner-product identity, for CPUs whose adders would sit idle.

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last two terms are summed once per row and once per column. Of every three steps two are paired
like this, so three products take two multiply-adds and two additions.

Adding a to b is only accurate if they are of one size. So each row of the weights hands its size
to the matching column of `a`, and then every column of the weights, and at run time every row of
`a`, is scaled to about 1. Each result's error then follows the norms of its row and its column.

That is as good as a plain product only if the result's own terms are of that size too. So the
kernel measures each row's *spread*, the sum of min(|a|, 1) after scaling, which counts the elements
that matter. Below the weights' `least_spread`, it multiplies plainly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from satura.ir.dtypes import Array, DType
from satura.ir.graph import Op
from satura.ir.ops.native.packed import require_panels, unpacked
from satura.ir.types import TensorType, require

#: A step takes element k of each third of the summed axis: two to pair, and one to multiply.
PARTS = 3
#: A balanced weight below this is taken to ignore its element.
NEGLIGIBLE = 1 / 64
#: The error, against a plain product's, grows with a row's length over its spread.
_MOST_CONCENTRATION = 32


def paired_steps(depth: int) -> int:
    return math.ceil(depth / PARTS)


def _require_matrix(w: TensorType) -> None:
    require(w.rank == 2 and w.dtype is DType.F32, f"{w} is not a float32 matrix")


def _root_mean_square(matrix: Array, axis: int) -> Array:
    squares = np.einsum("kn,kn->" + "nk"[axis], matrix, matrix, dtype=np.float64)
    return np.sqrt(squares / matrix.shape[axis]).astype(matrix.dtype)


def _divisors(sizes: Array) -> Array:
    return np.where(sizes == 0, 1, sizes)


def balanced(w: Array, depth: int, columns: int) -> tuple[Array, Array]:
    """`w` with rows and then columns scaled to 1, padded with zeros; and the columns' scales."""
    whole = np.zeros((depth, columns), w.dtype)
    np.divide(w, _divisors(RowSizes().evaluate(w))[:, None], out=whole[: len(w), : w.shape[1]])
    scales = _root_mean_square(whole, 0)
    whole /= _divisors(scales)
    return whole, scales


def least_spread(whole: Array) -> float:
    """For `balanced` weights: no column can ignore even half of a row that is spread this far."""
    counts = np.abs(whole) >= NEGLIGIBLE
    depth, read = counts.any(axis=1).sum(), np.count_nonzero(counts, axis=0)
    ignored = depth - read.min(initial=depth, where=read > 0)
    return float(max(len(whole) / _MOST_CONCENTRATION, 2 * (ignored + 1)))


@dataclass(frozen=True)
class RowSizes(Op):
    """The root mean square of each row of a matrix, with an arbitrary sign.

    The signs keep the sums of a0*a1 and of b0*b1 small where all elements are positive.
    """

    def infer(self, w: TensorType) -> TensorType:
        _require_matrix(w)
        return w.with_shape(w.shape[:1])

    def evaluate(self, w: Array) -> Array:
        sizes = _root_mean_square(w, 1)
        return np.where(np.random.default_rng(0).random(len(w)) < 0.5, -sizes, sizes)


@dataclass(frozen=True)
class PairedMatrix(Op):
    """Weights [K, N], scaled to about 1 and with the thirds of K interleaved.

    One more step follows, whose rows are each column's sum of b0*b1, its scale, and the
    `least_spread` of the whole.
    """

    def infer(self, w: TensorType) -> TensorType:
        _require_matrix(w)
        return w.with_dim(0, PARTS * (paired_steps(w.extents[0]) + 1))

    def evaluate(self, w: Array) -> Array:
        steps = paired_steps(len(w))
        whole, scales = balanced(w, PARTS * steps, w.shape[1])
        result = np.zeros((steps + 1, PARTS, w.shape[1]), w.dtype)
        result[:steps] = whole.reshape(PARTS, steps, -1).transpose(1, 0, 2)
        result[steps, 0] = np.einsum("kn,kn->n", result[:steps, 0], result[:steps, 1])
        result[steps, 1], result[steps, 2] = scales, least_spread(whole)
        return result.reshape(-1, w.shape[1])


@dataclass(frozen=True)
class PairedMatMul(Op):
    """a @ w, given `Panels` of the `PairedMatrix` of w, and its `RowSizes`."""

    columns: int

    def infer(self, a: TensorType, panels: TensorType, sizes: TensorType) -> TensorType:
        require(a.rank >= 2 and a.dtype is DType.F32, f"{a} is not made of float32 matrices")
        require(sizes.shape == a.shape[-1:], f"{sizes} does not fit {a}")
        require_panels(panels, (), PARTS * (paired_steps(sizes.size) + 1), self.columns)
        return a.with_dim(a.rank - 1, self.columns)

    def evaluate(self, a: Array, panels: Array, sizes: Array) -> Array:
        matrix = unpacked(panels, panels.shape[1], self.columns).reshape(-1, PARTS, self.columns)
        scaled = matrix[:-1].transpose(1, 0, 2).reshape(-1, self.columns)[: len(sizes)]
        return (a * sizes) @ scaled * matrix[-1, 1]
