"""`satura bench`."""

from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

import satura
from satura._cli import arguments
from satura._cli.console import abridged, duration, say, show_table
from satura._cli.run import choose_feeds

if TYPE_CHECKING:
    from satura._cli.backends.benchmark import Benchmark

_HEADERS = ("Kernel", "Calls", "Time", "Share", "Predicted", "GFLOP/s", "Of roofline", "Nodes")


def bench(
    folder: arguments.Saved,
    inputs: arguments.Inputs = None,
    shape: arguments.Shape = None,
    threads: arguments.Threads = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to measure.")] = 2.0,
    top: Annotated[int, typer.Option(min=0, help="How many kernels to list; 0 for all.")] = 25,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Time a saved result, and each of its kernels."""
    from satura._cli.backends.benchmark import benchmark

    result = satura.load(folder)
    measured = benchmark(result, choose_feeds(result, inputs, shape), threads, seconds)
    if as_json:
        print(json.dumps(dataclasses.asdict(measured), indent=2))
    else:
        _show(measured, top or len(measured.kernels))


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
