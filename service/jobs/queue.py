"""The interface of a queue of job ids, and the queue inside a single process."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

log = logging.getLogger(__name__)


class Queue(Protocol):
    def push(self, job_id: str) -> None: ...

    def waiting(self) -> list[str]:
        """The jobs that no worker has taken yet."""

    def is_idle(self) -> bool:
        """Whether this process could exit now without holding up a job."""

    def close(self) -> None: ...


class ThreadQueue:
    """Runs jobs in order on a few threads, each of which only waits for a child process."""

    def __init__(self, run: Callable[[str], None], workers: int) -> None:
        self._run = run
        self._waiting: deque[str] = deque()
        self._running = 0
        self._closed = False
        self._changed = threading.Condition()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(workers)]
        for thread in self._threads:
            thread.start()

    def push(self, job_id: str) -> None:
        with self._changed:
            if job_id not in self._waiting:
                self._waiting.append(job_id)
                self._changed.notify()

    def waiting(self) -> list[str]:
        with self._changed:
            return list(self._waiting)

    def is_idle(self) -> bool:
        with self._changed:
            return not self._waiting and not self._running

    def close(self) -> None:
        """Waits for the running jobs. Those that are waiting stay in the store."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while job_id := self._take():
            try:
                self._run(job_id)
            except Exception:
                log.exception("The job could not be run for now", extra={"job": job_id})
            with self._changed:
                self._running -= 1

    def _take(self) -> str | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            self._running += 1
            return self._waiting.popleft()
