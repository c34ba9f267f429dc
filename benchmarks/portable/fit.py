"""Measures the rates by which portable models are priced, in ONNX Runtime on one thread.

    python benchmarks/portable/fit.py

It prints the figures of onnx_io/portable/rates.py, and then what the fusions that the cost model
counts on really save. Each time is the least of many short runs, so a busy machine matters little.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

COPIES = 8
RUNS = 30
#: Activations of an image model and of a text model.
SHAPES = ((1, 64, 56, 56), (1, 12, 128, 128))
FLOAT, BOOL = np.float32, np.bool_

Shape = tuple[int, ...]
RANDOM = np.random.default_rng(0)


class Graph:
    def __init__(self) -> None:
        self.feeds: dict[str, np.ndarray] = {}
        self.nodes: list[Any] = []
        self.weights: list[TensorProto] = []

    def input(self, shape: Shape, dtype: type = FLOAT) -> str:
        values = RANDOM.uniform(0.1, 2, shape)
        self.feeds[name := f"x{len(self.feeds)}"] = (
            values > 1 if dtype is BOOL else values
        ).astype(dtype)
        return name

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        self.weights.append(
            numpy_helper.from_array(np.array(value, dtype), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(RANDOM.standard_normal(shape) / math.sqrt(max(shape)) / 3, FLOAT)

    def op(self, name: str, *inputs: str, **attributes: Any) -> str:
        domain, _, op_type = name.rpartition(".")
        output = f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], domain=domain, **attributes))
        return output

    def microseconds(self, outputs: list[str], optimize: bool) -> float:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "fit", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        times = []
        for _ in range(RUNS):
            start = time.perf_counter()
            session.run(None, self.feeds)
            times.append(time.perf_counter() - start)
        return 1e6 * min(times)


Layer = Callable[[Graph, str, Shape], str]


def alone(layer: Layer, shape: Shape) -> float:
    """One node as it is written, with a result that stays inside the runtime."""
    graph = Graph()
    x = graph.input(shape)
    outputs = [graph.op("Shape", layer(graph, x, shape)) for _ in range(COPIES)]
    return graph.microseconds(outputs, optimize=False) / COPIES


def chained(layer: Layer, shape: Shape, copies: int = COPIES) -> float:
    """A layer among others like it, with all of the runtime's optimizations."""
    graph = Graph()
    x = graph.input(shape)
    for _ in range(copies):
        x = layer(graph, x, shape)
    return graph.microseconds([x], optimize=True) / copies


def unary(name: str, **attributes: Any) -> Layer:
    return lambda g, x, shape: g.op(name, x, **attributes)


def binary(name: str) -> Layer:
    return lambda g, x, shape: g.op(name, x, g.input(shape))


def listed(name: str, *lists: Any, **attributes: Any) -> Layer:
    return lambda g, x, shape: g.op(name, x, *map(g.constant, lists), **attributes)


def skip_norm(g: Graph, x: str, shape: Shape) -> str:
    rows = g.op("Reshape", x, g.constant([1, -1, shape[-1]]))
    vectors = g.weight(shape[-1]), g.weight(shape[-1])
    return g.op("com.microsoft.SkipLayerNormalization", rows, rows, *vectors)


def resize(mode: str) -> Layer:
    return lambda g, x, s: g.op("Resize", x, "", g.constant([1, 1, 2, 2], FLOAT), mode=mode)


PLAIN = """Relu Neg Abs Sign Floor Round Sqrt Reciprocal Exp Log Tanh Sigmoid Erf Sin Softplus Gelu
    LeakyRelu Elu HardSigmoid HardSwish IsNaN Softmax LogSoftmax GlobalAveragePool""".split()  # noqa: SIM905
