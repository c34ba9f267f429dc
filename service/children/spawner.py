"""The parent's side: starting children, and giving them tasks."""

from __future__ import annotations

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from pydantic import ByteSize

from satura._process.channel import Message, receive, send
from satura._process.parent import Supervised, supervised
from satura._process.supervisor import Orders
from satura.service.problems import Kind, Problem, ProblemError
from satura.service.settings import Settings, variable

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.5
#: Thread stacks and allocators reserve much that they never touch: this much for each core.
_RESERVED_BYTES_PER_CORE = 2**29
_SECRETS = ("AWS_", "FSSPEC_", variable("api_keys"), variable("broker_url"), variable("store_url"))


class Child:
    """A process that answers one request at a time."""

    def __init__(self, job_id: str, process: Supervised, channel: Connection, memory: int) -> None:
        self._job_id = job_id
        self._process = process
        self._channel = channel
        self._memory = ByteSize(memory)
        #: False after a call that left it dead or busy. It must then be given no more tasks.
        self.usable = True

    def call(
        self,
        task: str,
        arguments: Message,
        seconds: float,
        on_stage: Callable[[str], None] = lambda stage: None,
        check: Callable[[], None] = lambda: None,
    ) -> Any:
        """The result of one of `tasks.TASKS`. `check` is called often, and raises to give up."""
        deadline = time.monotonic() + seconds
        self.usable = False
        with suppress(OSError):  # a dead child is noticed below
            send(self._channel, task=task, arguments=arguments)
        while (remaining := deadline - time.monotonic()) > 0:
            ready = wait([self._channel, self._process.lifeline], min(remaining, _CHECK_SECONDS))
            if not ready:
                check()
                continue
            message = receive(self._channel) if self._channel in ready else None
            if message is None:
                raise self._cause_of_death()
            if "stage" not in message:
                return self._outcome(message)
            on_stage(message["stage"])
        raise Kind.LIMIT.error(f"the work took longer than the limit of {seconds:g} seconds")

    def is_alive(self) -> bool:
        return self.usable and not wait([self._channel, self._process.lifeline], 0)

    def _outcome(self, message: Message) -> Any:
        if "out_of_memory" in message:
            raise self._out_of_memory()
        if "traceback" in message:
            log.error("A task failed", extra={"job": self._job_id, "trace": message["traceback"]})
        self.usable = "traceback" not in message
        if "problem" in message:
            raise ProblemError(Problem.model_validate(message["problem"]))
        return message["result"]

    def _out_of_memory(self) -> ProblemError:
        return Kind.LIMIT.error(
            f"the work needs more memory than the limit of {self._memory.human_readable()} "
            f"({variable('job_memory')})"
        )

    def _cause_of_death(self) -> ProblemError:
        ending = self._process.wait()
        if ending.over_shared_limit:
            return Kind.LIMIT.error(
                "the work needs more memory than the container has left; raise its limit, or "
                f"lower {variable('workers')} or {variable('max_sessions')}"
            )
        if ending.out_of_memory:
            return self._out_of_memory()
        log.error(
            "A child process %s", ending, extra={"job": self._job_id, "output": ending.output}
        )
        return Kind.CRASHED.error(f"the process doing the work {ending}")


class Spawner:
    """Starts children. They all end when this process does, however it ends."""

    def __init__(self, settings: Settings, shared_bytes: int | None = None) -> None:
        self._shared_bytes = shared_bytes
        self._memory = int(settings.job_memory)
        self._lock = threading.Lock()
        self._start_zygote()

    def _start_zygote(self) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.upper().startswith(_SECRETS)}
        self._control, far_end = socket.socketpair()
        with far_end:
            self._zygote = subprocess.Popen(
                [sys.executable, "-P", "-m", "satura.service.children.zygote"],
                stdin=far_end.fileno(),
                env=environment | {"ORT_DISABLE_TELEMETRY": "1"},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def _fork(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._zygote.poll() is not None:
                log.warning("The process that starts children has died, and is restarted")
                self._control.close()
                self._start_zygote()
            socket.send_fds(self._control, [b"+"], descriptors)

    @contextmanager
    def child(self, job_id: str, folder: Path) -> Iterator[Child]:
        """A child that works in `folder`. When the block ends, it is gone."""
        # The watch enforces the limit. An allocation that is far beyond it is refused at once.
        reserve = _RESERVED_BYTES_PER_CORE * (2 + (os.cpu_count() or 1))
        orders = Orders(2 * self._memory + reserve, self._memory, str(folder), self._shared_bytes)
        channel, far_channel = Pipe()

        def start(lifeline: int, output: int) -> None:
            with far_channel:
                self._fork([lifeline, far_channel.fileno(), output])

        with channel, supervised(start, orders) as process:
            yield Child(job_id, process, channel, self._memory)

    def close(self) -> None:
        self._control.close()
        self._zygote.kill()
        self._zygote.wait()
