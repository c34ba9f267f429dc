"""`satura run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import satura
from satura._cli import arguments
from satura._cli.console import errors, say, show_table
from satura.ir.errors import OptionError

if TYPE_CHECKING:
    from satura.ir.interface import Feeds

_VALUES_SHOWN = 4


def run(
    folder: arguments.Saved,
    inputs: arguments.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the outputs as .npz."),
    ] = None,
    shape: arguments.Shape = None,
    threads: arguments.Threads = None,
) -> None:
    """Run a saved result once, on your inputs or on seeded ones."""
    result = satura.load(folder)
    session = result.session(threads)
    values = session.run(None, choose_feeds(result, inputs, shape))
    outputs = dict(zip((value.name for value in session.get_outputs()), values))
    rows = ((name, *_describe(value)) for name, value in outputs.items())
    show_table(("Output", "Type", "First values"), rows, left=(0, 1, 2))
    if output:
        _save(outputs, output)
        say(f"Saved to {output}")


def choose_feeds(result: satura.Result, inputs: list[str] | None, shape: list[str] | None) -> Feeds:
    if inputs and shape:
        raise OptionError("--shape is for generated inputs; leave it out with --input")
    if inputs:
        return arguments.read_inputs(inputs, [value["name"] for value in result.report["inputs"]])
    from satura._cli.backends.benchmark import sample_feeds

    errors.print("No --input: using seeded random inputs")
    return sample_feeds(result, arguments.parse_shapes(shape))


def _describe(value: Any) -> tuple[str, str]:
    if not hasattr(value, "dtype"):
        return type(value).__name__, str(value)[:80]
    first = " ".join(map(str, value.flat[:_VALUES_SHOWN]))
    return f"{value.dtype}{list(value.shape)}", first + " ..." * (value.size > _VALUES_SHOWN)


def _save(outputs: dict[str, Any], path: Path) -> None:
    import numpy as np

    from satura._api.arrays import write_arrays

    arrays = {}
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            raise OptionError(f"output {name!r} is not a tensor, so a .npz file cannot hold it")
        # The format has neither the types of ml_dtypes nor Python's strings.
        if value.dtype.type.__module__ == "ml_dtypes":
            value = value.astype(np.float32)
        arrays[name] = value.astype(str) if value.dtype.kind == "O" else value
    write_arrays(path, arrays)