POOL = {"kernel_shape": [3, 3], "pads": [1] * 4}
#: Each with the number of elements that it is priced by, for each of its operand's.
OPERATORS: dict[str, tuple[Layer, float]] = {
    **{name: (unary(name), 1) for name in PLAIN},
    **{name: (binary(name), 1) for name in ("Add", "Mul", "Div", "Max", "Less", "Pow")},
    "Add, a scalar": (lambda g, x, s: g.op("Add", x, g.weight(1)), 1),
    "Add, a row": (lambda g, x, s: g.op("Add", x, g.weight(s[-1])), 1),
    "Max, a scalar": (lambda g, x, s: g.op("Max", x, g.weight(1)), 1),
    "Pow, a square": (lambda g, x, s: g.op("Pow", x, g.constant(2, FLOAT)), 1),
    "Gelu, by tanh": (unary("Gelu", approximate="tanh"), 1),
    "FastGelu": (unary("com.microsoft.FastGelu"), 1),
    "BiasGelu": (lambda g, x, s: g.op("com.microsoft.BiasGelu", x, g.weight(s[-1])), 1),
    "QuickGelu": (unary("com.microsoft.QuickGelu"), 1),
    "PRelu": (lambda g, x, s: g.op("PRelu", x, g.weight(s[1], 1, 1)), 1),
    "Clip": (lambda g, x, s: g.op("Clip", x, g.constant(0, FLOAT), g.constant(1, FLOAT)), 1),
    "Cast": (unary("Cast", to=TensorProto.INT32), 1),
    "Where": (lambda g, x, s: g.op("Where", g.input(s, BOOL), x, g.input(s)), 1),
    "Where, as a mask": (lambda g, x, s: g.op("Where", g.op("IsNaN", x), g.weight(1), x), 1),
    "QuantizeLinear": (lambda g, x, s: g.op("QuantizeLinear", x, g.constant(0.1, FLOAT)), 1),
    "LayerNormalization": (lambda g, x, s: g.op("LayerNormalization", x, g.weight(s[-1])), 1),
    "RMS norm": (lambda g, x, s: g.op("SimplifiedLayerNormalization", x, g.weight(s[-1])), 1),
    "SkipLayerNormalization": (skip_norm, 1),
    "Softmax, another axis": (unary("Softmax", axis=1), 1),
    "Transpose": (unary("Transpose", perm=[0, 2, 3, 1]), 1),
    "Transpose, last two": (unary("Transpose", perm=[0, 1, 3, 2]), 1),
    "Transpose, whole rows": (unary("Transpose", perm=[0, 2, 1, 3]), 1),
    "Transpose, several axes": (unary("Transpose", perm=[0, 3, 2, 1]), 1),
    "ReduceSum": (listed("ReduceSum", [-1]), 1),
    "ReduceSum, another axis": (listed("ReduceSum", [1]), 1),
    "ReduceMean, an image": (listed("ReduceMean", [2, 3]), 1),
    "ReduceMax": (listed("ReduceMax", [-1]), 1),
    "ArgMax": (unary("ArgMax", axis=-1), 1),
    "ArgMax, another axis": (unary("ArgMax", axis=1), 1),
    "Concat": (lambda g, x, s: g.op("Concat", x, x, axis=1), 2),
    "Slice": (listed("Slice", [1], [10**6], [2]), 1),
    "Slice, strided": (listed("Slice", [0], [10**6], [3], [2]), 0.5),
    "Pad": (listed("Pad", [0, 0, 1, 1, 0, 0, 1, 1]), 1),
    "Expand": (listed("Expand", [2, 1, 1, 1, 1]), 2),
    "Expand, the last axis": (
        lambda g, x, s: g.op("Expand", g.op("Unsqueeze", x, g.constant([4])), g.constant([2])),
        2,
    ),
    "Gather, the last axis": (
        lambda g, x, s: g.op("Gather", x, g.constant(range(s[3])), axis=3),
        1,
    ),
    "Resize": (resize("nearest"), 4),
    "Resize, linear": (resize("linear"), 4),
    "MaxPool, for each tap": (unary("MaxPool", **POOL), 9),
    "AveragePool, for each tap": (unary("AveragePool", **POOL), 9),
}


