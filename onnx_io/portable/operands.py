"""Operands in the form in which an ONNX node takes them."""

from __future__ import annotations

from collections.abc import Iterable

from satura.ir import build, ops
from satura.ir.dims import Dim
from satura.ir.graph import Node


def ints(values: Iterable[Dim]) -> Node:
    """A list of integers as an input."""
    return build.dims_tensor(values)


def trimmed(x: Node) -> Node:
    """`x` without the leading axes of extent 1 that only aligned its rank.

    Runtimes recognise a bias or a scale by its rank.
    """
    shape = x.shape
    while shape and shape[0] == 1:
        shape = shape[1:]
    if isinstance(x.op, ops.Const):
        return ops.constant(x.op.value.reshape(shape))
    if isinstance(x.op, ops.Reshape):
        source = x.inputs[0]
        if len(shape) <= source.rank < x.rank and x.shape[x.rank - source.rank :] == source.shape:
            return source
    return x


def broadcasting(*operands: Node) -> list[Node]:
    """Operands of one rank, trimmed as far as the result keeps that rank."""
    results = [trimmed(x) for x in operands]
    if all(x.rank < operands[0].rank for x in results):
        keeper = max(
            range(len(results)), key=lambda i: (not results[i].is_constant, results[i].rank)
        )
        results[keeper] = operands[keeper]
    return results


def is_filled_with(x: Node, value: float) -> bool:
    match x.op:
        case ops.Const(array):
            return bool((array == value).all())
        case ops.Fill():
            return x.op.value == value
    return False


def single_value(x: Node) -> float | None:
    """The element of a constant that has just one."""
    return x.op.value.item() if isinstance(x.op, ops.Const) and x.op.value.size == 1 else None
