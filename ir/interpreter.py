"""Runs a graph with NumPy: the definition of what a graph means."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satura.ir import dims, ops
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, UnsupportedError
from satura.ir.graph import Graph, Node, Op, postorder
from satura.ir.types import TensorType


def interpret(
    graph: Graph, inputs: Sequence[Array], sizes: Mapping[str, int] | None = None
) -> list[Array]:
    """The outputs of `graph`. Symbols take their values from the inputs' shapes and `sizes`."""
    bound = dict(sizes or {})
    for node, value in zip(graph.inputs, inputs, strict=True):
        for dim, extent in zip(
            node.shape if isinstance(node.type, TensorType) else (), value.shape
        ):
            if isinstance(atom := dims.sole_atom(dim), dims.Symbol):
                bound[atom.name] = extent
    return _run(graph.outputs, dict(zip(graph.inputs, inputs)), bound)


def evaluate(node: Node) -> Array:
    """The value of a constant node. It may be a view of a weight: do not write to it."""
    return _run([node], {}, {})[0]


def _run(roots: Sequence[Node], values: dict[Node, Any], sizes: Mapping[str, int]) -> list[Array]:
    order = [node for node in postorder(roots) if node not in values]
    uses = Counter([*roots, *(x for node in order for x in node.inputs)])
    with np.errstate(all="ignore"):
        for node in order:
            value = _apply(bind_symbols(node.op, sizes), [values[x] for x in node.inputs], sizes)
            if isinstance(node.type, TensorType):
                value = np.asarray(value).astype(node.dtype.numpy, copy=False)
            values[node] = value
            for x in node.inputs:
                uses[x] -= 1
                if not uses[x]:
                    del values[x]
    return [values[root] for root in roots]


def _apply(op: Op, operands: list[Any], sizes: Mapping[str, int]) -> Any:
    match op:
        case ops.Input():
            raise InputError(f"input {op.label!r} has no value")
        case ops.Onnx():
            raise UnsupportedError(f"the interpreter cannot run {op.op_type}")
        case ops.Folded():
            return evaluate(op.expression)
        case ops.If():
            return tuple(interpret(op.then if operands[0] else op.otherwise, operands[1:], sizes))
        case ops.Loop():
            return _loop(op, operands, sizes)
    return op.evaluate(*operands)


def _loop(op: ops.Loop, operands: list[Array], sizes: Mapping[str, int]) -> tuple[Array, ...]:
    limit, flag, *rest = operands
    state, invariants = rest[: op.carried], rest[op.carried :]
    stacks = [
        np.zeros([op.capacity, *_bind_value(x.shape, sizes)], x.dtype.numpy)
        for x in op.body.outputs[1 + op.carried :]
    ]
    iteration = 0
    while flag and iteration < limit:
        flag, *results = interpret(
            op.body, [np.array(iteration, np.int64), *state, *invariants], sizes
        )
        state = results[: op.carried]
        for stack, value in zip(stacks, results[op.carried :]):
            stack[iteration] = value
        iteration += 1
    return (*state, *stacks)


def bind_symbols(op: Any, sizes: Mapping[str, int]) -> Op:
    """`op` with numbers in place of its symbols."""
    if not sizes or isinstance(op, ops.Const):
        return op
    return dataclasses.replace(
        op, **{f.name: _bind_value(getattr(op, f.name), sizes) for f in dataclasses.fields(op)}
    )


def _bind_value(value: Any, sizes: Mapping[str, int]) -> Any:
    if type(value) is tuple:
        return tuple(_bind_value(item, sizes) for item in value)
    return dims.substitute(value, sizes) if isinstance(value, dims.Symbolic) else value
