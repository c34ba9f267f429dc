"""Finished jobs that are loaded for inference, each in a child process."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from satura.service import metrics
from satura.service.children.spawner import Child
from satura.service.jobs.backend import Backend
from satura.service.store.records import Job


@dataclass
class _Session:
    job: Job
    child: Child
    resources: ExitStack
    folder: Path
    changed_at: dict[str, int]
    idle_since: float = field(default_factory=time.monotonic)

    def is_usable(self) -> bool:
        """The child maps its files and reads some late, so it would feel any change to them."""
        return self.child.is_alive() and _change_times(self.folder) == self.changed_at


def _change_times(folder: Path) -> dict[str, int]:
    with suppress(OSError):
        return {file.name: file.stat().st_ctime_ns for file in folder.iterdir()}
    return {}


class Sessions:
    """At most `max_sessions` children; the caller lets no more threads than that `use` them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        #: Least recently used first.
        self._idle: list[_Session] = []
        self._busy = 0
        metrics.SESSIONS.set_function(lambda: len(self._idle) + self._busy)

    @contextmanager
    def use(self, job: Job) -> Iterator[Child]:
        """A child in the job's folder of artifacts, for the caller alone."""
        session = self._take(job)
        try:
            session = session or self._open(job)
            yield session.child
        finally:
            with self._lock:
                self._busy -= 1
                if session and session.child.is_alive():
                    session.idle_since = time.monotonic()
                    self._idle.append(session)
                elif session:
                    session.resources.close()

    def close_unused(self) -> None:
        """Ends the sessions that have been idle for long, or whose job is gone."""
        oldest = time.monotonic() - self._backend.settings.session_idle_seconds
        for session in self._idle.copy():
            job = self._backend.store.get(session.job.id)
            if session.idle_since < oldest or not (job and job.has_result_of(session.job)):
                with self._lock:
                    if session in self._idle:
                        self._close(session)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._close(self._idle[0])

    def _take(self, job: Job) -> _Session | None:
        with self._lock:
            self._busy += 1
            for session in self._idle[::-1]:
                if not session.is_usable():
                    self._close(session)
                elif job.has_result_of(session.job):
                    self._idle.remove(session)
                    return session
            while self._idle and len(self._idle) + self._busy > self._backend.settings.max_sessions:
                self._close(self._idle[0])
            return None

    def _open(self, job: Job) -> _Session:
        with ExitStack() as resources:
            scratch = resources.enter_context(self._backend.scratch.folder())
            folder = self._backend.store.artifacts(job, scratch)
            child = resources.enter_context(self._backend.spawner.child(job.id, folder))
            return _Session(job, child, resources.pop_all(), folder, _change_times(folder))

    def _close(self, session: _Session) -> None:
        self._idle.remove(session)
        session.resources.close()
