"""Cuts a model into smaller ones that run in turn, passing values by name.

A part's inputs have no types until `bind` gives it those of actual values. Parts share the
arrays of their weights with the whole.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, helper

from satura.ir.dtypes import Array
from satura.onnx_io import tensors
from satura.onnx_io.model import OVERRIDABLE_SINCE, Model
from satura.onnx_io.subgraphs import captured_names, given_names, graphs_of

#: Native code cannot hand over their results, so each part that reads one makes it again.
CONTAINER_MAKERS = frozenset(
    {
        "Optional",
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceErase",
        "SequenceInsert",
        "SequenceMap",
        "SplitToSequence",
    }
)
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
#: Every ONNX Runtime that satura supports reads this version, and parts need nothing newer.
_NEWEST_IR_VERSION = 10


class Part:
    """A model, equal to any other with the same nodes and the same arrays as weights."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.inputs = tuple(x.name for x in model.inputs)
        self.outputs = tuple(x.name for x in model.proto.graph.output)

    @cached_property
    def _identity(self) -> tuple[bytes, tuple[int, ...]]:
        arrays = tuple(map(id, self.model.weights.values()))
        return self.model.proto.SerializeToString(deterministic=True), arrays

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Part) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)


def bind(model: Model, values: Mapping[str, Any]) -> Model:
    """`model` with the types of `values` on its inputs. Inputs without one take their default."""
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    proto.ir_version = max(proto.ir_version, OVERRIDABLE_SINCE)
    del proto.graph.input[:]
    for info in model.inputs:
        if info.name in values or info.name not in model.weights:
            type = _type_of(values.get(info.name), info.type)
            proto.graph.input.append(helper.make_value_info(info.name, type))
    weights = {name: array for name, array in model.weights.items() if name not in values}
    return Model(proto, weights, model.limits)


def cut_before(model: Model, indices: Collection[int]) -> list[Part]:
    """The nodes that do not depend on those at `indices`, then the rest. Either may be missing."""
    later = _dependents(model, indices)
    earlier = [index for index in range(len(model.proto.graph.node)) if index not in later]
    return _parts(model, [earlier, later], foreign=())


def cut_out(model: Model, indices: Collection[int]) -> list[Part]:
    """The nodes before `indices`, the `independent` ones at them, and the rest."""
    later = _dependents(model, indices)
    earlier = [index for index in range(len(model.proto.graph.node)) if index not in later]
    return _parts(model, [earlier, indices, later.difference(indices)], foreign=indices)


def independent(model: Model, indices: Collection[int]) -> list[int]:
    """Those of `indices` whose nodes depend on none of the others."""
    nodes = model.proto.graph.node
    tainted = _defined(nodes[index] for index in _dependents(model, indices))
    return [index for index in sorted(indices) if tainted.isdisjoint(_reads(nodes[index]))]


def body(model: Model, node: NodeProto, attribute: str) -> Part:
    """A subgraph of `node`. Its own inputs come first, then the outer values that it reads."""
    graph = next(x.g for x in node.attribute if x.name == attribute)
    own = {x.name: tensors.to_array(x) for x in graph.initializer}
    for sparse in graph.sparse_initializer:
        own[sparse.values.name] = tensors.densified(sparse, model.limits.folded_bytes)
    local = {*given_names(graph), *_defined(graph.node)}
    captured = [name for name in captured_names(node) if name not in local]
    outer = operands(model, node, captured).model
    return _part(
        model,
        [*outer.proto.graph.node, *graph.node],
        [*graph.input, *(x for x in outer.inputs if x.name not in local)],
        graph.output,
        {**outer.weights, **own},
    )


def operands(model: Model, node: NodeProto, names: Sequence[str]) -> Part:
    """What computes the values that `node` reads by `names`."""
    nodes = [x for x in model.proto.graph.node if x != node]
    return _computing(model, nodes, names, {x.name for x in model.inputs})


