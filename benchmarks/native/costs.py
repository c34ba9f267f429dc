"""Measures what compiling costs and how well it predicts, and prints a Markdown table.

    satura calibrate -o host.json
    python benchmarks/native/costs.py FOLDER --target host.json [--disable RULES] [NAME ...]

FOLDER comes from export.py. Each model is optimized, and then loaded, in a fresh process.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import satura

COLUMNS = (
    "Model",
    "File, MB",
    "To the first run, s",
    "Peak memory, MB",
    "Load and run, s",
    "Predicted, ms",
    "Measured, ms",
)


def feeds_of(model: Path) -> dict[str, Any]:
    return dict(np.load(model.with_suffix(".inputs.npz")))


def optimize(model: Path, folder: str, options: dict[str, Any]) -> tuple[float, ...]:
    feeds, start = feeds_of(model), time.perf_counter()
    result = satura.optimize(model, {name: x.shape for name, x in feeds.items()}, **options)
    session = result.session()
    session.run(None, feeds)
    seconds = time.perf_counter() - start
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    kilobytes = sum(resource.getrusage(who).ru_maxrss for who in processes)
    measured = statistics.median(
        timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=25)
    )
    result.save(folder)
    return (
        seconds,
        kilobytes * 1024 / 1e6,
        result.report["native"]["cost_after"] / 1e3,
        measured * 1e3,
    )


def load(model: Path, folder: str) -> float:
    feeds, start = feeds_of(model), time.perf_counter()
    satura.load(folder).session().run(None, feeds)
    return time.perf_counter() - start


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, every model in the folder")
    parser.add_argument("--target", default="host")
    parser.add_argument("--disable", action="append", default=[])
    arguments = parser.parse_intermixed_args()
    options = {"target": arguments.target, "disable": arguments.disable}
    print("|", " | ".join(COLUMNS), "|\n|---" + "|--:" * (len(COLUMNS) - 1) + "|")
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("*.onnx")):
        model = arguments.folder / f"{name}.onnx"
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak, predicted, measured = in_fresh_process(optimize, model, folder, options)
            loading = in_fresh_process(load, model, folder)
        cells = f"{model.stat().st_size / 1e6:.0f} | {seconds:.1f} | {peak:.0f} | {loading:.2f}"
        print(f"| {name} | {cells} | {predicted:.2f} | {measured:.2f} |", flush=True)


if __name__ == "__main__":
    main()
