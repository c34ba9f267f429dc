"""`satura.optimize`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from satura import codegen, runtime
from satura._api import folder as layout
from satura._api.options import Options
from satura._api.request import request_for
from satura._api.result import Result
from satura._collector import collector_paused
from satura._driver.driver import Driver
from satura._driver.first_use import Variants
from satura._driver.job import Job
from satura._driver.pipeline import run_pipeline
from satura._driver.progress import Progress, Stage
from satura._report.artifacts import readable_artifacts
from satura._report.summary import add_fallback, make_report
from satura.ir.errors import OptionError
from satura.ir.interface import Feeds, Interface
from satura.ir.target import Target
from satura.onnx_io import Limits, Model, save_model
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource
from satura.runtime.segments import Segments
from satura.runtime.storage import save_segments

PathLike = str | os.PathLike[str]


@collector_paused()
def optimize(
    model: ModelSource,
    shapes: Mapping[str, Sequence[int]] | None = None,
    target: PathLike = "host",
    math: Literal["strict", "relaxed", "fast", "approximate"] = "relaxed",
    precision: Literal["f32", "bf16"] = "f32",
    rules: PathLike | Iterable[PathLike] = (),
    disable: str | Iterable[str] = (),
    fallback: bool = True,
    native: bool = True,
    verify: bool = True,
    *,
    measure: bool = False,
    profile: PathLike | Mapping[str, Any] | None = None,
    quantize: Literal["int8", "int4"] | None = None,
    max_quantization_loss: float | None = None,
    tolerance: float | None = None,
    sample_inputs: Feeds | Sequence[Feeds] | None = None,
    sample_shapes: Mapping[str, Sequence[int]] | None = None,
    external_data: bool = False,
    max_iterations: int | None = None,
    max_enodes: int | None = None,
    max_seconds: float | None = None,
    tune: bool = False,
    limits: Limits | None = None,
    progress: Progress | None = None,
    dump: PathLike | None = None,
) -> Result:
    """Optimizes an ONNX model into a portable model and native code, and verifies both.

    Args:
        model: A path, bytes or an `onnx.ModelProto`. It is never modified.
        shapes: Fixes the dynamic dimensions of the named inputs.
        target: "host", the name of a preset, or a target file.
        math: How far rules may change floating-point results.
        precision: "bf16" lets native code multiply matrices in bfloat16.
        rules: Extra `.egg` files, or folders of them.
        disable: Names of rules or rule sets to leave out.
        fallback: If false, an operator with no native code is an error.
        native: If false, only the portable model is made.
        verify: Whether to compare the results with the original model.
        measure: Whether to time the original and the results, for `report["measured"]`.
        profile: The operators, ranks and types that the portable model may hold: "onnxruntime",
            a profile file, or the content of one.
        quantize: Quantizes a float model first, and verifies against the quantized one. "int8" is
            static if `sample_inputs` are given, and otherwise dynamic; "int4" is for weights.
        max_quantization_loss: The largest relative error that quantizing may cause in an output.
            The layers that lose most stay float.
        tolerance: The largest error that verification accepts.
        sample_inputs: Inputs to verify with, in place of generated ones, and to calibrate with.
        sample_shapes: Typical shapes, to tune for and to verify with. They stay dynamic.
        external_data: Whether `save` puts the weights in `model.onnx.data` even under 2 GB.
        max_iterations: The most iterations of each phase of saturation.
        max_enodes: The most terms that each phase may add to the e-graph.
        max_seconds: The backstop on the clock, for saturation and for extraction each.
        tune: Whether to time the best few schedules of each kernel on this machine.
        limits: Bounds on the model's nodes, nesting and folded constants.
        progress: Called with the name of each stage as it starts.
        dump: A folder that gets the text of each stage as it ends.

    Raises:
        satura.Error: A subclass, whose message names the cause and what to change.
    """
    options = Options.parse(
        {
            "shapes": shapes,
            "target": target,
            "math": math,
            "precision": precision,
            "rules": rules,
            "disable": disable,
            "fallback": fallback,
            "native": native,
            "verify": verify,
            "measure": measure,
            "profile": profile,
            "quantize": quantize,
            "max_quantization_loss": max_quantization_loss,
            "tolerance": tolerance,
            "sample_shapes": sample_shapes,
            "external_data": external_data,
            "max_iterations": max_iterations,
            "max_enodes": max_enodes,
            "max_seconds": max_seconds,
            "tune": tune,
        }
    )
    if not isinstance(limits, Limits | None):
        raise OptionError(f"limits must be a satura.onnx_io.Limits, not a {type(limits).__name__}")
    driver = Driver(progress, None if dump is None else Path(dump))
    job = run_pipeline(model, request_for(options, _as_samples(sample_inputs), limits), driver)
    with driver.stopwatch.stage(Stage.REPORT):
        report = make_report(job, options.model_dump(mode="json"), driver.stopwatch.seconds)
    driver.detach()
    plain = report.model_dump(mode="json")
    if isinstance(model, str | os.PathLike):
        plain["model_file"] = os.fsencode(Path(model).name).decode(errors="replace")
    if job.native:
        job.native.fallback.listener = partial(add_fallback, plain)
    return Result(plain, _Optimized(job, external_data=options.external_data))


def _as_samples(given: Feeds | Sequence[Feeds] | None) -> Sequence[Feeds]:
    if given is None or isinstance(given, Mapping):
        return [] if given is None else [given]
    if not isinstance(given, list | tuple):
        raise OptionError("sample_inputs must be a dict of arrays by name, or a list of such dicts")
    return given


class _Optimized:
    """The contents of a result that is still in memory."""

    def __init__(self, job: Job, external_data: bool) -> None:
        self._job, self._external_data = job, external_data

    @cached_property
    def interface(self) -> Interface:
        return interface_of(self.portable_model())

    @property
    def target(self) -> Target | None:
        return self._job.recipe.target if self._job.native else None

    def portable_model(self) -> Model:
        return self._job.portable.build.model

    def segments(self) -> Segments | None:
        return self._job.native.segments if self._job.native else None

    def variants(self) -> Variants:
        assert self._job.native
        return self._job.native.variants

    def write(self, folder: Path, report: dict[str, Any]) -> list[str]:
        job = self._job
        model_files = save_model(self.portable_model(), folder / layout.MODEL, self._external_data)
        names = list(model_files)
        segments = self.segments()
        if whole := segments and segments.whole:
            names += runtime.save_native(folder, whole.code, whole.weights)
            shapes = job.native.shapes if job.native else None
            names += codegen.write_standalone(folder, whole.code, self.interface, shapes)
        elif segments:
            names += save_segments(folder, segments)
        for name, text in {
            layout.REPORT: layout.json_text(report),
            **readable_artifacts(job, report, [*names, layout.REPORT, layout.MANIFEST]),
        }.items():
            (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
            names.append(name)
        recipe = job.recipe.to_json() if job.native else None
        layout.write_manifest(folder, names, model_files, self.interface, recipe, bool(whole))
        return [*names, layout.MANIFEST]
