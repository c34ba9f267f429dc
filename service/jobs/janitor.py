"""Upkeep: queues again the jobs that were lost, and removes old results and idle sessions."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from datetime import datetime, timedelta

from satura.service import metrics
from satura.service.jobs.backend import Backend
from satura.service.jobs.queue import Queue
from satura.service.jobs.sessions import Sessions
from satura.service.problems import diagnose
from satura.service.store.records import Job, now

log = logging.getLogger(__name__)

_RECOVERY_SECONDS = 1.0
#: A result this fresh is not removed to make room, since its client is still downloading it.
_GRACE = timedelta(seconds=60)


class Janitor:
    def __init__(self, backend: Backend, queue: Queue, sessions: Sessions) -> None:
        self._sessions = sessions
        self._backend = backend
        self._store = backend.store
        self._queue = queue
        #: Since when each run's lease has been free at every look.
        self._silent_since: dict[str | None, float] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _loop(self) -> None:
        next_sweep = 0.0
        while True:
            try:
                if time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + self._backend.settings.sweep_seconds
                    self.sweep()
                self.recover()
                self._sessions.close_unused()
            except Exception as error:
                known = diagnose(error)
                log.warning("Upkeep failed: %s", known.detail if known else "", exc_info=not known)
            if self._stopped.wait(_RECOVERY_SECONDS):
                return

    def recover(self) -> None:
        # A look that fails starts the count again: no worker could renew its lease either.
        silent_since, self._silent_since = self._silent_since, {}
        unfinished = []
        for job_id in self._store.pending_ids():
            job = self._store.get(job_id)
            if job and not job.finished:
                unfinished.append(job)
            else:
                self._store.settle(job_id)
        states = Counter(job.state for job in unfinished)
        metrics.JOBS_PENDING.labels("queued").set(states["queued"])
        metrics.JOBS_PENDING.labels("running").set(states["running"])

        waiting = set(self._queue.waiting())
        still_silent: dict[str | None, float] = {}
        for job in sorted(unfinished, key=lambda job: job.created_at):
            if job.state == "queued" and job.id in waiting:
                continue
            with self._backend.lease(job.id) as free:
                if not free:
                    continue
                since = silent_since.get(job.run, time.monotonic())
                if job.run and time.monotonic() < since + self._backend.locks.grace_seconds:
                    still_silent[job.run] = since
                    continue
                lost = self._store.update_run(job, _released)
            if lost and not lost.finished and job.id not in waiting:
                self._queue.push(job.id)
        self._silent_since = still_silent

    def sweep(self) -> None:
        settings = self._backend.settings
        self._backend.clear_abandoned()
        self._store.check()
        jobs = [job for job in self._store.audit() if job.finished]
        size = sum(job.size for job in jobs)
        for job in expired(jobs, now(), settings.store_max_days, settings.store_max_size):
            # A job that was asked for again since it was read here has another record.
            if self._store.delete(job.id, expected=job):
                size -= job.size
                metrics.JOBS_EVICTED.inc()
                log.info("Job expired", extra={"job": job.id})
        metrics.STORE_BYTES.set(size)


def _released(job: Job) -> Job:
    if job.state != "running":
        return job
    log.warning("Job lost its worker", extra={"job": job.id, "attempt": job.attempts})
    metrics.JOBS_RETRIED.inc()
    return job.queued_again()


def expired(jobs: list[Job], time: datetime, max_days: float, max_bytes: int) -> list[Job]:
    """The finished jobs to remove, least recently used first."""
    excess = sum(job.size for job in jobs) - max_bytes
    chosen = []
    for job in sorted(jobs, key=lambda job: job.used_at):
        unused = time - job.used_at
        if unused / timedelta(days=1) > max_days or (excess > 0 and job.size and unused > _GRACE):
            chosen.append(job)
            excess -= job.size
    return chosen
