"""`satura optimize`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import satura
from satura._cli import arguments
from satura._cli.console import say, stage_progress
from satura._cli.summary import show_report


def optimize(
    model: arguments.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to save the result.")
    ],
    shape: arguments.Shape = None,
    target: arguments.Target = "host",
    math: arguments.Math = "relaxed",
    precision: arguments.Precision = "f32",
    profile: arguments.Profile = None,
    quantize: Annotated[
        Literal["int8", "int4"] | None,
        typer.Option(help="Quantize a float model. int8 is static with --input, else dynamic."),
    ] = None,
    max_quantization_loss: Annotated[
        float | None,
        typer.Option(
            help="The largest relative error from quantizing; the worst layers stay float."
        ),
    ] = None,
    rules: arguments.Rules = None,
    disable: arguments.Disable = None,
    fallback: Annotated[
        bool, typer.Option(help="Run operators that have no native code in ONNX Runtime.")
    ] = True,
    native: Annotated[bool, typer.Option(help="Make native code as well as ONNX.")] = True,
    verify: Annotated[bool, typer.Option(help="Compare the results with the original.")] = True,
    measure: Annotated[
        bool, typer.Option(help="Time the original in ONNX Runtime, and the results.")
    ] = True,
    tolerance: Annotated[
        float | None, typer.Option(help="The largest error that verification accepts.")
    ] = None,
    inputs: arguments.Samples = None,
    sample_shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:1,128", help="A typical shape; it stays dynamic."),
    ] = None,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Save the weights in model.onnx.data.")
    ] = False,
    max_iterations: Annotated[int | None, typer.Option(help="Of each saturation phase.")] = None,
    max_enodes: Annotated[int | None, typer.Option(help="Terms that each phase may add.")] = None,
    max_seconds: Annotated[float | None, typer.Option(help="Of saturation or extraction.")] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Time the best few schedules of each kernel.")
    ] = False,
    dump: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each stage there as it ends.")
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Have a satura service do the job. --target server is its CPU."
        ),
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="SATURA_API_KEY", help="For --server.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")] = False,
) -> None:
    """Make verified portable ONNX and native code from a model."""
    from satura._api.folder import check_destination

    check_destination(output)  # before the long part
    options: dict[str, Any] = {
        "shapes": arguments.parse_shapes(shape),
        "target": target,
        "math": math,
        "precision": precision,
        "profile": profile,
        "quantize": quantize,
        "max_quantization_loss": max_quantization_loss,
        "rules": rules or (),
        "disable": disable or (),
        "fallback": fallback,
        "native": native,
        "verify": verify,
        "measure": measure,
        "tolerance": tolerance,
        "sample_shapes": arguments.parse_shapes(sample_shape),
        "external_data": external_data,
        "max_iterations": max_iterations,
        "max_enodes": max_enodes,
        "max_seconds": max_seconds,
        "tune": tune,
    }
    samples = arguments.read_samples(inputs or ())
    with stage_progress(quiet) as progress:
        if server is None:
            result = satura.optimize(
                model, **options, sample_inputs=samples, dump=dump, progress=progress
            )
            progress("save")
            report, names = result.report, result.save(output)
        else:
            from satura._api.options import Options
            from satura._cli.backends.remote import optimize_remotely

            if dump:
                raise satura.OptionError(
                    "--dump cannot go with --server; the result has each stage"
                )
            report, names = optimize_remotely(
                server, api_key, model, Options.parse(options), samples, output, progress
            )
    if as_json:
        print(json.dumps(report, indent=2))
    elif not quiet:
        show_report(report)
        say(f"Saved to {output}: {' '.join(names)}")
