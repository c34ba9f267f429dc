"""The job store: its layout, and the order of writes that makes it safe against crashes.

    format.json              the version of this layout
    jobs/ID/job.json         the record
    jobs/ID/input/           what the job needs, until it has finished
    jobs/ID/artifacts/       the result
    pending/ID               marks a job that is unfinished, or whose files are being changed

Writing the record is the one step that commits a change: files go in before it and out after it.
The mark is made before both and removed last, so `settle` can finish what a crash cut short.

A job whose files are found damaged becomes a failed one, which the next equal request replaces.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from satura.ir.errors import OptionError
from satura.service import metrics
from satura.service.problems import Kind, Problem, ProblemError, is_disk_full
from satura.service.store.files import Files
from satura.service.store.locks import Locks
from satura.service.store.records import JOB_ID_DIGITS, LASTING, STORE_VERSION, Job, now
from satura.service.store.results import Damage, Output, StoredResult, readable

log = logging.getLogger(__name__)

_FORMAT = "format.json"
_JOB_ID = re.compile(f"[0-9a-f]{{{JOB_ID_DIGITS}}}")


class _UnreadableFormat(OptionError):
    pass


@contextmanager
def _unless_full() -> Iterator[None]:
    """For a write that may be skipped, so that a full store can still be read and cleared."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise


def _in_place_of_record(job_id: str, damage: Damage) -> Job:
    return Job(id=job_id, created_at=now(), used_at=now()).damaged(str(damage))


def report_damage(job: Job) -> None:
    assert job.error
    metrics.JOBS_DAMAGED.inc()
    log.error("Job damaged", extra={"job": job.id, "detail": job.error.detail})


