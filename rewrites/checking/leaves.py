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
from satura.rewrites.checking.choices import Choices, Key

_FLOATS = (DType.F32,) * 6 + (DType.F16, DType.F64, DType.BF16)
_DTYPES = (*_FLOATS, DType.I32, DType.I32, DType.I64, DType.I8, DType.U8, DType.BOOL)
#: Mostly unequal, so that swapped axes show; sometimes 1, empty or a symbol.
_EXTENTS: tuple[Dim, ...] = (2, 3, 4, 5) * 4 + (1, 1, 0, dims.symbol("n"), dims.symbol("m"))
#: Past a vector, a tile and a block of any usual size.
_LONG_EXTENTS = (9, 17, 33, 70, 130, 260, 1030)
#: The ranks of each style of instance.
_RANKS = {
    "small": (0, 1, 2, 2, 2, 3, 3, 3, 4, 4),
    "high rank": (5, 6),
    "equal axes": (2, 3, 4, 5, 6),
    "long axis": (1, 1, 2, 2, 3),
}
_STYLES = ("small",) * 3 + ("long axis", *_RANKS)
#: The choice that makes an instance small.
SMALL_STYLE: dict[Key, float] = {("", "style"): 0.0}
#: Larger constants are not made.
_MAX_ELEMENTS = 1 << 20
#: What a number of the rule's is multiplied by, for a constant on either side of it.
_AROUND = (1, 1, 1, 1, -1, 0.999, 1.001, 0.5, 2, 0.01, 100)
_COMMON_NUMBERS = (0.0, 0.0, 1.0, 1.0, -1.0, 2.0, 0.5, 3.0, 6.0, -0.0, math.inf, -math.inf)
_KINDS = ("input",) * 4 + ("weights",) * 3 + ("uniform",) * 3 + ("identity",)


class Leaves:
    """Makes tensors for the variables that no pattern says more about."""

    def __init__(self, choices: Choices, lengths: Sequence[int] = (), bounds: bool = False) -> None:
        """`lengths` are the integers in the rule's text. With `bounds`, inputs may have a range."""
        self._bounds = bounds
        self.choices = choices
        self._lengths = [n + step for n in lengths for step in (0, 0, -1, 1, n + 1, 3 * n)]
        self._styles = _STYLES + ("long axis",) * 4 * bool(lengths)
        self.names: dict[Node, str] = {}

    def dtype(self, name: str, floats_only: bool = False) -> DType:
        return self.choices.pick((name, "dtype"), _FLOATS if floats_only else _DTYPES)

    def extent(self, name: str, role: object) -> Dim:
        pick, style = self.choices.pick, self.choices.pick(("", "style"), self._styles)
        if style == "long axis" and self.choices.chance((name, ("is long", role)), 0.5):
            is_own = self._lengths and self.choices.chance(("", "own length"), 0.6)
            return pick((name, ("length", role)), self._lengths if is_own else _LONG_EXTENTS)
        if style == "equal axes":
            return pick(("", "side"), (2, 2, 3))
        return pick((name, ("extent", role)), (1, 2, 2, 3) if style == "high rank" else _EXTENTS)

    def shape(self, name: str, least_rank: int = 0) -> Shape:
        """The first tensors of an instance mostly agree, so that they can be combined later."""
        owner = name if self.choices.chance((name, "own shape"), 0.1) else ""
        ranks = _RANKS[self.choices.pick(("", "style"), self._styles)]
        rank = max(least_rank, self.choices.pick((owner, "rank"), ranks))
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
        if kind == "input" or not type.is_static or type.size > _MAX_ELEMENTS:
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
        return self._bounded(name, node, numbers) if self._bounds and not node.is_constant else node

    def _bounded(self, name: str, x: Node, numbers: Sequence[float]) -> Node:
        if x.dtype.is_float and self.choices.chance((name, "no NaN"), 0.4):
            whole = ops.Input(name, TensorType(DType.I8, x.shape))()
            self.names[whole] = self.names.pop(x)
            x = ops.Cast(x.dtype)(whole)
        for fn in ops.BinaryFn.MAX, ops.BinaryFn.MIN:
            if self.choices.chance((name, fn), 0.6):
                bound = np.full((1,) * x.rank, self.number(f"{name} {fn}", numbers))
                x = ops.Binary(fn)(x, _constant(bound, x.dtype))
        return x

    def weights(self, name: str, dtype: DType, shape: Sequence[int]) -> Node:
        random = np.random.default_rng(self.choices.seed((name, "values")))
        return ops.constant(ordinary_values(random, dtype, shape))

    def number(self, name: str, numbers: Sequence[float]) -> float:
        if not numbers or self.choices.chance((name, "common"), 0.4):
            return self.choices.pick((name, "number"), _COMMON_NUMBERS)
        number = self.choices.pick((name, "number"), numbers)
        inverse = 1 / number if number else number
        return self.choices.pick((name, "form"), (inverse, inverse, *(number * x for x in _AROUND)))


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
