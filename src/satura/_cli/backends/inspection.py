"""Runs the compiler only as far as a question about a model needs."""

from __future__ import annotations

from satura._api.options import Options
from satura._api.request import request_for
from satura._driver.driver import Driver
from satura._driver.job import Job
from satura._driver.pipeline import run_pipeline
from satura._report.artifacts import stage_dot, stage_text
from satura._report.drawing import graph_data, graph_dot
from satura.ir.errors import OptionError
from satura.ir.text import graph_text
from satura.onnx_io import import_graph, load_model
from satura.onnx_io.loader import ModelSource


def show_stage(source: ModelSource, options: Options, stage: str, dot: bool) -> str:
    """`stage` is a key of `STAGE_FILES`."""
    if stage == "graph":
        model = request_for(options).recipe.defining(load_model(source))
        graph = import_graph(model, options.shapes)
        return graph_dot(graph_data(graph)) if dot else graph_text(graph)

    def run(verify: bool) -> Job:
        settings = options.model_copy(update={"native": stage != "portable", "verify": verify})
        return run_pipeline(source, request_for(settings), Driver())

    job = run(verify=False)
    if job.native and not job.native.builds:
        job = run(verify=True)  # what is compiled on first use has to be used
    text = stage_dot(job, stage) if dot else stage_text(job, stage)
    if text is not None:
        return text
    raise OptionError("none of this model is compiled to native code before it is run")
