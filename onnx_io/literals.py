"""Nodes for the values that a model writes out: weights, tensors and sequences."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import NodeProto, TensorProto, helper

from satura.ir import ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.types import Type
from satura.onnx_io import tensors
from satura.onnx_io.model import Model
from satura.onnx_io.source import Source, source_of
from satura.onnx_io.state import ImportState
from satura.onnx_io.subgraphs import label

_IS_SEQUENCE = "its result is a sequence"


def weight(name: str, array: Array) -> Node:
    """A weight of the main graph."""
    code = tensors.code_of(array)
    if code in tensors.DTYPES:
        return ops.constant(array)
    type = tensors.OnnxType.of(helper.make_tensor_type_proto(code, array.shape))
    return ops.Onnx("Constant", Source(-1, 0, name, b"", reason=_unsupported(code)), type)()


def tensor(proto: TensorProto, state: ImportState) -> Node:
    """An initializer of a subgraph, or the value of a Constant node."""
    if proto.data_type in tensors.DTYPES:
        return ops.constant(tensors.to_array(proto))
    type = tensors.OnnxType.of(helper.make_tensor_type_proto(proto.data_type, proto.dims))
    node = helper.make_node("Constant", [], [proto.name or "constant"], value=proto)
    return _written(node, (), type, _unsupported(proto.data_type), state)


def foreign_value(node: Node, model: Model) -> Array | None:
    """The value of a constant whose element type the IR does not have, such as int4."""
    if not isinstance(node.op, ops.Onnx) or node.op.op_type != "Constant":
        return None
    source = source_of(node.op)
    if source.is_weight:
        return model.weights[source.name]
    values = [x.t for x in source.proto.attribute if x.name == "value"]
    return tensors.to_array(values[0]) if values else None


def sequence(items: Sequence[Node], dtype: DType, state: ImportState) -> Node:
    """A sequence of known tensors. It stays in the graph only if it is needed whole."""
    element = helper.make_tensor_type_proto(tensors.CODES[dtype], None)
    type = tensors.OnnxType.of(helper.make_sequence_type_proto(element))
    if items:
        node = helper.make_node("SequenceConstruct", ["item"] * len(items), ["sequence"])
    else:
        node = helper.make_node("SequenceEmpty", [], ["sequence"], dtype=tensors.CODES[dtype])
    return _written(node, items, type, _IS_SEQUENCE, state)


def sequence_items(node: Node) -> tuple[Node, ...] | None:
    is_literal = isinstance(node.op, ops.Onnx) and node.op.op_type in (
        "SequenceConstruct",
        "SequenceEmpty",
    )
    return node.inputs if is_literal else None


def split_sequence(whole: Node, axis: int, lengths: Node | None, state: ImportState) -> Node:
    """A sequence of any length: the parts of `whole`, or with no `lengths` its rows."""
    element = helper.make_tensor_type_proto(tensors.CODES[whole.dtype], None)
    type = tensors.OnnxType.of(helper.make_sequence_type_proto(element))
    operands = [whole, lengths] if lengths else [whole]
    names = ["whole", "lengths"][: len(operands)]
    node = helper.make_node(
        "SplitToSequence", names, ["sequence"], axis=axis, keepdims=int(lengths is not None)
    )
    return _written(node, operands, type, _IS_SEQUENCE, state)


def split_operands(node: Node) -> tuple[Node, int, Node | None] | None:
    """What `split_sequence` made `node` from."""
    if not isinstance(node.op, ops.Onnx) or node.op.op_type != "SplitToSequence":
        return None
    source = source_of(node.op)
    if source.reason != _IS_SEQUENCE:
        return None
    (axis,) = (x.i for x in source.proto.attribute if x.name == "axis")
    return node.inputs[0], axis, node.inputs[1] if len(node.inputs) > 1 else None


def _written(
    node: NodeProto, operands: Sequence[Node], type: Type, reason: str, state: ImportState
) -> Node:
    name = label(state.model.proto.graph.node[state.index])
    source = Source(state.index, 0, name, node.SerializeToString(), reason=reason)
    return ops.Onnx(node.op_type, source, type)(*operands)


def _unsupported(code: int) -> str:
    return f"element type {tensors.type_name(code)} is not supported"
