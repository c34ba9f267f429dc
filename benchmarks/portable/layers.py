"""Writes ONNX models layer by layer, with seeded weights, as an exporter would spell them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8


class Network:
    """A float32 model under construction. Methods take and return the names of tensors."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, *shape: int) -> str:
        name = f"input{len(self._inputs)}"
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, fan_in: int = 100, mean: float = 0.0) -> str:
        return self.constant(self._random.normal(mean, 1 / math.sqrt(fan_in), shape))

    def op(self, op_type: str, *operands: str, **attributes: Any) -> str:
        name = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, operands, [name], **attributes))
        return name

    def model(self, output: str) -> onnx.ModelProto:
        result = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "graph", self._inputs, [result], self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def sum(self, first: str, *others: str) -> str:
        for other in others:
            first = self.op("Add", first, other)
        return first

    def scale(self, x: str, factor: float) -> str:
        return self.op("Mul", x, self.constant(factor))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def token(self, x: str, position: int) -> str:
        return self.op("Gather", x, self.constant(position, np.int64), axis=1)

    def linear(self, x: str, features: int, outputs: int, bias: bool = True) -> str:
        product = self.op("MatMul", x, self.weight(features, outputs, fan_in=features))
        return self.op("Add", product, self.weight(outputs)) if bias else product

    def layer_norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.weight(width, mean=1), self.weight(width))

    def gelu(self, x: str) -> str:
        erf = self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2))))
        return self.scale(self.op("Mul", x, self.op("Add", erf, self.constant(1))), 0.5)

    def heads(self, x: str, width: int, count: int, perm: tuple[int, ...] = (0, 2, 1, 3)) -> str:
        """A projection of x[1, tokens, width], split into `count` heads."""
        split = self.reshape(self.linear(x, width, width), 1, -1, count, width // count)
        return self.op("Transpose", split, perm=perm)

    def joined_heads(self, x: str, width: int) -> str:
        joined = self.reshape(self.op("Transpose", x, perm=(0, 2, 1, 3)), 1, -1, width)
        return self.linear(joined, width, width)

    def encoder_layer(self, x: str, width: int, heads: int) -> str:
        keys = self.heads(x, width, heads, perm=(0, 2, 3, 1))
        scores = self.op("MatMul", self.heads(x, width, heads), keys)
        weights = self.op("Softmax", self.scale(scores, math.sqrt(heads / width)), axis=-1)
        context = self.op("MatMul", weights, self.heads(x, width, heads))
        x = self.layer_norm(self.sum(self.joined_heads(context, width), x), width)
        hidden = self.gelu(self.linear(x, width, 4 * width))
        return self.layer_norm(self.sum(self.linear(hidden, 4 * width, width), x), width)

    def batch_norm(self, x: str, channels: int) -> str:
        scale, variance = self.weight(channels, mean=1), self.weight(channels, mean=1)
        shift, mean = self.weight(channels), self.weight(channels)
        return self.op("BatchNormalization", x, scale, shift, mean, variance)

    def conv_bn(self, x: str, channels: int, kernel: tuple[int, int], groups: int = 1) -> str:
        """A convolution that keeps the shape of `x`, and its batch normalization."""
        shape = (channels, channels // groups, *kernel)
        weights = self.weight(*shape, fan_in=math.prod(shape[1:]))
        pads = [extent // 2 for extent in kernel] * 2
        return self.batch_norm(self.op("Conv", x, weights, pads=pads, group=groups), channels)
