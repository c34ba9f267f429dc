"""Takes a model through import and export, and compares each form with ONNX Runtime."""

import functools
import math

import numpy as np
import onnx
from onnx import numpy_helper

from satura import onnx_io, rewrites
from satura.ir import ops
from satura.ir.cost import Value
from satura.ir.interpreter import interpret
from satura.ir.profile import STANDARD
from satura.ir.verifier import verify
from satura.rewrites.engine.phases import saturate_portable
from support.expansions import assert_outputs, one_node, parsed, runtime_outputs


def model_of(text, opset=21, **weights):
    """A model in ONNX's text format, with arrays as its initializers."""
    model = parsed(text, opset)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]


@functools.cache
def _rules(math):
    return rewrites.load_rules(math=math)


def portable(model, shapes=None, rules=True, math="relaxed"):
    """The model after import, extraction and export, checked by ONNX."""
    loaded = onnx_io.load_model(model)
    graph = onnx_io.import_graph(loaded, shapes, for_export=True)
    verify(graph)
    budget = rewrites.Budget() if rules else rewrites.Budget(iterations=0)
    saturated = saturate_portable(graph, _rules(math), STANDARD, budget)
    extracted = rewrites.extract(saturated, onnx_io.PortableCost(loaded)).graph
    return checked(onnx_io.export_model(extracted, loaded))


def checked(model):
    if all(x.type.tensor_type.HasField("shape") for x in (*model.graph.input, *model.graph.output)):
        onnx.checker.check_model(model, full_check=True)
    return model


def same_answers(result, model, *feeds, tolerance=1e-5):
    for feed in feeds:
        assert_outputs(runtime_outputs(result, feed), runtime_outputs(model, feed), tolerance)


def price(cost, node):
    operands = tuple(Value(x.type, x.is_constant) for x in node.inputs)
    return cost.operator(node.op, operands, Value(node.type, node.is_constant))


def round_trip(op_type, *operands, tolerance=1e-5, **options):
    """One node's primitives must give ONNX Runtime's answer, interpreted and exported.

    That is checked with the shapes fixed, and with each axis of the first input open in turn.
    """
    model, feeds = one_node(op_type, *operands, **options)
    if "opset" in options:
        model.opset_import[0].version = options["opset"]
    expected = runtime_outputs(model, feeds)
    first = model.graph.input[0].type.tensor_type.shape.dim if feeds else ()
    for axis in None, *range(len(first)):
        variant = onnx.ModelProto.FromString(model.SerializeToString())
        if axis is not None:
            variant.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "n"
        loaded = onnx_io.load_model(variant)
        graph = onnx_io.import_graph(loaded)
        verify(graph)
        if any(isinstance(node.op, ops.Onnx) for node in graph.nodes()):
            assert axis is not None, "with fixed shapes, every node must have an expansion"
        else:
            assert_outputs(interpret(graph, list(feeds.values())), expected, tolerance)
        cost = onnx_io.PortableCost(loaded)
        if all(price(cost, node) < math.inf for node in graph.nodes()):
            exported = checked(onnx_io.export_model(graph, loaded))
            assert_outputs(runtime_outputs(exported, feeds), expected, tolerance)
