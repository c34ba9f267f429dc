"""Ways to write a rule's result that leave out operators which would change nothing.

Such an operator would be its own operand in the e-graph, and every rule that looks through it
would match again.
"""

from __future__ import annotations

from satura.ir import build, dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine
from satura.ir.types import Ints
from satura.rewrites.helpers.axes import is_identity
from satura.rewrites.helpers.registry import Context, helper, index
from satura.rewrites.helpers.shapes import align, reshaped_operand
from satura.rewrites.helpers.tensors import broadcasts_to
from satura.rewrites.helpers.values import all_zeros, scalar


@helper("reshaped")
def reshaped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else ops.Reshape(shape)(x)


@helper("transposed")
def transposed(x: Node, perm: Ints) -> Node:
    return x if len(perm) == x.rank and is_identity(perm) else ops.Transpose(perm)(x)


@helper("broadcasted")
def broadcasted(x: Node, shape: Shape) -> Node:
    x = reshaped(x, (1,) * (len(shape) - x.rank) + x.shape)
    return x if x.shape == shape else ops.Broadcast(shape)(x)


@helper("converted")
def converted(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else ops.Cast(dtype)(x)


@helper("reduced")
def reduced(combine: Combine, x: Node, axes: Ints) -> Node:
    return ops.Reduce(combine, axes)(x) if axes else x


@helper("plus", context=True)
def plus(context: Context, x: Node, y: Node) -> Node:
    return x if all_zeros(context, y) and broadcasts_to(y, x) else ops.Binary(BinaryFn.ADD)(x, y)


@helper("times")
def times(x: Node, factor: float) -> Node:
    return x if factor == 1 else ops.Binary(BinaryFn.MUL)(x, scalar(factor, x))


@helper("along")
def along(x: Node, axis: int, rank: int) -> Node | None:
    shape = list(align((), rank) or ())
    shape[index(axis, len(shape))] = dims.product(x.shape)
    return reshaped(x, tuple(shape))


@helper("spread-along")
def spread_along(x: Node, whole: Node, axes: Ints) -> Node:
    shape = list(x.shape)
    for axis in axes:
        shape[axis] = whole.shape[axis]
    return broadcasted(x, tuple(shape))


@helper("columns")
def columns(x: Node, start: Dim, size: Dim) -> Node:
    return ops.Slice(x.rank - 1, start, size, 1)(x)


@helper("zeros-like")
def zeros_like(x: Node) -> Node:
    return broadcasted(scalar(0.0, x), x.shape)


@helper("identity-like")
def identity_like(x: Node) -> Node:
    size, _ = x.tensor.extents
    return build.cast(build.equal(build.iota(size, 0, 2), build.iota(size, 1, 2)), x.dtype)


@helper("regrouped")
def regrouped(x: Node, before: Shape, after: Shape) -> Node:
    old, new = before[:-2] + x.shape[-2:], after[:-2] + x.shape[-2:]
    if (shape := reshaped_operand(old, new, x.shape)) is not None:
        return reshaped(x, shape)
    return reshaped(broadcasted(x, old), new)  # it broadcasts along only a part of a new axis


@helper("sliced")
def sliced(x: Node, whole: Node, axis: int, start: Dim, size: Dim, step: int) -> Node | None:
    own_axis = axis - (whole.rank - x.rank)  # MatMul's operands may have fewer axes
    if own_axis >= 0 and x.shape[own_axis] == whole.shape[axis]:
        return ops.Slice(own_axis, start, size, step)(x)
    # Whether a symbol is 1, and so broadcasts, is not known.
    return x if own_axis < 0 or x.shape[own_axis] == 1 else None


@helper("gathered")
def gathered(x: Node, whole: Node, indices: Node, axis: int) -> Node | None:
    if x.shape[axis] == whole.shape[axis]:
        return ops.Gather(axis)(x, indices)
    if x.shape[axis] != 1:
        return None
    return reshaped(x, x.shape[:axis] + (1,) * indices.rank + x.shape[axis + 1 :])
