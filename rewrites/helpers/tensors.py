"""Facts about a tensor's type."""

from __future__ import annotations

import ml_dtypes

from satura.ir import dims
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import Ints
from satura.rewrites.helpers.registry import helper


@helper("dtype")
def dtype(x: Node) -> DType:
    return x.dtype


@helper("shape")
def shape(x: Node) -> Shape:
    return x.shape


@helper("rank")
def rank(x: Node) -> int:
    return x.rank


@helper("dim")
def dim(x: Node, axis: int) -> Dim:
    return x.shape[axis]


@helper("extent")
def extent(x: Node, axis: int) -> int | None:
    return _number(x.shape[axis])


@helper("elements")
def elements(x: Node) -> int | None:
    return _number(dims.product(x.shape))


@helper("broadcasts-to")
def broadcasts_to(x: Node, whole: Node) -> bool:
    return x.rank == whole.rank and all(m in (1, n) for m, n in zip(x.shape, whole.shape))


@helper("varies-only-along")
def varies_only_along(x: Node, axes: Ints) -> bool:
    return all(n == 1 or axis in axes or axis - x.rank in axes for axis, n in enumerate(x.shape))


@helper("invariant-along")
def invariant_along(x: Node, axes: Ints) -> bool:
    return all(x.shape[axis] == 1 for axis in axes)


@helper("per-channel")
def per_channel(x: Node, whole: Node, axis: int) -> bool:
    return broadcasts_to(x, whole) and varies_only_along(x, (axis,))


@helper("is-linear")
def is_linear(combine: Combine, dtype: DType) -> bool:
    return combine is Combine.SUM or (combine is Combine.MEAN and dtype.is_float)


@helper("is-float")
def is_float(dtype: DType) -> bool:
    return dtype.is_float


@helper("is-integer")
def is_integer(dtype: DType) -> bool:
    return dtype.is_integer


@helper("is-signed")
def is_signed(dtype: DType) -> bool:
    return dtype.is_signed


@helper("width")
def width(dtype: DType) -> int:
    return dtype.bytes


@helper("lossless")
def lossless(source: DType, result: DType) -> bool:
    if source.is_float:
        return source is result or (result.is_float and source.bytes < result.bytes)
    least, greatest = source.limits
    if result.is_float:
        return max(-int(least), greatest) <= 2 ** (ml_dtypes.finfo(result.numpy).nmant + 1)
    return result.limits[0] <= least and greatest <= result.limits[1]


def _number(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None
