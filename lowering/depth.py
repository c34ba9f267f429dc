"""Cuts fused trees that are too deep for one kernel, which no price of a single node can see."""

from __future__ import annotations

import dataclasses

from satura.ir import ops
from satura.ir.graph import Graph, Node, Op
from satura.lowering.regions import region_of
from satura.lowering.scheduling.epilogue import main_path

#: A tree this deep keeps too many values in registers, and a store costs little beside it.
_DEEPEST = 48


def with_shallow_kernels(graph: Graph) -> Graph:
    """The same graph, with a Store and a Load wherever a fused value has grown too deep."""
    rebuilt: dict[Node, Node] = {}
    depths: dict[Node, int] = {}  # of fused values alone
    for node in graph.nodes():
        operands = [rebuilt[x] for x in node.inputs]
        if not isinstance(node.op, ops.Store):
            operands = [_cut(x, depths) for x in operands]
        if isinstance(node.op, ops.Buffered) and not _has_main(operands[0]):
            rebuilt[node] = operands[0]
            continue
        new = rebuilt[node] = _with_shallow_bodies(node.op)(*operands)
        if isinstance(node.op, ops.Load):
            depths[new] = 0
        elif not isinstance(node.op, ops.Store) and any(x in depths for x in operands):
            own = 2 * node.rank if isinstance(node.op, ops.Pad) else 1  # a test for each side
            depths[new] = own + max(depths.get(x, 0) for x in operands)
    if all(old is new for old, new in rebuilt.items()):
        return graph
    origins = {rebuilt[node]: names for node, names in graph.origins.items() if node in rebuilt}
    return graph.rebuilt(rebuilt.__getitem__, origins)


def _cut(node: Node, depths: dict[Node, int]) -> Node:
    if depths.get(node, 0) < _DEEPEST:
        return node
    loaded = ops.Load()(ops.Store()(node))
    depths[loaded] = 0
    return loaded


def _has_main(node: Node) -> bool:
    return bool(main_path(region_of(ops.Store()(node)).body))


def _with_shallow_bodies(op: Op) -> Op:
    match op:
        case ops.If(then, otherwise):
            return ops.If(with_shallow_kernels(then), with_shallow_kernels(otherwise), op.label)
        case ops.Loop(body):
            return dataclasses.replace(op, body=with_shallow_kernels(body))
    return op
