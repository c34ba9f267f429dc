"""The process that watches one child's memory, and ends it along with all that it started.

A thread in the child could not do this, since native code may hold the interpreter for ever.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

import psutil

from satura._process.channel import receive, send
from satura._process.limits import limit_memory

_POLL_SECONDS = 0.2
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Orders:
    """What a parent tells the supervisor."""

    #: An allocation that takes the child past this fails at once, touched or not.
    allocated_bytes: int
    #: The child is ended once it and its descendants hold more than this.
    resident_bytes: int | None = None
    #: Where the child works, if not where the supervisor does.
    folder: str | None = None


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
    lifeline: Connection, body: Callable[[], None], handed_over: Sequence[Connection] = ()
) -> None:
    """Runs `body` in a child until it ends, grows too large, or `lifeline` closes.

    Only the child keeps the connections in `handed_over`, so that they close when it dies.
    """
    message = receive(lifeline)
    if message is None:
        return
    orders = Orders(**message)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the child's status is lost
    if sys.platform == "linux":
        # Orphans of the child then stay our descendants, to be found and reaped.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    # A child that is killed cannot remove its own temporary files.
    temporary = tempfile.TemporaryDirectory(prefix="satura-child-", ignore_cleanup_errors=True)

    def start() -> None:
        lifeline.close()
        os.environ["TMPDIR"] = tempfile.tempdir = temporary.name
        if orders.folder:
            os.chdir(orders.folder)
        limit_memory(orders.allocated_bytes, orders.resident_bytes)
        body()

    with temporary:
        child = fork(start)
        try:
            for connection in handed_over:
                connection.close()
            _watch(child, lifeline, orders.resident_bytes)
        finally:
            _kill_descendants()


def _watch(child: int, lifeline: Connection, most_bytes: int | None) -> None:
    signals = _signal_pipe()
    while not lifeline.poll():
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return send(lifeline, exit=os.waitstatus_to_exitcode(status))
        if signals in wait([lifeline, signals], _POLL_SECONDS):
            os.read(signals, 1)
        if most_bytes is not None and _resident_bytes() > most_bytes:
            return send(lifeline, out_of_memory=True)


def _signal_pipe() -> int:
    """Gets a byte when a child ends, so that its parent need not wait for the next poll."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return readable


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
