"""What values the user's samples give to a model's tensors, and the grids that cover them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, ValueInfoProto

from satura._quantize.layers import Channels
from satura._quantize.running import runner_of
from satura.ir.dtypes import Array
from satura.ir.interface import Feeds
from satura.onnx_io import Model


@dataclass(frozen=True)
class Grid:
    """The 256 values that a tensor's bytes stand for."""

    scale: float
    zero_point: int

    def below(self, ceiling: float) -> Grid:
        """Of a grid that starts at zero."""
        return replace(self, scale=min(self.scale, ceiling / 255))


class Observed:
    """Running statistics of each channel of a tensor. Its range always holds zero."""

    def __init__(self, channels: int) -> None:
        self._low, self._high, self._sum, self._squares = np.zeros((4, channels))
        self._rows = 0

    def add(self, rows: Array) -> None:
        if not np.isfinite(rows).all():  # as in the rows that a mask hides
            rows = np.nan_to_num(rows, posinf=0, neginf=0)
        self._low = np.minimum(self._low, rows.min(axis=0, initial=0))
        self._high = np.maximum(self._high, rows.max(axis=0, initial=0))
        self._sum += rows.sum(axis=0, dtype=np.float64)
        self._squares += np.einsum("ij,ij->j", rows, rows, dtype=np.float64)
        self._rows += len(rows)

    @property
    def extremes(self) -> Array:
        return np.asarray(np.maximum(self._high, -self._low))

    @property
    def mean(self) -> Array:
        return np.asarray(self._sum / max(self._rows, 1))

    @property
    def mean_square(self) -> Array:
        return np.asarray(self._squares / max(self._rows, 1))

    def grid(self, factors: Array | float = 1) -> Grid:
        """For the tensor with each channel multiplied by its factor."""
        low, high = float((self._low * factors).min()), float((self._high * factors).max())
        scale = (high - low) / 255 if high - low > 1e-30 else 1 / 255
        return Grid(scale, round(-low / scale))


def observe(
    model: Model, wanted: Iterable[Channels], samples: Sequence[Feeds]
) -> dict[Channels, Observed]:
    """The tensors are those of the main graph."""
    wanted = list(dict.fromkeys(wanted))
    if not (wanted and samples):
        return {}
    names = list(dict.fromkeys(name for name, _ in wanted))
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    proto.graph.ClearField("output")
    proto.graph.output.extend(ValueInfoProto(name=name) for name in names)
    run = runner_of(replace(model, proto=proto))
    seen: dict[Channels, Observed] = {}
    for sample in samples:
        values = dict(zip(names, run(sample)))
        for name, axis in wanted:
            x = values[name].astype(np.float32, copy=False)
            x = x[..., None] if axis is None else np.moveaxis(x, axis, -1)
            if (name, axis) not in seen:
                seen[name, axis] = Observed(x.shape[-1])
            seen[name, axis].add(x.reshape(-1, x.shape[-1]))
    return seen
