"""The parent's side: having a child supervised, and learning how it ended."""

from __future__ import annotations

import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection, Pipe
from typing import IO

from satura._process import temporary
from satura._process.channel import receive, send
from satura._process.limits import TIME_SIGNALS
from satura._process.supervisor import Orders

_KEPT_OUTPUT_BYTES = 4000
_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}


@dataclass(frozen=True)
class Exit:
    """How a child ended. As text, it completes "the process ..."."""

    #: Negative for a signal.
    status: int
    #: Whether its supervisor ended it for the memory that it held.
    out_of_memory: bool
    #: The end of what it printed.
    output: str
    #: Whether the limit that it met was `Orders.shared_bytes`.
    over_shared_limit: bool = False

    @property
    def out_of_time(self) -> bool:
        return -self.status in TIME_SIGNALS

    def __str__(self) -> str:
        if self.status >= 0:
            return f"exited with {self.status}"
        number = -self.status
        name = _SIGNAL_NAMES.get(number, f"signal {number}")
        hint = "; the machine may have run out of memory" if number == signal.SIGKILL else ""
        return f"was ended by {name} ({signal.strsignal(number)}){hint}"


@dataclass(frozen=True)
class Supervised:
    #: Becomes readable when the child has ended.
    lifeline: Connection
    output: IO[bytes]

    def wait(self) -> Exit:
        """Call it once. A supervisor that dies without a word counts as a child that failed."""
        verdict = receive(self.lifeline) or {}
        start = max(0, os.fstat(self.output.fileno()).st_size - _KEPT_OUTPUT_BYTES)
        tail = os.pread(self.output.fileno(), _KEPT_OUTPUT_BYTES, start).decode(errors="replace")
        status = verdict.get("exit", 1)
        return Exit(status, "out_of_memory" in verdict, tail, "over_shared_limit" in verdict)


@contextmanager
def supervised(start: Callable[[int, int], None], orders: Orders) -> Iterator[Supervised]:
    """A child that is gone when the block ends, along with all that it started.

    `start(lifeline, output)` hands those descriptors to a new process, which calls `supervise`.
    """
    folder = temporary.unused_path()
    with tempfile.TemporaryFile() as output:
        lifeline, far_end = Pipe()
        with lifeline:
            with far_end:
                send(lifeline, orders=asdict(orders), temporary=str(folder))
                start(far_end.fileno(), output.fileno())
            try:
                yield Supervised(lifeline, output)
            finally:
                with suppress(OSError):
                    send(lifeline, stop=True)
                # The supervisor closes its end once nothing can write to the folder any more.
                while receive(lifeline):
                    pass
                temporary.remove(folder)  # in case the supervisor was killed
