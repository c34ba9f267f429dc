"""Runs the compiler only as far as a question about a model needs."""

from __future__ import annotations

from satura._pipeline import stages
from satura._pipeline.job import Job
from satura._pipeline.options import Options
from satura._pipeline.recipe import Recipe
from satura._pipeline.reporting.artifacts import stage_dot, stage_text
from satura._pipeline.reporting.drawing import graph_data, graph_dot
from satura._pipeline.stages import Driver
from satura.ir.errors import OptionError
from satura.ir.text import graph_text
from satura.onnx_io.loader import ModelSource


def show_stage(source: ModelSource, options: Options, stage: str, dot: bool) -> str:
    """`stage` is a key of `STAGE_FILES`."""
    driver = Driver()
    if stage == "graph":
        graph = driver.run(stages.IMPORT, driver.run(stages.LOAD, source), options.shapes)
        return graph_dot(graph_data(graph)) if dot else graph_text(graph)

    def run(verify: bool) -> Job:
        settings = options.model_copy(update={"native": stage != "portable", "verify": verify})
        return Job(source, settings, Recipe.of(settings), (), driver)

    job = run(verify=False)
    if job.native and not job.native.builds and job.interface.is_static:
        job = run(verify=True)  # only running a model of several segments compiles them all
    text = stage_dot(job, stage) if dot else stage_text(job, stage)
    if text is not None:
        return text
    for value in job.interface.inputs:
        if not value.is_static:
            raise OptionError(
                f"native code is made for fixed shapes, and {value.name!r} is {value}; "
                f"give --shape {value.name}:..."
            )
    raise OptionError("none of this model is compiled to native code before it is run")
