"""Finds the nodes that keep an imported graph from being compiled."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import NodeProto

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.types import TensorType
from satura.onnx_io import functions, schemas, tensors
from satura.onnx_io.model import Model
from satura.onnx_io.partition import CONTAINER_MAKERS
from satura.onnx_io.registry import converters
from satura.onnx_io.source import source_of
from satura.onnx_io.subgraphs import all_nodes, label


@dataclass(frozen=True)
class Obstacle:
    """A node with no expansion."""

    #: The position in the main graph of the node, or of the one that holds it.
    index: int
    name: str
    op_type: str
    reason: str
    #: Nodes whose values would allow an expansion.
    needs: tuple[Node, ...] = ()

    @staticmethod
    def at(node: Node) -> Obstacle:
        assert isinstance(node.op, ops.Onnx)
        source = source_of(node.op)
        reason = source.reason or ""
        return Obstacle(source.index, source.name, node.op.op_type, reason, source.needs)


def first_obstacles(graph: Graph) -> list[Obstacle]:
    """Those that no other stands before. Once past them, the later ones may be gone."""
    found: list[Obstacle] = []
    blocked: set[Node] = set()
    for node in graph.nodes():
        if not blocked.isdisjoint(node.inputs):
            blocked.add(node)
        elif _is_obstacle(node, graph):
            blocked.add(node)
            found.append(Obstacle.at(node))
    return found


def lasting_obstacles(graph: Graph, model: Model) -> list[Obstacle]:
    """Those that no knowledge of shapes or values will remove."""
    found = []
    for node in graph.nodes():
        if not _is_obstacle(node, graph):
            continue
        assert isinstance(node.op, ops.Onnx)
        obstacle, source = Obstacle.at(node), source_of(node.op)
        if source.is_weight:
            found.append(obstacle)
        elif is_control(source.proto):
            found += [
                Obstacle(source.index, label(x), x.op_type, f"{x.op_type} is not supported")
                for x in all_nodes([source.proto])
                if _is_unknown(x, model)
            ]
        elif _is_unknown(source.proto, model) or _is_final(node, graph, obstacle):
            found.append(obstacle)
    return found


def is_control(node: NodeProto) -> bool:
    """Whether the node can be run by running its subgraphs."""
    return node.op_type in ("If", "Loop") and not schemas.domain_of(node.domain)


def _is_obstacle(node: Node, graph: Graph) -> bool:
    """A sequence or a constant is in the way only as an output; otherwise its reader is."""
    if not isinstance(node.op, ops.Onnx):
        return False
    is_literal = node.op.op_type in ("Constant", "SequenceConstruct", "SequenceEmpty", "Optional")
    return not is_literal or node in graph.outputs


def _is_unknown(node: NodeProto, model: Model) -> bool:
    domain = schemas.domain_of(node.domain)
    if (domain, node.op_type) in converters():
        return False
    if functions.callee(node) in functions.local_functions(model.proto):
        return False
    schema = schemas.find(domain, node.op_type, model.opsets.get(domain, 1))
    return schema is None or not (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _is_final(node: Node, graph: Graph, obstacle: Obstacle) -> bool:
    """Whether the importer declined the node with all there is to know about its operands."""
    if node in graph.outputs and obstacle.op_type in CONTAINER_MAKERS:
        return True
    if obstacle.needs:
        return False
    is_static = (isinstance(x.type, TensorType) and x.type.is_static for x in node.inputs)
    return any(map(_is_foreign, (node, *node.inputs))) or all(is_static)


def _is_foreign(node: Node) -> bool:
    """Whether the value is of a kind that native code cannot take, whatever its shape."""
    if not isinstance(node.type, tensors.OnnxType):
        return False
    proto = node.type.proto
    if proto.HasField("tensor_type"):
        is_constant = isinstance(node.op, ops.Onnx) and node.op.op_type == "Constant"
        return proto.tensor_type.elem_type not in (0, *tensors.DTYPES) and not is_constant
    return isinstance(node.op, ops.Input) or proto.HasField("map_type")
