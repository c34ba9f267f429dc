"""Writes a part of a graph that is all opaque nodes as ONNX, for ONNX Runtime to run."""

from __future__ import annotations

from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.graph import Graph, Node, postorder
from satura.ir.interpreter import evaluate
from satura.ir.partition import can_cross
from satura.ir.types import TupleType
from satura.onnx_io import functions, tensors
from satura.onnx_io.model import OVERRIDABLE_SINCE, Model
from satura.onnx_io.portable.exporter import import_missing_opsets, port_of
from satura.onnx_io.portable.names import Names, rebind_subgraphs
from satura.onnx_io.saving import to_proto
from satura.onnx_io.source import source_of
from satura.onnx_io.unsigned import with_unsigned_products

#: Every ONNX Runtime that satura supports reads this version, and parts need nothing newer.
_NEWEST_IR_VERSION = 10
#: Shapes and settings, which a kernel may need as constants, are no larger.
_LONE_WEIGHT_BYTES = 1024


def foreign_model(graph: Graph, model: Model) -> bytes:
    """`graph` is a part of what was imported from `model`. Its values keep their names."""
    labels = {(x, 0): x.op.label for x in graph.inputs if isinstance(x.op, ops.Input)}
    values = labels | dict(zip(map(port_of, graph.outputs), graph.output_names))
    names = Names(list(values.values()))
    proto, weights = GraphProto(name="part"), dict[str, Array]()

    def name(port: tuple[Node, int]) -> str:
        if port not in values:
            values[port] = names.claim("value")
        return values[port]

    for node in postorder(graph.outputs, lambda x: () if x.is_constant else x.inputs):
        if node.is_constant:
            weights[name((node, 0))] = evaluate(node)
        elif isinstance(node.op, ops.Onnx) and (source := source_of(node.op)).is_weight:
            weights[name((node, 0))] = model.weights[source.name]
        elif isinstance(node.op, ops.Onnx):
            written, operands = source.proto, (name(port_of(x)) for x in node.inputs)
            written.name = written.name and names.claim(written.name)
            written.input[:] = [given and next(operands) for given in written.input]
            written.output[:] = [x and name((node, i)) for i, x in enumerate(written.output)]
            rebind_subgraphs(written, dict(zip(source.captured, operands, strict=True)), names)
            proto.node.append(written)
    for node in graph.inputs:
        declared = tensors.type_to_proto(node.type, lambda _: None)
        proto.input.append(helper.make_value_info(labels[node, 0], declared))
    proto.output.extend(ValueInfoProto(name=x) for x in graph.output_names)
    part = with_unsigned_products(Model(_around(proto, model.proto), weights))
    return to_proto(part).SerializeToString()


def lone_model(node: Node, model: Model) -> bytes | None:
    """An opaque node by itself, with inputs for large weights. None if a type is not known."""
    if not all(map(can_cross, node.inputs)):
        return None
    operands = [
        x
        if x.is_constant and x.tensor.bytes <= _LONE_WEIGHT_BYTES
        else ops.Input(f"x{i}", x.type)()
        for i, x in enumerate(node.inputs)
    ]
    inputs = tuple(x for x in operands if isinstance(x.op, ops.Input))
    outputs = [alone := node.op(*operands)]
    if isinstance(node.type, TupleType):
        assert isinstance(node.op, ops.Onnx)
        named = source_of(node.op).proto.output
        outputs = [ops.Result(i)(alone) for i, name in enumerate(named) if name]
    names = tuple(f"y{i}" for i in range(len(outputs)))
    return foreign_model(Graph(inputs, tuple(outputs), names), model)


def _around(graph: GraphProto, original: ModelProto) -> ModelProto:
    proto = ModelProto(
        ir_version=min(max(original.ir_version, OVERRIDABLE_SINCE), _NEWEST_IR_VERSION),
        opset_import=original.opset_import,
        functions=functions.called_by(graph.node, functions.local_functions(original)),
        graph=graph,
    )
    import_missing_opsets(proto, original, {})
    return proto
