"""Turns a model into graph IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.errors import OptionError
from satura.ir.graph import Graph, Node
from satura.ir.sizes import needed_sizes
from satura.ir.types import TensorType
from satura.onnx_io.inputs import Shapes, input_types
from satura.onnx_io.model import Model
from satura.onnx_io.scope import Scope, Spellings
from satura.onnx_io.state import ImportState


def import_graph(
    model: Model,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    known: Mapping[Node, Array] | None = None,
    for_export: bool = False,
) -> Graph:
    """The model as primitives, with each ONNX node as written among the spellings.

    The graph has one input for each of `model.inputs`. `shapes` fixes their dimensions, and
    `values` puts constants in their place (the inputs stay, unread). `known` answers the `needs`
    of nodes that an earlier import left opaque. With `for_export`, nodes that a portable model
    must keep as they are, such as quantization, get no expansion.
    """
    values = {name: np.asarray(value) for name, value in (values or {}).items()}
    types = input_types(model, {**(shapes or {}), **{name: x.shape for name, x in values.items()}})
    inputs = {name: ops.Input(name, type)() for name, type in types.items()}

    state, spellings = ImportState(model, known or {}, for_export), Spellings()
    scope = Scope.main(state, spellings)
    scope.values.update(inputs)
    for name, value in values.items():
        type = types[name]
        if not isinstance(type, TensorType) or value.dtype != type.dtype.numpy:
            raise OptionError(f"input {name!r} is {type}, and its value is {value.dtype}")
        # The caller may reuse its array, unless that is a weight.
        scope.values[name] = ops.constant(value.copy() if value.flags.writeable else value)

    for index, node in enumerate(model.proto.graph.node):
        state.begin(index)
        scope.convert(node)

    names = tuple(output.name for output in model.proto.graph.output)
    outputs = tuple(scope.values[name] for name in names)
    graph = Graph(
        tuple(inputs.values()), outputs, names, spellings, sizes=needed_sizes(outputs, state.sizes)
    )
    live = graph.nodes_with_spellings()
    return replace(
        graph,
        spellings={node: spellings[node] for node in live if node in spellings},
        origins={node: state.origins[node] for node in live if node in state.origins},
    )
