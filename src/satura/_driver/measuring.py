"""The step after verification: times the original model and the job's results."""

from __future__ import annotations

import itertools
from typing import Any

from satura._driver.job import Job, Request
from satura._driver.verifying import verifier_for
from satura._verify.measurement import Form, Measurement
from satura._verify.race import Entrant, NotMeasured, race
from satura.ir.errors import Error
from satura.ir.interface import Feeds, Runner
from satura.ir.target import host
from satura.onnx_io.loader import ModelSource
from satura.runtime import why_not_runnable

_SECONDS = 2.0


def measure(source: ModelSource, job: Job, request: Request) -> Measurement | str:
    """The times, or why there are none. After quantizing, the original is the float model."""
    try:
        samples = verifier_for(source, job.model, job.graph, request).typical_samples()
        first = next(samples)
    except Error as error:
        return str(error)
    threads = host.usable_cores()
    models: dict[Form, Entrant] = {
        "original": Entrant(job.model, source),
        "portable": Entrant(job.portable.build.model),
    }
    try:
        return race(
            models,
            _native(job, threads),
            (sample.feeds for sample in itertools.chain([first], samples)),
            is_given=first.draw is None,
            threads=threads,
            seconds=_SECONDS,
        )
    except NotMeasured as error:
        return str(error)


def _native(job: Job, threads: int) -> Runner | str | None:
    """It does what a session does for each call."""
    if (native := job.native) is None:
        return None
    if reason := why_not_runnable(job.recipe.target):
        return f"it is for another CPU: {reason}"
    interface = job.interface
    overridable = {value.name for value in interface.overridable}
    ahead = native.segments.runner(threads) if native.segments else None

    def run(feeds: Feeds) -> list[Any]:
        accepted = interface.accept(feeds)
        if ahead and overridable.isdisjoint(feeds):
            return ahead(accepted)
        return native.variants.run(accepted, threads)

    return run
