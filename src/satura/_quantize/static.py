"""Static int8: QuantizeLinear and DequantizeLinear, with grids that the samples calibrate."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from onnx import NodeProto

from satura._quantize.calibration import Grid, observe
from satura._quantize.dynamic import Dynamic
from satura._quantize.flow import rounded_results
from satura._quantize.layers import Layer, Weight, constants_of
from satura._quantize.rounding import BYTE_LIMIT, PRODUCT_LIMIT, Codes, in_bytes
from satura._quantize.scheme import Scheme, by_channel, by_output, like, widened
from satura._quantize.smoothing import Smoothed, by_input, smoothed
from satura._quantize.writer import Writer
from satura.ir.dtypes import Array
from satura.ir.interface import Feeds
from satura.onnx_io import Model
from satura.onnx_io.subgraphs import label

#: The most steps of a bias, which leaves half of int32 to the sum that it is added to.
_BIAS_LIMIT = 2**30
#: A first layer, which reads this many channels at most, loses most and is a small part of the
#: work. So it gets all 8 bits, as uint8, whose slower products do not saturate.
_COLOURS = 4


class Static(Scheme):
    method = "static"
    opset = 13

    def __init__(self, model: Model, weights: Collection[Weight], samples: Sequence[Feeds]) -> None:
        super().__init__(model)
        self._constants = constants_of(model)
        self._dynamic = Dynamic(model, [x for x in weights if not _calibrated([x])])
        layers = _calibrated(weights)
        self._results = rounded_results(model.proto.graph, layers, self._constants)
        results = self._results.values()
        inputs = {layer.input for layer in layers}
        sources = (x.source for x in results if x.source not in inputs)
        wanted = [*(x.channels for x in layers), *((name, None) for name in sources)]
        self._seen = observe(model, wanted, samples)
        self._grids = {name: x.grid() for (name, _), x in self._seen.items()}
        self._grids |= {x.tensor: self._grids[x.source].below(x.ceiling) for x in results}
        self._smoothed = self._smoothing(weights, {x.tensor for x in results})

    def quantized(self, weights: Collection[Weight]) -> Model:
        out, layers = Writer(self.model), by_output(weights)
        results = rounded_results(self.model.proto.graph, _calibrated(weights), self._constants)
        tensors = {x.tensor for x in results.values()}

        def write(node: NodeProto) -> None:
            name = node.output[0]
            if name in tensors and name not in results:
                return  # an activation that saturation stands for
            if name not in layers and name not in results:
                out.copy(node)
                return
            if name in layers:
                y = self.write(out, *layers[name])
            else:
                out.copy(node).output[0] = y = out.name(f"{label(node)}/result")
            if name in results:
                name = results[name].tensor
                _round_trip(out, y, self._grids[name])
                out.once((name, None), lambda: name)  # its readers need not round it again
            out.finish(name)

        return out.rewritten(write)

    def write_alone(self, out: Writer, weight: Weight, layer: Layer) -> None:
        y = self.write(out, weight, layer)
        if rounded := self._results.get(layer.output):
            _round_trip(out, y, self._grids[rounded.tensor])

    def _smoothing(self, weights: Collection[Weight], in_bytes: set[str]) -> dict[Weight, Smoothed]:
        """Of the inputs that come as floats."""
        found: dict[Weight, Smoothed] = {}
        for channels, group in by_input(weights).items():
            if channels[0] not in in_bytes and (group := [x for x in group if _calibrated([x])]):
                found |= dict.fromkeys(
                    group, smoothed(self._seen[channels], [x.rows for x in group])
                )
        return found

    def _round(self, weight: Weight) -> Codes:
        layers = _calibrated([weight])
        if not layers:
            return self._dynamic.codes(weight)
        rows, least = weight.rows, np.zeros(len(weight.rows))
        if weight in self._smoothed:
            rows = rows / self._smoothed[weight].factors
        for layer in layers:
            if (bias := self._constant_bias(weight, layer)) is not None:
                step = self._input_grid(weight, layer).scale
                least = np.maximum(least, np.abs(bias) / (step * _BIAS_LIMIT))
        if weight.is_depthwise:
            return in_bytes(rows, BYTE_LIMIT, least)
        if weight.is_filter and rows.shape[1] <= _COLOURS:
            return in_bytes(rows, BYTE_LIMIT, least).unsigned()
        return in_bytes(rows, PRODUCT_LIMIT, least)

    def multiply(self, out: Writer, weight: Weight, layer: Layer) -> str:
        if not _calibrated([weight]):
            return self._dynamic.multiply(out, weight, layer)
        grid, smoothing = self._input_grid(weight, layer), self._smoothed.get(weight)

        def rounded_input() -> str:
            x = widened(out, layer, layer.input)
            if smoothing:
                x = by_channel(out, x, smoothing.factors)
            return _round_trip(out, x, grid)

        inputs = [out.once((layer.input, smoothing), rounded_input)]
        inputs.append(self._dequantized_bytes(out, weight, layer))
        if (bias := self._constant_bias(weight, layer)) is not None:
            inputs.append(self._whole_bias(out, weight, layer, bias))
        elif layer.bias:
            inputs.append(widened(out, layer, layer.bias))
        return like(out, layer, inputs)

    def _input_grid(self, weight: Weight, layer: Layer) -> Grid:
        return self._smoothed[weight].grid if weight in self._smoothed else self._grids[layer.input]

    def _constant_bias(self, weight: Weight, layer: Layer) -> Array | None:
        """One that can join the integer sums. A convolution with none gets zeros."""
        count = len(weight.rows)
        if not layer.bias:
            return np.zeros(count) if layer.is_conv else None
        bias = self._constants.get(layer.bias)
        is_plain = layer.attribute("alpha", 1) == layer.attribute("beta", 1) == 1
        if bias is None or not is_plain or bias.shape != (count,) or not np.isfinite(bias).all():
            return None
        return bias.astype(np.float64)

    def _whole_bias(self, out: Writer, weight: Weight, layer: Layer, bias: Array) -> str:
        """In int32. It makes up for what rounding the weights adds to each channel's mean."""
        codes, mean = self.codes(weight), self._seen[layer.channels].mean
        groups, (count, depth) = layer.attribute("group", 1), weight.rows.shape[:2]

        def mean_result(rows: Array, mean: Array) -> Array:
            taps = rows.reshape(groups, count // groups, depth, -1).sum(axis=-1, dtype=np.float64)
            return np.einsum("gnk,gk->gn", taps, mean.reshape(groups, depth)).reshape(count)

        factors = self._smoothed[weight].factors if weight in self._smoothed else 1
        drift = (
            mean_result(codes.values - np.float32(codes.zero_point), mean * factors) * codes.scales
        )
        drift -= mean_result(weight.rows, mean)
        scales = codes.scales * np.float32(self._input_grid(weight, layer).scale)
        name = f"{label(layer.node)}/bias"
        steps = np.rint((bias - drift) / np.maximum(scales, np.finfo(np.float32).tiny))
        inputs = [out.constant(f"{name}/codes", steps.astype(np.int32))]
        inputs.append(out.constant(f"{name}/scales", scales))
        return out.add("DequantizeLinear", inputs, name, axis=0)


def _calibrated(weights: Collection[Weight]) -> list[Layer]:
    """A body's tensors cannot be observed, so the weights that it reads are left to `Dynamic`."""
    outer = (x for x in weights if not any(layer.is_nested for layer in x.layers))
    return [layer for weight in outer for layer in weight.layers if not layer.is_lookup]


def _round_trip(out: Writer, x: str, grid: Grid) -> str:
    scale = out.constant(f"{x}/scale", np.float32(grid.scale))
    zero = out.constant(f"{x}/zero_point", np.uint8(grid.zero_point))
    codes = out.add("QuantizeLinear", [x, scale, zero], f"{x}/bytes")
    return out.add("DequantizeLinear", [codes, scale, zero], f"{x}/rounded")
