"""Times satura's native code beside ONNX Runtime and OpenVINO, and prints a Markdown table.

    pip install --no-deps openvino
    python benchmarks/native/compare.py FOLDER [--threads N] [--precision bf16] [NAME ...]

FOLDER comes from export.py. Every engine has a process of its own, and they take turns, so a
machine that speeds up or slows down does so for all. A time is the median of all its turns.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TURNS = 5
TURN_SECONDS = 0.25
#: Long enough for the threads of the last engine to stop spinning.
PAUSE_SECONDS = 0.15

Run = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Task:
    model: Path
    threads: int
    precision: str
    target: str

    @property
    def feeds(self) -> dict[str, Any]:
        return dict(np.load(self.model.with_suffix(".inputs.npz")))


def start_onnxruntime(task: Task, knows_shapes: bool = False, optimizes: bool = True) -> Run:
    import onnxruntime

    feeds, options = task.feeds, onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = task.threads, 3
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(task.model, options)
    if knows_shapes:
        for value in session.get_inputs():
            for dim, extent in zip(value.shape, feeds[value.name].shape):
                if isinstance(dim, str) and dim != "?":
                    options.add_free_dimension_override_by_name(dim, extent)
        session = onnxruntime.InferenceSession(task.model, options)
    return partial(session.run, None, feeds)


def start_openvino(task: Task) -> Run:
    import openvino

    feeds, core = task.feeds, openvino.Core()
    network = core.read_model(task.model)
    network.reshape({name: x.shape for name, x in feeds.items()})
    settings = {"INFERENCE_NUM_THREADS": task.threads, "INFERENCE_PRECISION_HINT": task.precision}
    compiled = core.compile_model(network, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings})
    infer = partial(compiled.create_infer_request().infer, share_inputs=True, share_outputs=True)
    return lambda: infer(feeds).to_tuple()


def start_satura(task: Task) -> Run:
    import satura

    feeds = task.feeds
    shapes = {name: x.shape for name, x in feeds.items()}
    result = satura.optimize(
        task.model, shapes, task.target, precision=task.precision, fallback=False
    )
    return partial(result.session(task.threads).run, None, feeds)


# Some of ONNX Runtime's fusions need the shapes and others need symbols, so it gets both chances.
ENGINES: dict[str, list[Callable[[Task], Run]]] = {
    "satura": [start_satura],
    "ONNX Runtime": [start_onnxruntime, partial(start_onnxruntime, knows_shapes=True)],
    "OpenVINO": [start_openvino],
}

_started: list[Run] = []  # in an engine's own process


def _start(starter: Callable[[Task], Run], task: Task) -> list[Any]:
    _started.append(starter(task))
    return [np.array(x) for x in _started[0]()]


def _take_turn() -> list[float]:
    time.sleep(PAUSE_SECONDS)
    stamps = [time.perf_counter()]
    while len(stamps) < 4 or stamps[-1] - stamps[0] < TURN_SECONDS:
        _started[0]()
        stamps.append(time.perf_counter())
    return np.diff(stamps[1:]).tolist()  # the first call wakes the threads


def measure(task: Task) -> dict[str, tuple[float, float]]:
    """Each engine's milliseconds, and its largest error over the largest reference value."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as process:
        reference = process.submit(
            _start, partial(start_onnxruntime, optimizes=False), task
        ).result()
    with ExitStack() as processes:
        entries = []
        for name, starters in ENGINES.items():
            for starter in starters:
                process = processes.enter_context(ProcessPoolExecutor(1, spawn))
                started = process.submit(_start, starter, task)
                if name == "OpenVINO" and started.exception():  # it refuses some valid models
                    continue
                outputs = started.result()
                error = max(
                    np.abs(x - y).max() / np.abs(y).max() for x, y in zip(outputs, reference)
                )
                entries.append((name, process, error, []))
        for _ in range(TURNS):
            for _, process, _, seconds in entries:
                seconds += process.submit(_take_turn).result()
    timed = [(1e3 * statistics.median(seconds), error, name) for name, _, error, seconds in entries]
    return {name: (ms, error) for ms, error, name in sorted(timed, reverse=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, every model in the folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--target", default="host")
    arguments = parser.parse_intermixed_args()
    print(
        "| Model |",
        " | ".join(f"{name}, ms" for name in ENGINES),
        "| Speed-up | satura's error | OpenVINO's |",
    )
    print("|---" + "|--:" * (len(ENGINES) + 3) + "|")
    speedups = []
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx")):
        task = Task(
            arguments.folder / f"{name}.onnx",
            arguments.threads,
            arguments.precision,
            arguments.target,
        )
        results = measure(task)
        ours, *peers = (results[engine][0] for engine in ENGINES if engine in results)
        speedups.append(min(peers) / ours)
        cells = [f"{results[x][0]:.2f}" if x in results else "refused" for x in ENGINES]
        cells.append(f"{speedups[-1]:.2f}")
        cells += [f"{results[x][1]:.0e}" if x in results else "" for x in ("satura", "OpenVINO")]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    mean = statistics.geometric_mean(speedups)
    print(f"\nGeometric mean of the speed-up over the better peer: {mean:.2f}")


if __name__ == "__main__":
    main()
