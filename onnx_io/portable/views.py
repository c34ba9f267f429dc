"""ONNX nodes for the operators that only move elements."""

from __future__ import annotations

import numpy as np

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.graph import Node
from satura.ir.types import Ints, Type
from satura.onnx_io.portable.dialect import Dialect, need
from satura.onnx_io.portable.operands import ints, single_value, trimmed

_INT64 = np.iinfo(np.int64)


def with_list(
    dialect: Dialect,
    op_type: str,
    result: Type,
    x: Node,
    name: str,
    values: Ints,
    **attributes: int,
) -> Node:
    """A node whose list of integers was an attribute in older opsets, and is an input now."""
    became_input = 18 if op_type.startswith("Reduce") and op_type != "ReduceSum" else 13
    if dialect.opset >= became_input:
        return dialect.call(op_type, result, x, ints(values), **attributes)
    return dialect.call(op_type, result, x, **{name: values}, **attributes)


def reshape(dialect: Dialect, node: Node) -> Node:
    (x,), shape = node.inputs, node.shape
    if 0 in shape:
        need(dialect.opset >= 14, "Reshape to an empty axis")
        return dialect.call("Reshape", node.type, x, ints(shape), allowzero=1)
    if (target := _fixed_target(x.shape, shape)) is not None:
        return dialect.call("Reshape", node.type, x, ints(target))
    if dialect.has("Unsqueeze", x.dtype) and (axes := _added_axes(x.shape, shape)):
        return with_list(dialect, "Unsqueeze", node.type, x, "axes", axes)
    if dialect.has("Squeeze", x.dtype) and (axes := _added_axes(shape, x.shape)):
        return with_list(dialect, "Squeeze", node.type, x, "axes", axes)
    # Older opsets read a computed dimension that turns out to be 0 as "copy".
    need(dialect.opset >= 14, "Reshape to computed dimensions that may be 0")
    return dialect.call("Reshape", node.type, x, ints(shape), allowzero=1)


def _with_copies(source: Shape, shape: Shape) -> Shape:
    """`shape` with 0 for each symbolic dimension that the source has on the same axis."""
    return tuple(
        0 if not isinstance(dim, int) and source[axis : axis + 1] == (dim,) else dim
        for axis, dim in enumerate(shape)
    )


def _fixed_target(source: Shape, shape: Shape) -> Shape | None:
    """A target of plain numbers that gives `shape` for every value of the symbols."""
    if sum(not isinstance(dim, int) for dim in shape) <= 1:
        return tuple(dim if isinstance(dim, int) else -1 for dim in shape)
    # Beside a copied dimension, which may be 0, a -1 could not be worked out.
    target = _with_copies(source, shape)
    return target if all(isinstance(dim, int) for dim in target) else None


def _added_axes(short: Shape, long: Shape) -> Ints:
    """The axes of extent 1 that turn `short` into `long`, if nothing else differs."""
    rest, added = list(short), []
    for axis, dim in enumerate(long):
        if rest and dim == rest[0]:
            del rest[0]
        elif dim == 1:
            added.append(axis)
        else:
            return ()
    return () if rest else tuple(added)


def broadcast(dialect: Dialect, node: Node) -> Node:
    (x,) = node.inputs
    target = (1 if have == want else want for have, want in zip(x.shape, node.shape))
    return dialect.call("Expand", node.type, trimmed(x), ints(target))


def sliced(dialect: Dialect, result: Type, x: Node, cut: ops.Slice) -> Node:
    start, end = _bounds(cut, x.shape[cut.axis])
    if dialect.opset >= 10:
        numbers = (start, end, cut.axis) if cut.step == 1 else (start, end, cut.axis, cut.step)
        return dialect.call("Slice", result, x, *(ints([n]) for n in numbers))
    need(cut.step == 1 and isinstance(start, int) and isinstance(end, int), "such Slice yet")
    return dialect.call("Slice", result, x, starts=(start,), ends=(end,), axes=(cut.axis,))


def _bounds(cut: ops.Slice, extent: Dim) -> tuple[Dim, Dim]:
    def position(dim: Dim) -> Dim:
        from_end = dim - extent
        is_simpler = not isinstance(dim, int) and isinstance(from_end, int) and from_end < 0
        return from_end if is_simpler else dim

    if cut.size == 0:
        return 0, 0
    end = cut.start + cut.size * cut.step
    if cut.step > 0:
        is_open = not isinstance(end, int) and dims.at_least(end, extent)
        return position(cut.start), _INT64.max if is_open else position(end)
    # An end of -1 would count from the back.
    need(dims.at_least(-1, end) or dims.at_least(end, 0), "such reversed Slice")
    return position(cut.start), _INT64.min if dims.at_least(-1, end) else position(end)


def pad(dialect: Dialect, node: Node, op: ops.Pad) -> Node:
    x, value = node.inputs
    amounts = op.before + op.after
    if dialect.opset >= 11:
        return dialect.call("Pad", node.type, x, ints(amounts), value)
    number = single_value(value)
    need(number is not None and np.float32(number) == np.float64(number), "such Pad value yet")
    return dialect.call("Pad", node.type, x, pads=amounts, value=number)
