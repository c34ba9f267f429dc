"""Builds graph IR as one would write NumPy: `build.add(build.mul(x, 2), bias)`.

Ranks align from the right, Python numbers take the type of the tensor beside them, and axes may
count from the end. Small constants and shape arithmetic fold at once, and a view that changes
nothing is not built. Every other simplification is left to the rules.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from satura.ir import dims, folding, ops
from satura.ir.conditions import recorded
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Op
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import TensorType, broadcast_shapes, require

Operand = Node | float | dims.Symbolic


def apply(op: Op, *inputs: Node) -> Node:
    """`op(*inputs)`, folded where that is cheap."""
    with recorded():  # an interned node assumes nothing again, so no node's needs are passed on
        node = op(*inputs)
    return folding.fold(node) if isinstance(node.type, TensorType) else node


# Leaves


def constant(value: ArrayLike, dtype: DType | None = None) -> Node:
    array = np.asarray(value)
    with np.errstate(all="ignore"):
        return ops.constant(array if dtype is None else array.astype(dtype.numpy, copy=False))


def scalar(value: float | Dim, dtype: DType) -> Node:
    """A rank-0 tensor that holds a number or a dimension."""
    if isinstance(value, dims.Symbolic):
        return cast(ops.Dims((value,), ())(), dtype)
    return constant(value, dtype)


def dims_tensor(values: Iterable[Dim]) -> Node:
    """A rank-1 int64 tensor that holds dimensions."""
    return folding.from_dims(np.array(list(values), object))


def full(shape: Sequence[Dim], value: float | Dim, dtype: DType) -> Node:
    return broadcast_to(scalar(value, dtype), shape)


def iota(size: Dim, axis: int = 0, rank: int = 1) -> Node:
    """0, 1, ..., size - 1 as int64, along one axis of a tensor of `rank`."""
    return along(apply(ops.Iota(size)), axis, rank)


# Views


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def reshape(x: Node, shape: Iterable[Dim]) -> Node:
    """One dimension may be -1, for whatever remains."""
    target = tuple(shape)
    if -1 in target:
        rest = dims.product(dim for dim in target if dim != -1)
        require(target.count(-1) == 1 and rest != 0, f"cannot reshape {x.type} to {list(target)}")
        target = tuple(dims.product(x.shape) // rest if dim == -1 else dim for dim in target)
    if isinstance(x.op, ops.Reshape):
        x = x.inputs[0]
    return x if x.shape == target else apply(ops.Reshape(target), x)


def with_rank(x: Node, rank: int) -> Node:
    """`x` with leading axes of extent 1."""
    require(x.rank <= rank, f"{x.type} has more than {rank} axes")
    return x if x.rank == rank else reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(x: Node, axis: int, rank: int) -> Node:
    """The elements of `x` along one axis of a tensor of `rank`: a per-channel operand."""
    axis = axis_of(axis, rank)
    return reshape(x, (dims.product(x.shape) if i == axis else 1 for i in range(rank)))


def squeeze(x: Node, axes: Iterable[int]) -> Node:
    dropped = {axis_of(axis, x.rank) for axis in axes}
    for axis in dropped:
        require(not dims.differ(x.shape[axis], 1), f"axis {axis} of {x.type} is not of extent 1")
    return reshape(x, (dim for axis, dim in enumerate(x.shape) if axis not in dropped))


def unsqueeze(x: Node, axes: Sequence[int]) -> Node:
    """`axes` are positions in the result."""
    rank = x.rank + len(axes)
    added, kept = {axis_of(axis, rank) for axis in axes}, iter(x.shape)
    require(len(added) == len(axes), f"axes {list(axes)} repeat")
    return reshape(x, [1 if axis in added else next(kept) for axis in range(rank)])


def transpose(x: Node, perm: Iterable[int]) -> Node:
    axes = tuple(axis_of(axis, x.rank) for axis in perm)
    return x if axes == tuple(range(x.rank)) else apply(ops.Transpose(axes), x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    perm = list(range(x.rank))
    perm.insert(axis_of(destination, x.rank), perm.pop(axis_of(source, x.rank)))
    return transpose(x, perm)


def broadcast_to(x: Node, shape: Sequence[Dim]) -> Node:
    x = with_rank(x, len(shape))
    return x if x.shape == tuple(shape) else apply(ops.Broadcast(tuple(shape)), x)


def common_shape(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    rank = max(map(len, shapes))
    return broadcast_shapes(*((1,) * (rank - len(shape)) + shape for shape in shapes))


def slice_axis(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    """The `size` elements start, start + step, ..., which must all be in range."""
    axis = axis_of(axis, x.rank)
    start, step = 0 if size == 0 else start, 1 if size in (0, 1) else step
    is_whole = (start, size, step) == (0, x.shape[axis], 1)
    return x if is_whole else apply(ops.Slice(axis, start, size, step), x)


def split(x: Node, axis: int, sizes: Iterable[Dim]) -> list[Node]:
    parts: list[Node] = []
    start: Dim = 0
    for size in sizes:
        parts.append(slice_axis(x, axis, start, size))
        start += size
    return parts


def concat(parts: Sequence[Node], axis: int) -> Node:
    """A balanced tree, so that a long list does not make a deep graph."""
    require(parts, "there is nothing to concatenate")
    axis = axis_of(axis, parts[0].rank)
    parts = [x for x in parts if x.rank <= axis or x.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    return apply(ops.Concat(axis), concat(parts[:half], axis), concat(parts[half:], axis))


def stack(parts: Sequence[Node], axis: int) -> Node:
    return concat([unsqueeze(x, [axis]) for x in parts], axis)


def pad(x: Node, before: Iterable[int], after: Iterable[int], value: Operand = 0) -> Node:
    op = ops.Pad(tuple(before), tuple(after))
    if op.before == op.after == (0,) * x.rank:
        return x
    return apply(op, x, reshape(_tensor(value, x.dtype), ()))


def gather(x: Node, indices: Node, axis: int = 0) -> Node:
    return apply(ops.Gather(axis_of(axis, x.rank)), x, indices)


# Arithmetic


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else apply(ops.Cast(dtype), x)


def unary(fn: UnaryFn, x: Node) -> Node:
    return apply(ops.Unary(fn), x)


def binary(fn: BinaryFn, a: Operand, b: Operand) -> Node:
    return apply(ops.Binary(fn), *aligned(*_tensors(a, b)))


def add(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.ADD, a, b)


def sub(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.SUB, a, b)


def mul(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.MUL, a, b)


def div(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.DIV, a, b)


def maximum(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.MIN, a, b)


def clip(x: Node, low: Operand, high: Operand) -> Node:
    return minimum(maximum(x, low), high)


def equal(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.EQUAL, a, b)


def less(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.LESS, a, b)


def less_or_equal(a: Operand, b: Operand) -> Node:
    return binary(BinaryFn.LESS_OR_EQUAL, a, b)


def where(condition: Node, a: Operand, b: Operand) -> Node:
    """At least one of `a` and `b` must be a tensor."""
    return apply(ops.Where(), *aligned(condition, *_tensors(a, b)))


def reduce(combine: Combine, x: Node, axes: Iterable[int], keepdims: bool = True) -> Node:
    """With no axes, `x` itself."""
    reduced = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
    if not reduced:
        return x
    result = apply(ops.Reduce(combine, reduced), x)
    return result if keepdims else squeeze(result, reduced)


def matmul(a: Node, b: Node) -> Node:
    """As in NumPy, a vector is a row on the left and a column on the right."""
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2])
    return apply(ops.MatMul(), a, b)


def aligned(*operands: Node) -> list[Node]:
    """The operands with one rank."""
    rank = max(x.rank for x in operands)
    return [with_rank(x, rank) for x in operands]


def _tensors(*operands: Operand) -> list[Node]:
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    return [_tensor(x, dtype) for x in operands]


def _tensor(operand: Operand, dtype: DType) -> Node:
    return operand if isinstance(operand, Node) else scalar(operand, dtype)
