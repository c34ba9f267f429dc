"""What a child can be asked to do. Importing this loads the whole compiler.

A child runs in the folder that it works on and names files relative to it, so that no path of the
server's finds its way into a message or a report.
"""

from __future__ import annotations

import functools
import json
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from satura import Session, load, onnx_io, rewrites
from satura import optimize as optimize_model
from satura._driver.progress import Progress
from satura._process.channel import Message, receive, send
from satura.ir.errors import ModelError, RuleError
from satura.onnx_io.interface import interface_of
from satura.service.children import open_inference
from satura.service.children.samples import check_samples, read_samples
from satura.service.jobs import inputs
from satura.service.problems import diagnose, fault


def _extra_rules() -> list[Path]:
    return inputs.rule_files(inputs.CONFIGURED_RULES) + inputs.rule_files(inputs.REQUEST_RULES)


def screen(
    progress: Progress, limits: dict[str, int], sample_bytes: int, model_file: str | None = None
) -> None:
    """Raises for inputs that can be seen to be bad without compiling them."""
    try:
        model = onnx_io.load_model(inputs.MODEL, onnx_io.Limits(**limits))
    except ModelError as error:
        stored = inputs.MODEL.name
        raise ModelError(str(error).replace(repr(stored), repr(model_file or stored))) from None
    check_samples(interface_of(model), sample_bytes)
    options = json.loads(inputs.OPTIONS.read_bytes())
    if (extra := _extra_rules()) or options["disable"]:
        book = rewrites.load_rules(extra, options["disable"], options["math"])
        for file in map(Path, book.unstable_files):
            if file.is_relative_to(inputs.REQUEST_RULES):
                raise RuleError(
                    f"{file.name}: (unstable native) is only for the service's own rules folder"
                )


def optimize(
    progress: Progress, output: str, limits: dict[str, int], model_file: str | None = None
) -> None:
    result = optimize_model(
        inputs.MODEL,
        **json.loads(inputs.OPTIONS.read_bytes()),
        target=inputs.TARGET,
        rules=_extra_rules(),
        sample_inputs=list(read_samples()),
        limits=onnx_io.Limits(**limits),
        progress=progress,
    )
    result.report["model_file"] = model_file
    result.save(output)


@functools.cache
def _session() -> Session:
    return load(".").session()


def infer(progress: Progress, **request: Any) -> int | None:
    return open_inference.answer(_session(), **request)


TASKS: dict[str, Callable[..., Any]] = {"screen": screen, "optimize": optimize, "infer": infer}


def answer_requests(channel: Connection) -> None:
    folder = Path.cwd()  # it is removed if the job is cancelled
    while request := receive(channel):
        send(channel, **_outcome(request, folder, lambda stage: send(channel, stage=stage)))


def _outcome(request: Message, folder: Path, progress: Progress) -> Message:
    try:
        return {"result": TASKS[request["task"]](progress, **request["arguments"])}
    except MemoryError:
        return {"out_of_memory": True}
    except BaseException as error:  # a panic in egglog is no Exception
        if problem := diagnose(error):
            detail = problem.detail.replace(f"{folder}/", "")
            return {"problem": problem.model_dump() | {"detail": detail}}
        return {"problem": fault(error).model_dump(), "traceback": traceback.format_exc()}
