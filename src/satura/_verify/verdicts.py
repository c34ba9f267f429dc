"""What verification concludes. These records are part of the report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

#: "error": the form raised one. "values": it is further off than rounding explains. "rounding": it
#: is beyond the tolerance, but rounding may be why. "accuracy": it is right on ordinary samples
#: taken whole, and wrong on harsh ones or in its small elements.
Cause = Literal["error", "values", "rounding", "accuracy"]


@dataclass(frozen=True)
class Check:
    """How one form of the result compares with the original model."""

    passed: bool | None
    reason: str | None = None
    """Why the form failed, or was not checked."""
    error: float | None = None
    """The worst finite error of any output on any sample."""
    metric: Literal["max", "l2"] | None = None
    tolerance: float | None = None
    proven: int = 0
    """On how many samples some output was shown to be right."""
    proven_error: float | None = None
    """The worst error of those outputs."""
    disagreements: tuple[str, ...] = ()
    """Where the form differs from ONNX Runtime, and another oracle does too."""
    cause: Cause | None = None
    """The kind of difference that `reason` describes."""


@dataclass(frozen=True)
class Verification:
    passed: bool | None
    reason: str | None = None
    oracle: str | None = None
    """What ran the original model."""
    samples: int = 0
    portable: Check | None = None
    native: Check | None = None
    proven: int = 0
    """How many of the samples proved anything, in the checked form that has the fewest."""


@dataclass(frozen=True)
class RejectedRule:
    """A rule that was left out because it gave wrong answers or killed its process."""

    rule: str
    reason: str
