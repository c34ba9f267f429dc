"""Measures what quantization loses, beside ONNX Runtime's quantizers, and prints Markdown tables.

    pip install huggingface_hub onnx_ir pillow sympy 'tokenizers>=1'
    python benchmarks/quantization/run.py FOLDER [--text FILE] [--photos FOLDER] [--time] [NAME ...]

FOLDER comes from `benchmarks/native/export.py --suite traffic`. satura's models run as native code.
With --time, they are timed beside the float native code, and no loss is measured.
"""

from __future__ import annotations

import argparse
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import peers
import tasks
from tasks import Feeds, Run, Task

import satura

TURNS = 9
TURN_SECONDS = 0.25

#: satura's option, and whether it is given the samples.
OURS = {
    "dynamic int8": ("int8", False),
    "static int8": ("int8", True),
    "int4": ("int4", False),
    "int4 with samples": ("int4", True),
}
THEIRS: dict[str, Callable[..., None]] = {
    "dynamic int8": peers.dynamic,
    "static int8": peers.static,
    "static int8, per channel": partial(peers.static, per_channel=True),
    "int4": peers.four_bits,
}
#: The kinds that are compared on each model.
KINDS = {
    "minilm": ("dynamic", "static", "int4"),
    "resnet50": ("dynamic", "static"),
    "smollm2-kv": ("dynamic", "int4"),
}


@dataclass(frozen=True)
class Subject:
    model: Path
    #: The inputs that are timed.
    example: Feeds
    task: Task
    threads: int

    def takes(self, way: str) -> bool:
        return way.startswith(KINDS[self.model.stem])


def compiled(subject: Subject) -> Iterator[tuple[str, Run, int]]:
    """The float model, then each quantized one, with the bytes of its portable model."""
    shapes = {name: x.shape for name, x in subject.example.items()}
    ways = {"float": (None, False)} | {way: x for way, x in OURS.items() if subject.takes(way)}
    for way, (mode, is_calibrated) in ways.items():
        samples = subject.task.calibration if is_calibrated else None
        options: dict[str, Any] = {"sample_inputs": samples, "sample_shapes": shapes}
        result = satura.optimize(subject.model, quantize=mode, **options)
        if not result.report["verification"]["passed"]:
            way += " (not verified)"
        run = partial(result.session(subject.threads).run, None)
        yield f"satura, {way}", run, result.report["after"]["weight_bytes"]


def of_onnx_runtime(subject: Subject) -> Iterator[tuple[str, Run, int]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = subject.threads, 3
    # Its fused kernels saturate on x86 without VNNI, which is no fault of its quantizers.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for way in filter(subject.takes, THEIRS):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            THEIRS[way](subject.model, path, subject.task.calibration)
            size = path.stat().st_size
            peers.make_exact(path)
            session = onnxruntime.InferenceSession(path, options)
        yield f"ONNX Runtime, {way}", partial(session.run, None), size


def losses(subject: Subject) -> Iterator[dict[str, str]]:
    task, reference = subject.task, None
    for source in compiled, of_onnx_runtime:
        for name, run, size in source(subject):
            answers = np.array([task.answer(x, run(x)[0]) for x in task.test])
            reference = answers if reference is None else reference
            row = {subject.model.stem: name, "MB": f"{size / 1e6:.0f}"}
            row |= task.figures(answers, reference)
            yield row | ({"Writes": " ".join(task.write(run).split())} if task.write else {})


def times(subject: Subject) -> Iterator[dict[str, str]]:
    """The models take turns, so a machine that speeds up or slows down does so for all."""
    runs = {name: run for name, run, _ in compiled(subject)}
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(TURNS):
        for name, run in runs.items():
            run(subject.example)
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                run(subject.example)
                seconds[name].append(time.perf_counter() - start)
    medians = [statistics.median(x) for x in seconds.values()]
    for name, median in zip(runs, medians):
        speed_up = f"{medians[0] / median:.2f}"
        yield {subject.model.stem: name, "ms": f"{1e3 * median:.2f}", "Speed-up": speed_up}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(KINDS)}")
    parser.add_argument("--text", type=Path, help="English prose, for minilm and smollm2-kv")
    parser.add_argument("--photos", type=Path, help="a folder of photographs, for resnet50")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_intermixed_args()
    logging.disable(logging.WARNING)
    names = args.names or list(KINDS)
    for name in names:
        needed = "photos" if name == "resnet50" else "text"
        if name not in KINDS or not getattr(args, needed):
            parser.error(f"{name} needs --{needed}" if name in KINDS else f"no task for {name}")
    for name in names:
        example = dict(np.load(args.folder / f"{name}.inputs.npz"))
        if name == "resnet50":
            task = tasks.classes(list(args.photos.iterdir()))
        elif name == "minilm":
            task = tasks.embeddings(args.text)
        else:
            task = tasks.generation(args.text, example)
        subject = Subject(args.folder / f"{name}.onnx", example, task, args.threads)
        for number, row in enumerate((times if args.time else losses)(subject)):
            if not number:
                print(f"\n| {' | '.join(row)} |\n|---|{'--:|' * (len(row) - 1)}")
            print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
