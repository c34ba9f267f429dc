"""Decides how to run one part of a model, given the types of its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import NodeProto, helper

from satura._driver.execution import segments
from satura._driver.execution.segments import Code, Segment
from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.errors import LimitError, UnsupportedError
from satura.ir.graph import Graph, Node, postorder
from satura.ir.queries import bodies
from satura.ir.types import TensorType
from satura.onnx_io import Model, partition
from satura.onnx_io.obstacles import Obstacle, first_obstacles, is_control
from satura.onnx_io.partition import Part

#: A value that takes no larger tensors than this is computed twice: once to specialise on it,
#: and again within the specialised code. Otherwise the model is cut before the node that needs it.
_PROBED_ELEMENTS = 1024
_MOST_ELEMENTS = 1 << 47


@dataclass(frozen=True)
class Probe:
    """Values must be computed before the part can be specialised."""

    nodes: tuple[Node, ...]
    #: Computes them, by position. None when they are inputs.
    segment: segments.Compiled | None


@dataclass(frozen=True)
class Cut:
    """The part is these smaller ones, in turn."""

    parts: tuple[Part, ...]


Plan = Segment | Probe | Cut


@dataclass(frozen=True)
class Planner:
    import_graph: Callable[..., Graph]
    build: Callable[[Graph], Code]
    #: Called before nodes are left to ONNX Runtime. It may raise to forbid that.
    on_fallback: Callable[[Sequence[Obstacle]], None]

    def plan(self, model: Model, known: Mapping[Node, Array]) -> Plan:
        """`model` has static inputs, and `known` holds the values that earlier probes gave."""
        graph = self.import_graph(model, known=known)
        obstacles = first_obstacles(graph)
        if waiting := [obstacle for obstacle in obstacles if obstacle.needs]:
            return self._await_values(model, graph, waiting)
        if obstacles:
            return self._go_around(model, obstacles)
        if not all(isinstance(x.type, TensorType) for x in graph.outputs):
            return segments.Foreign(model, "an input that is also an output")
        return self._compiled(graph)

    def _compiled(self, graph: Graph) -> segments.Compiled:
        for node in graph.nodes():
            if isinstance(node.type, TensorType) and node in graph.origins:
                require_addressable(f"node {graph.origins[node][0]!r}", node.type.extents)
        inputs = tuple(x for x in graph.inputs if isinstance(x.type, TensorType))
        graph = Graph(inputs, graph.outputs, graph.output_names, graph.spellings, graph.origins)
        return segments.Compiled(
            self.build(graph), tuple(map(label_of, inputs)), graph.output_names
        )

    def _await_values(self, model: Model, graph: Graph, waiting: list[Obstacle]) -> Plan:
        chosen = [obstacle for obstacle in waiting if _is_cheap(obstacle.needs)]
        if not chosen:
            parts = partition.cut_before(model, {obstacle.index for obstacle in waiting})
            if len(parts) > 1:
                return Cut(tuple(parts))
        nodes = tuple(dict.fromkeys(x for obstacle in chosen or waiting for x in obstacle.needs))
        if all(isinstance(node.op, ops.Input) for node in nodes):
            return Probe(nodes, None)
        names = tuple(f"value {i}" for i in range(len(nodes)))
        return Probe(nodes, self._compiled(Graph(graph.inputs, nodes, names, {}, graph.origins)))

    def _go_around(self, model: Model, obstacles: list[Obstacle]) -> Plan:
        nodes = model.proto.graph.node
        if any(obstacle.index < 0 for obstacle in obstacles):  # an output is a foreign weight
            return self._foreign(model, obstacles)
        control = [obstacle.index for obstacle in obstacles if is_control(nodes[obstacle.index])]
        indices = partition.independent(model, control[:1] or {x.index for x in obstacles})
        parts = partition.cut_out(model, indices)
        if len(parts) > 1:
            return Cut(tuple(parts))
        if control:
            return _control_segment(model, nodes[control[0]])
        return self._foreign(model, obstacles)

    def _foreign(self, model: Model, obstacles: list[Obstacle]) -> Segment:
        self.on_fallback(obstacles)
        return segments.Foreign(model, f"node {obstacles[0].name!r} ({obstacles[0].op_type})")


def label_of(node: Node) -> str:
    assert isinstance(node.op, ops.Input)
    return node.op.label


def require_addressable(subject: str, shape: Sequence[int]) -> None:
    # NumPy and native code also multiply the other extents of an empty tensor.
    if math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise LimitError(f"{subject} has shape {list(shape)}, which no machine's memory can hold")


def refuse(obstacles: Sequence[Obstacle]) -> None:
    first, others = obstacles[0], len(obstacles) - 1
    raise UnsupportedError(
        f"node {first.name!r} ({first.op_type}) has no native code: {first.reason}"
        + (f" ({others} more nodes have none)" if others else "")
        + "; allow fallback to run it in ONNX Runtime"
    )


def _is_cheap(needs: Sequence[Node]) -> bool:
    computed = (x for x in postorder(needs) if not x.is_constant)
    return all(
        isinstance(x.type, TensorType)
        and x.type.size <= _PROBED_ELEMENTS
        and not isinstance(x.op, ops.Random)  # a second draw would differ
        and not bodies(x.op)
        for x in computed
    )


def _control_segment(model: Model, node: NodeProto) -> Segment:
    operands = partition.operands(model, node, [name for name in node.input if name])
    if node.op_type == "If":
        then, otherwise = (partition.body(model, node, x) for x in ("then_branch", "else_branch"))
        return segments.Branch(operands, then, otherwise, tuple(node.output))
    body = partition.body(model, node, "body")
    inputs = (*node.input, "", "")[: max(2, len(node.input))]
    empty_stack = partial(_empty_stack, body.model, len(inputs) - 1)
    return segments.Iteration(operands, inputs, body, tuple(node.output), empty_stack)


def _empty_stack(body: Model, first: int, position: int) -> Array:
    declared = body.proto.graph.output[first + position].type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type or helper.TensorProto.FLOAT)
    return np.empty([0, *(max(dim.dim_value, 0) for dim in declared.shape.dim)], dtype)
