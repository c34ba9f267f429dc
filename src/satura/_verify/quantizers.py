"""Finds the nodes that round activations to steps, which make a model noisy."""

from __future__ import annotations

from onnx import NodeProto

from satura.ir import ops
from satura.ir.graph import Node
from satura.onnx_io import source_of
from satura.onnx_io.subgraphs import all_nodes

#: The `accuracy_level` at which MatMulNBits quantizes its activations.
_INT8_LEVEL = 4


def quantizes(node: Node) -> bool:
    """Whether the node ends a rounding of floats to bytes, or has one inside."""
    match node.op:
        case ops.Onnx():
            return any(map(_quantizes_as_written, all_nodes([source_of(node.op).proto])))
        case ops.Saturate() | ops.BlockMatMul(rounds=True):
            return True
        case ops.Cast(dtype) if dtype.is_integer and dtype.bytes <= 2:
            recent = [node]
            for _ in range(6):  # clipping and adding the zero point come between
                recent = [x for reader in recent for x in reader.inputs]
                if any(x.op == ops.Unary(ops.UnaryFn.ROUND) for x in recent):
                    return True
    return False


def _quantizes_as_written(node: NodeProto) -> bool:
    match node.op_type:
        case "QGemm":
            return any(node.input[8:])  # with no zero point, its result is a float
        case "GroupQueryAttention":
            return any(node.input[12:14])  # the scales of its cache
        case "MatMulNBits":
            return any(x.name == "accuracy_level" and x.i == _INT8_LEVEL for x in node.attribute)
    return node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear"))
