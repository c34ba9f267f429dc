"""`satura inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from satura._cli import arguments
from satura._cli.console import printable
from satura.ir.errors import OptionError

_GRAPH_STAGES = ("graph", "portable", "optimized", "egraph")


def inspect(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX file, or a saved result's folder.")
    ],
    stage: Annotated[
        Literal["graph", "portable", "optimized", "egraph", "loops", "llvm", "asm"],
        typer.Option(help="graph is as imported; optimized has the native layouts and fusions."),
    ] = "optimized",
    dot: Annotated[bool, typer.Option("--dot", help="Print a graph in the DOT language.")] = False,
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The ONNX node whose e-graph to draw, as DOT."),
    ] = None,
    shape: arguments.Shape = None,
    target: arguments.Target = "host",
    math: arguments.Math = "relaxed",
    precision: arguments.Precision = "f32",
    profile: arguments.Profile = None,
    rules: arguments.Rules = None,
    disable: arguments.Disable = None,
) -> None:
    """Print one stage of the compiler's work on a model."""
    from satura._cli.backends.inspection import show_stage
    from satura._cli.backends.rule_tools import egraph_around
    from satura._report.drawing import egraph_dot

    if (stage == "egraph") != (node is not None):
        raise OptionError("--stage egraph and --node NAME go together")
    if dot and stage not in _GRAPH_STAGES:
        raise OptionError(f"--dot is for the stages {', '.join(_GRAPH_STAGES)}")
    options = arguments.job_options(shape, target, math, precision, rules, disable, profile)
    if node is not None:
        text = egraph_dot(egraph_around(model, options, node))
    elif not model.is_dir():
        text = show_stage(model, options, stage, dot)
    elif options == type(options)():
        text = _saved_stage(model, stage, dot)
    else:
        raise OptionError(f"{model} is already compiled; give the ONNX file to use other options")
    print(printable(text.rstrip("\n")))


def _saved_stage(folder: Path, stage: str, dot: bool) -> str:
    from satura._api.folder import read_manifest
    from satura._report.artifacts import STAGE_FILES

    read_manifest(folder)
    path = folder / (f"{stage}.dot" if dot else STAGE_FILES[stage])
    if not path.is_file():
        raise OptionError(f"{folder} has no {path.name}, since no native code was compiled ahead")
    return path.read_text(encoding="utf-8", errors="replace")
