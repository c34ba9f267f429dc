"""What verification concludes. These records are part of the report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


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


@dataclass(frozen=True)
class Verification:
    passed: bool | None
    reason: str | None = None
    oracle: str | None = None
    """What ran the original model."""
    samples: int = 0
    portable: Check | None = None
    native: Check | None = None


@dataclass(frozen=True)
class RejectedRule:
    """A rule that was left out because it gave wrong answers or killed its process."""

    rule: str
    reason: str
