"""The inputs and constants at the leaves of an instance."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.types import TensorType
from satura.rewrites.checking.choices import Choices

_FLOATS = (DType.F32,) * 6 + (DType.F16, DType.F64, DType.BF16)
_DTYPES = (*_FLOATS, DType.I32, DType.I32, DType.I64, DType.I8, DType.U8, DType.BOOL)
#: Mostly unequal, so that swapped axes show; sometimes 1, empty or a symbol.
_EXTENTS: tuple[Dim, ...] = (2, 3, 4, 5) * 4 + (1, 1, 0, dims.symbol("n"), dims.symbol("m"))
_COMMON_NUMBERS = (0.0, 0.0, 1.0, 1.0, -1.0, 2.0, 0.5, 3.0, 6.0, -0.0, math.inf, -math.inf)
_KINDS = ("input",) * 4 + ("weights",) * 3 + ("uniform",) * 3 + ("identity",)


class Leaves:
    """Makes tensors for the variables that no pattern says more about."""

    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.names: dict[Node, str] = {}

    def dtype(self, name: str, floats_only: bool = False) -> DType:
        return self.choices.pick((name, "dtype"), _FLOATS if floats_only else _DTYPES)

    def extent(self, name: str, role: object) -> Dim:
        return self.choices.pick((name, ("extent", role)), _EXTENTS)

    def shape(self, name: str, least_rank: int = 0) -> Shape:
        """The first tensors of an instance mostly agree, so that they can be combined later."""
        owner = name if self.choices.chance((name, "own shape"), 0.1) else ""
        rank = max(least_rank, self.choices.pick((owner, "rank"), (0, 1, 2, 2, 2, 3, 3, 3, 4, 4)))
        return tuple(self.extent(owner, axis - rank) for axis in range(rank))

    def broadcasting(self, name: str, shape: Shape, may_grow: bool = True) -> Shape:
        """A shape that broadcasts with `shape`."""
        pick = self.choices.pick
        style = pick((name, "style"), ("same", "same", "scalar", "one axis", "mixed"))
        if style == "same" or not shape:
            return shape
        if style == "scalar":
            return (1,) * len(shape)
        if style == "one axis":
            kept = pick((name, "axis"), range(len(shape)))
            return tuple(dim if axis == kept else 1 for axis, dim in enumerate(shape))
        return tuple(
            pick((name, axis), (dim, self.extent(name, axis) if dim == 1 and may_grow else 1))
            for axis, dim in enumerate(shape)
        )

    def tensor(self, name: str, type: TensorType, numbers: Sequence[float]) -> Node:
        """An input, or a constant of a kind that guards ask for. `numbers` are the rule's own."""
        kind = self.choices.pick((name, "kind"), _KINDS)
        if kind == "input" or not type.is_static:
            node = ops.Input(name, type)()
        elif kind == "uniform":
            node = _constant(np.full(type.extents, self.number(name, numbers)), type.dtype)
        elif kind == "identity" and type.rank >= 2:
            identity = np.eye(type.extents[-2], type.extents[-1])
            node = _constant(np.broadcast_to(identity, type.extents), type.dtype)
        else:
            node = self.weights(name, type.dtype, type.extents)
        own_name = name.rpartition(".")[2]  # without the rows through which it was reached
        self.names.setdefault(node, name if own_name in self.names.values() else own_name)
        return node

    def weights(self, name: str, dtype: DType, shape: Sequence[int]) -> Node:
        random = np.random.default_rng(self.choices.seed((name, "values")))
        return ops.constant(ordinary_values(random, dtype, shape))

    def number(self, name: str, numbers: Sequence[float]) -> float:
        if not numbers or self.choices.chance((name, "common"), 0.4):
            return self.choices.pick((name, "number"), _COMMON_NUMBERS)
        number = self.choices.pick((name, "number"), numbers)
        inverse = 1 / number if number else number
        return self.choices.pick((name, "form"), (number, number, number, -number, inverse))


def ordinary_values(random: np.random.Generator, dtype: DType, shape: Sequence[int]) -> Array:
    """Finite values of either sign and modest size."""
    if dtype.is_float:
        return np.asarray(random.uniform(-3, 3, shape)).astype(dtype.numpy)
    least, greatest = dtype.limits
    values = random.integers(max(int(least), -9), min(int(greatest), 9), shape, endpoint=True)
    return np.asarray(values).astype(dtype.numpy)


def _constant(values: Array, dtype: DType) -> Node:
    if not dtype.is_float:
        values = np.clip(values, -(2**31), 2**31 - 1).astype(np.int64)
    with np.errstate(all="ignore"):
        return ops.constant(np.asarray(values).astype(dtype.numpy))
