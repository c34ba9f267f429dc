"""Runs a graph with NumPy: the definition of what a graph means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from satura.ir import dims, ops
from satura.ir.conditions import Condition
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, UnsupportedError
from satura.ir.graph import Graph, Node, Op, postorder
from satura.ir.sizes import all_conditions, input_symbols, substituted
from satura.ir.types import TensorType, TupleType

#: Computes one node from the values of its operands.
Apply = Callable[[Sequence[Any]], Any]
#: Stands between the interpreter and each node, to watch or change its operands and its result.
Step = Callable[[Node, Sequence[Any], Apply], Any]

_CONDITIONS: WeakKeyDictionary[Graph, dict[Condition, tuple[str, ...]]] = WeakKeyDictionary()


def interpret(
    graph: Graph,
    inputs: Sequence[Array],
    sizes: Mapping[str, int] | None = None,
    step: Step | None = None,
) -> list[Array]:
    """The outputs of `graph`. Symbols take their values from the inputs' shapes and `sizes`."""
    bound, values = dict(sizes or {}), dict(zip(graph.inputs, inputs, strict=True))
    for name, (node, axis) in input_symbols(graph).items():
        bound[name] = values[node].shape[axis]
    for node, value in values.items():
        if isinstance(node.type, TensorType) and _bind_value(node.shape, bound) != value.shape:
            raise InputError(f"an input of shape {list(value.shape)} does not fit {node.type}")
    if graph not in _CONDITIONS:
        _CONDITIONS[graph] = all_conditions(graph)
    return _run(graph.roots, values, bound, dict(_CONDITIONS[graph]), step)[len(graph.sizes) :]


def evaluate(node: Node) -> Array:
    """The value of a constant node. It may be a view of a weight: do not write to it."""
    return _run([node], {}, {}, {})[0]


def _run(
    roots: Sequence[Node],
    values: dict[Node, Any],
    sizes: dict[str, int],
    conditions: dict[Condition, tuple[str, ...]],
    step: Step | None = None,
) -> list[Array]:
    """`sizes` gains the symbols that nodes define, and `conditions` loses those that are met."""
    order = [node for node in postorder(roots) if node not in values]
    uses = Counter([*roots, *(x for node in order for x in node.inputs)])
    _check(conditions, sizes)
    with np.errstate(all="ignore"):
        for node in order:
            operands, apply = [values[x] for x in node.inputs], partial(_value, node, sizes, step)
            value = step(node, operands, apply) if step else apply(operands)
            if node.op.defines(node.type):
                sizes |= _measured(node, value)
                _check(conditions, sizes)
            values[node] = value
            for x in node.inputs:
                uses[x] -= 1
                if not uses[x]:
                    del values[x]
    return [values[root] for root in roots]


def _check(conditions: dict[Condition, tuple[str, ...]], sizes: Mapping[str, int]) -> None:
    for condition in [x for x in conditions if x.symbols <= sizes.keys()]:
        where = "".join(f" in {name!r}" for name in conditions.pop(condition)[:1])
        left, right = _bind_value((condition.left, condition.right), sizes)
        if not replace(condition, left=left, right=right).outcome:
            raise InputError(f"{condition.reason}{where}")


def _measured(node: Node, value: Any) -> dict[str, int]:
    if isinstance(node.op, ops.Size):
        if value < 0:
            raise InputError(f"a size of {value} is negative")
        return {node.op.label: int(value)}
    assert isinstance(node.type, TupleType)
    shapes = (
        (type.shape, x.shape)
        for type, x in zip(node.type.items, value)
        if isinstance(type, TensorType)
    )
    pairs = (
        (dims.symbol_name(dim), n) for shape, extents in shapes for dim, n in zip(shape, extents)
    )
    return {name: n for name, n in pairs if name and name in node.op.defines(node.type)}


def _value(node: Node, sizes: Mapping[str, int], step: Step | None, operands: Sequence[Any]) -> Any:
    value = _apply(_bind_value(node.op, sizes), operands, sizes, step)
    if isinstance(node.type, TensorType):
        return np.asarray(value).astype(node.dtype.numpy, copy=False)
    return value


def _apply(op: Op, operands: Sequence[Any], sizes: Mapping[str, int], step: Step | None) -> Any:
    match op:
        case ops.Input():
            raise InputError(f"input {op.label!r} has no value")
        case ops.Onnx():
            raise UnsupportedError(f"the interpreter cannot run {op.op_type}")
        case ops.Folded():
            return evaluate(op.expression)
        case ops.If():
            branch = op.then if operands[0] else op.otherwise
            return tuple(interpret(branch, operands[1:], sizes, step))
        case ops.Loop():
            return _loop(op, operands, sizes, step)
    return op.evaluate(*operands)


def _loop(
    op: ops.Loop, operands: Sequence[Array], sizes: Mapping[str, int], step: Step | None
) -> tuple[Array, ...]:
    limit, flag, *rest = operands
    state, invariants = rest[: op.carried], rest[op.carried :]
    rows: list[list[Array]] = []
    while flag and len(rows) < limit:
        iteration = np.array(len(rows), np.int64)
        flag, *results = interpret(op.body, [iteration, *state, *invariants], sizes, step)
        state = results[: op.carried]
        rows.append(results[op.carried :])
    stacks = []
    for position, node in enumerate(op.body.outputs[1 + op.carried :]):
        column = [row[position] for row in rows]
        if len({x.shape for x in column}) > 1:
            raise InputError("an output of a Loop changes its shape from one iteration to the next")
        known = [n if isinstance(n, int) else 0 for n in _bind_value(node.shape, sizes)]
        stacks.append(np.stack(column) if column else np.zeros([0, *known], node.dtype.numpy))
    return (*state, *stacks)


def _bind_value(value: Any, sizes: Mapping[str, int]) -> Any:
    try:
        return substituted(value, sizes)
    except ValueError as error:  # two extents that cannot be broadcast
        raise InputError(str(error)) from None
