"""Builds each form of a model, and has it checked."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from satura._driver.driver import Driver
from satura._driver.first_use import Variants
from satura._driver.job import Native, Portable, Request
from satura._driver.native import HeadStart, NativeCompiler
from satura._driver.portable import build_portable
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._verify.verdicts import Check
from satura._verify.verifier import Verifier
from satura.ir.errors import Error, LimitError, UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interface import Feeds
from satura.ir.target import host
from satura.onnx_io import Model
from satura.onnx_io.obstacles import Obstacle
from satura.runtime import why_not_runnable
from satura.runtime.program import NativeProgram
from satura.runtime.segments import Segments, Trace


class Draft(NamedTuple):
    """Native code that has not been verified."""

    compiler: NativeCompiler
    variants: Variants
    segments: Segments | None


def first_attempt(
    model: Model, graph: Graph, request: Request, verifier: Verifier, driver: Driver
) -> tuple[Portable, Draft | None]:
    """Both forms are built while the oracle works, on another thread and mostly outside Python.

    Extra rules are often false, so with them native code waits for the portable model's verdict.
    """
    recipe, draft = request.recipe, None
    drafts = request.native and not recipe.extra_rules
    aside = ThreadPoolExecutor(1, "satura-verify")
    try:
        aside.submit(lambda: verifier.reference)
        build, checkpoint = build_portable(graph, model, recipe, driver, for_native_too=drafts)
        check = aside.submit(verifier.check_portable, build.model)
        if drafts:
            draft = _draft(model, request, driver, recipe, HeadStart(model, graph, checkpoint))
        with driver.stopwatch.stage(Stage.VERIFY):
            return Portable(build, check.result()), draft
    finally:
        aside.shutdown(wait=False, cancel_futures=True)  # an error does not wait for the oracle


def checked_portable(
    model: Model, graph: Graph, verifier: Verifier, driver: Driver, recipe: Recipe
) -> Portable:
    build, _ = build_portable(graph, model, recipe, driver)
    with driver.stopwatch.stage(Stage.VERIFY):
        return Portable(build, verifier.check_portable(build.model))


def checked_native(
    model: Model, request: Request, verifier: Verifier, driver: Driver, recipe: Recipe
) -> Native:
    return checked_draft(_draft(model, request, driver, recipe), request, verifier, driver)


def _draft(
    model: Model, request: Request, driver: Driver, recipe: Recipe, start: HeadStart | None = None
) -> Draft:
    compiler = NativeCompiler(recipe, driver, request.criteria.typical_shapes, start)
    variants = Variants(model, request.shapes, compiler)
    segments = variants.ahead()
    assert segments is None or isinstance(segments, Segments)
    return Draft(compiler, variants, segments)


def checked_draft(draft: Draft, request: Request, verifier: Verifier, driver: Driver) -> Native:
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
