"""Mixed requests from many clients to a service of its own on loopback, while things break.

Every request must end in the right result or the right error, nothing may be stuck or left over,
and /healthz must answer throughout. It needs the `test` extra, and redis-server for `--cluster`.
"""

import argparse
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import onnx
import psutil

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from deployment import Deployment

from support import servers, uploads

MIX = {"good": 7, "duplicate": 6, "truncated": 3, "oversized": 3, "exploding": 1}
UPLOAD_LIMIT = 4 * 2**20
REFUSALS = {"truncated": "422 invalid-model", "oversized": "413 too-large"}
#: A client sends its request again after these, as the answers tell it to.
PASSING = ("410 damaged", "503 unavailable")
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


class Refused(Exception):
    """Its text is a problem's status and type."""

    def __init__(self, problem: dict) -> None:
        super().__init__(f"{problem['status']} {problem['type'].rpartition(':')[2]}")


def answer(response: httpx.Response) -> httpx.Response:
    if response.is_error:
        raise Refused(response.json())
    return response


def send(server: servers.Server, case: Case, repeats: list[str]) -> str:
    """How the request ended. The reason for each repeat is added to `repeats`."""
    deadline = time.monotonic() + servers.PATIENCE_SECONDS
    while True:
        try:
            return send_once(server, case)
        except Refused as refusal:
            if str(refusal) not in PASSING or time.monotonic() > deadline:
                return str(refusal)
            repeats.append(str(refusal))
            time.sleep(1)


def send_once(server: servers.Server, case: Case) -> str:
    """Every other request is asynchronous."""
    response = server.optimize(
        case.content,
        # Without this, ten requests would take most of the run.
        {"max_seconds": 3} if case.kind == "exploding" else {},
        rules={"explode.egg": uploads.EXPLODING} if case.kind == "exploding" else {},
        headers={"Prefer": "respond-async"} if case.number % 2 else {},
    )
    job = answer(response).json()
    if response.status_code == 202:
        job = server.finished(job["id"])  # raises if the job is lost
    if job["error"]:
        raise Refused(job["error"])
    assert job["report"]["verification"]["passed"] is True
    optimized = answer(server.http.get(job["artifacts"]["model.onnx"])).content
    uploads.assert_same_answers(optimized, case.model)
    if case.kind == "good":
        check_native_code(server, job, case.model)
    return "right result" if job["attempts"] == 1 else "right result, on a later attempt"


def check_native_code(server: servers.Server, job: dict, model: onnx.ModelProto) -> None:
    shape = job["report"]["inputs"][0]["shape"]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    tensor = {"name": "x", "datatype": "FP32", "shape": shape, "data": x.tolist()}
    response = answer(server.http.post(f"/v2/models/{job['id']}/infer", json={"inputs": [tensor]}))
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
                if len(self.latencies) % 4 == 0:  # it takes processor time from the service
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


def wait_for_share(futures: list[Future[str]], share: float) -> None:
    servers.wait_until(
        lambda: sum(f.done() for f in futures) >= share * len(futures), "progress", pause=0.1
    )


def soak(stack: ExitStack, folder: Path, cluster: bool, requests: int, clients: int) -> bool:
    deployment = Deployment(stack, folder, cluster, max_upload_size=UPLOAD_LIMIT)
    server = deployment.server
    monitor = Monitor(server.url, deployment.processes)
    monitor.start()

    kinds = list(Counter(MIX).elements())
    kinds = [kinds[number % len(kinds)] for number in range(requests)]
    random.Random(0).shuffle(kinds)
    start, repeats = time.monotonic(), []
    with ThreadPoolExecutor(clients) as pool:
        futures = [
            pool.submit(send, server, Case(kind, i), repeats) for i, kind in enumerate(kinds)
        ]
        faults = deployment.faults()
        for number, fault in enumerate(faults, 1):
            wait_for_share(futures, 0.75 * number / len(faults))  # the rest keep the workers busy
            fault()
    seconds = time.monotonic() - start
    monitor.stopped.set()
    monitor.join()

    endings = [repr(f.exception()) if f.exception() else f.result() for f in futures]
    print(f"{requests} requests from {clients} clients in {seconds:.0f} s")
    for (kind, ending), count in sorted(Counter(zip(kinds, endings)).items()):
        print(f"{count:5} {kind}: {ending}")
    print("sent again after:", dict(Counter(repeats)))
    monitor.report()
    flaws = deployment.flaws()
    print("stuck, leaked or wrong:", *flaws or ["nothing"], sep="\n  ")

    # A job whose process was killed fails, for each request that shares it.
    wrong = {
        ending
        for kind, ending in zip(kinds, endings)
        if not ending.startswith(REFUSALS.get(kind, "right result"))
    }
    return wrong <= {"500 crashed"} and not flaws and not monitor.failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cluster", action="store_true", help="use Redis and two Celery workers")
    parser.add_argument("--requests", type=int, default=120)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        passed = soak(stack, folder, **vars(arguments))
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
