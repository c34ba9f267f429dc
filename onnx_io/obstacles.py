"""Finds the nodes that have no native code, and those that wait for a value to get some."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.sizes import mentioned
from satura.onnx_io import functions, schemas, tensors
from satura.onnx_io.model import Model
from satura.onnx_io.registry import converters
from satura.onnx_io.source import source_of
from satura.onnx_io.subgraphs import all_nodes, label


@dataclass(frozen=True)
class Obstacle:
    """A node with no expansion."""

    name: str
    op_type: str
    reason: str
    #: Nodes whose values would allow an expansion.
    needs: tuple[Node, ...] = ()
    #: The position, in the main graph, of the node or of the one that holds it.
    position: int = -1
    domain: str = ""
    #: None within a subgraph that has not been imported.
    node: Node | None = None
    #: False once ONNX Runtime has refused it.
    runs: bool = True

    @property
    def key(self) -> tuple[int, str, str]:
        """The same in every import, and for the copies that unrolling makes."""
        return self.position, self.name, self.op_type

    @staticmethod
    def at(node: Node) -> Obstacle:
        assert isinstance(node.op, ops.Onnx)
        source = source_of(node.op)
        reason, domain = source.reason or "", schemas.domain_of(source.proto.domain)
        return Obstacle(
            source.name, node.op.op_type, reason, source.needs, source.index, domain, node
        )


def opaque_nodes(graph: Graph) -> list[Obstacle]:
    """All but the constants that only others read."""
    nodes = (x for x in graph.nodes() if isinstance(x.op, ops.Onnx))
    found = ((x, Obstacle.at(x)) for x in nodes)
    return [x for node, x in found if x.op_type != "Constant" or node in graph.outputs]


def waiting_obstacles(graph: Graph) -> list[Obstacle]:
    """Those that need a value, and that no other such stands before."""
    return [Obstacle.at(x) for x, is_blocked in _obstacles(graph) if _waits(x) and not is_blocked]


def lasting_obstacles(graph: Graph, model: Model) -> list[Obstacle]:
    """Those that no knowledge of values will remove."""
    found = []
    for node, is_blocked in _obstacles(graph):
        assert isinstance(node.op, ops.Onnx)
        source = source_of(node.op)
        if not is_blocked and not _waits(node):
            found.append(Obstacle.at(node))
        elif _is_control(source.proto):
            found += [
                Obstacle(
                    label(x),
                    x.op_type,
                    f"{x.op_type} is not supported",
                    position=source.index,
                    domain=schemas.domain_of(x.domain),
                )
                for x in all_nodes([source.proto])
                if _is_unknown(x, model)
            ]
        elif _is_unknown(source.proto, model) or any(map(_is_foreign, (node, *node.inputs))):
            found.append(Obstacle.at(node))
    return found


def _obstacles(graph: Graph) -> Iterator[tuple[Node, bool]]:
    """Each with whether it depends on one that waits, or on an input of unknown rank."""
    blocked = {x for x in graph.inputs if tensors.is_unranked(x.type)}
    unknown: set[str] = set()
    for node in graph.nodes():
        is_blocked = not blocked.isdisjoint(node.inputs) or not unknown.isdisjoint(mentioned(node))
        if is_obstacle := _is_obstacle(node, graph):
            yield node, is_blocked
        if is_blocked or (is_obstacle and _waits(node)):
            blocked.add(node)
            unknown |= node.op.defines(node.type)


def _waits(node: Node) -> bool:
    return isinstance(node.op, ops.Onnx) and bool(source_of(node.op).needs)


def _is_control(node: NodeProto) -> bool:
    return node.op_type in ("If", "Loop") and not schemas.domain_of(node.domain)


def _is_obstacle(node: Node, graph: Graph) -> bool:
    """A sequence or a constant is in the way only as an output; otherwise its reader is."""
    if not isinstance(node.op, ops.Onnx):
        return False
    is_literal = node.op.op_type in ("Constant", "SequenceConstruct", "SequenceEmpty", "Optional")
    return not is_literal or node in graph.outputs


def _is_unknown(node: NodeProto, model: Model) -> bool:
    domain = schemas.domain_of(node.domain)
    definition = model.definitions.get(schemas.name_of(node))
    if (domain, node.op_type) in converters() or (definition and not definition.is_opaque):
        return False
    if functions.callee(node) in functions.local_functions(model.proto):
        return False
    schema = schemas.find(domain, node.op_type, model.opsets.get(domain, 1))
    return schema is None or not schemas.has_function(schema)


def _is_foreign(node: Node) -> bool:
    """Whether the value is of a kind that native code cannot take, whatever its shape."""
    if not isinstance(node.type, tensors.OnnxType):
        return False
    proto = node.type.proto
    if proto.HasField("tensor_type"):
        is_constant = isinstance(node.op, ops.Onnx) and node.op.op_type == "Constant"
        return proto.tensor_type.elem_type not in (0, *tensors.DTYPES) and not is_constant
    return isinstance(node.op, ops.Input) or proto.HasField("map_type")
