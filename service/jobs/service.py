"""Everything behind the HTTP routes, started and stopped together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from satura.service.jobs.backend import Backend
from satura.service.jobs.intake import Intake
from satura.service.jobs.janitor import Janitor
from satura.service.jobs.queue import Queue, ThreadQueue
from satura.service.jobs.runner import Runner
from satura.service.jobs.sessions import Sessions
from satura.service.problems import Kind
from satura.service.settings import Settings


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._backend = Backend(settings)
        self.store = self._backend.store
        self.scratch = self._backend.scratch
        self._runner = Runner(self._backend)
        self._queue: Queue = self._backend.broker or ThreadQueue(self._runner.run, settings.workers)
        self.intake = Intake(self._backend, self._queue)
        self.sessions = Sessions(self._backend)
        self._janitor = Janitor(self._backend, self._queue, self.sessions)
        #: Set on the way out. A draining service takes no new work; a stopping one waits for none.
        self.draining = False
        self.stopping = False
        self._requests_at_work = 0

    def start(self) -> None:
        self._janitor.start()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Marks a request that a drain waits for. Only the event loop's thread may call this."""
        self._check_accepting()
        self._requests_at_work += 1
        try:
            yield
        finally:
            self._requests_at_work -= 1

    def _check_accepting(self) -> None:
        if self.draining:
            raise Kind.UNAVAILABLE.error("the service is shutting down")

    def check_ready(self) -> None:
        self._check_accepting()
        self.store.check()
        self._queue.waiting()

    def is_idle(self) -> bool:
        return not self._requests_at_work and self._queue.is_idle()

    def close(self) -> None:
        """Hands unfinished jobs back to the store, for whichever process looks next."""
        self._janitor.stop()
        self._runner.interrupt()
        self._queue.close()
        self.sessions.close()
        self._backend.close()
