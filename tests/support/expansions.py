"""Runs the expansions of ONNX operators, and compares them with ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from satura.ir import ops
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interpreter import interpret
from satura.ir.sizes import needed_sizes
from satura.onnx_io import import_graph, load_model, source_of


class Fixed:
    """An operand that is stored in the model instead of being fed."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, seed=0, dtype=np.int64):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def one_node(op_type, *operands, opset=21, outputs=1, domain="", **attributes):
    """A model of one node, and its feeds. None leaves an operand out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    named = {name: x for name, x in zip(names, operands) if name}
    feeds = {name: np.asarray(x) for name, x in named.items() if not isinstance(x, Fixed)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(x.value, name) for name, x in named.items() if name not in feeds],
    )
    opsets = [helper.make_opsetid(*pair) for pair in {"": 21, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}')


def expanded(model, feeds):
    """The graph of primitives, once every value that a converter asks for has been computed."""
    loaded, known = load_model(model), {}
    while True:
        graph = import_graph(loaded, {name: x.shape for name, x in feeds.items()}, known=known)
        opaque = [source_of(x.op) for x in graph.nodes() if isinstance(x.op, ops.Onnx)]
        if not opaque:
            return graph
        first = min(opaque, key=lambda source: source.index)
        if not first.needs:
            raise UnsupportedError(first.reason)
        known.update(zip(first.needs, computed_ahead(graph, first.needs, feeds)))


def computed_ahead(graph, nodes, feeds):
    return _run(Graph(graph.inputs, nodes, (), sizes=needed_sizes(nodes, graph.sizes)), feeds)


def interpreted(model, feeds):
    return _run(expanded(model, feeds), feeds)


def _run(graph, feeds):
    return interpret(graph, [feeds[x.op.label] for x in graph.inputs])


def runtime_outputs(model, feeds):
    return runtime_session(model).run(None, feeds)


def runtime_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_outputs(actual, expected, tolerance=1e-5):
    """Integers must be equal, and floats within `tolerance`, absolute or relative."""
    for got, want in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def agree(model, feeds, tolerance=1e-5):
    assert_outputs(interpreted(model, feeds), runtime_outputs(model, feeds), tolerance)


def check(op_type, *operands, tolerance=1e-5, **options):
    """One node must give what ONNX Runtime gives."""
    agree(*one_node(op_type, *operands, **options), tolerance)
