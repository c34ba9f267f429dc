"""The job store: its layout, and the order of writes that makes it safe against crashes.

    format.json              the version of this layout
    jobs/ID/job.json         the record
    jobs/ID/input/           what the job needs, until it has finished
    jobs/ID/artifacts/       the result
    pending/ID               marks a job that is unfinished, or whose files are being changed

Writing the record is the one step that commits a change: files go in before it and out after it.
The mark is made before both and removed last, so `settle` can finish what a crash cut short.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from satura.ir.errors import OptionError
from satura.service.problems import Kind, Problem, is_disk_full
from satura.service.store.files import Files
from satura.service.store.locks import Locks
from satura.service.store.records import JOB_ID_DIGITS, STORE_VERSION, Job, now

log = logging.getLogger(__name__)

_FORMAT = "format.json"
_JOB_ID = re.compile(f"[0-9a-f]{{{JOB_ID_DIGITS}}}")


@contextmanager
def _unless_full() -> Iterator[None]:
    """For a write that may be skipped, so that a full store can still be read and cleared."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise


class JobStore:
    """Any number of threads and processes may share a store, if they share its locks too."""

    def __init__(self, files: Files, locks: Locks) -> None:
        self._files = files
        self._locks = locks
        self.check_format()

    def check_format(self) -> None:
        try:
            version = json.loads(self._files.read(_FORMAT))["version"]
        except FileNotFoundError:
            version = STORE_VERSION
            self._files.write(_FORMAT, json.dumps({"version": version}).encode())
        except (ValueError, TypeError, KeyError):
            version = "unknown"
        if version != STORE_VERSION:
            raise OptionError(
                f"the store's format is version {version}, and this satura uses {STORE_VERSION}: "
                "set SATURA_STORE_URL to another place"
            )

    def get(self, job_id: str) -> Job | None:
        if not _JOB_ID.fullmatch(job_id):
            return None
        try:
            return Job.model_validate_json(self._files.read(f"jobs/{job_id}/job.json"))
        except FileNotFoundError:
            return None
        except ValidationError:
            log.warning("The job's record is damaged, and is ignored", extra={"job": job_id})
            return None

    def require(self, job_id: str) -> Job:
        if job := self.get(job_id):
            return job
        raise Kind.NOT_FOUND.error("there is no such job; it may have been deleted or have expired")

    def require_result(self, job_id: str) -> Job:
        job = self.require(job_id)
        if job.state != "succeeded":
            raise Kind.NO_RESULT.error(f"the job has no result: its state is {job.state!r}")
        return job

    def ids(self) -> list[str]:
        return list(filter(_JOB_ID.fullmatch, self._files.names("jobs")))

    def pending_ids(self) -> list[str]:
        return list(filter(_JOB_ID.fullmatch, self._files.names("pending")))

    def inputs(self, job_id: str, scratch: Path) -> Path:
        return self._files.get_folder(f"jobs/{job_id}/input", scratch)

    def artifacts(self, job_id: str, scratch: Path) -> Path:
        return self._files.get_folder(f"jobs/{job_id}/artifacts", scratch)

    def open_artifact(self, job: Job, name: str) -> BinaryIO:
        if name not in job.artifacts:
            raise Kind.NOT_FOUND.error(
                f"the job has no artifact {name!r}; it has {', '.join(job.artifacts)}"
            )
        try:
            return self._files.open(f"jobs/{job.id}/artifacts/{name}")
        except FileNotFoundError:
            raise Kind.NOT_FOUND.error("the job's result has been removed") from None

    def reuse(self, job_id: str) -> Job | None:
        """The job, if a new request can share it. A failure may not recur, so none is shared."""
        with self._locks.hold(job_id):
            return self._reuse(job_id)

    def create(self, job_id: str, inputs: Path) -> tuple[Job, bool]:
        """A job that `reuse` accepts, and whether it had to be made from `inputs`."""
        with self._locks.hold(job_id):
            if job := self._reuse(job_id):
                return job, False
            self._files.write(f"pending/{job_id}", b"")
            self._remove_files(job_id, "job.json", "input", "artifacts")
            self._files.put_folder(inputs, f"jobs/{job_id}/input")
            return self._put(Job(id=job_id, created_at=now(), used_at=now())), True

    def update(self, job_id: str, change: Callable[[Job], Job | None]) -> Job | None:
        """Applies `change` atomically. None means that the job is gone or `change` declined."""
        with self._locks.hold(job_id):
            job = self.get(job_id)
            changed = change(job) if job else None
            if changed:
                self._put(changed)
                if changed.finished:
                    self._settle(job_id)
            return changed

    def update_run(self, running: Job, change: Callable[[Job], Job]) -> Job | None:
        """Applies `change` unless the run has lost the job."""
        return self.update(running.id, lambda job: change(job) if job.run == running.run else None)

    def succeed(self, running: Job, artifacts: Path) -> Job | None:
        sizes = {file.name: file.stat().st_size for file in sorted(artifacts.iterdir())}

        def publish(job: Job) -> Job:
            self._remove_files(job.id, "artifacts")
            self._files.put_folder(artifacts, f"jobs/{job.id}/artifacts")
            return job.ended("succeeded", stage=None, artifacts=sizes)

        return self.update_run(running, publish)

    def fail(self, running: Job, problem: Problem) -> Job | None:
        def record(job: Job) -> Job:
            if problem.status == Kind.STORE_FULL.status:
                self._remove_files(job.id, "input", "artifacts")  # makes room for the record
            return job.ended("failed", error=problem)

        return self.update_run(running, record)

    def delete(self, job_id: str, expected: Job | None = None) -> bool:
        """Removes a job, unless it is missing or its record is other than `expected`."""
        if not _JOB_ID.fullmatch(job_id):
            return False
        with self._locks.hold(job_id):
            job = self.get(job_id)
            if job is None or expected not in (None, job):
                return False
            with _unless_full():
                self._files.write(f"pending/{job_id}", b"")
            self._remove_files(job_id, "job.json")
            self._settle(job_id)
            return True

    def settle(self, job_id: str) -> None:
        """Removes the files that a finished or deleted job no longer needs."""
        with self._locks.hold(job_id, wait=False) as held:
            if held:
                self._settle(job_id)

    def _settle(self, job_id: str) -> None:
        job = self.get(job_id)
        if job is None:
            self._files.remove(f"jobs/{job_id}")
        elif job.state == "failed":
            self._remove_files(job_id, "input", "artifacts")
        elif job.state == "succeeded":
            self._remove_files(job_id, "input")
        else:
            return
        self._files.remove(f"pending/{job_id}")

    def _reuse(self, job_id: str) -> Job | None:
        job = self.get(job_id)
        if job is None or job.state == "failed":
            return None
        if not job.finished:
            return job
        intact = job.artifacts.keys() <= set(self._files.names(f"jobs/{job_id}/artifacts"))
        if not intact:
            return None
        with _unless_full():
            self._put(job.replace(used_at=now()))
        return job

    def _remove_files(self, job_id: str, *names: str) -> None:
        for name in names:
            self._files.remove(f"jobs/{job_id}/{name}")

    def _put(self, job: Job) -> Job:
        self._files.write(f"jobs/{job.id}/job.json", job.model_dump_json().encode())
        return job
