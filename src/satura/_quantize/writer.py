"""Copies a model, with other nodes in the place of some."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from satura.ir.dtypes import Array
from satura.ir.errors import LimitError
from satura.onnx_io import Model
from satura.onnx_io.portable.names import Names
from satura.onnx_io.saving import PROTOBUF_LIMIT
from satura.onnx_io.subgraphs import all_nodes, captured_names, given_names, graphs_of

T = TypeVar("T")

#: What bodies hold cannot be external data.
_MOST_INNER_BYTES = PROTOBUF_LIMIT * 3 // 4


class Writer:
    """Appends nodes to one graph at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        nodes = list(all_nodes(model.proto.graph.node))
        graphs = [model.proto.graph, *(x for node in nodes for x in graphs_of(node))]
        given = (name for graph in graphs for name in given_names(graph))
        self._names = Names(
            [*model.weights, *given, *(x for node in nodes for x in (node.name, *node.output))]
        )
        self._weights = dict(model.weights)
        self._stored: dict[Hashable, str] = {}
        self._inner_bytes = 0
        self._nodes: list[NodeProto] = []
        self._computed: dict[Hashable, Any] = {}

    def rewritten(self, write: Callable[[NodeProto], None]) -> Model:
        """`write` gets each node at every depth, and must give its outputs their values."""
        proto = ModelProto()
        proto.CopyFrom(self._model.proto)
        self._rewrite(proto.graph, write)
        read = _prune(proto.graph).union(x.name for x in proto.graph.input)
        weights = {name: x for name, x in self._weights.items() if name in read}
        return replace(self._model, proto=proto, weights=weights)

    def _rewrite(self, graph: GraphProto, write: Callable[[NodeProto], None]) -> None:
        with self.scope() as nodes:
            for node in graph.node:
                for body in graphs_of(node):
                    self._rewrite(body, write)
                write(node)
        graph.ClearField("node")
        graph.node.extend(nodes)

    @contextmanager
    def scope(self) -> Iterator[list[NodeProto]]:
        """Collects the nodes of an inner graph."""
        outer = self._nodes, self._computed
        self._nodes, self._computed = [], {}
        yield self._nodes
        self._nodes, self._computed = outer

    def name(self, wanted: str) -> str:
        return self._names.claim(wanted)

    def constant(self, wanted: str, value: Array | np.generic) -> str:
        """Equal values that want one name share it."""
        array = np.asarray(value)
        key = wanted, array.dtype, array.tobytes() if array.size == 1 else id(array)
        if key not in self._stored:
            self._stored[key] = name = self.name(wanted)
            self._weights[name] = array
        return self._stored[key]

    def parameter(self, wanted: str, value: Array, is_nested: bool) -> str:
        """An operand of a weight's DequantizeLinear, which a body must hold itself.

        ONNX Runtime fuses that node with its product, and fails if the operand is an outer one.
        """
        if not is_nested:
            return self.constant(wanted, value)
        tensor = numpy_helper.from_array(value)
        self._inner_bytes += tensor.ByteSize()
        if self._inner_bytes > _MOST_INNER_BYTES:
            raise LimitError(
                "the quantized weights in the bodies of If, Loop and Scan would not fit an ONNX "
                "file; export the model without that control flow, or quantize to int8"
            )
        return self.add("Constant", [], wanted, value=tensor)

    def add(self, op_type: str, inputs: list[str], wanted: str, **attributes: Any) -> str:
        """A new node, and its output, with a name like `wanted`."""
        name = self.name(wanted)
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def copy(self, node: NodeProto) -> NodeProto:
        """The copy may still be changed."""
        self._nodes.append(copy := NodeProto())
        copy.CopyFrom(node)
        return copy

    def finish(self, output: str) -> None:
        """Gives the last node's result the name by which the model reads it."""
        self._nodes[-1].output[0] = output

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Layers of one graph share what they compute alike."""
        if key not in self._computed:
            self._computed[key] = compute()
        return self._computed[key]


def _prune(graph: GraphProto) -> set[str]:
    """Removes what no output depends on, and gives the names that are still read."""
    read = {x.name for x in graph.output}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if read.isdisjoint(filter(None, node.output)):
            del graph.node[position]
            continue
        for body in graphs_of(node):
            _prune(body)
        read.update(node.input, captured_names(node))
    for entries in graph.initializer, graph.value_info:
        for position in reversed(range(len(entries))):
            if entries[position].name not in read:
                del entries[position]
    return read
