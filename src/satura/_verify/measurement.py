"""What timing a model's forms concludes. The record is part of the report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Form = Literal["original", "portable", "native"]
Verdict = Literal["faster", "slower", "same"]


@dataclass(frozen=True)
class Measurement:
    """Median times of whole runs, taken in turns on the same inputs and threads."""

    original_ms: float | None
    """In ONNX Runtime, like the portable model's."""
    portable_ms: float | None
    native_ms: float | None
    speedup: float
    """The time of `baseline` over that of `form`."""
    baseline: Form
    """In a report, always the original."""
    form: Form
    """The native code, or the portable model if that has no time."""
    speedup_range: tuple[float, float]
    """The middle half of the rounds' own ratios."""
    verdict: Verdict
    """`same` if the difference is within the noise."""
    spread: dict[Form, float]
    """The interquartile range of each form's runs, over their median."""
    runs: dict[Form, int]
    threads: int
    shapes: dict[str, tuple[int, ...]]
    inputs: Literal["given", "generated"]
    onnxruntime: str
    """Its version."""
    told_shapes: tuple[Form, ...]
    """The forms that ONNX Runtime ran faster when it was told the dynamic dimensions."""
    notes: tuple[str, ...]
    """Why a form has no time, and what makes the figures doubtful."""
