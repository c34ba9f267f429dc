"""Optimizes each body of an If, Loop or Scan in a portable model, as a model of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from onnx import GraphProto, ModelProto, helper, numpy_helper

from satura.ir import interpreter, ops
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, ModelError
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.graph import Graph, Node
from satura.onnx_io import schemas, tensors
from satura.onnx_io.inference import rank_only
from satura.onnx_io.loader import load_model
from satura.onnx_io.messages import copy_without
from satura.onnx_io.model import OVERRIDABLE_SINCE, Model
from satura.onnx_io.source import TOO_MUCH_WORK, source_of
from satura.onnx_io.subgraphs import all_nodes, captured_names, given_names, graphs_of

Optimizer = Callable[[Model], Model]

_CONTROL_FLOW = ("If", "Loop", "Scan")


def with_bodies_optimized(
    graph: Graph, model: Model, optimizer: Optimizer, must: bool = False
) -> Graph:
    """`graph`, which is about to be exported, with each body that `optimizer` shortens replaced.

    With `must`, the others are replaced too, since they may not stay as they are.
    """
    if model.proto.ir_version < OVERRIDABLE_SINCE:  # a body's weights would have to be its inputs
        return graph
    done: dict[Node, Node] = {}
    for node in graph.nodes():
        operands = [done[x] for x in node.inputs]
        if isinstance(node.op, ops.Onnx) and node.op.op_type in _CONTROL_FLOW:
            done[node] = _optimized(node.op, operands, model, optimizer, must)
        else:
            done[node] = node.op(*operands)
    origins = {done[x]: names for x, names in graph.origins.items() if x in done}
    outputs = tuple(done[x] for x in graph.outputs)
    return Graph(graph.inputs, outputs, graph.output_names, origins=origins)


def _optimized(
    op: ops.Onnx, operands: list[Node], model: Model, optimizer: Optimizer, must: bool
) -> Node:
    source = source_of(op)
    proto = source.proto
    if schemas.domain_of(proto.domain) or source.reason == TOO_MUCH_WORK:
        return op(*operands)
    named = len(operands) - len(source.captured)
    outer = dict(zip(source.captured, operands[named:]))
    for body in graphs_of(proto):
        _shorten(body, outer, model, optimizer, must)
    captured = tuple(captured_names(proto))
    source = replace(source, definition=proto.SerializeToString(), captured=captured)
    return replace(op, source=source)(*operands[:named], *(outer[name] for name in captured))


def _shorten(
    body: GraphProto, outer: Mapping[str, Node], model: Model, optimizer: Optimizer, must: bool
) -> None:
    """Changes `body` in place, keeping its inputs and outputs."""
    if _length(body) < 2 and not must:
        return
    hidden = {*given_names(body), *(name for node in body.node for name in node.output)}
    visible = {name: x for name, x in outer.items() if name not in hidden}
    try:
        known = {name: interpreter.evaluate(x) for name, x in visible.items() if _is_small(x)}
        result = optimizer(_as_model(body, visible, known, model))
    except (ModelError, InputError):  # a body that does not fit is an error only if it runs
        return
    is_shorter = _length(result.proto.graph) < _length(body)
    # A body cannot import a domain that the model lacks.
    if not (is_shorter or must) or result.opsets.keys() - model.opsets.keys():
        return
    for field in "node", "value_info", "initializer", "sparse_initializer":
        body.ClearField(field)
    body.node.extend(result.proto.graph.node)
    body.value_info.extend(result.proto.graph.value_info)
    body.initializer.extend(
        numpy_helper.from_array(array, name)
        for name, array in result.weights.items()
        if name not in known or ops.Const(array) != ops.Const(known[name])
    )


def _as_model(
    body: GraphProto, outer: Mapping[str, Node], known: Mapping[str, Array], model: Model
) -> Model:
    """The outer values are further inputs, or weights if they are `known`."""
    proto: ModelProto = copy_without(model.proto, "graph", "training_info")
    proto.graph.CopyFrom(body)
    for info in proto.graph.input:  # extents may change from one iteration to the next
        info.type.CopyFrom(rank_only(info.type))
    for name, x in outer.items():
        if name in known:
            proto.graph.initializer.append(numpy_helper.from_array(known[name], name))
        else:
            type = tensors.type_to_proto(x.type, lambda dim: f"outer {dim}")
            proto.graph.input.append(helper.make_value_info(name, type))
    return replace(load_model(proto, model.limits), definitions=model.definitions)


def _is_small(x: Node) -> bool:
    """Whether a body may fold an outer value. A folded copy of a weight would grow the file."""
    return x.is_constant and x.tensor.size <= SMALL_ELEMENTS


def _length(body: GraphProto) -> int:
    return sum(node.op_type != "Constant" for node in all_nodes(body.node))
