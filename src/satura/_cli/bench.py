"""`satura bench`."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import satura
from satura._cli import arguments
from satura._cli.console import abridged, duration, say, show_table
from satura._cli.run import choose_feeds
from satura._cli.speed import show_speed

if TYPE_CHECKING:
    from satura._cli.backends.benchmark import Benchmark

_HEADERS = ("Kernel", "Calls", "Time", "Share", "Predicted", "GFLOP/s", "Of roofline", "Nodes")


def bench(
    folder: arguments.Saved,
    original: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="The model that it was made from, as the baseline."),
    ] = None,
    inputs: arguments.Inputs = None,
    shape: arguments.Shape = None,
    threads: arguments.Threads = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to measure.")] = 2.0,
    top: Annotated[int, typer.Option(min=0, help="How many kernels to list; 0 for all.")] = 25,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Time a saved result against ONNX Runtime, and each of its kernels."""
    from satura._cli.backends.benchmark import against_onnx_runtime, benchmark

    result = satura.load(folder)
    feeds = choose_feeds(result, inputs, shape)
    raced = against_onnx_runtime(result, original, feeds, bool(inputs), threads, seconds)
    alone = benchmark(result, feeds, threads, seconds / 2)
    measured = None if isinstance(raced, str) else dataclasses.asdict(raced)
    if as_json:
        baseline = {"measured": measured, "not_measured": None if measured else raced}
        print(json.dumps(baseline | dataclasses.asdict(alone), indent=2))
        return
    if measured:
        show_speed(measured, is_quantized=bool(result.report.get("quantization")))
    else:
        say(f"Not compared with ONNX Runtime: {raced}\n", "yellow")
    _show(alone, top or len(alone.kernels))
    if measured and not original:
        say("A saved result does not hold the original model: --original MODEL times that too")


def _show(measured: Benchmark, top: int) -> None:
    kernels = measured.kernels
    total = sum(kernel.measured for kernel in kernels)
    rows = [
        (
            kernel.kernel,
            str(kernel.calls),
            duration(kernel.measured),
            f"{kernel.measured / total:.1%}",
            duration(kernel.predicted),
            f"{kernel.flops / kernel.measured / 1e3:.1f}",
            f"{kernel.roofline / kernel.measured:.0%}",
            abridged(kernel.origins, 1),
        )
        for kernel in kernels[:top]
        if kernel.measured  # a branch that was not taken has no time
    ]
    show_table(_HEADERS, rows, left=(0, len(_HEADERS) - 1))
    if len(kernels) > top:
        say(f"and {len(kernels) - top} more kernels; --top 0 lists them all")
    predicted = sum(kernel.predicted for kernel in kernels)
    say(f"Kernels: {duration(total)} measured, {duration(predicted)} predicted")
    say(
        f"Whole run: median {duration(measured.median)}, fastest {duration(measured.fastest)} "
        f"(threads: {measured.threads}, runs: {measured.runs})"
    )
