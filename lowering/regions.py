"""Finds what one kernel computes, in a form that does not depend on its place in the graph."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from satura.ir import ops
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Node, Trait, postorder
from satura.ir.interpreter import evaluate
from satura.ir.types import TensorType


@dataclass(frozen=True)
class Region:
    #: The computation, over `parameters` and scalar constants, with no Load or Store.
    body: Node
    #: An Input for each of `operands`, labelled "weights n" for a constant and "x n" otherwise.
    parameters: tuple[Node, ...]
    #: The stored values of the graph that it reads.
    operands: tuple[Node, ...]
    #: The nodes of the graph that it computes.
    members: tuple[Node, ...]

    def origins(self, graph: Graph) -> tuple[str, ...]:
        """The ONNX nodes that it computes: first those of a main operator, and views last."""
        light = Trait.ELEMENTWISE | Trait.VIEW | Trait.MARKER
        ranked = sorted(self.members, key=lambda x: x.op.has(light) + x.op.has(Trait.VIEW))
        return tuple(dict.fromkeys(name for x in ranked for name in graph.origins.get(x, ())))


def kernel_regions(graph: Graph) -> dict[Node, Region]:
    """The kernel that stores each value, operands first. A Reshape of a stored value needs none."""
    regions: dict[Node, Region] = {}

    def operands(node: Node) -> Iterable[Node]:
        if node.is_constant:
            return ()
        if isinstance(node.op, ops.Input | ops.Result | ops.Size | ops.If | ops.Loop | ops.Reshape):
            return node.inputs
        if isinstance(node.op, ops.Onnx):
            raise UnsupportedError(f"{node.op.op_type} has no native code")
        regions[node] = region_of(node)
        return regions[node].operands

    return {node: regions[node] for node in postorder(graph.roots, operands) if node in regions}


def region_of(root: Node) -> Region:
    """The kernel that stores `root`: all that is fused under a Store, or else one operator."""
    operands: dict[Node, Node] = {}

    def read(stored: Node) -> Node:
        if (value := _literal(stored)) is not None:
            return value
        label = f"{'weights' if stored.is_constant else 'x'} {len(operands)}"
        return operands.setdefault(stored, ops.Input(label, stored.type)())

    if isinstance(root.op, ops.Store):
        members = postorder(root.inputs, lambda node: () if _is_edge(node) else node.inputs)
        rebuilt: dict[Node, Node] = {}
        for node in members:
            if _is_edge(node):
                rebuilt[node] = read(node.inputs[0] if isinstance(node.op, ops.Load) else node)
            else:
                rebuilt[node] = _apply(node, [rebuilt[x] for x in node.inputs])
        body, members = rebuilt[root.inputs[0]], [*filter(_computes, members), root]
    else:
        body, members = _apply(root, list(map(read, root.inputs))), [root]
    return Region(body, tuple(operands.values()), tuple(operands), tuple(members))


def copy_of(type: TensorType) -> Region:
    parameter = ops.Input("x 0", type)()
    return Region(parameter, (parameter,), (parameter,), ())


def _apply(node: Node, operands: list[Node]) -> Node:
    if isinstance(node.op, ops.InPlace):
        return operands[0]
    # Attention on keys of no depth still weighs its values, by the mask alone.
    factors = operands[2:3] if isinstance(node.op, ops.Attention) else operands
    if node.op.has(Trait.CONTRACTING) and any(x.tensor.is_empty for x in factors):
        return ops.Broadcast(node.shape)(ops.constant(np.zeros((1,) * node.rank), node.dtype))
    return node.op(*operands)


def _computes(node: Node) -> bool:
    return not _is_edge(node) and not isinstance(node.op, ops.InPlace | ops.Staged)


def _is_edge(node: Node) -> bool:
    """A Cast inside a kernel is not folded: the point of it is to keep a constant narrow."""
    return isinstance(node.op, ops.Load) or (node.is_constant and not isinstance(node.op, ops.Cast))


def _literal(node: Node) -> Node | None:
    """A constant that goes into the code, because it is plain and the same throughout.

    Other scalars stay in memory, so that layers that differ only in a scale share their kernel.
    """
    if not node.is_constant or node.tensor.is_empty:
        return None
    source = node.op.expression if isinstance(node.op, ops.Folded) else node
    if isinstance(source.op, ops.Fill):
        value = evaluate(ops.Fill(source.op.value, node.dtype, (1,) * node.rank)())
    elif node.tensor.size == 1:
        value = evaluate(node)
    else:
        return None
    number = float(value.item())
    if node.dtype.is_float and math.isfinite(number) and not (2 * number).is_integer():
        return None
    scalar = ops.constant(value)
    return scalar if node.tensor.size == 1 else ops.Broadcast(node.shape)(scalar)
