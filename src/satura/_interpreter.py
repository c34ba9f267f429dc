"""Keeps Python's cycle collector and its lock out of the compiler's way."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator

_SWITCH_SECONDS = 2e-4


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Modules, terms and loops make no garbage cycles, yet scanning them takes a sixth of a job."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def quick_switching() -> Iterator[None]:
    """A thread needs the lock back after each call of NumPy or LLVM, and would wait 5 ms for it."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(min(before, _SWITCH_SECONDS))
    try:
        yield
    finally:
        if before > _SWITCH_SECONDS:  # or else another job has set it, and will set it back
            sys.setswitchinterval(before)
