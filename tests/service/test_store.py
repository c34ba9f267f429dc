"""The job store under crashes and a full disk, and its retention."""

import errno
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from satura import OptionError
from satura.service.jobs.janitor import expired
from satura.service.problems import Kind, diagnose
from satura.service.store.files import LocalFiles
from satura.service.store.jobs import JobStore
from satura.service.store.locks import FileLocks
from satura.service.store.records import Job, now
from satura.service.store.results import Output
from support.servers import Server, wait_until
from support.uploads import dense

ID = "a" * 32


def open_store(root, files=None):
    return JobStore(files or LocalFiles(root / "store"), FileLocks(root / "locks"))


def folder_with(root, name):
    folder = root / f"folder-of-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(name)
    return folder


def start(store, root, run="first"):
    store.create(ID, folder_with(root, "model"))
    return store.update(ID, lambda job: job.replace(state="running", run=run))


def files_of_jobs(root):
    paths = [*root.glob("store/jobs/**/*"), *root.glob("store/pending/*")]
    return {path.name for path in paths if path.is_file()}


class Crash(BaseException):
    pass


class CrashingFiles(LocalFiles):
    """Stops in place of its nth change."""

    def __init__(self, root, changes):
        super().__init__(root)
        self.changes = changes

    def __getattribute__(self, name):
        if name in ("write", "remove", "put_folder"):
            self.changes -= 1
            if self.changes < 0:
                raise Crash
        return super().__getattribute__(name)


def test_a_crash_at_any_step_leaves_a_whole_job_or_none(tmp_path):
    expected = {
        None: set(),
        "queued": {"job.json", "model", ID},
        "running": {"job.json", "model", ID},
        "succeeded": {"job.json", "result"},
    }
    seen = set()
    for changes in itertools.count():
        root = tmp_path / str(changes)
        try:
            store = open_store(root, CrashingFiles(root / "store", changes))
            store.succeed(start(store, root), Output.of(folder_with(root, "result")))
            store.delete(ID)
            break
        except Crash:
            store = open_store(root)
        for job_id in store.pending_ids():
            store.settle(job_id)
        state = (job := store.get(ID)) and job.state
        leftovers = {"result"} if state == "running" else set()  # the next run replaces these
        assert files_of_jobs(root) - leftovers == expected[state], changes
        seen.add(state)
    assert seen == expected.keys()


def test_a_run_that_was_given_up_for_dead_cannot_write(tmp_path):
    store = open_store(tmp_path)
    stale = start(store, tmp_path)
    current = start(store, tmp_path, run="second")
    assert store.succeed(stale, Output.of(folder_with(tmp_path, "stale"))) is None
    assert store.fail(stale, Kind.CRASHED.problem("")) is None
    assert store.succeed(current, Output.of(folder_with(tmp_path, "result"))).artifacts == {
        "result": 6
    }


def test_updates_from_many_threads_are_atomic(tmp_path):
    store = open_store(tmp_path)
    start(store, tmp_path)
    with ThreadPoolExecutor(8) as pool:
        for _ in range(100):
            pool.submit(store.update, ID, lambda job: job.replace(attempts=job.attempts + 1))
    assert store.get(ID).attempts == 100
    assert not any((tmp_path / "locks").iterdir())


@pytest.mark.parametrize("damaged", ["job.json", "artifacts/result"])
def test_a_damaged_job_is_made_again(tmp_path, damaged):
    store = open_store(tmp_path)
    store.succeed(start(store, tmp_path), Output.of(folder_with(tmp_path, "result")))
    assert store.reuse(ID)
    path = tmp_path / "store/jobs" / ID / damaged
    path.write_text("{") if damaged == "job.json" else path.unlink()
    job, is_new = store.create(ID, folder_with(tmp_path, "model"))
    assert (job.state, is_new) == ("queued", True)


@pytest.mark.parametrize(
    "mend", [lambda store, root: store.audit(), start], ids=["audit", "repeat"]
)
def test_a_damaged_job_never_looks_deleted_while_it_is_mended(tmp_path, mend):
    for changes in itertools.count():
        root = tmp_path / str(changes)
        start(open_store(root), root)
        (root / "store/jobs" / ID / "job.json").write_text("{")
        try:
            mend(open_store(root, CrashingFiles(root / "store", changes)), root)
            break
        except Crash:
            assert open_store(root).get(ID), changes
    assert changes > 2


def test_a_full_disk_is_named_and_can_be_cleared(tmp_path, monkeypatch):
    store = open_store(tmp_path)
    store.succeed(start(store, tmp_path), Output.of(folder_with(tmp_path, "result")))

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalFiles, "write", no_room)
    assert store.reuse(ID).state == "succeeded"
    with pytest.raises(OSError) as raised:
        store.create("b" * 32, folder_with(tmp_path, "model"))
    assert diagnose(raised.value).status == 507
    assert store.delete(ID)
    assert files_of_jobs(tmp_path) == set()


def test_an_older_store_is_upgraded_and_a_newer_one_refused(tmp_path):
    job = start(open_store(tmp_path), tmp_path)
    path = tmp_path / "store/format.json"
    path.write_text('{"version": 1}')
    assert open_store(tmp_path).get(ID) == job
    assert json.loads(path.read_text()) == {"version": 2}
    path.write_text('{"version": 3}')
    with pytest.raises(OptionError, match="version 3"):
        open_store(tmp_path)


def test_a_record_of_version_1_stays_readable():
    job = Job.model_validate_json("""{
        "id": "a", "state": "failed", "stage": "verify", "attempts": 2, "run": null,
        "created_at": "2026-01-02T03:04:05Z", "started_at": "2026-01-02T03:04:06Z",
        "finished_at": "2026-01-02T03:04:07Z", "used_at": "2026-01-02T03:04:07Z", "artifacts": {},
        "error": {"type": "urn:satura:limit", "title": "t", "status": 422, "detail": "d"}}""")
    assert (job.finished, job.attempts, job.error.status) == (True, 2, 422)


@pytest.mark.parametrize(
    ("max_days", "max_bytes", "removed"),
    [
        (9, 400, []),
        (2, 400, ["old"]),
        (9, 250, ["old", "middle"]),
        (9, 1, ["old", "middle", "new"]),
    ],
)
def test_retention_removes_the_least_recently_used(max_days, max_bytes, removed):
    time = now()
    days_unused = {"new": 0.1, "old": 3, "being downloaded": 0.0001, "middle": 1}
    jobs = [
        Job(id=name, created_at=time, used_at=time - timedelta(days), artifacts={"file": 100})
        for name, days in days_unused.items()
    ]
    assert [job.id for job in expired(jobs, time, max_days, max_bytes)] == removed


def test_a_running_service_removes_old_results(tmp_path):
    with Server(tmp_path, store_max_days=2 / 86400, sweep_seconds=0.1) as server:
        job_id = server.submit(dense(0), {"native": False})
        server.wait_for_log("Job expired")
        assert server.http.get(f"/jobs/{job_id}").status_code == 404
        wait_until(lambda: not files_of_jobs(tmp_path), "an empty store")
