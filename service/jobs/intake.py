"""Turns a complete upload into a job: an existing one if possible, else a new one."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from satura._version import fingerprint
from satura.ir.target.files import resolve_target, target_to_json
from satura.service import metrics
from satura.service.jobs import inputs as layout
from satura.service.jobs.backend import Backend
from satura.service.jobs.inputs import Inputs
from satura.service.jobs.options import RequestOptions
from satura.service.jobs.queue import Queue
from satura.service.problems import Kind, ProblemError
from satura.service.store.records import Job

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, backend: Backend, queue: Queue) -> None:
        self._backend = backend
        self._settings = backend.settings
        self._queue = queue
        self._host_target = resolve_target(self._settings.host_target)
        self._lock = threading.Lock()
        self._entering = 0
        fingerprint()  # taken now, while the source is what this process runs

    def identify(self, inputs: Inputs, options: RequestOptions) -> str:
        """Adds what the server contributes to the job, and returns the job's id."""
        target = target_to_json(options.resolve_target(self._host_target))
        inputs.add(layout.TARGET, json.dumps(target, sort_keys=True).encode())
        inputs.add(layout.OPTIONS, json.dumps(stored_options(options), sort_keys=True).encode())
        if folder := self._settings.rules_dir:
            for file in layout.rule_files(folder):
                inputs.add(layout.CONFIGURED_RULES / file.relative_to(folder), file.read_bytes())
        return inputs.job_id()

    def reuse(self, job_id: str, interest: str) -> Job | None:
        """The same job, if it has succeeded or is in flight."""
        job = self._backend.store.reuse(job_id, interest)
        return job and _counted(job, is_new=False)

    def admit(self, job_id: str, inputs: Inputs, interest: str, check: Callable[[], None]) -> Job:
        """Screens the inputs, then stores and queues them. After this the job cannot be lost.

        `check` is called often until then, and raises to give up.
        """
        check()
        self._check_room()
        arguments = {
            "model_file": inputs.model_file,
            "limits": self._settings.model_limits,
            "sample_bytes": self._settings.max_samples_size,
        }
        with self._backend.spawner.child(job_id, inputs.folder) as child:
            child.call("screen", arguments, self._settings.job_seconds, check=check)
        check()
        with self._place_in_queue():
            job, is_new = self._backend.store.create(
                job_id, inputs.folder, interest, inputs.model_file, inputs.digest()
            )
            if is_new:
                with suppress(ProblemError):  # the janitor queues it once the broker is back
                    self._queue.push(job_id)
        return _counted(job, is_new)

    def _check_room(self) -> None:
        waiting = set(self._queue.waiting())
        if len(waiting) + self._entering < self._settings.max_queue:
            return
        # A cancelled job stays in the queue until a worker drops it, but takes up no place.
        waiting &= set(self._backend.store.pending_ids())
        if len(waiting) + self._entering >= self._settings.max_queue:
            raise Kind.QUEUE_FULL.error(
                f"{self._settings.max_queue} jobs are waiting already; send the request again later"
            )

    @contextmanager
    def _place_in_queue(self) -> Iterator[None]:
        with self._lock:
            self._check_room()
            self._entering += 1
        try:
            yield
        finally:
            with self._lock:
                self._entering -= 1


def stored_options(options: RequestOptions) -> dict[str, Any]:
    """The same for requests that mean the same. The target has a file of its own."""
    values = options.model_dump(mode="json", exclude={"target"})
    return values | {"disable": sorted(set(options.disable))}


def _counted(job: Job, is_new: bool) -> Job:
    outcome = "new" if is_new else "cached" if job.finished else "shared"
    metrics.SUBMISSIONS.labels(outcome).inc()
    log.info("Job accepted", extra={"job": job.id, "outcome": outcome})
    return job
