"""The types of graph values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

from satura.ir import dims
from satura.ir.conditions import Relation, assume
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.narrow_types import holds_narrow_tensors

Ints = tuple[int, ...]


@dataclass(frozen=True)
class TensorType:
    """A dense, row-major tensor. Layout is never implicit: another layout is another tensor."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return dims.Symbolic not in map(type, self.shape)

    @property
    def extents(self) -> Ints:
        """The shape, which must hold no symbol."""
        if not self.is_static:
            raise InvalidIRError(f"{self} has a dimension that is not fixed")
        return cast(Ints, self.shape)

    def extent(self, axis: int) -> int:
        """One dimension, which must be no symbol. The others may."""
        return self.with_shape((self.shape[axis],)).extents[0]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.bytes

    @property
    def is_empty(self) -> bool:
        """Whether it is known to have no element."""
        return 0 in self.shape

    @property
    def elements(self) -> Dim:
        """`size`, for a shape that may hold symbols."""
        return dims.product(self.shape)

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape)

    def with_dim(self, axis: int, dim: Dim) -> TensorType:
        return TensorType(self.dtype, (*self.shape[:axis], dim, *self.shape[axis + 1 :]))

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class TupleType:
    """The results of a node that has several; only `Result` reads it."""

    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class ForeignType:
    """What only opaque nodes can hold: strings, maps, tensors of unknown rank and so on."""

    description: str

    @property
    def can_cross(self) -> bool:
        """Whether ONNX Runtime can hand such a value to Python, and be told to expect it back."""
        is_known = "unknown" not in self.description and "undefined" not in self.description
        return is_known and not holds_narrow_tensors(self.description)

    def __str__(self) -> str:
        return f"foreign<{self.description}>"


Type = TensorType | TupleType | ForeignType


def symbols_of(type: Type) -> frozenset[str]:
    if isinstance(type, TupleType):
        return frozenset().union(*map(symbols_of, type.items))
    shape = type.shape if isinstance(type, TensorType) else ()
    return frozenset().union(*(dims.symbols(dim) for dim in shape if not isinstance(dim, int)))


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidIRError(message)


def require_axis(axis: int, x: TensorType) -> None:
    if not 0 <= axis < x.rank:
        raise InvalidIRError(f"axis {axis} is out of range for {x}")


def require_same_dtype(*types: TensorType) -> None:
    if any(other.dtype is not types[0].dtype for other in types):
        raise InvalidIRError(f"element types differ: {', '.join(map(str, types))}")


def agreed(a: Dim, b: Dim) -> Dim:
    """The better known of two dimensions that must be equal."""
    if a != b:
        assume(a, Relation.EQUAL, b, f"dimensions {a} and {b} must be equal")
    return b if isinstance(b, int) else a


def require_at_most(a: Dim, b: Dim, reason: str) -> None:
    if not dims.at_least(b, a):
        assume(a, Relation.AT_MOST, b, reason)


def require_broadcast(shape: Shape, to: Shape) -> None:
    """Each axis of `shape` has extent 1, or that of `to`."""
    if len(shape) != len(to):
        raise InvalidIRError(f"ranks {len(to)} and {len(shape)} must be equal")
    for have, want in zip(shape, to):
        if have != want and have != 1:
            assume(have, Relation.BROADCASTS, want, f"dimension {have} must be 1 or {want}")


def broadcast_shapes(first: Shape, *others: Shape) -> Shape:
    """The common shape of operands of one rank."""
    common = first
    for other in others:
        if len(other) != len(first):
            raise InvalidIRError(f"ranks {len(first)} and {len(other)} must be equal")
        try:
            common = tuple(map(dims.broadcast, common, other))
        except ValueError as error:
            raise InvalidIRError(str(error)) from None
    for shape in first, *others:
        if shape != common:
            require_broadcast(shape, common)
    return common
