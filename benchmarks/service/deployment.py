"""The soak's service: its processes, the faults that it is dealt, and what it must not leave."""

import io
import json
import random
import shutil
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil
import redis

from support import servers
from support.stores import altered, truncated

LEASE_SECONDS = 6
#: Patterns under jobs/, each with what is done to one file that matches it.
DAMAGE = [
    ("*/artifacts/model.onnx", altered),
    ("*/artifacts/model.onnx", truncated),
    ("*/artifacts/weights.bin", altered),
    ("*/artifacts/report.json", truncated),
    ("*/job.json", truncated),
    ("*/input/model/model.onnx", altered),
    ("*/input/../job.json", truncated),  # of an unfinished job
]


class Deployment:
    def __init__(self, stack: ExitStack, folder: Path, cluster: bool, **settings: object) -> None:
        self._stack, self._folder, self._cluster = stack, folder, cluster
        self._store = folder / "store"
        self._random = random.Random(0)
        self._dealt: Counter[str] = Counter()
        self._settings = settings | {
            "store_url": self._store,
            "lease_seconds": LEASE_SECONDS,
            "sweep_seconds": 2,
            "session_idle_seconds": 2,
        }
        if cluster:
            self._redis, self._port = stack.enter_context(ExitStack()), servers.free_port()
            self._settings["broker_url"] = self._start_redis()
        self.server = stack.enter_context(servers.Server(folder, **self._settings))
        #: Those that are alive; the last one runs jobs.
        self.processes: list[servers.Process] = [self.server]
        for _ in range(2 * cluster):
            self._start_worker()
        self._ever = self.processes.copy()

    def _start_redis(self) -> str:
        program = shutil.which("redis-server") or "redis-server"
        return self._redis.enter_context(servers.redis_server(program, self._folder, self._port))

    def _start_worker(self) -> None:
        worker = servers.Worker(self._folder, workers=1, **self._settings)
        self.processes.append(self._stack.enter_context(worker))

    def faults(self) -> list[Callable[[], None]]:
        faults = [self._damage, self._kill_supervisor, self._damage, self._pause, self._damage]
        if self._cluster:
            quick, slow = (partial(self._restart_redis, x) for x in (0, 1.5 * LEASE_SECONDS))
            return [quick, *faults[:2], slow, *faults[2:], self._kill_worker, quick]
        return [*faults, self._kill_job]

    def _damage(self) -> None:
        for pattern, change in DAMAGE:
            with suppress(IndexError, FileNotFoundError):
                file = self._random.choice(sorted(self._store.glob(f"jobs/{pattern}")))
                with file.open("r+b") as stream:
                    content = change(stream.read())
                    stream.seek(0)
                    stream.write(content)
                    stream.truncate()
                self._dealt["damaged files"] += 1

    def _frozen_job(self) -> psutil.Process:
        while True:
            with suppress(psutil.NoSuchProcess):  # it ended just then
                return self.processes[-1].freeze_job()

    def _kill_job(self) -> None:
        self._frozen_job().kill()
        self._dealt["killed jobs"] += 1

    def _kill_supervisor(self) -> None:
        self._frozen_job().parent().kill()
        self._dealt["killed supervisors"] += 1

    def _kill_worker(self) -> None:
        self._frozen_job()
        self.processes.pop().kill()
        self._start_worker()
        self._ever.append(self.processes[-1])
        self._dealt["killed workers"] += 1

    def _pause(self) -> None:
        """Without a broker, what works is the job's own process."""
        paused = [self._frozen_job(), *([self.processes[-1].process] if self._cluster else [])]
        paused[-1].suspend()
        time.sleep(2 * LEASE_SECONDS)
        for process in paused:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        self._dealt["paused workers"] += 1

    def _restart_redis(self, seconds: float) -> None:
        self._redis.close()
        time.sleep(seconds)
        self._start_redis()
        self._dealt["restarts of Redis"] += 1

    def flaws(self) -> list[str]:
        """Call it once the clients are done. It also prints what the service has been through."""
        flaws = list(self._wrong_results())
        deadline = time.monotonic() + 5 * LEASE_SECONDS
        while (left := list(self._leftovers())) and time.monotonic() < deadline:
            time.sleep(0.5)

        lines = [line for process in self._ever for line in process.log()]

        def count(start: str) -> int:
            return sum(line["message"].startswith(start) for line in lines)

        crashes, retries = count("A child process"), count("Job lost its worker")
        print("faults:", dict(self._dealt))
        print(f"jobs: {count('Job damaged')} found damaged, {crashes} crashed, {retries} retried")
        if crashes > self._dealt["killed jobs"] + self._dealt["killed supervisors"]:
            flaws.append("more jobs crashed than were killed")
        if retries > self._dealt["killed workers"] + self._dealt["paused workers"]:
            flaws.append("a job lost an attempt though its worker was well")
        flaws += [line["traceback"] for line in lines if _is_own_fault(line)]
        return flaws + left

    def _wrong_results(self) -> Iterator[str]:
        """Asks for every stored result, which also brings out the damage that no client met."""
        for folder in self._store.glob("jobs/*"):
            response = self.server.http.get(f"/jobs/{folder.name}/archive")
            if response.status_code == 200:
                with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
                    expected = json.loads(archive.read("satura.json"))["crc32"]["model.onnx"]
                    if archive.testzip() or zlib.crc32(archive.read("model.onnx")) != expected:
                        yield f"job {folder.name} is served damaged"
            elif response.status_code not in (409, 410):
                yield f"job {folder.name} answers {response.text}"

    def _leftovers(self) -> Iterator[str]:
        for pattern in ("pending/*", "locks/*", "scratch/*/*", "jobs/*/input"):
            yield from map(str, self._store.glob(pattern))
        yield from map(str, self._folder.glob("satura-*"))
        for folder in self._store.glob("jobs/*"):
            state = self.server.job(folder.name)["state"]
            if state != ("succeeded" if (folder / "artifacts").exists() else "failed"):
                yield f"job {folder.name} is {state}"
        zygotes = {child for parent in self.processes for child in parent.process.children()}
        for process in psutil.process_iter(["cwd"]):
            if process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(self._folder):
                known = process in zygotes or process.ppid() == psutil.Process().pid
                yield from [] if known else [f"process {process.pid} is still there"]
        if self._cluster:
            keys = redis.Redis("127.0.0.1", self._port).keys()
            yield from (f"Redis has {key}" for key in keys if not key.startswith(b"_kombu."))
            for worker in self.processes[1:]:
                if (health := worker.get("/healthz")).is_error:
                    yield f"a worker answers {health.text}"


def _is_own_fault(line: dict) -> bool:
    """Celery logs a traceback for each connection that it loses."""
    return "traceback" in line and not line["logger"].startswith(("celery.worker", "kombu"))
