"""Operators that combine the elements along axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Op, Trait
from satura.ir.ops.elementwise import Binary, BinaryFn
from satura.ir.types import Ints, TensorType, require, require_axis


class Combine(StrEnum):
    SUM = "Sum"
    MEAN = "Mean"
    PRODUCT = "Product"
    GREATEST = "Greatest"  # NaN wins
    LEAST = "Least"
    LAST = "Last"  # for Scatter alone

    def identity(self, dtype: DType) -> float:
        """The result for no elements."""
        if self in (Combine.GREATEST, Combine.LEAST):
            return dtype.limits[self is Combine.LEAST]
        return int(self is Combine.PRODUCT)


UFUNCS: dict[Combine, np.ufunc] = {
    Combine.SUM: np.add,
    Combine.MEAN: np.add,
    Combine.PRODUCT: np.multiply,
    Combine.GREATEST: np.maximum,
    Combine.LEAST: np.minimum,
}


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with extent 1."""

    combine: Combine
    axes: Ints

    traits = Trait.ROW_WISE

    def infer(self, x: TensorType) -> TensorType:
        _require_combinable(self.combine, x)
        require(self.axes and list(self.axes) == sorted(set(self.axes)), "axes must ascend")
        for axis in self.axes:
            require_axis(axis, x)
        return x.with_shape(tuple(1 if i in self.axes else n for i, n in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        x = widened(x)
        start = self.combine.identity(DType.of(x.dtype))
        total = UFUNCS[self.combine].reduce(x, self.axes, x.dtype, keepdims=True, initial=start)
        if self.combine is not Combine.MEAN:
            return total
        count = np.array(math.prod(x.shape[axis] for axis in self.axes)).astype(x.dtype)
        return Binary(BinaryFn.DIV).evaluate(total, count)


@dataclass(frozen=True)
class Cumulative(Op):
    """Element i combines elements 0 to i of one axis."""

    combine: Combine
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        _require_combinable(self.combine, x)
        require(self.combine is not Combine.MEAN, "there is no cumulative mean")
        require_axis(self.axis, x)
        return x

    def evaluate(self, x: Array) -> Array:
        x = widened(x)
        return UFUNCS[self.combine].accumulate(x, self.axis, x.dtype)


def _require_combinable(combine: Combine, x: TensorType) -> None:
    ordered = combine in (Combine.GREATEST, Combine.LEAST)
    allowed = combine in UFUNCS and (ordered or x.dtype is not DType.BOOL)
    require(allowed, f"{combine} cannot reduce {x.dtype}")
