"""The limits that a child puts on itself. The kernel enforces them, even in native code."""

from __future__ import annotations

import math
import resource
import signal
from contextlib import suppress
from pathlib import Path

#: The signals by which `limit_time` ends a process.
TIME_SIGNALS = (signal.SIGXCPU, signal.SIGALRM)

#: A child that waits uses no processor time, so the clock ends it after this many times as long.
_CLOCK_FACTOR = 20
_MOST_SECONDS = 10**7


def limit_memory(allocated_bytes: int, resident_bytes: int | None = None) -> None:
    if resident_bytes:  # Linux ignores it, but the child can read what its supervisor allows
        _lower(resource.RLIMIT_RSS, resident_bytes)
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_DATA, allocated_bytes)
    with suppress(OSError):  # if the machine runs out first, lose the child and not its parent
        Path("/proc/self/oom_score_adj").write_text("1000")


def limit_time(processor_seconds: float) -> None:
    _lower(resource.RLIMIT_CPU, math.ceil(min(processor_seconds, _MOST_SECONDS)))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, min(_CLOCK_FACTOR * processor_seconds, _MOST_SECONDS))


def _lower(kind: int, amount: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or amount < soft:
        with suppress(ValueError, OSError):  # not every system has every limit
            resource.setrlimit(kind, (amount, hard))