def _parts(model: Model, groups: Sequence[Collection[int]], foreign: Collection[int]) -> list[Part]:
    """A part for each group of nodes, giving what later groups and the model's outputs need."""
    nodes = model.proto.graph.node
    repeated = _repeated_values(model, foreign)
    given = [{x.name for x in model.inputs}]
    for group in groups[:-1]:
        given.append(given[-1] | (_defined(nodes[index] for index in group) - repeated))

    parts: list[Part] = []
    wanted = dict.fromkeys(x.name for x in model.proto.graph.output)
    for available in reversed(given):
        outputs = [name for name in wanted if name not in available]
        if outputs:
            parts.insert(0, _computing(model, nodes, outputs, available))
            wanted = dict.fromkeys([*(x for x in wanted if x in available), *parts[0].inputs])
    return parts


def _repeated_values(model: Model, foreign: Collection[int]) -> set[str]:
    """What is never passed between parts: constants, which fold in each, and containers."""
    constants, containers = set(model.weights), set()
    for index, node in enumerate(model.proto.graph.node):
        if index in foreign or node.domain not in ("", "ai.onnx") or any(graphs_of(node)):
            continue
        if node.op_type in CONTAINER_MAKERS:
            containers.update(node.output)
        elif constants.issuperset(_reads(node)) and not node.op_type.startswith(_RANDOM):
            constants.update(node.output)
    return constants | containers


def _computing(
    model: Model, nodes: Sequence[NodeProto], outputs: Sequence[str], available: set[str]
) -> Part:
    """Those of `nodes` that compute `outputs` from what is `available`."""
    needed, kept = dict.fromkeys(outputs), []
    for node in reversed(nodes):
        if any(name in needed and name not in available for name in node.output):
            kept.append(node)
            needed.update(dict.fromkeys(_reads(node)))
    graph = model.proto.graph
    declared = {x.name: x for x in (*graph.value_info, *graph.output, *graph.input)}

    def info(name: str) -> ValueInfoProto:
        """Tensors' types are left out, so that a part is the same whatever the shapes."""
        is_container = name in declared and not declared[name].type.HasField("tensor_type")
        return declared[name] if is_container else ValueInfoProto(name=name)

    inputs = [info(name) for name in needed if name in available]
    weights = {name: model.weights[name] for name in needed if name in model.weights}
    return _part(model, kept[::-1], inputs, map(info, outputs), weights)


def _part(
    model: Model,
    nodes: Sequence[NodeProto],
    inputs: Iterable[ValueInfoProto],
    outputs: Iterable[ValueInfoProto],
    weights: Mapping[str, Array],
) -> Part:
    proto = ModelProto(
        ir_version=min(max(model.proto.ir_version, OVERRIDABLE_SINCE), _NEWEST_IR_VERSION),
        opset_import=model.proto.opset_import,
        functions=model.proto.functions,
        graph=GraphProto(name="part", node=nodes, input=inputs, output=outputs),
    )
    return Part(Model(proto, weights, model.limits))


def _dependents(model: Model, indices: Collection[int]) -> set[int]:
    """`indices`, and those of the nodes that depend on them."""
    found: set[int] = set()
    tainted: set[str] = set()
    for index, node in enumerate(model.proto.graph.node):
        if index in indices or not tainted.isdisjoint(_reads(node)):
            found.add(index)
            tainted.update(node.output)
    return found


def _reads(node: NodeProto) -> list[str]:
    return [name for name in (*node.input, *captured_names(node)) if name]


def _defined(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.output if name}


def _type_of(value: Any, declared: TypeProto) -> TypeProto:
    if declared.HasField("optional_type"):
        if not isinstance(value, np.ndarray):
            return declared
        return helper.make_optional_type_proto(_type_of(value, TypeProto()))
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(tensors.code_of(value), value.shape)
    if isinstance(value, list) and declared.WhichOneof("value") is None:
        code = tensors.code_of(np.asarray(value[0] if value else np.float32(0)))
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    return declared