def conv(g: Graph, x: str, shape: Shape, size: int = 3, groups: int = 1) -> str:
    filters = g.weight(shape[1], shape[1] // groups, size, size)
    return g.op("Conv", x, filters, g.weight(shape[1]), pads=[size // 2] * 4, group=groups)


def matmul(g: Graph, x: str, shape: Shape) -> str:
    return g.op("MatMul", x, g.weight(shape[-1], shape[-1]))


def pointwise(g: Graph, x: str, shape: Shape) -> str:
    return conv(g, x, shape, 1)


def dense(g: Graph, x: str, shape: Shape) -> str:
    return g.op("Add", matmul(g, x, shape), g.weight(shape[-1]))


def norm(g: Graph, x: str, shape: Shape) -> str:
    return g.op("LayerNormalization", x, g.weight(shape[-1]), g.weight(shape[-1]))


def then(first: Layer, second: Layer) -> Layer:
    return lambda g, x, shape: second(g, first(g, x, shape), shape)


def residual(layer: Layer) -> Layer:
    return lambda g, x, shape: g.op("Add", layer(g, x, shape), x)


def in_rows(layer: Layer) -> Layer:
    def reshaped(g: Graph, x: str, shape: Shape) -> str:
        rows = g.op("Reshape", x, g.constant([-1, shape[-1]]))
        return g.op("Reshape", layer(g, rows, shape), g.constant(shape))

    return reshaped


IMAGE, TEXT = (1, 32, 56, 56), (1, 1024, 64)
SWAP = unary("Transpose", perm=[0, 2, 1])
#: A layer, and the same with one more node.
FUSIONS: dict[str, tuple[Layer, Layer, Shape]] = {
    "Relu after Conv": (pointwise, then(pointwise, unary("Relu")), IMAGE),
    "LeakyRelu after Conv": (pointwise, then(pointwise, unary("LeakyRelu")), IMAGE),
    "Add after Conv": (pointwise, residual(pointwise), IMAGE),
    "Concat and Slice after Conv": (
        pointwise,
        then(then(pointwise, OPERATORS["Concat"][0]), listed("Slice", [16], [48], [1])),
        IMAGE,
    ),
    "A bias after MatMul": (matmul, dense, TEXT),
    "A scale after MatMul": (
        matmul,
        then(matmul, lambda g, x, s: g.op("Mul", x, g.weight(1))),
        TEXT,
    ),
    "Transpose before MatMul": (matmul, then(SWAP, matmul), (16, 64, 64)),
    "LayerNormalization after Add": (residual(matmul), then(residual(matmul), norm), TEXT),
    "The same, on a matrix": (residual(matmul), then(residual(matmul), in_rows(norm)), TEXT),
}


def main() -> None:
    print(f"node: {alone(unary('Neg'), (1,)) / 2:.2f} us")
    flops = 2 * 128 * 768 * 768 / chained(matmul, (128, 768))
    print(f"MatMul: {flops:.0f} flops per us")
    print(f"Weights: {4 * 2048**2 / chained(matmul, (1, 2048)):.0f} bytes per us")
    image = SHAPES[0]
    print(f"Conv: {2 * 9 * 64 * math.prod(image) / chained(conv, image):.0f} flops per us")
    depthwise = chained(lambda g, x, s: conv(g, x, s, groups=s[1]), image)
    print(f"Depthwise Conv: {2 * 9 * math.prod(image) / depthwise:.0f} flops per us")
    print("\nNanoseconds for each element, at each shape")
    for name, (layer, factor) in OPERATORS.items():
        rates = (1e3 * alone(layer, x) / (factor * math.prod(x)) for x in SHAPES)
        print(f"{name:32}", *(f"{rate:6.2f}" for rate in rates), flush=True)
    print("\nNanoseconds that one more node adds for each element")
    for name, (before, after, shape) in FUSIONS.items():
        added = chained(after, shape) - chained(before, shape)
        print(f"{name:32} {1e3 * added / math.prod(shape):6.2f}", flush=True)


if __name__ == "__main__":
    main()
