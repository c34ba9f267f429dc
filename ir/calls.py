"""What the loop IR and compiled code both say of a kernel's call: its work, and how it can fail."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from satura.ir.dims import Dim


@dataclass(frozen=True)
class Work:
    """What the cost model expects of a call."""

    microseconds: float = 0.0
    flops: int = 0
    bytes: int = 0
    #: The flops and the bytes, where they depend on symbols. The numbers are for typical sizes.
    formulas: tuple[Dim, Dim] | None = None


class Fault(StrEnum):
    INDEX_OUT_OF_RANGE = "an index is out of range"
    WRONG_SHAPE = "the model cannot run on inputs of these shapes"
    TOO_LARGE = "a tensor would be larger than any memory"
    OUT_OF_MEMORY = "there is not enough memory for inputs of these shapes"
