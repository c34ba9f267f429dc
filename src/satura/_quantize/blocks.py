"""int4 weights in blocks along the summed axis. Activations stay float."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from satura._quantize.calibration import observe
from satura._quantize.layers import Layer, Weight
from satura._quantize.rounding import BLOCK, BYTE_LIMIT, Codes, in_blocks, in_bytes
from satura._quantize.scheme import Scheme, with_weight
from satura._quantize.writer import Writer
from satura.ir.interface import Feeds
from satura.onnx_io import Model

#: What every column counts for, as a share of the mean, since the samples may miss some.
_LEAST_IMPORTANCE = 0.1


class Blocks(Scheme):
    """A table gets 8 bits: no standard operator gathers int4, and a tied one gives the logits."""

    method = "weights"
    opset = 21

    def __init__(self, model: Model, weights: Collection[Weight], samples: Sequence[Feeds]) -> None:
        """With `samples`, a weight's error counts by the size of what it multiplies."""
        super().__init__(model)
        layers = (x for weight in weights if not weight.is_table for x in weight.layers)
        self._seen = observe(model, (x.channels for x in layers if not x.is_nested), samples)

    @staticmethod
    def refusal(weight: Weight) -> str | None:
        return "int4 is for matrix products, not convolutions" if weight.is_filter else None

    def _round(self, weight: Weight) -> Codes:
        if weight.is_table:
            return in_bytes(weight.rows, BYTE_LIMIT)
        seen = (self._seen[x.channels] for x in weight.layers if x.channels in self._seen)
        squares = np.sum([x.mean_square for x in seen], axis=0)
        importance = squares / squares.mean() + _LEAST_IMPORTANCE if squares.any() else None
        return in_blocks(weight.rows, importance)

    def multiply(self, out: Writer, weight: Weight, layer: Layer) -> str:
        if weight.is_table:
            return with_weight(out, layer, self._dequantized_bytes(out, weight, layer))
        w = out.once(weight, lambda: self._dequantized(out, weight, layer))
        return with_weight(out, layer, w)

    def _dequantized(self, out: Writer, weight: Weight, layer: Layer) -> str:
        name, codes = weight.name, self.codes(weight).transposed
        values = out.parameter(f"{name}/codes", codes.values, layer.is_nested)
        scales = out.parameter(f"{name}/scales", codes.scales, layer.is_nested)
        name = f"{name}/dequantized"
        return out.add("DequantizeLinear", [values, scales], name, axis=0, block_size=BLOCK)
