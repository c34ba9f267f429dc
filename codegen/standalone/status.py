"""The codes that the C interface returns. They are public: a number never changes its meaning."""

from __future__ import annotations

from typing import NamedTuple

from satura.ir.calls import Fault


class Status(NamedTuple):
    name: str
    code: int
    message: str


#: Each `Fault` comes out as the status of its name.
STATUSES = (
    Status("OK", 0, "success"),
    Status("INVALID_ARGUMENT", 1, "a pointer is null or misaligned, or threads is out of range"),
    Status("UNSUPPORTED_CPU", 2, "this CPU lacks instructions that the model was compiled for"),
    Status("UNREADABLE_WEIGHTS", 3, "the weights file cannot be read"),
    Status("DAMAGED_WEIGHTS", 4, "the weights are damaged, or belong to another model"),
    Status("OUT_OF_MEMORY", 5, "there is not enough memory"),
    Status("BUSY", 6, "another thread is running this context"),
    Status("SHAPES_NEEDED", 7, "the model has dynamic dimensions, so call satura_infer"),
    Status("BUFFER_TOO_SMALL", 8, "a buffer is smaller than its tensor"),
    Status("INDEX_OUT_OF_RANGE", 16, Fault.INDEX_OUT_OF_RANGE.value),
    Status("WRONG_SHAPE", 17, Fault.WRONG_SHAPE.value),
    Status("TOO_LARGE", 18, Fault.TOO_LARGE.value),
)
