"""Prints a counterexample in the notation of rules."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import Array, widened
from satura.ir.graph import Node, postorder
from satura.rewrites.checking.comparison import Difference
from satura.rewrites.language.declarations import operators_by_class
from satura.rewrites.language.notation import attribute_text, call_text

_MAX_DEPTH = 8
_MAX_ELEMENTS = 64


def counterexample(difference: Difference, names: Mapping[Node, str]) -> str:
    leaves = [
        node
        for node in postorder([difference.left, difference.right])
        if isinstance(node.op, ops.Input | ops.Const)
    ]
    labels = {leaf: names.get(leaf) or _label(leaf, at) for at, leaf in enumerate(leaves)}
    draw = difference.draw
    sizes, inputs = (draw.sizes, draw.inputs) if draw else ({}, {})
    lines = [difference.reason, f"  matched: {_term(difference.left, labels)}"]
    if difference.right is not difference.left:
        lines.append(f"  result:  {_term(difference.right, labels)}")
    lines += [f"  {name} = {size}" for name, size in sizes.items()]
    for leaf in leaves:
        value = leaf.op.value if isinstance(leaf.op, ops.Const) else inputs.get(leaf)
        lines.append(_tensor(labels[leaf], leaf, value))
    if difference.left_value is not None:
        lines.append(_tensor("matched", difference.left, difference.left_value))
        lines.append(_tensor("result", difference.right, difference.right_value))
    return "\n".join(lines)


def _label(leaf: Node, number: int) -> str:
    return leaf.op.label if isinstance(leaf.op, ops.Input) else f"constant{number}"


def _tensor(label: str, node: Node, value: Array | None) -> str:
    start = f"  {label}: {node.type}"
    if value is None:
        return start
    shown = widened(value.astype(node.dtype.numpy))
    text = np.array2string(
        shown, separator=", ", threshold=_MAX_ELEMENTS, formatter={"float_kind": str}
    )
    return f"{start} = {' '.join(text.split())}"


def _term(node: Node, labels: Mapping[Node, str], depth: int = 0) -> str:
    if node in labels:
        return labels[node]
    operator = operators_by_class().get(type(node.op))
    if operator is None or depth > _MAX_DEPTH:
        return f"({node.op.name} ...)"
    arguments = (
        _term(x, labels, depth + 1) if isinstance(x, Node) else attribute_text(x)
        for x in operator.arguments(node)
    )
    return call_text(operator, list(arguments))
