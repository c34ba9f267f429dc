"""The process that watches one child's memory, and ends it along with all that it started.

A thread in the child could not do this, since native code may hold the interpreter for ever.
"""

from __future__ import annotations

import ctypes
import os
import resource
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from satura.service.children.channel import receive, send

_POLL_SECONDS = 0.2
_PR_SET_CHILD_SUBREAPER = 36
#: Thread stacks and allocators reserve much that they never touch: this much for each core.
_RESERVED_BYTES_PER_CORE = 2**29


def fork(body: Callable[[], None]) -> int:
    """Runs `body` in a new process, which never returns to the caller's code."""
    if pid := os.fork():
        return pid
    try:
        body()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def supervise(
    lifeline: Connection, channel: Connection, body: Callable[[Connection], None]
) -> None:
    """Runs `body(channel)` in a child until it dies, grows too large, or `lifeline` closes."""
    orders = receive(lifeline)
    if orders is None:
        return
    if sys.platform == "linux":
        # Orphans of the child then stay our descendants, to be found and reaped.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    # A child that is killed cannot remove its own temporary files.
    temporary = tempfile.TemporaryDirectory(prefix="satura-child-", ignore_cleanup_errors=True)

    def start() -> None:
        lifeline.close()
        os.environ["TMPDIR"] = tempfile.tempdir = temporary.name
        os.chdir(orders["folder"])
        _restrain(orders["memory"])
        body(channel)

    with temporary:
        child = fork(start)
        channel.close()
        try:
            _watch(child, lifeline, orders["memory"])
        finally:
            _kill_descendants()


def _restrain(memory: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # `_watch` enforces the limit. This refuses at once an allocation that is far beyond it.
    reserve = _RESERVED_BYTES_PER_CORE * (2 + (os.cpu_count() or 1))
    with suppress(ValueError):  # a lower limit is already in force
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (2 * memory + reserve, hard))
    with suppress(OSError):  # if the machine runs out first, lose a job and not the service
        Path("/proc/self/oom_score_adj").write_text("1000")


def _watch(child: int, lifeline: Connection, memory: int) -> None:
    while not lifeline.poll(_POLL_SECONDS):
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return send(lifeline, exit=os.waitstatus_to_exitcode(status))
        if _resident_bytes() > memory:
            return send(lifeline, out_of_memory=True)


def _resident_bytes() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()
