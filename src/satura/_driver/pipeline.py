"""The compiler from top to bottom: a model goes in, and its verified forms come out."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from satura._driver.driver import Driver
from satura._driver.first_use import Variants
from satura._driver.job import Job, Native, Portable, Request
from satura._driver.measuring import measure
from satura._driver.native import NativeCompiler
from satura._driver.portable import build_portable, import_for
from satura._driver.progress import Stage
from satura._driver.quantizing import quantize_model
from satura._driver.recipe import Recipe
from satura._driver.rejection import without_false_rules
from satura._driver.verifying import verifier_for
from satura._quantize.loss import spread
from satura._verify.verdicts import Check, Verification
from satura._verify.verifier import Verifier
from satura.ir.errors import Error, LimitError, UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interface import Feeds
from satura.ir.target import host
from satura.onnx_io import Model, input_types, load_model
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.obstacles import Obstacle
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.runtime import why_not_runnable
from satura.runtime.program import NativeProgram
from satura.runtime.segments import Segments, Trace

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
    first, draft = _first_attempt(model, graph, request, verifier, driver)
    make_portable = partial(_make_portable, model, graph, verifier, driver)
    portable, recipe, rejected = without_false_rules(
        "portable model", make_portable, request.recipe, first
    )

    native = None
    if request.native:
        make_native = partial(_make_native, model, request, verifier, driver)
        checked = _checked(draft, request, verifier, driver) if draft and not rejected else None
        native, recipe, more = without_false_rules("native code", make_native, recipe, checked)
        rejected += more

    verification = _conclude(verifier, portable.check, native)
    interface = interface_of(model, input_types(model, request.shapes))
    return Job(model, graph, interface, recipe, rejected, portable, native, verification)


class _Draft(NamedTuple):
    """Native code that has not been verified."""

    compiler: NativeCompiler
    variants: Variants
    segments: Segments | None


def _first_attempt(
    model: Model, graph: Graph, request: Request, verifier: Verifier, driver: Driver
) -> tuple[Portable, _Draft | None]:
    """Both forms are built while the oracle works, on another thread and mostly outside Python.

    Extra rules are often false, so with them native code waits for the portable model's verdict.
    """
    recipe, draft = request.recipe, None
    aside = ThreadPoolExecutor(1, "satura-verify")
    try:
        aside.submit(lambda: verifier.reference)
        build, checkpoint = build_portable(graph, model, recipe, driver)
        check = aside.submit(verifier.check_portable, build.model)
        if request.native and not recipe.extra_rules:
            draft = _draft(model, request, driver, recipe, checkpoint)
        with driver.stopwatch.stage(Stage.VERIFY):
            return Portable(build, check.result()), draft
    finally:
        aside.shutdown(wait=False, cancel_futures=True)  # an error does not wait for the oracle


def _make_portable(
    model: Model, graph: Graph, verifier: Verifier, driver: Driver, recipe: Recipe
) -> Portable:
    build, _ = build_portable(graph, model, recipe, driver)
    with driver.stopwatch.stage(Stage.VERIFY):
        return Portable(build, verifier.check_portable(build.model))


def _make_native(
    model: Model, request: Request, verifier: Verifier, driver: Driver, recipe: Recipe
) -> Native:
    return _checked(_draft(model, request, driver, recipe), request, verifier, driver)


def _draft(
    model: Model, request: Request, driver: Driver, recipe: Recipe, start: Checkpoint | None = None
) -> _Draft:
    compiler = NativeCompiler(recipe, driver, request.criteria.typical_shapes, start)
    variants = Variants(model, request.shapes, compiler)
    segments = variants.ahead()
    assert segments is None or isinstance(segments, Segments)
    return _Draft(compiler, variants, segments)


def _checked(draft: _Draft, request: Request, verifier: Verifier, driver: Driver) -> Native:
    compiler, variants, segments = draft
    with driver.stopwatch.stage(Stage.VERIFY):
        if request.criteria.verify and (reason := why_not_runnable(request.recipe.target)):
            check, trace = (
                Check(passed=None, reason=f"the code is for another CPU: {reason}"),
                Trace(),
            )
        else:
            check, trace = _check_native(variants, verifier, is_ahead=segments is not None)

    programs = segments.segments if segments else [program for program, _ in trace]
    builds = compiler.finish([x for x in programs if isinstance(x, NativeProgram)])
    unranked = (Obstacle(name, "input", "it declares no rank") for name in variants.unranked)
    first_use = () if segments else (*unranked, *variants.waiting.values())
    shapes = compiler.typical_shapes if builds else None
    fallback = compiler.fallback
    return Native(variants, segments, builds, shapes, fallback, first_use, compiler.rejected, check)


def _check_native(variants: Variants, verifier: Verifier, is_ahead: bool) -> tuple[Check, Trace]:
    """With the programs that the first sample went through."""
    traces: list[Trace] = []
    refusals: list[Error] = []

    def run(feeds: Feeds) -> list[object]:
        traces.append([])
        try:
            return variants.run(feeds, host.usable_cores(), None if traces[1:] else traces[0])
        except (UnsupportedError, LimitError) as error:
            refusals.append(error)
            raise

    # Code that waits for values might be compiled again for each further size.
    check = verifier.check_native(run, at_all_sizes=is_ahead)
    if refusals:  # not a wrong answer, so no rule is to blame
        raise refusals[0]
    return check, traces[0] if traces else []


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
