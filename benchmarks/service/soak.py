"""Mixed requests from many clients to a service of its own on loopback, with a worker killed.

Every request must end in the right result or the right error, no accepted job may be lost, and
/healthz must answer throughout. It needs the `test` extra, and redis-server for `--cluster`.
"""

import argparse
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import onnx
import psutil

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support import servers, uploads

MIX = {"good": 7, "duplicate": 6, "truncated": 3, "oversized": 3, "exploding": 1}
UPLOAD_LIMIT = 4 * 2**20
REFUSALS = {"truncated": "422 invalid-model", "oversized": "413 too-large"}
#: A client waits its turn behind the 15 others.
servers.PATIENCE_SECONDS = 600


@dataclass
class Case:
    kind: str
    number: int

    @property
    def model(self) -> onnx.ModelProto:
        if self.kind == "exploding":
            return uploads.long_sum(14, width=self.number + 1)
        seed = self.number % 4 if self.kind == "duplicate" else 4 + self.number
        return uploads.dense(seed, batch=1 + seed % 7, width=500 + seed)

    @property
    def content(self) -> bytes:
        content = self.model.SerializeToString()
        if self.kind == "truncated":
            return content[: len(content) // 2]
        return content + bytes(2 * UPLOAD_LIMIT) if self.kind == "oversized" else content


def send(server: servers.Server, case: Case) -> str:
    """How the request ended. Every other one is asynchronous."""
    response = server.optimize(
        case.content,
        # Without this, ten requests would take most of the run.
        {"max_seconds": 3} if case.kind == "exploding" else {},
        rules={"explode.egg": uploads.EXPLODING} if case.kind == "exploding" else {},
        headers={"Prefer": "respond-async"} if case.number % 2 else {},
    )
    job = response.json()
    if response.status_code == 202:
        job = server.finished(job["id"])  # raises if the job is lost
    if problem := (job if response.is_error else job["error"]):
        return f"{problem['status']} {problem['type'].rpartition(':')[2]}"
    assert job["report"]["verification"]["passed"] is True
    uploads.assert_same_answers(server.http.get(job["artifacts"]["model.onnx"]).content, case.model)
    if case.kind == "good":
        check_native_code(server, job, case.model)
    return "right result" if job["attempts"] == 1 else "right result, on a second attempt"


def check_native_code(server: servers.Server, job: dict, model: onnx.ModelProto) -> None:
    shape = job["report"]["inputs"][0]["shape"]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    tensor = {"name": "x", "datatype": "FP32", "shape": shape, "data": x.tolist()}
    response = server.http.post(f"/v2/models/{job['id']}/infer", json={"inputs": [tensor]})
    expected = np.maximum(x @ onnx.numpy_helper.to_array(model.graph.initializer[0]), 0)
    np.testing.assert_allclose(response.json()["outputs"][0]["data"], expected.ravel(), atol=1e-3)


class Monitor(threading.Thread):
    """Probes /healthz and samples memory."""

    def __init__(self, url: str, processes: list[servers.Process]) -> None:
        super().__init__(daemon=True)
        self.url, self.processes = url, processes
        self.stopped = threading.Event()
        self.latencies: list[float] = []
        self.failures = 0
        #: Megabytes: of the service and its workers, and of them with all their children.
        self.memory: list[tuple[float, float]] = []

    def run(self) -> None:
        with httpx.Client(base_url=self.url, timeout=2, trust_env=False) as client:
            while not self.stopped.wait(0.25):
                try:
                    response = client.get("/healthz").raise_for_status()
                    self.latencies.append(response.elapsed.total_seconds())
                except httpx.HTTPError:
                    self.failures += 1
                with suppress(psutil.Error):
                    self.sample_memory()

    def sample_memory(self) -> None:
        own = sum(parent.process.memory_info().rss for parent in self.processes)
        children = [child for parent in self.processes for child in parent.descendants()]
        theirs = sum(child.memory_full_info().pss for child in children)
        self.memory.append((own / 1e6, (own + theirs) / 1e6))

    def report(self) -> None:
        median, worst = statistics.median(self.latencies) * 1e3, max(self.latencies) * 1e3
        print(
            f"/healthz: {len(self.latencies)} answers, {self.failures} failures; "
            f"median {median:.0f} ms, worst {worst:.0f} ms"
        )
        peaks = np.array([part.max(axis=0) for part in np.array_split(np.array(self.memory), 4)])
        for label, column in zip(("service and workers", "with their children"), peaks.T):
            print(f"peak MB by quarter, {label}:", *(f"{peak:.0f}" for peak in column))


def soak(stack: ExitStack, folder: Path, cluster: bool, requests: int, clients: int) -> bool:
    settings = {"store_url": folder / "store", "max_upload_size": UPLOAD_LIMIT}
    if cluster:
        redis = servers.redis_server(shutil.which("redis-server") or "redis-server", folder)
        settings["broker_url"] = stack.enter_context(redis)

    def start_worker() -> servers.Worker:
        return stack.enter_context(servers.Worker(folder, workers=1, **settings))

    server = stack.enter_context(servers.Server(folder, **settings))
    processes = [server, start_worker(), start_worker()] if cluster else [server]
    monitor = Monitor(server.url, processes)
    monitor.start()

    kinds = list(Counter(MIX).elements())
    kinds = [kinds[number % len(kinds)] for number in range(requests)]
    random.Random(0).shuffle(kinds)
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(send, server, Case(kind, i)) for i, kind in enumerate(kinds)]
        futures[requests // 3].exception()
        child = processes[-1].freeze_job()
        if cluster:
            processes.pop().kill()
            processes.append(start_worker())
        else:
            child.kill()
    seconds = time.monotonic() - start
    monitor.stopped.set()
    monitor.join()

    endings = [repr(f.exception()) if f.exception() else f.result() for f in futures]
    print(f"{requests} requests from {clients} clients in {seconds:.0f} s")
    for (kind, ending), count in sorted(Counter(zip(kinds, endings)).items()):
        print(f"{count:5} {kind}: {ending}")
    monitor.report()
    unfinished = list(folder.glob("store/pending/*"))
    print(f"jobs left unfinished: {len(unfinished)}")

    # Without a broker the job whose process was killed fails, for each request that shares it.
    wrong = Counter(
        ending
        for kind, ending in zip(kinds, endings)
        if not ending.startswith(REFUSALS.get(kind, "right result"))
    )
    crashes = sum(line["message"].startswith("A child process") for line in server.log())
    as_expected = not wrong if cluster else (list(wrong), crashes) == (["500 crashed"], 1)
    return as_expected and not unfinished and not monitor.failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cluster", action="store_true", help="use Redis and two Celery workers")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        passed = soak(stack, folder, **vars(arguments))
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
