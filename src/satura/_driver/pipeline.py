"""The compiler from top to bottom: a model goes in, and its verified forms come out."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from satura._driver.driver import Driver
from satura._driver.forms import checked_draft, checked_native, checked_portable, first_attempt
from satura._driver.job import Job, Native, Request
from satura._driver.measuring import measure
from satura._driver.portable import import_for
from satura._driver.progress import Stage
from satura._driver.quantizing import quantize_model
from satura._driver.rejection import without_false_rules
from satura._driver.verifying import verifier_for
from satura._quantize.loss import spread
from satura._verify.verdicts import Check, Verification
from satura._verify.verifier import Verifier
from satura.ir.graph import Graph
from satura.onnx_io import Model, input_types, load_model
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource

#: The most samples that verify a quantized model. Many are given to calibrate.
_VERIFYING_SAMPLES = 8


def run_pipeline(source: ModelSource, request: Request, driver: Driver) -> Job:
    model = driver.run(Stage.LOAD, load_model, source, request.recipe.limits)
    model = request.recipe.defining(model)
    graph = driver.run(Stage.IMPORT, import_for, request.recipe, model, request.shapes)
    make = _compile if request.quantize is None else _quantize_and_compile
    job = make(source, model, graph, request, driver)
    if not request.measure:
        return job
    with driver.stopwatch.stage(Stage.MEASURE):
        return replace(job, measured=measure(source, job, request))


def _quantize_and_compile(
    source: ModelSource, model: Model, graph: Graph, request: Request, driver: Driver
) -> Job:
    samples = request.criteria.samples
    criteria = replace(request.criteria, samples=spread(samples, _VERIFYING_SAMPLES))
    request = replace(request, criteria=criteria)
    with driver.stopwatch.stage(Stage.QUANTIZE):
        smaller, quantized, rejected = quantize_model(source, model, graph, request, samples)
    request = replace(request, recipe=request.recipe.without([x.rule for x in rejected]))
    smaller = request.recipe.defining(smaller)
    imported = driver.run(Stage.IMPORT, import_for, request.recipe, smaller, request.shapes)
    job = _compile(None, smaller, imported, request, driver)
    rejected += job.rejected
    return replace(job, model=model, graph=graph, rejected=rejected, quantized=quantized)


def _compile(
    source: ModelSource | None, model: Model, graph: Graph, request: Request, driver: Driver
) -> Job:
    verifier = verifier_for(source, model, graph, request)
    first, draft = first_attempt(model, graph, request, verifier, driver)
    make_portable = partial(checked_portable, model, graph, verifier, driver)
    portable, recipe, rejected = without_false_rules(
        "portable model", make_portable, request.recipe, first
    )

    native = None
    if request.native:
        make_native = partial(checked_native, model, request, verifier, driver)
        checked = (
            checked_draft(draft, request, verifier, driver) if draft and not rejected else None
        )
        native, recipe, more = without_false_rules("native code", make_native, recipe, checked)
        rejected += more

    verification = _conclude(verifier, portable.check, native)
    interface = interface_of(model, input_types(model, request.shapes))
    return Job(model, graph, interface, recipe, rejected, portable, native, verification)


def _conclude(verifier: Verifier, portable: Check, native: Native | None) -> Verification:
    if native is None:
        return verifier.conclude(portable, None, held=[portable])
    tried = native.check
    if native.segments or not tried.passed:
        return verifier.conclude(portable, tried, held=[portable, tried])
    reason = "it is compiled on first use; the code for the samples gave the right answers"
    return verifier.conclude(
        portable, replace(tried, passed=None, reason=reason), held=[portable, tried]
    )
