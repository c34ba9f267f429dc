"""Calls a function in a child process, which may die or hang without harm to this one.

The child's standard input is a file with no name. It holds the request, and then the reply.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar

from satura._driver import pickling
from satura._process.interpreter import run_in_interpreter
from satura._process.limits import limit_time
from satura._process.supervisor import Orders
from satura.ir.errors import Error

T = TypeVar("T")

#: What the child may allocate beyond a few copies of its arguments.
_WORKING_BYTES = 6 << 30


class ChildDied(Error):
    """The child crashed, or ran out of time or memory."""


def call_in_child(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """`function(*arguments)`. Nodes and operators that come back are the ones that were sent.

    `seconds` is processor time, so that a busy machine is not taken for a hang.
    """
    with tempfile.TemporaryFile() as file:
        shared = pickling.write(file, (function, arguments, seconds), [])
        file.flush()
        ending = run_in_interpreter(_answer, file, Orders(_WORKING_BYTES + 3 * file.tell()))
        if ending.out_of_time:
            raise ChildDied(f"did not finish in {seconds:.0f} s")
        if ending.status:
            raise ChildDied(f"killed its process, which {ending}{_last_words(ending.output)}")
        file.seek(0)
        (result, error), _ = pickling.read(file, shared)
    if error:
        raise error
    return result


def _answer() -> None:
    """The child's side."""
    with open(sys.stdin.fileno(), "r+b", closefd=False) as file:
        file.seek(0)
        (function, arguments, seconds), shared = pickling.read(file, [])
        file.seek(0)
        file.truncate()
        limit_time(seconds)
        outcome: tuple[Any, Error | None]
        try:
            outcome = function(*arguments), None
        except Error as error:
            outcome = None, error
        pickling.write(file, outcome, shared)


def _last_words(output: str) -> str:
    """Rust follows the message of a panic with a note on backtraces."""
    lines = [x for x in output.splitlines() if x.strip() and not x.startswith("note:")]
    return f": {lines[-1]}" if lines else ""
