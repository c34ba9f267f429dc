"""Dynamic int8: each row or image is scaled by its own largest value when the model runs.

DynamicQuantizeLinear has one scale for a whole tensor. That loses more, and lets a result depend
on what else is in its batch.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property, partial

import numpy as np
from onnx import TensorProto, helper

from satura._quantize.layers import Layer, Weight, constants_of
from satura._quantize.rounding import BYTE_LIMIT, PRODUCT_LIMIT, Codes, in_bytes
from satura._quantize.scheme import Scheme, by_channel, transposed, widened, with_weight
from satura._quantize.smoothing import by_input, damping_factors
from satura._quantize.writer import Writer
from satura.ir.dtypes import Array
from satura.onnx_io import Model, schemas
from satura.onnx_io.subgraphs import all_nodes, label

#: Their results have no negative element if their operands have none.
_SIGN_KEEPING = frozenset(
    {
        *("Add", "AveragePool", "Concat", "Flatten", "GlobalAveragePool", "GlobalMaxPool"),
        *("Identity", "MaxPool", "Mul", "Transpose"),
    }
)
#: Keeps the scale of a row of zeros a normal number.
_LEAST_EXTREME = np.float32(1e-30)
_AXES_AS_INPUT = 18
#: A convolution of fewer terms is bound by memory, so measuring its input would take what bytes
#: save. It also has the fewest terms to average its errors over.
_LEAST_TERMS = 256


class Dynamic(Scheme):
    method = "dynamic"
    opset = 11

    def __init__(self, model: Model, weights: Collection[Weight]) -> None:
        super().__init__(model)
        self._factors: dict[Weight, Array] = {}
        for group in by_input(weights).values():
            self._factors |= dict.fromkeys(group, damping_factors([x.rows for x in group]))

    def _round(self, weight: Weight) -> Codes:
        is_exact = weight.is_only_looked_up or _is_shallow(weight)
        rows = weight.rows / self._factors[weight] if weight in self._factors else weight.rows
        return in_bytes(rows, BYTE_LIMIT if is_exact else PRODUCT_LIMIT)

    def multiply(self, out: Writer, weight: Weight, layer: Layer) -> str:
        if _is_shallow(weight):
            return self._in_floats(out, weight, layer)
        name, rank = label(layer.node), weight.rows.ndim
        x = widened(out, layer, layer.input)
        x = transposed(out, x) if layer.attribute("transA", 0) else x
        if weight in self._factors:
            x = out.once((x, "smoothed"), partial(by_channel, out, x, self._factors[weight]))
        axes = tuple(range(1, rank)) if layer.is_conv else (-1,)
        is_signed = layer.input not in self._never_negative
        x, scale, zero = out.once((x, axes), lambda: self._bytes(out, x, axes, is_signed))

        y = out.name(f"{name}/sums")
        op_type = "ConvInteger" if layer.is_conv else "MatMulInteger"
        node = helper.make_node(
            op_type, [x, self._operand(out, weight), zero], [y], layer.node.name
        )
        out.copy(node).attribute.extend(layer.node.attribute if layer.is_conv else ())

        per_channel = (-1,) + (1,) * (rank - 2)
        scales = self.codes(weight).scales.reshape(per_channel) * layer.attribute("alpha", 1.0)
        y = out.add("Cast", [y], f"{name}/steps", to=TensorProto.FLOAT)
        y = out.add("Mul", [y, out.constant(f"{name}/scales", scales)], f"{name}/by_channel")
        y = out.add("Mul", [y, scale], f"{name}/scaled")
        if not layer.bias or not (beta := layer.attribute("beta", 1.0)):
            return y
        bias = widened(out, layer, layer.bias)
        if layer.is_conv:
            shape = out.constant(f"{name}/shape", np.array(per_channel, np.int64))
            bias = out.add("Reshape", [bias, shape], f"{name}/bias")
        elif beta != 1:
            bias = out.add("Mul", [bias, out.constant("beta", np.float32(beta))], f"{name}/bias")
        return out.add("Add", [y, bias], f"{name}/biased")

    def _in_floats(self, out: Writer, weight: Weight, layer: Layer) -> str:
        """Runtimes fold a Cast and a Mul when they load, as they do not a DequantizeLinear."""
        name, scales = label(layer.node), self.codes(weight).scales
        scales = scales.reshape((-1,) + (1,) * (weight.rows.ndim - 1))
        w = out.add("Cast", [self._operand(out, weight)], f"{name}/steps", to=TensorProto.FLOAT)
        w = out.add("Mul", [w, out.constant(f"{name}/scales", scales)], f"{name}/filters")
        return with_weight(out, layer, w)

    def _bytes(
        self, out: Writer, x: str, axes: tuple[int, ...], is_signed: bool
    ) -> tuple[str, str, str]:
        """With their scales and their zero point."""
        sizes = out.add("Abs", [x], f"{x}/sizes") if is_signed else x
        if self.model.opsets[""] < _AXES_AS_INPUT:
            extreme = out.add("ReduceMax", [sizes], f"{x}/extreme", axes=axes)
        else:
            listed = out.constant(f"{x}/axes", np.array(axes, np.int64))
            extreme = out.add("ReduceMax", [sizes, listed], f"{x}/extreme")
        extreme = out.add("Max", [extreme, out.constant("least", _LEAST_EXTREME)], f"{x}/bound")
        levels = out.constant("levels", np.float32(127 if is_signed else 255))
        scale = out.add("Div", [extreme, levels], f"{x}/scale")
        factor = out.add("Div", [levels, extreme], f"{x}/factor")
        steps = out.add("Mul", [x, factor], f"{x}/steps")
        one = out.constant("one", np.float32(1))
        zero = out.constant("zero_point", np.uint8(128 if is_signed else 0))
        return out.add("QuantizeLinear", [steps, one, zero], f"{x}/bytes"), scale, zero

    @cached_property
    def _never_negative(self) -> set[str]:
        """These tensors need no sign, and so get twice the levels."""
        constants = constants_of(self.model)
        found: set[str] = set()
        for node in all_nodes(self.model.proto.graph.node):
            if schemas.domain_of(node.domain):
                continue
            least = constants.get(node.input[1]) if node.input[1:] else None
            if (
                node.op_type in ("Relu", "Sigmoid", "Softmax")
                or (node.op_type == "Clip" and least is not None and (least == 0).all())
                or (node.op_type == "Reshape" and node.input[0] in found)
                or (node.op_type in _SIGN_KEEPING and found.issuperset(node.input))
            ):
                found.add(node.output[0])
        return found


def _is_shallow(weight: Weight) -> bool:
    return weight.is_filter and weight.rows[0].size < _LEAST_TERMS
