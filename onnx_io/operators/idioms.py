"""Small expansions that converters of several families share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import TypeVar

from satura.ir import build, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.types import Ints, require
from satura.onnx_io.context import Context, ValueNeeded

Choice = TypeVar("Choice")


def fixed(dim: Dim) -> int:
    """`dim` as a number. For a symbol, the model is compiled on first use of each value."""
    if not isinstance(dim, int):
        raise ValueNeeded(build.dims_tensor([dim]))
    return dim


def fixed_shape(shape: Iterable[Dim]) -> Ints:
    shape = tuple(shape)
    if not all(isinstance(dim, int) for dim in shape):
        raise ValueNeeded(build.dims_tensor(shape))
    return tuple(map(fixed, shape))


def one_of(ctx: Context, name: str, *allowed: str, default: str | None = None) -> str:
    """A string attribute that must have one of a few values."""
    value = ctx.attribute(name, default)
    require(value in allowed, f"{name} is {value!r}, but must be one of {', '.join(allowed)}")
    return str(value)


def chosen(
    ctx: Context, name: str, table: Mapping[str, Choice], default: str | None = None
) -> Choice:
    """The entry of `table` that a string attribute names."""
    return table[one_of(ctx, name, *table, default=default)]


def require_rank(x: Node, role: str, *ranks: int) -> Node:
    allowed = " or ".join(map(str, ranks))
    require(x.rank in ranks, f"{role} must have rank {allowed}, but is {x.type}")
    return x


def element(x: Node, axis: int, index: int) -> Node:
    """One position of an axis, without that axis."""
    return build.squeeze(build.slice_axis(x, axis, index, 1), [axis])


def flipped(x: Node, axis: int) -> Node:
    return build.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def padded_axis(x: Node, axis: int, before: int, after: int, value: float = 0) -> Node:
    chosen_axis = [int(i == build.axis_of(axis, x.rank)) for i in range(x.rank)]
    return build.pad(x, (before * n for n in chosen_axis), (after * n for n in chosen_axis), value)


def repeated(x: Node, axis: int, times: Dim) -> Node:
    """Each position of `axis` (counted from the front) several times in a row."""
    if times == 1:
        return x
    front, back = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = build.broadcast_to(build.unsqueeze(x, [axis + 1]), (*front, times, *back))
    return build.reshape(copies, x.tensor.with_dim(axis, x.shape[axis] * times).shape)


def total(terms: Iterable[Node]) -> Node:
    return reduce(build.add, terms)


def all_of(*conditions: Node) -> Node:
    return reduce(lambda a, b: build.binary(BinaryFn.AND, a, b), conditions)


def any_of(*conditions: Node) -> Node:
    return reduce(lambda a, b: build.binary(BinaryFn.OR, a, b), conditions)


def negated(condition: Node) -> Node:
    return build.unary(UnaryFn.NOT, condition)


def between(x: Node, low: build.Operand, high: build.Operand) -> Node:
    """Whether low <= x <= high."""
    return all_of(build.less_or_equal(low, x), build.less_or_equal(x, high))


def checked_indices(indices: Node, size: Dim, *conditions: Node) -> Node:
    """As int64. It is an error at run time unless each is in [0, size) and meets `conditions`."""
    indices = build.cast(indices, DType.I64)
    is_valid = all_of(build.less_or_equal(0, indices), *conditions)
    return build.apply(ops.WrapIndex(size), build.where(is_valid, indices, size))
