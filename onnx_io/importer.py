"""Turns a model into graph IR."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto

from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.errors import OptionError
from satura.ir.graph import Graph, Node, postorder
from satura.ir.profile import STANDARD, Profile
from satura.ir.sizes import all_conditions, input_symbols
from satura.ir.types import TensorType, Type, symbols_of
from satura.onnx_io.equalities import solved
from satura.onnx_io.frames import Frame
from satura.onnx_io.inputs import Shapes, input_types, with_dimensions
from satura.onnx_io.model import Model
from satura.onnx_io.scope import Scope, Spellings
from satura.onnx_io.source import source_of
from satura.onnx_io.state import ImportState, known_symbols
from satura.onnx_io.subgraphs import captured_names


def import_graph(
    model: Model,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    known: Mapping[Node, Array] | None = None,
    for_export: bool = False,
    profile: Profile = STANDARD,
) -> Graph:
    """The model as primitives, with each ONNX node as written among the spellings.

    The graph has one input for each of `model.inputs`. `shapes` fixes their dimensions, and
    `values` puts constants in their place (the inputs stay, unread). `known` answers the `needs`
    of nodes that an earlier import left opaque. With `for_export`, nodes that a portable model
    must keep as they are, such as quantization, get no expansion if `profile` allows them.

    Two axes of the inputs share a symbol only if the model cannot run unless they are equal. An
    axis may so become a number or an expression, whose symbols are each a whole axis elsewhere.
    """
    values = {name: np.asarray(value) for name, value in (values or {}).items()}
    shapes = {**(shapes or {}), **{name: x.shape for name, x in values.items()}}
    types = input_types(model, shapes)
    known = known or {}
    names = frozenset().union(*map(symbols_of, types.values()))
    types = with_dimensions(types, known_symbols(known, names))
    has_departed = False
    while True:
        state = ImportState(model, known, for_export, profile.allows, has_departed=has_departed)
        with state.active():
            graph = _converted(state, types, values)
        free = list(input_symbols(graph))
        conditions = all_conditions(graph) if free else {}
        learned = solved(conditions, free, numbers=True)
        # A number in a portable model's interface would look like one that the user has fixed.
        if any(isinstance(x, int) for x in learned.values()) and state.departs():
            learned = solved(conditions, free, numbers=False)
        if not learned:
            return replace(graph, is_for_export=state.has_departed)
        has_departed = state.has_departed
        types = with_dimensions(types, learned)


def _converted(state: ImportState, types: Mapping[str, Type], values: Mapping[str, Array]) -> Graph:
    inputs = {name: ops.Input(name, type)() for name, type in types.items()}
    spellings = Spellings()
    scope = Scope.main(state, spellings)
    scope.values.update(inputs)
    for name, value in values.items():
        type = types[name]
        if not isinstance(type, TensorType) or value.dtype != type.dtype.numpy:
            raise OptionError(f"input {name!r} is {type}, and its value is {value.dtype}")
        # The caller may reuse its array, unless that is a weight.
        scope.values[name] = ops.constant(value.copy() if value.flags.writeable else value)

    proto = state.model.proto.graph
    used = _used_nodes(proto)

    def convert(indices: Iterable[int]) -> None:
        for index in sorted(indices):
            state.begin(index)
            scope.convert(proto.node[index])

    convert(used)
    with state.nested():  # the others must be valid too, but what they assume does not count
        convert(set(range(len(proto.node))) - used)

    names = tuple(output.name for output in proto.output)
    outputs = tuple(scope.values[name] for name in names)
    sizes, conditions = _sizes(state.frame, outputs), state.frame.conditions
    graph = Graph(tuple(inputs.values()), outputs, names, spellings, {}, sizes, conditions)
    live = graph.nodes_with_spellings()
    return replace(
        graph,
        spellings={node: spellings[node] for node in live if node in spellings},
        origins={node: state.origins[node] for node in live if node in state.origins},
        implied_casts=frozenset(state.implied_casts.intersection(live)),
    )


def _used_nodes(graph: GraphProto) -> set[int]:
    """The positions of those that an output depends on."""
    read, used = {output.name for output in graph.output}, set()
    for index, node in reversed(list(enumerate(graph.node))):
        if not read.isdisjoint(filter(None, node.output)):
            used.add(index)
            read.update(node.input, captured_names(node))
    return used


def _sizes(frame: Frame, outputs: tuple[Node, ...]) -> tuple[Node, ...]:
    """Those of the outputs, and of the values that opaque nodes wait for."""
    roots = dict.fromkeys(outputs)
    while True:
        sizes, count = frame.needed(list(roots)), len(roots)
        for node in postorder([*sizes, *roots]):
            if isinstance(node.op, ops.Onnx):
                roots |= dict.fromkeys(source_of(node.op).needs)
        if len(roots) == count:
            return sizes
