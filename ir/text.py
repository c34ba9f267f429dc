"""Prints a graph in SSA form, one node on a line. Equal graphs print alike."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from enum import Enum

from satura.ir import ops
from satura.ir.dtypes import Array, widened
from satura.ir.graph import Graph, Node, Op, postorder

_SHOWN_ELEMENTS = 8
_INDENT = "  "


def graph_text(graph: Graph) -> str:
    """For example:

    graph(%0: f32[batch,4] "x")
      %1: f32[batch,4] = Unary(%0, fn=Relu)  ; "relu"
      return %1 "y"
    """
    return "".join(f"{line}\n" for line in _graph_lines(graph))


def op_text(op: Op) -> str:
    """An operator with its attributes, such as `Unary fn=Relu`."""
    return " ".join([op.name, *_attributes(op)])


def _graph_lines(graph: Graph) -> Iterator[str]:
    order = postorder([*graph.inputs, *graph.roots])
    names = {node: f"%{number}" for number, node in enumerate(order)}
    parameters = (f"{names[x]}: {x.type} {_quoted(_label(x))}" for x in graph.inputs)
    yield f"graph({', '.join(parameters)})"
    inputs = set(graph.inputs)
    for node in order:
        if node in inputs:
            continue
        arguments = ", ".join([*(names[x] for x in node.inputs), *_attributes(node.op)])
        origins = ", ".join(map(_quoted, graph.origins.get(node, ())))
        comment = f"  ; {origins}" if origins else ""
        yield f"{_INDENT}{names[node]}: {node.type} = {node.op.name}({arguments}){comment}"
        for name, value in vars(node.op).items():
            if isinstance(value, Graph):
                header, *lines = _graph_lines(value)
                yield from (2 * _INDENT + line for line in (f"{name} = {header}", *lines))
    results = (f"{names[x]} {_quoted(name)}" for x, name in zip(graph.outputs, graph.output_names))
    yield f"{_INDENT}return {', '.join(results)}"


def _attributes(op: Op) -> list[str]:
    match op:
        case ops.Const(value):
            return [_elements(value)]
        case ops.Folded(expression):
            steps = dict.fromkeys(x.op.name for x in postorder([expression]))
            return [" ".join(steps)]
        case ops.Onnx(op_type):
            return [_quoted(op_type)]
        case ops.OnnxCall(header):
            return [f"{name}={_value(value)}" for name, value in header.attributes]
    return _fields(op)


def _fields(record: object) -> list[str]:
    assert dataclasses.is_dataclass(record)
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return [
        f"{name}={_value(x)}" for name, x in values.items() if not isinstance(x, Graph) and x != ""
    ]


def _value(value: object) -> str:
    match value:
        case Enum():
            return str(value.value)
        case str():
            return _quoted(value)
        case tuple():
            return f"[{','.join(map(_value, value))}]"
        case ops.Window():
            return f"{{{', '.join(_fields(value))}}}"
    return str(value)


def _elements(array: Array) -> str:
    shown = [str(element) for element in widened(array.flat[:_SHOWN_ELEMENTS])]
    return ", ".join([*shown, "..."] if array.size > _SHOWN_ELEMENTS else shown)


def _label(node: Node) -> str:
    return node.op.label if isinstance(node.op, ops.Input) else node.op.name


def _quoted(name: str) -> str:
    """Names are the user's text, and may hold quotes, line breaks or terminal controls."""
    return json.dumps(name, ensure_ascii=not name.isprintable())
