"""Calls a function in a child process, which may die or hang without harm to this one.

The child is a fresh interpreter, not a `multiprocessing` child: that would import the caller's
script again, and is forbidden to daemonic processes. Both ends are satura, so the messages
between them are pickles; nothing is stored in that form.
"""

from __future__ import annotations

import contextlib
import io
import math
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from satura.ir import ops
from satura.ir.errors import Error
from satura.ir.graph import Node, Op, postorder
from satura.ir.queries import bodies

T = TypeVar("T")

#: What the child may allocate beyond a few copies of its arguments.
_WORKING_BYTES = 6 << 30
#: A child that waits uses no processor time, so the clock ends it after this many times as long.
_PATIENCE = 20
_MOST_SECONDS = 10**7
_START = "import sys; sys.path[:] = sys.argv[3:]; from {} import serve; serve(*sys.argv[1:3])"


class ChildDied(Error):
    """The child crashed, or ran out of time or memory."""


def call_in_child(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """`function(*arguments)`. Nodes and operators that come back are the ones that were sent.

    `seconds` is processor time, so that a busy machine is not taken for a hang.
    """
    with tempfile.TemporaryDirectory(prefix="satura-") as folder:
        request, reply, log = (Path(folder, name) for name in ("request", "reply", "log"))
        with request.open("wb") as file:
            shared = _write(file, (function, arguments, seconds), [])
        command = [sys.executable, "-c", _START.format(__name__), str(request), str(reply)]
        command += sys.path
        with log.open("wb") as output:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        if -status in (signal.SIGXCPU, signal.SIGALRM):
            raise ChildDied(f"did not finish in {seconds:.0f} s")
        if status:
            raise ChildDied(_cause_of_death(status, log.read_text(errors="replace")))
        with reply.open("rb") as file:
            (result, error), _ = _read(file, shared)
    if error:
        raise error
    return result


def serve(request: str, reply: str) -> None:
    """The child's side."""
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_DATA, _WORKING_BYTES + 3 * os.path.getsize(request))
    with open(request, "rb") as file:
        (function, arguments, seconds), shared = _read(file, [])
    # The child limits itself, so that it also ends if its parent is killed.
    _limit(resource.RLIMIT_CPU, math.ceil(min(seconds, _MOST_SECONDS)))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, min(_PATIENCE * seconds, _MOST_SECONDS))
    outcome: tuple[Any, Error | None]
    try:
        outcome = function(*arguments), None
    except Error as error:
        outcome = None, error
    with open(reply, "wb") as file:
        _write(file, outcome, shared)


def _limit(kind: int, amount: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or amount < soft:
        with contextlib.suppress(ValueError, OSError):  # not every system has every limit
            resource.setrlimit(kind, (amount, hard))


def _cause_of_death(status: int, log: str) -> str:
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_words = [
        line for line in log.splitlines() if line.strip() and not line.startswith("note:")
    ]
    return f"killed its process ({'; '.join([str(ending), *last_words[-1:]])})"


class _Writer(pickle.Pickler):
    """Writes each node once, operands first, so that a deep graph needs no deep recursion."""

    def __init__(self, file: IO[bytes], shared: list[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._positions = {id(value): i for i, value in enumerate(shared)}

    def persistent_id(self, value: Any) -> int | None:
        return self._positions.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Node):
            return value.op, value.inputs
        if isinstance(value, ops.Const):  # without its cached hash, which is this process's
            return ops.Const, (value.value,)
        return NotImplemented


class _NodeFinder(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self.nodes: list[Node] = []

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, Node):
            self.nodes.append(value)
        return 0 if isinstance(value, Node | np.ndarray) else None


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, position: int) -> Any:
        return self._shared[position]


def _write(file: IO[bytes], message: Any, shared: list[Any]) -> list[Any]:
    """Sends `message`, and gives the objects that a reply can refer to by position."""
    finder = _NodeFinder()
    finder.dump(message)
    nodes = postorder(finder.nodes, _parts)
    sent: list[Node | Op] = [*nodes, *(node.op for node in nodes)]
    _Writer(file, shared).dump((sent, message))
    return sent


def _read(file: IO[bytes], shared: list[Any]) -> tuple[Any, list[Any]]:
    sent, message = _Reader(file, shared).load()
    return message, sent


def _parts(node: Node) -> list[Node]:
    parts = list(node.inputs)
    if isinstance(node.op, ops.Folded):
        parts.append(node.op.expression)
    for body in bodies(node.op):
        parts += [*body.inputs, *body.outputs, *body.origins]
        parts += [x for key, others in body.spellings.items() for x in (key, *others)]
    return parts
