"""Reads a small integer tensor element by element, where data decides only some of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from satura.ir import build, dims, folding, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node, Trait, postorder
from satura.ir.ops import BinaryFn
from satura.ir.types import TensorType

#: A dimension, or an int64 scalar that data decides.
Element = Dim | Node

#: Shapes and paddings are no longer than this.
_LONGEST = 64
_TYPES = (DType.I64, DType.I32, DType.BOOL)


def elements(
    root: Node, dimension: Callable[[Node], Dim | None], is_extent: Callable[[Dim], bool]
) -> list[Element]:
    """One value is one scalar, whichever views it came through.

    `dimension` gives what a scalar is known to equal, and `is_extent` says of a dimension that
    some tensor has it, so that it is not negative.
    """
    found: dict[Node, Array] = {}

    def settled(node: Node, position: int, value: Element | None) -> Element:
        if value is None:
            flat = build.slice_axis(build.reshape(node, [-1]), 0, position, 1)
            value = build.cast(build.reshape(flat, ()), DType.I64)
            if (known := dimension(value)) is not None:
                return known
        return value

    for node in postorder([root], lambda x: x.inputs if _is_transparent(x) else ()):
        values = folding.known_dims(node)
        if values is None and _is_transparent(node):
            values = _applied(node, [found[x] for x in node.inputs], is_extent)
        given = [None] * node.tensor.size if values is None else values.flat
        items = [settled(node, *pair) for pair in enumerate(given)]
        found[node] = np.array(items, object).reshape(node.tensor.extents)
    return list(found[root].flat)


def _is_transparent(node: Node) -> bool:
    def is_short(x: Node) -> bool:
        type = x.type
        is_integer = isinstance(type, TensorType) and type.dtype in _TYPES
        return is_integer and x.tensor.is_static and x.tensor.size <= _LONGEST

    if not node.inputs or not all(map(is_short, (node, *node.inputs))):
        return False
    match node.op:
        case ops.Slice(start=dims.Symbolic()) | ops.Pad():
            return False
        case ops.Gather(axis):
            indices, extent = folding.known_dims(node.inputs[1]), node.inputs[0].tensor.extent(axis)
            return indices is not None and all(i in range(-extent, extent) for i in indices.flat)
    return node.op.has(Trait.VIEW) or isinstance(node.op, ops.Binary | ops.Cast | ops.Where)


def _applied(node: Node, operands: list[Array], is_extent: Callable[[Dim], bool]) -> Array:
    """The elements of `node`, with None for each that only `node` itself computes."""
    if isinstance(node.op, ops.Gather):
        return np.asarray(node.op.evaluate(operands[0], operands[1].astype(np.int64)), object)
    if node.op.has(Trait.VIEW):
        return np.asarray(node.op.evaluate(*operands), object)
    columns = zip(*(x.flat for x in np.broadcast_arrays(*operands)))
    return np.array([_element(node, column, is_extent) for column in columns], object)


def _element(
    node: Node, operands: tuple[Element, ...], is_extent: Callable[[Dim], bool]
) -> Element | None:
    match node.op, operands:
        case ops.Where(), (int(condition), a, b):
            return a if condition else b
        case ops.Cast(DType.I64), (value,):
            return value
    known = [x for x in operands if not isinstance(x, Node)]
    if len(known) < len(operands):
        return None
    # Exporters compare each element of Expand's shape with -1.
    if node.op == ops.Binary(BinaryFn.EQUAL) and any(
        is_extent(a) and dims.at_least(-1, b) for a, b in itertools.permutations(known)
    ):
        return 0
    scalars = (build.scalar(value, x.dtype) for value, x in zip(known, node.inputs))
    result = folding.known_dims(build.apply(node.op, *scalars))
    return None if result is None else result.item()
