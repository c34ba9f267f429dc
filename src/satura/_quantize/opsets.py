"""Raises a model's opset with ONNX's version converter."""

from __future__ import annotations

from dataclasses import replace

from onnx import ModelProto, helper, inliner, numpy_helper, version_converter

from satura.ir.errors import OptionError
from satura.ir.folding import SMALL_ELEMENTS
from satura.onnx_io import Model, schemas, tensors
from satura.onnx_io.messages import copy_without
from satura.onnx_io.subgraphs import all_nodes

#: ONNX Runtime has operators in the standard domain that the converter would refuse.
_HIDDEN = "satura.hidden"


def with_opset(model: Model, least: int) -> Model:
    """Its IR version then also lets a weight be no input."""
    present = model.opsets.get("", 0)
    proto: ModelProto = copy_without(model.proto)
    proto.graph.ClearField("input")
    proto.graph.input.extend(model.inputs)
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", least)])
    proto.ir_version = max(proto.ir_version, needed)
    model = replace(model, proto=proto)
    if present >= least:
        return model
    try:
        return _converted(model, present, least)
    except (RuntimeError, ValueError, version_converter.ConvertError) as error:
        cause = " ".join(str(error).rpartition("failed: ")[2].split())
        raise OptionError(
            f"this quantization needs opset {least}, and ONNX cannot convert the model from "
            f"{present} ({cause}); export it with opset {least} or later"
        ) from None


def _converted(model: Model, present: int, wanted: int) -> Model:
    """Large weights are inputs meanwhile, so that no copy of them is made."""
    proto = inliner.inline_local_functions(model.proto)
    graph, inputs = proto.graph, {x.name for x in model.inputs}
    for name, array in model.weights.items():
        if name not in inputs and array.size <= SMALL_ELEMENTS:
            graph.initializer.append(numpy_helper.from_array(array, name))
        elif name not in inputs:
            code = tensors.code_of(array)
            graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
    proto.opset_import.add(domain=_HIDDEN, version=1)
    for node in all_nodes(graph.node):
        if not schemas.domain_of(node.domain) and not schemas.find("", node.op_type, present):
            node.domain = _HIDDEN
    converted = version_converter.convert_version(proto, wanted).graph
    for node in all_nodes(converted.node):
        if node.domain == _HIDDEN:
            node.domain = ""

    result: ModelProto = copy_without(model.proto, "functions")
    result.graph.ClearField("node")
    result.graph.node.extend(converted.node)
    for entry in result.opset_import:
        if not schemas.domain_of(entry.domain):
            entry.version = wanted
    added = {x.name: tensors.to_array(x) for x in converted.initializer}
    return replace(model, proto=result, weights={**added, **model.weights})
