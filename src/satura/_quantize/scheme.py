"""What the ways of quantizing share: tables, float16 layers, and the walk over the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

import numpy as np
from onnx import NodeProto, TensorProto

from satura._quantize.layers import Layer, Weight
from satura._quantize.outcome import Method
from satura._quantize.rounding import Codes
from satura._quantize.writer import Writer
from satura.ir.dtypes import Array
from satura.onnx_io import Model
from satura.onnx_io.subgraphs import label


class Scheme(ABC):
    """Each weight is rounded once, however many models are written with it."""

    method: ClassVar[Method]
    #: The first that has the operators which it writes.
    opset: ClassVar[int]

    def __init__(self, model: Model) -> None:
        self.model = model
        self._codes: dict[Weight, Codes] = {}

    @staticmethod
    def refusal(weight: Weight) -> str | None:
        """Why it stays float, if it does."""
        return None

    @abstractmethod
    def _round(self, weight: Weight) -> Codes: ...

    @abstractmethod
    def multiply(self, out: Writer, weight: Weight, layer: Layer) -> str:
        """Writes a product or a convolution in float32, whose result is that of the last node."""

    def codes(self, weight: Weight) -> Codes:
        if weight not in self._codes:
            self._codes[weight] = self._round(weight)
        return self._codes[weight]

    def quantized(self, weights: Collection[Weight]) -> Model:
        """The model in which all other weights stay float."""
        out, layers = Writer(self.model), by_output(weights)

        def write(node: NodeProto) -> None:
            if found := layers.get(node.output[0]):
                self.write(out, *found)
                out.finish(node.output[0])
            else:
                out.copy(node)

        return out.rewritten(write)

    def write(self, out: Writer, weight: Weight, layer: Layer) -> str:
        """One layer, from floats to floats. Its result is that of the last node."""
        compute = self._look_up if layer.is_lookup else self.multiply
        y = compute(out, weight, layer)
        if layer.dtype == np.float32:
            return y
        return out.add("Cast", [y], f"{label(layer.node)}/narrowed", to=TensorProto.FLOAT16)

    def write_alone(self, out: Writer, weight: Weight, layer: Layer) -> None:
        """With all the rounding that the layer brings about."""
        self.write(out, weight, layer)

    def _look_up(self, out: Writer, weight: Weight, layer: Layer) -> str:
        codes, name = self.codes(weight), label(layer.node)
        rows = like(out, layer, [out.constant(f"{weight.name}/codes", codes.values), layer.input])
        rows = out.add("Cast", [rows], f"{name}/steps", to=TensorProto.FLOAT)
        scales = out.constant(f"{weight.name}/row_scales", codes.scales[:, None])
        scales = out.add("Gather", [scales, layer.input], f"{name}/scales")
        return out.add("Mul", [rows, scales], f"{name}/scaled")

    def _operand(self, out: Writer, weight: Weight) -> str:
        """The integers as their layers take them: a matrix has its output channels last."""
        codes, name = self.codes(weight), f"{weight.name}/codes"
        if weight.is_filter:
            return out.constant(name, codes.values)
        if not weight.is_table:
            return out.constant(name, codes.transposed.values)
        return transposed(out, out.constant(name, codes.values))

    def _dequantized_bytes(self, out: Writer, weight: Weight, layer: Layer) -> str:
        """ONNX Runtime fuses a Gemm only if the zero points are written out."""

        def compute() -> str:
            codes = self.codes(weight)
            scales, name = codes.scales, weight.name
            zeros = np.full(len(scales), codes.zero_point)
            inputs = [
                self._operand(out, weight),
                out.parameter(f"{name}/scales", scales, layer.is_nested),
                out.parameter(f"{name}/zero_points", zeros, layer.is_nested),
            ]
            axis = 0 if weight.is_filter else 1
            return out.add("DequantizeLinear", inputs, f"{name}/dequantized", axis=axis)

        return out.once(weight, compute)


def by_output(weights: Collection[Weight]) -> dict[str, tuple[Weight, Layer]]:
    return {layer.output: (weight, layer) for weight in weights for layer in weight.layers}


def like(out: Writer, layer: Layer, inputs: list[str]) -> str:
    """The layer's own node on other operands. A Gemm's weight is no longer transposed."""
    node = out.copy(layer.node)
    node.input[:] = inputs
    node.output[0] = out.name(f"{label(layer.node)}/result")
    for attribute in node.attribute:
        if attribute.name == "transB":
            attribute.i = 0
    return str(node.output[0])


def with_weight(out: Writer, layer: Layer, w: str) -> str:
    """The layer's own node, on its float input."""
    x, *bias = (widened(out, layer, x) for x in (layer.input, layer.bias) if x)
    return like(out, layer, [x, w, *bias])


def widened(out: Writer, layer: Layer, x: str) -> str:
    """An operand of the layer, in float32."""
    if layer.dtype == np.float32:
        return x
    return out.once(("wide", x), lambda: out.add("Cast", [x], f"{x}/wide", to=TensorProto.FLOAT))


def by_channel(out: Writer, x: str, factors: Array) -> str:
    return out.add("Mul", [x, out.constant(f"{x}/factors", factors)], f"{x}/smoothed")


def transposed(out: Writer, x: str) -> str:
    return out.once(("T", x), lambda: out.add("Transpose", [x], f"{x}/transposed", perm=[1, 0]))
