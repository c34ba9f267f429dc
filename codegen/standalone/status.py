"""The codes that the C interface returns. They are public: a number never changes its meaning."""

from __future__ import annotations

from typing import NamedTuple

from satura.ir.native import FAULT_CODES

#: A fault's status is this plus its code.
FAULT_BASE = 15


class Status(NamedTuple):
    name: str
    code: int
    message: str


STATUSES = (
    Status("OK", 0, "success"),
    Status("INVALID_ARGUMENT", 1, "a pointer is null or misaligned, or threads is out of range"),
    Status("UNSUPPORTED_CPU", 2, "this CPU lacks instructions that the model was compiled for"),
    Status("UNREADABLE_WEIGHTS", 3, "the weights file cannot be read"),
    Status("DAMAGED_WEIGHTS", 4, "the weights are damaged, or belong to another model"),
    Status("OUT_OF_MEMORY", 5, "there is not enough memory"),
    Status("BUSY", 6, "another thread is running this context"),
    *(
        Status(fault.name, FAULT_BASE + code, fault.value)
        for fault, code in FAULT_CODES.items()
        if fault.name != "OUT_OF_MEMORY"
    ),
)
