"""What quantization did and lost, as the report says it."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict

Mode = Literal["int8", "int4"]
Method = Literal["static", "dynamic", "weights"]
Inputs = Literal["sample_inputs", "generated"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class OutputLoss(_Record):
    name: str
    loss: float
    """The L2 norm of the difference from the float model's output, over that output's norm.
    For an output that is not of floats, the share of elements that differ."""
    cosine: float | None
    """Null for an output that is not of floats."""


class LayerLoss(_Record):
    node: str
    op_type: str
    loss: float
    """Of a model in which only this layer, and any that shares its weight, is quantized."""
    quantized: bool


class FloatLayer(_Record):
    node: str
    op_type: str
    reason: str


class Quantization(_Record):
    mode: Mode
    method: Method
    """`weights` leaves the activations float."""
    calibration_samples: int
    opset_before: int
    opset_after: int
    quantized_layers: int
    float_layers: list[FloatLayer]
    """The layers whose weights stay float."""
    max_loss: float | None
    loss: float | None = None
    """That of the worst output. Null, with a `reason`, if it could not be measured."""
    reason: str | None = None
    measured_on: Inputs | None = None
    samples: int = 0
    """How many inputs the loss was measured on."""
    outputs: list[OutputLoss] = []
    worst_layers: list[LayerLoss] = []
    """Those that lose most, the worst first."""