class JobStore:
    """Any number of threads and processes may share a store, if they share its locks too."""

    def __init__(self, files: Files, locks: Locks) -> None:
        self._files = files
        self._locks = locks
        self._check_version(self._read_version())

    def check(self) -> None:
        """Raises if the store cannot be used now. Its format is known, so that file is mended."""
        try:
            try:
                self._check_version(self._read_version())
            except _UnreadableFormat:
                log.error("The store's %s was damaged, and is written again", _FORMAT)
                self._write_version()
        except OSError as error:
            raise Kind.UNAVAILABLE.error(f"the store cannot be used: {error.strerror}") from error
        except OptionError as error:
            raise Kind.UNAVAILABLE.error(str(error)) from error

    def _read_version(self) -> object:
        try:
            return json.loads(self._files.read(_FORMAT))["version"]
        except FileNotFoundError:
            self._write_version()
            return STORE_VERSION
        except (ValueError, TypeError, KeyError):
            raise _UnreadableFormat(
                f"the store's {_FORMAT} is damaged: delete it if this version of satura or an "
                "earlier one wrote the store, or set SATURA_STORE_URL to another place"
            ) from None

    def _write_version(self) -> None:
        self._files.write(_FORMAT, json.dumps({"version": STORE_VERSION}).encode())

    def _check_version(self, version: object) -> None:
        if version == 1:
            with _unless_full():
                self._write_version()
        elif version != STORE_VERSION:
            raise OptionError(
                f"the store's format is version {version}, and this satura uses {STORE_VERSION}: "
                "set SATURA_STORE_URL to another place"
            )

    def get(self, job_id: str) -> Job | None:
        if not _JOB_ID.fullmatch(job_id):
            return None
        try:
            return self._read(job_id)
        except Damage as damage:
            return _in_place_of_record(job_id, damage)

    def _read(self, job_id: str) -> Job | None:
        with readable("the job's record"):
            try:
                job = Job.model_validate_json(self._files.read(f"jobs/{job_id}/job.json"))
            except (FileNotFoundError, NotADirectoryError):
                return None
            except ValueError:
                job = None
        if job is None or job.id != job_id or not job.is_consistent():
            raise Damage("the job's record cannot be read")
        return job

    def require(self, job_id: str) -> Job:
        if job := self.get(job_id):
            return job
        raise Kind.NOT_FOUND.error("there is no such job; it may have been deleted or have expired")

    def require_result(self, job_id: str) -> Job:
        job = self.require(job_id)
        if job.error and job.error.type == Kind.DAMAGED.type:
            raise ProblemError(job.error)
        if job.state != "succeeded":
            raise Kind.NO_RESULT.error(f"the job has no result: its state is {job.state!r}")
        return job

    def ids(self) -> list[str]:
        return list(filter(_JOB_ID.fullmatch, self._files.names("jobs")))

    def pending_ids(self) -> list[str]:
        return list(filter(_JOB_ID.fullmatch, self._files.names("pending")))

    def inputs(self, job_id: str, scratch: Path) -> Path:
        with readable("the job's folder of inputs"):
            return self._files.get_folder(f"jobs/{job_id}/input", scratch)

    def artifacts(self, job: Job, scratch: Path) -> Path:
        """A local folder with the job's result, all of which has been checked."""
        with self.reading(job) as result:
            with readable("the result"):
                folder = self._files.get_folder(f"jobs/{job.id}/artifacts", scratch)
            result.check_copy(folder)
            return folder

    @contextmanager
    def reading(self, job: Job) -> Iterator[StoredResult]:
        """The result of a job that has succeeded. `Damage` in the block fails the job."""
        with self.watching(job):
            result = StoredResult(self._files, job)
            result.check_sizes()
            if not job.checksums:
                sums = result.first_checksums()
                with suppress(ProblemError), _unless_full():
                    self._update_result(job, lambda current: current.replace(checksums=sums))
                result = StoredResult(self._files, job.replace(checksums=sums))
            yield result

    @contextmanager
    def watching(self, job: Job) -> Iterator[None]:
        """Turns `Damage` to the job's result into a failure of the job, and raises that."""
        try:
            yield
        except Damage as damage:
            failed = job.damaged(str(damage))
            if not self._discard(job, failed):
                self.require_result(job.id)  # the files went with their job, which is no damage
                raise Kind.NOT_FOUND.error("the job's result has been replaced") from None
            assert failed.error
            raise ProblemError(failed.error) from None

    def _discard(self, job: Job, failed: Job) -> bool:
        with self._locked(job.id):
            current = self.get(job.id)
            if not (current and current.has_result_of(job)):
                return False
            report_damage(failed)
            self._remove_files(job.id, "artifacts")  # makes room for the record
            self._put(failed)
            return True

    def _update_result(self, job: Job, change: Callable[[Job], Job]) -> None:
        self.update(job.id, lambda current: change(current) if current.has_result_of(job) else None)

    def reuse(self, job_id: str, interest: str = LASTING) -> Job | None:
        """The job, if a new request can share it. A failure may not recur, so none is shared."""
        self._check_result(job_id)
        with self._locked(job_id):
            return self._reuse(job_id, interest)

    def create(
        self,
        job_id: str,
        inputs: Path,
        interest: str = LASTING,
        model_file: str | None = None,
        input_digest: str | None = None,
    ) -> tuple[Job, bool]:
        """A job that `reuse` accepts, and whether it had to be made from `inputs`."""
        self._check_result(job_id)
        with self._locked(job_id):
            if job := self._reuse(job_id, interest):
                return job, False
            self._files.write(f"pending/{job_id}", b"")
            # A failed record stays until it is replaced: without one, a job looks deleted.
            self._remove_files(job_id, "input", "artifacts")
            self._files.put_folder(inputs, f"jobs/{job_id}/input")
            job = Job(
                id=job_id,
                model_file=model_file,
                interests=(interest,),
                created_at=now(),
                used_at=now(),
                input_digest=input_digest,
            )
            return self._put(job), True

    def _check_result(self, job_id: str) -> None:
        """Reads all of it, and so holds no lock."""
        job = self.get(job_id)
        if job and job.state == "succeeded":
            try:
                with self.reading(job) as result:
                    result.check()
            except ProblemError as error:
                if error.problem.type == Kind.UNAVAILABLE.type:
                    raise

    def withdraw(self, job_id: str, interest: str) -> None:
        """Takes back one request's interest. An unfinished job that nobody wants is deleted."""
        with self._locked(job_id):
            job = self.get(job_id)
            if job is None or job.finished or interest == LASTING or interest not in job.interests:
                return
            if others := tuple(other for other in job.interests if other != interest):
                self._put(job.replace(interests=others))
            else:
                self._delete(job_id)

    def update(self, job_id: str, change: Callable[[Job], Job | None]) -> Job | None:
        """Applies `change` atomically. None means that the job is gone or `change` declined."""
        with self._locked(job_id):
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

    def succeed(self, running: Job, output: Output) -> Job | None:
        """It may be called again after an error."""

        def publish(job: Job) -> Job:
            if output.folder.exists():  # or an earlier call has moved it into the store
                self._remove_files(job.id, "artifacts")
                self._files.put_folder(output.folder, f"jobs/{job.id}/artifacts")
            return job.ended(
                "succeeded", stage=None, artifacts=output.sizes, checksums=output.checksums
            )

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
        with self._locked(job_id):
            job = self.get(job_id)
            if job is None or expected not in (None, job):
                return False
            self._delete(job_id)
            return True

    def _delete(self, job_id: str) -> None:
        with _unless_full():
            self._files.write(f"pending/{job_id}", b"")
        self._remove_files(job_id, "job.json")
        self._settle(job_id)

    def audit(self) -> list[Job]:
        """All jobs. On the way it repairs those whose record or mark is damaged or missing."""
        jobs, pending = [], set(self.pending_ids())
        for job_id in self.ids():
            try:
                job = self._read(job_id)
            except Damage:
                job = None
            if job is None or not (job.finished or job_id in pending):
                self.settle(job_id)
            if job:
                jobs.append(job)
        return jobs

    def settle(self, job_id: str) -> None:
        """Makes a job's files and its mark agree with its record."""
        with self._locked(job_id, wait=False) as held:
            if held:
                self._settle(job_id)

    def _settle(self, job_id: str) -> None:
        try:
            job = self._read(job_id)
        except Damage as damage:
            job = _in_place_of_record(job_id, damage)
            report_damage(job)
            self._remove_files(job_id, "input", "artifacts")  # makes room for the record
            try:
                self._put(job)
            except IsADirectoryError:
                self._remove_files(job_id, "job.json")
                self._put(job)
        if job is None:
            self._locks.confirm(job_id)
            self._files.remove(f"jobs/{job_id}")
        elif job.state == "failed":
            self._remove_files(job_id, "input", "artifacts")
        elif job.state == "succeeded":
            self._remove_files(job_id, "input")
        else:
            return self._files.write(f"pending/{job_id}", b"")
        self._files.remove(f"pending/{job_id}")

    def _reuse(self, job_id: str, interest: str) -> Job | None:
        job = self.get(job_id)
        if job is None or job.state == "failed":
            return None
        if not job.finished:
            wanted = job.wanted_by(interest)
            return job if wanted == job else self._put(wanted)
        with _unless_full():
            self._put(job.replace(used_at=now()))
        return job

    def _remove_files(self, job_id: str, *names: str) -> None:
        self._locks.confirm(job_id)
        for name in names:
            self._files.remove(f"jobs/{job_id}/{name}")

    def _put(self, job: Job) -> Job:
        check = partial(self._locks.confirm, job.id)
        try:
            self._files.write(f"jobs/{job.id}/job.json", job.model_dump_json().encode(), check)
        except FileNotFoundError:
            check()  # it was fenced off
            raise
        return job

    @contextmanager
    def _locked(self, job_id: str, wait: bool = True) -> Iterator[bool]:
        """The last holder may only be paused, about to write a record that is now out of date."""
        with self._locks.hold(job_id, wait=wait) as held:
            if held:
                self._files.fence(f"jobs/{job_id}")
            yield held
