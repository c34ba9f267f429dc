"""Asks ONNX Runtime for the types of the operators that only it knows."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping

from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from satura.onnx_io import tensors

_FATAL_ONLY = 4
_IR_VERSION = 10
_CODES = {f"tensor({tensors.type_name(code)})": code for code in TensorProto.DataType.values()}


def inferred_by_runtime(
    node: NodeProto,
    types: Mapping[str, TypeProto],
    data: Mapping[str, TensorProto],
    opsets: Mapping[str, int],
) -> dict[str, TypeProto]:
    """The outputs whose rank it knows.

    Only the first keeps its extents. For others, such as an attention's cache, ONNX Runtime
    describes a buffer that it may reuse and not the tensor that it returns.
    """
    # With names that go by position, the layers of a model ask one question between them.
    names = {name: f"x{i}" for i, name in enumerate(types)}
    outputs = [name and f"y{i}" for i, name in enumerate(node.output)]
    inputs = [name and names[name] for name in node.input]
    alone = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    alone.attribute.extend(node.attribute)
    graph = helper.make_graph(
        [alone],
        "node",
        [helper.make_value_info(names[name], x) for name, x in types.items() if name not in data],
        [ValueInfoProto(name=name) for name in outputs if name],
    )
    for name, tensor in data.items():
        if tensor.data_type in (TensorProto.INT32, TensorProto.INT64):
            graph.initializer.append(tensor)
            graph.initializer[-1].name = names[name]
        else:
            graph.input.append(helper.make_value_info(names[name], types[name]))
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
    answers = _outputs(model.SerializeToString())
    found = {}
    for i, name in enumerate(node.output):
        if outputs[i] in answers:
            code, shape = answers[outputs[i]]
            found[name] = helper.make_tensor_type_proto(code, [None] * len(shape) if i else shape)
    return found


@functools.lru_cache(maxsize=256)
def _outputs(model: bytes) -> dict[str, tuple[int, list[int | str | None]]]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception:  # it is missing, or refuses the node; its errors share no base
        return {}
    # It gives an empty shape both for a scalar and for an unknown rank.
    known = (x for x in session.get_outputs() if x.shape and x.type in _CODES)
    return {x.name: (_CODES[x.type], x.shape) for x in known}
