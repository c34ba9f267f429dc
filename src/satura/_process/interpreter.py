"""Starts a supervisor as a fresh interpreter.

A `multiprocessing` child would import the caller's script again, and is forbidden to daemonic
processes.
"""

from __future__ import annotations

import pkgutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import IO

from satura._process.parent import Exit, supervised
from satura._process.supervisor import Orders, supervise

_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import main; main()"


def run_in_interpreter(body: Callable[[], None], stdin: IO[bytes], orders: Orders) -> Exit:
    """Runs `body`, a function at the top of a module, in a child, and waits for its end."""
    name = f"{body.__module__}:{body.__name__}"

    with ExitStack() as processes:

        def start(lifeline: int, output: int) -> None:
            command = [sys.executable, "-c", _START, name, str(lifeline), *sys.path]
            processes.enter_context(
                subprocess.Popen(
                    command, stdin=stdin, stdout=output, stderr=output, pass_fds=[lifeline]
                )
            )

        with supervised(start, orders) as child:
            return child.wait()


def main() -> None:
    """Only the child imports the body, so the supervisor stays small and has no threads."""
    name, lifeline = sys.argv[1:3]
    supervise(Connection(int(lifeline)), lambda: pkgutil.resolve_name(name)())
