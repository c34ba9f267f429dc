"""Runs one job in a child process, and stores its outcome."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from satura.service import metrics
from satura.service.jobs.backend import Backend
from satura.service.jobs.inputs import folder_digest
from satura.service.problems import Kind, Problem, ProblemError, diagnose, fault
from satura.service.store.jobs import report_damage
from satura.service.store.records import Job, now
from satura.service.store.results import Damage, Output, readable

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5

T = TypeVar("T")


class _Interrupted(Exception):
    """The run must hand its job back."""


class _Lost(Exception):
    """The job was deleted, or given to another run."""


class Runner:
    """Several threads may call `run` at once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._store = backend.store
        self._settings = backend.settings
        self._interrupted = threading.Event()

    def run(self, job_id: str) -> None:
        """Does nothing if the job is finished or gone, or if another runner has it."""
        with self._backend.lease(job_id) as leased:
            if not leased or self._interrupted.is_set():
                return
            job = self._store.update(job_id, self._claim)
            if job is None:
                return
            start = time.monotonic()
            ended = job if job.finished else self._attempt(job)
            self._account(job, ended, time.monotonic() - start)

    def interrupt(self) -> None:
        """Makes every run, now or later, hand its job back to the queue."""
        self._interrupted.set()

    def _claim(self, job: Job) -> Job | None:
        if job.state != "queued":
            return None
        if job.attempts >= self._settings.max_attempts:
            detail = f"the job was started {job.attempts} times, and each time its worker was lost"
            return job.ended("failed", error=Kind.WORKER_LOST.problem(detail))
        return job.replace(
            state="running",
            stage=None,
            attempts=job.attempts + 1,
            run=secrets.token_hex(8),
            started_at=now(),
        )

    def _attempt(self, job: Job) -> Job | None:
        """The job's record after the run; None if the run lost the job meanwhile."""
        log.info("Job started", extra={"job": job.id, "attempt": job.attempts})
        try:
            return self._optimize(job)
        except _Lost:
            return None
        except _Interrupted:
            return self._retrying(self._store.update_run, job, _handed_back)
        except Damage as damage:
            cause = str(damage)
            failed = self._retrying(self._store.update_run, job, lambda x: x.damaged(cause))
            if failed:
                report_damage(failed)
            return failed
        except Exception as error:
            if _is_outage(error):
                raise  # no fault of the job's: the janitor will queue it again
            problem = diagnose(error) or _unexpected(job, error)
            return self._retrying(self._store.fail, job, problem)

    def _retrying(self, step: Callable[..., T], *arguments: object) -> T:
        """Waits out an outage of the store or the broker, which must not cost an attempt."""
        deadline = time.monotonic() + self._settings.job_seconds
        while True:
            try:
                return step(*arguments)
            except ProblemError as error:
                over = not _is_outage(error) or time.monotonic() > deadline
                if over or self._interrupted.wait(_RETRY_SECONDS):
                    raise

    def _optimize(self, job: Job) -> Job | None:
        def check() -> None:
            if self._interrupted.is_set():
                raise _Interrupted
            with _unless_outage():
                current = self._store.get(job.id)
                if current is None or current.run != job.run:
                    raise _Lost

        def on_stage(stage: str) -> None:
            log.debug("Stage started", extra={"job": job.id, "stage": stage})
            with _unless_outage():
                self._store.update_run(job, lambda current: current.replace(stage=stage))

        with self._backend.scratch.folder() as scratch:
            inputs, output = (
                self._retrying(self._store.inputs, job.id, scratch),
                scratch / "artifacts",
            )
            arguments = {
                "model_file": job.model_file,
                "output": str(output),
                "limits": self._settings.model_limits,
            }
            with _unaltered(job, inputs), self._backend.spawner.child(job.id, inputs) as child:
                child.call("optimize", arguments, self._settings.job_seconds, on_stage, check)
            return self._retrying(self._store.succeed, job, Output.of(output))

    def _account(self, job: Job, ended: Job | None, seconds: float) -> None:
        outcome = "cancelled" if ended is None else ended.state if ended.finished else "interrupted"
        fields = {"job": job.id, "seconds": round(seconds, 3)}
        if ended and ended.error:
            fields |= {"problem": ended.error.type, "detail": ended.error.detail}
        log.info("Job %s", outcome, extra=fields)
        metrics.JOBS.labels(outcome).inc()
        metrics.JOB_SECONDS.observe(seconds)


@contextmanager
def _unaltered(job: Job, inputs: Path) -> Iterator[None]:
    """A result from altered inputs would verify, and be served as that of the real ones."""

    def check() -> None:
        with readable("an input"):
            if job.input_digest not in (None, folder_digest(inputs)):
                raise Damage("the job's inputs have been altered")

    check()
    try:
        yield
    except ProblemError:
        check()
        raise
    check()


def _is_outage(error: Exception) -> bool:
    return isinstance(error, ProblemError) and error.problem.type == Kind.UNAVAILABLE.type


@contextmanager
def _unless_outage() -> Iterator[None]:
    """For a step that the work can go on without."""
    try:
        yield
    except ProblemError as error:
        if not _is_outage(error):
            raise


def _handed_back(job: Job) -> Job:
    return job.queued_again().replace(attempts=job.attempts - 1)


def _unexpected(job: Job, error: Exception) -> Problem:
    log.error("A job's run failed", exc_info=error, extra={"job": job.id})
    return fault(error)
