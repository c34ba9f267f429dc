"""Times satura beside ONNX Runtime and OpenVINO on requests whose shapes keep changing.

    python benchmarks/native/export.py FOLDER --suite traffic
    python benchmarks/native/traffic.py FOLDER [--threads N] [NAME ...]

No engine is told a shape, and no request is repeated or warmed up. satura compiles beforehand; then
each engine starts in a process of its own, and they take turns on the same seeded requests. The
kind of request follows from the model's inputs.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TURNS = 5
#: Long enough for the threads of the last engine to stop spinning.
PAUSE_SECONDS = 0.15
GENERATED_TOKENS = 32
#: Of a request's first output, these last elements are compared.
COMPARED = 40_000

Feeds = dict[str, Any]
Run = Callable[[Feeds], Sequence[Any]]


def start_onnxruntime(model: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda feeds: session.run(None, feeds)


def start_openvino(model: Path, threads: int) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(
        model, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings}
    )
    request = compiled.create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()


def start_satura(folder: Path, threads: int) -> Run:
    import satura

    session = satura.load(folder).session(threads)
    return lambda feeds: session.run(None, feeds)


ENGINES = {"satura": start_satura, "ONNX Runtime": start_onnxruntime, "OpenVINO": start_openvino}


def requests(example: Feeds, run: Run, random: np.random.Generator) -> Iterator[Any]:
    """Sends one turn's requests, and gives the first output of each."""
    names = list(example)
    if "position_ids" in example:  # a prompt from an empty cache, then a token at a time
        cache = [example[name][:, :, :0] for name in names[3:]]
        for new in random.integers(8, 200), *[1] * GENERATED_TOKENS:
            positions = np.arange(new)[None] + cache[0].shape[2]
            mask = np.ones((1, positions.max() + 1), np.int64)
            ids = random.integers(1000, 20000, positions.shape)
            logits, *cache = run(dict(zip(names, [ids, mask, positions, *cache])))
            yield logits
    elif "input_ids" in example:  # mostly single texts, with as many short ones as long ones
        for batch in 1, 1, 1, 1, 1, 1, 2, 2, 4, 8:
            ids = random.integers(1000, 20000, (batch, round(2 ** random.uniform(2.3, 8))))
            yield run(dict(zip(names, [ids, np.ones_like(ids), np.zeros_like(ids)])))[0]
    elif "input_lengths" in example:
        for length in random.integers(15, 90, (3, 1)):
            phonemes = random.integers(1, 100, (1, *length))
            yield run(example | {"input": phonemes, "input_lengths": length})[0]
    else:
        for batch in 1, 1, 1, 2:
            shape = batch, 3, *random.integers(160, 352, 2)
            yield run({names[0]: random.standard_normal(shape, np.float32)})[0]


@dataclass
class Record:
    start_seconds: float = 0.0
    milliseconds: list[float] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    peak_megabytes: float = 0.0


_started: list[tuple[Run, Feeds, Record]] = []  # in an engine's own process


def _compile(model: Path, folder: Path) -> float:
    import satura

    began = time.perf_counter()
    satura.optimize(model, fallback=False).save(folder)
    return time.perf_counter() - began


def _start(engine: str, source: Path, example: Path, threads: int) -> None:
    feeds, began = dict(np.load(example)), time.perf_counter()
    run = ENGINES[engine](source, threads)
    run(feeds)
    _started.append((run, feeds, Record(time.perf_counter() - began)))


def _take_turn(seed: int) -> Record:
    (run, example, record), *_ = _started

    def timed(feeds: Feeds) -> Sequence[Any]:
        began = time.perf_counter()
        outputs = run(feeds)
        record.milliseconds.append(1e3 * (time.perf_counter() - began))
        return outputs

    time.sleep(PAUSE_SECONDS)
    for output in requests(example, timed, np.random.default_rng(seed)):
        record.outputs.append(output.ravel()[-COMPARED:].copy())
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    record.peak_megabytes = int(peak) / 1e3
    return record


def measure(model: Path, threads: int) -> tuple[float, dict[str, Record]]:
    """The seconds that satura took to compile, and what each engine did."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as saved, ExitStack() as stack:
        with ProcessPoolExecutor(1, spawn) as compiler:
            seconds = compiler.submit(_compile, model, Path(saved)).result()
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in ENGINES}
        for name, process in processes.items():
            source = Path(saved) if name == "satura" else model
            process.submit(_start, name, source, model.with_suffix(".inputs.npz"), threads).result()
        for seed in range(TURNS):
            records = {name: x.submit(_take_turn, seed).result() for name, x in processes.items()}
    return seconds, records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, every model in the folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_intermixed_args()
    titles = [f"{name}, ms" for name in ENGINES]
    titles += ["Speed-up", "Worst, ms", "Start, s", "Memory, MB", "Error", "Compile, s"]
    print("| Model |", " | ".join(titles), "|\n|---" + "|--:" * len(titles) + "|")
    speedups = []
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx")):
        seconds, records = measure(arguments.folder / f"{name}.onnx", arguments.threads)
        ours, reference, _ = records.values()
        means = [statistics.mean(record.milliseconds) for record in records.values()]
        speedups.append(min(means[1:]) / means[0])
        pairs = zip(ours.outputs, reference.outputs, strict=True)
        error = max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs)
        cells = [
            *(f"{mean:.1f}" for mean in means),
            f"{speedups[-1]:.2f}",
            f"{max(ours.milliseconds):.0f} ({max(reference.milliseconds):.0f})",
            f"{ours.start_seconds:.2f} ({reference.start_seconds:.2f})",
            f"{ours.peak_megabytes:.0f} ({reference.peak_megabytes:.0f})",
            f"{error:.0e}",
            f"{seconds:.0f}",
        ]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    print("\nONNX Runtime's figures are in parentheses.")
    mean = statistics.geometric_mean(speedups)
    print(f"Geometric mean of the speed-up over the better peer: {mean:.2f}")


if __name__ == "__main__":
    main()
