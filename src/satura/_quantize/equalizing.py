"""Evens out the channels of feature maps, by scaling the convolutions on both sides.

One grid serves all channels of a tensor, and one scale all weights of a filter. So a channel that
is small, and has large weights after it, loses twice. Moving a positive factor from those weights
to the ones that compute the channel changes no result, and costs nothing when the model runs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, NodeProto

from satura._quantize.calibration import observe
from satura._quantize.layers import Layer, Weight, constants_of
from satura._quantize.smoothing import balancing_factors
from satura._quantize.writer import Writer
from satura.ir.dtypes import Array
from satura.ir.interface import Feeds
from satura.onnx_io import Model, schemas
from satura.onnx_io.subgraphs import captured_names

#: A positive factor for each channel passes through these.
_HOMOGENEOUS = frozenset(
    {"Add", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LeakyRelu", "MaxPool", "Relu"}
)


@dataclass(eq=False)
class _Stream:
    """Tensors that must share their factors, with the convolutions that write and read them."""

    tensors: list[str]
    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)


def equalized(model: Model, weights: Collection[Weight], samples: Sequence[Feeds]) -> Model:
    constants = constants_of(model)
    filters = {
        layer: weight.rows
        for weight in weights
        for layer in weight.layers
        if layer.is_conv and layer.dtype == np.float32 and len(weight.layers) == 1
        if not layer.is_nested and (layer.bias is None or layer.bias in constants)
    }
    streams = _streams(model.proto.graph, filters)
    if not streams:
        return model
    seen = observe(model, (x.channels for stream in streams for x in stream.readers), samples)
    before: dict[str, Array] = {}
    after: dict[str, Array] = {}
    for stream in streams:
        sizes = [seen[x.channels].extremes for x in stream.readers]
        columns = [_column_sizes(filters[x], x.attribute("group", 1)) for x in stream.readers]
        factors = balancing_factors(np.max(sizes, axis=0), np.max(columns, axis=0))
        before |= {x.output: factors for x in stream.readers}
        after |= {x.output: factors for x in stream.writers}

    out, layers = Writer(model), {x.output: x for x in filters}

    def write(node: NodeProto) -> None:
        copy, name = out.copy(node), node.output[0]
        if name not in before and name not in after:
            return
        layer = layers[name]
        rows = filters[layer]
        if name in before:
            grouped = _grouped(rows, layer.attribute("group", 1))
            rows = (grouped / before[name].reshape(len(grouped), 1, -1, 1)).reshape(rows.shape)
        if name in after:
            rows = (_flat(rows) * after[name][:, None]).reshape(rows.shape)
            if layer.bias:
                copy.input[2] = out.constant(layer.bias, constants[layer.bias] * after[name])
        copy.input[1] = out.constant(node.input[1], rows)

    return out.rewritten(write)


def _streams(graph: GraphProto, filters: Mapping[Layer, Array]) -> list[_Stream]:
    """Those that nothing else reads or writes."""
    layers = {x.output: x for x in filters}
    streams: dict[str, _Stream] = {}
    exposed = {x.name for x in graph.output}
    for node in graph.node:
        name = node.output[0]
        is_homogeneous = node.op_type in _HOMOGENEOUS and not schemas.domain_of(node.domain)
        if layer := layers.get(name):
            if layer.input in streams:
                streams[layer.input].readers.append(layer)
            streams[name] = _Stream([name], [layer])
        elif is_homogeneous and streams.keys() >= {*node.input}:
            first, *others = dict.fromkeys(streams[x] for x in node.input)
            first.tensors.append(name)
            for other in others:
                first.tensors += other.tensors
                first.writers += other.writers
                first.readers += other.readers
            streams |= dict.fromkeys(first.tensors, first)
        else:
            exposed.update(node.input, captured_names(node))
    return [
        stream
        for stream in dict.fromkeys(streams.values())
        if stream.readers and exposed.isdisjoint(stream.tensors)
        if len({(len(filters[x]), filters[x].ndim) for x in stream.writers}) == 1  # no broadcast
    ]


def _column_sizes(rows: Array, groups: int) -> Array:
    """For each input channel, its largest weight as a share of the largest in that filter."""
    sizes = np.abs(_grouped(rows, groups)).max(axis=3)
    shares = sizes / np.maximum(sizes.max(axis=2, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(shares.max(axis=1).reshape(-1))


def _grouped(rows: Array, groups: int) -> Array:
    """[groups, filters, channels, taps]"""
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)
