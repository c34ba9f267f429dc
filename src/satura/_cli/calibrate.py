"""`satura calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from satura._cli.console import say, show_table, size, stage_progress


def calibrate(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The target file to write.")
    ] = Path("target.json"),
    seconds: Annotated[float, typer.Option(min=0.1, help="How long to measure.")] = 2.0,
) -> None:
    """Measure this machine into a target file. Run it while the machine is idle."""
    from satura._cli.backends import calibration
    from satura.ir.target.files import save_target

    with stage_progress() as progress:
        target = calibration.calibrate(progress, seconds)
    save_target(target, output)
    rows = [
        ("CPU", f"{target.cpu}, {target.cores} cores, {8 * target.vector_bytes}-bit vectors"),
        ("Peak of one core", f"{target.gflops:.0f} GFLOP/s"),
        ("L2 cache", f"{size(target.l2_bytes)}, {target.l2_bandwidth:.0f} GB/s"),
        ("L3 cache", f"{size(target.l3_bytes)}, {target.l3_bandwidth:.0f} GB/s"),
        ("Memory", f"{target.memory_bandwidth:.0f} GB/s"),
    ]
    show_table(("Target", "Measured"), rows, left=(0, 1))
    say(f"Saved to {output}; use it with --target {output}")
