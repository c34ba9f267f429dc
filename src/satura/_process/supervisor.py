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
from pathlib import Path

import psutil

from satura._process.channel import receive, send
from satura._process.limits import limit_memory
from satura._process.temporary import temporary_folder

_POLL_SECONDS = 0.2
_SHORTEST_POLL_SECONDS = 0.02
#: About as fast as a few threads can touch new pages.
_GROWTH_BYTES_PER_SECOND = 2**32
_PR_SET_PDEATHSIG = 1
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
    #: For supervisors forked from one process: the most that all their children may hold together.
    #: Past it, the largest child is ended.
    shared_bytes: int | None = None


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
    orders, temporary = Orders(**message["orders"]), message["temporary"]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the child's status is lost
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # the child's orphans stay our descendants, to be reaped
    supervisor = os.getpid()

    def start() -> None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # it must not go on unwatched
        if os.getppid() != supervisor:
            return
        lifeline.close()
        os.environ["TMPDIR"] = tempfile.tempdir = temporary
        if orders.folder:
            os.chdir(orders.folder)
        limit_memory(orders.allocated_bytes, orders.resident_bytes)
        body()

    with temporary_folder(Path(temporary)):
        child = fork(start)
        try:
            for connection in handed_over:
                connection.close()
            _watch(child, lifeline, orders)
        finally:
            _kill_descendants()


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def _watch(child: int, lifeline: Connection, orders: Orders) -> None:
    signals, own = _signal_pipe(), psutil.Process()
    starter = own.parent() or own
    pause = _SHORTEST_POLL_SECONDS
    while not lifeline.poll():
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return send(lifeline, exit=os.waitstatus_to_exitcode(status))
        if signals in wait([lifeline, signals], pause):
            os.read(signals, 1)
        pause = _POLL_SECONDS
        if orders.resident_bytes is not None and _resident_bytes(own) > orders.resident_bytes:
            return send(lifeline, out_of_memory=True)
        if orders.shared_bytes is not None:
            held = {x.pid: _resident_bytes(x) for x in _children(starter)}
            room = orders.shared_bytes - sum(held.values())
            if room < 0 and max(held, key=held.__getitem__) == own.pid:
                return send(lifeline, out_of_memory=True, over_shared_limit=True)
            pause = min(max(room / _GROWTH_BYTES_PER_SECOND, _SHORTEST_POLL_SECONDS), pause)


def _signal_pipe() -> int:
    """Gets a byte when a child ends, so that its parent need not wait for the next poll."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return readable


def _children(process: psutil.Process, recursive: bool = False) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children(recursive)
    return []


def _resident_bytes(supervisor: psutil.Process) -> int:
    total = 0
    for process in _children(supervisor, recursive=True):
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
