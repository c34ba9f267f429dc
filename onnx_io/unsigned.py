"""Rewrites a model's products of bytes so that ONNX Runtime computes them exactly on every CPU.

On x86 without VNNI, it adds pairs of uint8 by int8 products in 16 bits, which saturate. Products of
two uint8 never do, and moving values and their zero point by the same amount changes no result.
Its own `session.x64quantprecision` needs graph optimization, and reaches only constant weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from satura.ir.dtypes import Array
from satura.onnx_io import schemas, tensors
from satura.onnx_io.model import Model
from satura.onnx_io.operators.microsoft import DOMAIN
from satura.onnx_io.subgraphs import all_nodes, captured_names, given_names, graphs_of

#: The positions of some bytes and of their zero point among a node's inputs.
Operand = tuple[int, int]


@dataclass(frozen=True)
class _Product:
    #: What is to become uint8.
    operands: tuple[Operand, ...]
    #: If this is int8, the product has no kernel for uint8 weights, and is exact as it is.
    activations: Operand | tuple[()] = ()


_REQUANTIZED = _Product(((3, 5),), activations=(0, 2))
_PRODUCTS = {
    ("", "MatMulInteger"): _Product(((1, 3),)),
    ("", "ConvInteger"): _Product(((0, 2), (1, 3))),
    ("", "QLinearMatMul"): _REQUANTIZED,
    ("", "QLinearConv"): _REQUANTIZED,
    (DOMAIN, "QLinearConv"): _REQUANTIZED,
    (DOMAIN, "QGemm"): _REQUANTIZED,
    (DOMAIN, "MatMulIntegerToFloat"): _Product(((1, 5),), activations=(0, 4)),
    (DOMAIN, "DynamicQuantizeMatMul"): _Product(((1, 3),)),
    (DOMAIN, "DynamicQuantizeLSTM"): _Product(((1, 9), (2, 11))),
    (DOMAIN, "QAttention"): _Product(((1, 7),)),
}
#: For a model that has no standard operator yet.
_OPSET = 13


def with_unsigned_products(model: Model) -> Model:
    """The model itself, if nothing in it could saturate."""
    bodies = (model.proto.graph, *model.proto.functions)
    if not any(_product_of(node) for body in bodies for node in all_nodes(body.node)):
        return model
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    fed, rewriter = {x.name for x in model.inputs}, _Rewriter()
    constants = {name: x for name, x in model.weights.items() if name not in fed}
    types = {name: tensors.code_of(x) for name, x in model.weights.items()}
    rewriter.rewrite(proto.graph, types | _types_in(proto.graph), constants)
    for function in proto.functions:
        rewriter.rewrite(function, _types_in(function), {})
    if proto == model.proto:
        return model

    owners: list[ModelProto | FunctionProto] = [proto, *proto.functions]
    for imports in (owner.opset_import for owner in owners):
        if "" not in schemas.opsets_of(imports):
            imports.add(domain="", version=model.opsets.get("", _OPSET))
    used = {x.name for x in (*proto.graph.input, *proto.graph.output)}
    used.update(name for node in proto.graph.node for name in (*node.input, *captured_names(node)))
    weights = {name: x for name, x in model.weights.items() if name in used}
    return replace(model, proto=proto, weights=weights | rewriter.weights)


def _product_of(node: NodeProto) -> _Product | None:
    return _PRODUCTS.get((schemas.domain_of(node.domain), node.op_type))


def _names(node: NodeProto, operand: tuple[int, ...]) -> list[str]:
    return [node.input[index] if index < len(node.input) else "" for index in operand]


def _types_in(body: GraphProto | FunctionProto) -> dict[str, int]:
    """The element types that need no inference, which include those of most zero points."""
    types: dict[str, int] = {}
    if isinstance(body, GraphProto):
        types |= {x.name: x.type.tensor_type.elem_type for x in body.input}
        types |= {x.name: x.data_type for x in body.initializer}
    for node in body.node:
        if node.op_type == "Constant":
            types |= {name: x.t.data_type for name, x in zip(node.output, node.attribute)}
        elif node.op_type == "DynamicQuantizeLinear":
            types |= dict.fromkeys(filter(None, node.output[::2]), TensorProto.UINT8)
    return types


class _Rewriter:
    def __init__(self) -> None:
        #: To be added to the main graph.
        self.weights: dict[str, Array] = {}
        self._numbers = itertools.count()

    def rewrite(
        self,
        body: GraphProto | FunctionProto,
        types: dict[str, int],
        constants: Mapping[str, Array],
    ) -> None:
        """`constants` are the main graph's weights that `body` can see."""
        additions = []
        for position, node in enumerate(body.node):
            for graph in graphs_of(node):
                hidden = set(given_names(graph))
                visible = {name: x for name, x in constants.items() if name not in hidden}
                self.rewrite(graph, types | _types_in(graph), visible)
            product = _product_of(node)
            if not product or TensorProto.INT8 in map(types.get, _names(node, product.activations)):
                continue
            for operand in product.operands:
                names = _names(node, operand)
                if not names[0] or TensorProto.UINT8 in map(types.get, names):
                    continue
                if all(x in constants and constants[x].dtype == np.int8 for x in names if x):
                    moved = [self._moved_weight(name, constants) for name in names]
                else:
                    nodes, moved = self._moved_at_run_time(*names)
                    additions += [(position, x) for x in nodes]
                node.input.extend([""] * (operand[1] + 1 - len(node.input)))
                node.input[operand[0]], node.input[operand[1]] = moved
        for position, node in reversed(additions):
            body.node.insert(position, node)

    def _moved_weight(self, name: str, constants: Mapping[str, Array]) -> str:
        """No name stands for a zero point of 0."""
        if (moved := f"satura.unsigned/{name}") not in self.weights:
            values = constants[name] if name else np.zeros((), np.int8)
            self.weights[moved] = np.asarray(values.view(np.uint8) ^ np.uint8(128))
        return moved

    def _moved_at_run_time(self, values: str, zero_point: str) -> tuple[list[NodeProto], list[str]]:
        """Whichever type they have, bytes fit uint8 once the least of them is 0."""
        nodes = []

        def op(op_type: str, *inputs: str, **attributes: Any) -> str:
            name = f"satura.unsigned.{next(self._numbers)}"
            nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
            return name

        zero = helper.make_tensor("", TensorProto.FLOAT, (), [0])
        floats = [
            op("Cast", name, to=TensorProto.FLOAT) if name else op("Constant", value=zero)
            for name in (values, zero_point)
        ]
        least = op("Min", *(op("ReduceMin", x, keepdims=0) for x in floats))
        return nodes, [op("Cast", op("Sub", x, least), to=TensorProto.UINT8) for x in floats]
