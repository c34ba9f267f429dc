"""Questions about graphs that several parts of the pipeline ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from satura.ir import ops
from satura.ir.graph import Graph, Node, Op


def bodies(op: Op) -> tuple[Graph, ...]:
    match op:
        case ops.If():
            return op.then, op.otherwise
        case ops.Loop():
            return (op.body,)
    return ()


def nested_nodes(graph: Graph) -> Iterator[Node]:
    """Every node, with those inside branches and loops."""
    for node in graph.nodes():
        yield node
        for body in bodies(node.op):
            yield from nested_nodes(body)


def consumers(graph: Graph) -> dict[Node, list[Node]]:
    """The distinct readers of each node."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes():
        for operand in dict.fromkeys(node.inputs):
            readers[operand].append(node)
    return readers


def operator_name(node: Node) -> str:
    """The name that an ONNX user would know it by: `Relu`, not `Unary`."""
    match node.op:
        case ops.Unary(fn) | ops.Binary(fn):
            return str(fn)
        case ops.Reduce(combine):
            return f"Reduce{combine}"
        case ops.Onnx(op_type):
            return op_type
    return node.op.name
