"""Gives every form of a model the same random draws.

While draws are pinned, native code takes the n-th element of every random tensor from one fixed
stream. The interpreter computes that stream, and ONNX Runtime reads it from a table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from satura.ir import ops
from satura.ir.draws import pinned_draws
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Node
from satura.ir.interpreter import Apply
from satura.ir.queries import bodies
from satura.onnx_io import Model, source_of
from satura.onnx_io.subgraphs import all_nodes, graphs_of

#: ONNX Runtime refuses a sample that needs more draws in one tensor.
_TABLE_SIZE = 1 << 22
_TABLE = "satura.draws"
#: The first with Range and CumSum.
_LEAST_OPSET = 11
_CAST_LIKE_OPSET = 15


def with_pinned_draws(node: Node, operands: Sequence[Any], apply: Apply) -> Any:
    """A step of the interpreter."""
    result = apply(operands)
    is_random = isinstance(node.op, ops.Random)
    return pinned_draws(result.size).reshape(result.shape) if is_random else result


def has_random_nodes(model: Model) -> bool:
    functions = (node for function in model.proto.functions for node in function.node)
    return any(map(_is_random, all_nodes([*model.proto.graph.node, *functions])))


def unpinned_outputs(graph: Graph) -> Iterator[str]:
    """Those that depend on draws which ONNX Runtime makes in fallback."""
    random: set[Node] = set()
    for node in graph.nodes():
        if _draws_in_fallback(node) or not random.isdisjoint(node.inputs):
            random.add(node)
    return (name for name, node in zip(graph.output_names, graph.outputs) if node in random)


def _draws_in_fallback(node: Node) -> bool:
    if isinstance(node.op, ops.Onnx) and not source_of(node.op).is_weight:
        return any(map(_is_random, all_nodes([source_of(node.op).proto])))
    return any(_draws_in_fallback(x) for body in bodies(node.op) for x in body.nodes())


def _is_random(node: NodeProto) -> bool:
    if node.domain not in ("", "ai.onnx"):
        return False
    if node.op_type == "Dropout":
        return any(node.input[2:])  # the third says if it is training
    return node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def with_draws_from_table(model: Model) -> Model:
    """The model with standard operators that read the pinned draws in place of its random ones."""
    in_functions = (node for function in model.proto.functions for node in function.node)
    if model.opsets.get("", 0) < _LEAST_OPSET or any(map(_is_random, all_nodes(in_functions))):
        raise UnsupportedError("its random draws cannot be fixed in this model")
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    _replace_random_nodes(proto.graph, model.opsets[""], itertools.count())
    return replace(model, proto=proto, weights={**model.weights, _TABLE: pinned_draws(_TABLE_SIZE)})


def _replace_random_nodes(graph: GraphProto, opset: int, numbers: Iterator[int]) -> None:
    nodes: list[NodeProto] = []
    for node in graph.node:
        for body in graphs_of(node):
            _replace_random_nodes(body, opset, numbers)
        nodes += _Expansion(node, opset, numbers).nodes if _is_random(node) else [node]
    graph.CopyFrom(_with_nodes(graph, nodes))


def _with_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> GraphProto:
    copy = GraphProto()
    copy.CopyFrom(graph)
    del copy.node[:]
    copy.node.extend(nodes)
    return copy


class _Expansion:
    """One random node as the same function of uniform draws that the importer makes of it."""

    def __init__(self, node: NodeProto, opset: int, numbers: Iterator[int]) -> None:
        self.nodes: list[NodeProto] = []
        self._opset, self._numbers, self._inputs = opset, numbers, list(node.input)
        self._attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        expand = {"Dropout": self._dropout, "Multinomial": self._multinomial}.get(node.op_type)
        results = expand() if expand else [self._drawn(node.op_type)]
        for result, output in zip(results, node.output):
            if output:
                self.nodes.append(helper.make_node("Identity", [result], [output]))

    def _drawn(self, op_type: str) -> str:
        op, attribute = self._op, self._attributes.get
        like = self._inputs[0] if self._inputs else None
        u = self._uniform(op("Shape", like) if like else np.array(attribute("shape"), np.int64))
        if op_type == "Bernoulli":
            value = op("Less", u, self._float(like))
        elif op_type.startswith("RandomUniform"):
            low, high = attribute("low", 0.0), attribute("high", 1.0)
            value = op("Add", op("Mul", u, high - low), low)
        else:
            radius = op("Sqrt", op("Abs", op("Mul", op("Log", op("Sub", 1.0, u)), 2.0)))
            normal = op("Mul", radius, op("Cos", op("Mul", u, 2 * math.pi)))
            value = op("Add", op("Mul", normal, attribute("scale", 1.0)), attribute("mean", 0.0))
        if like and "dtype" not in self._attributes:
            return self._cast_like(value, like)
        return op("Cast", value, to=attribute("dtype", TensorProto.FLOAT))

    def _dropout(self) -> list[str]:
        op, (x, ratio, training) = self._op, self._inputs
        dropped = op("Where", training, self._float(ratio) if ratio else 0.5, 0.0)
        mask = op("LessOrEqual", dropped, self._uniform(op("Shape", x)))
        scaled = op("Div", x, self._cast_like(op("Sub", 1.0, dropped), x))
        return [op("Mul", scaled, self._cast_like(mask, x)), mask]

    def _multinomial(self) -> list[str]:
        """Classes are the leading axis, so that the draws broadcast against them."""
        op, logits = self._op, self._float(self._inputs[0])
        zero, one = np.array([0]), np.array([1])
        sums = op("CumSum", op("Transpose", op("Softmax", logits, axis=1)), np.array(0))
        bounds = op("Div", sums, op("Gather", sums, -one))
        count = np.array([self._attributes.get("sample_size", 1)])
        shape = op("Concat", op("Gather", op("Shape", logits), zero), count, axis=0)
        missed = op("Less", self._uniform(shape), op("Reshape", bounds, np.array([0, 0, 1])))
        counts = op("CumSum", self._float(op("Not", missed)), np.array(0))
        dtype = self._attributes.get("dtype", TensorProto.INT32)
        return [op("Cast", op("Gather", counts, np.array(-1)), to=dtype)]

    def _uniform(self, shape: Any) -> str:
        ones = self._op("Expand", np.array(1), shape)
        places = self._op("Range", np.array(0), self._op("Size", ones), np.array(1))
        return self._op("Gather", _TABLE, self._op("Reshape", places, shape))

    def _float(self, x: Any) -> str:
        return self._op("Cast", x, to=TensorProto.FLOAT)

    def _cast_like(self, x: str, like: str) -> str:
        if self._opset >= _CAST_LIKE_OPSET:
            return self._op("CastLike", x, like)
        return self._float(x)  # any other type is refused, which leaves it to the interpreter

    def _op(self, op_type: str, *operands: Any, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = f"{_TABLE}.{next(self._numbers)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return self._op("Constant", value=numpy_helper.from_array(array))
