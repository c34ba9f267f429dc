"""The compiler from top to bottom: a model goes in, and its verified forms come out."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from satura._driver import stages
from satura._driver.driver import Driver
from satura._driver.execution.interpreted import in_interpreter
from satura._driver.execution.planner import refuse
from satura._driver.execution.specializer import Trace
from satura._driver.job import Job, Native, Portable, Request
from satura._driver.native_form import NativeForm
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._driver.rejection import without_false_rules
from satura._driver.stages import NativeBuild
from satura._verify.verdicts import Check, Verification
from satura._verify.verifier import Verifier
from satura.ir import ops
from satura.ir.errors import Error, LimitError, UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interface import Feeds, Interface
from satura.ir.target import host
from satura.onnx_io import Model, import_graph, input_types, load_model
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.obstacles import Obstacle, lasting_obstacles
from satura.runtime import why_not_runnable


def run_pipeline(source: ModelSource, request: Request, driver: Driver) -> Job:
    model = driver.run(Stage.LOAD, load_model, source, request.recipe.limits)
    graph = driver.run(Stage.IMPORT, import_graph, model, request.shapes, for_export=True)
    interface = interface_of(model, input_types(model, request.shapes))
    obstacles = _find_obstacles(model, graph, request, driver) if request.native else []
    verifier = Verifier(source, model, graph, interface, request.criteria, in_interpreter)

    make_portable = partial(_make_portable, model, graph, verifier, driver)
    portable, recipe, rejected = without_false_rules(
        "portable model", make_portable, request.recipe
    )

    native = None
    if request.native:
        make_native = partial(_make_native, model, interface, request, verifier, driver)
        native, recipe, more = without_false_rules("native code", make_native, recipe)
        rejected += more

    verification = _conclude(verifier, interface, portable.check, native)
    return Job(
        model,
        graph,
        interface,
        request.shapes,
        recipe,
        rejected,
        obstacles,
        portable,
        native,
        verification,
    )


def _find_obstacles(model: Model, graph: Graph, request: Request, driver: Driver) -> list[Obstacle]:
    if not any(isinstance(node.op, ops.Onnx) for node in graph.nodes()):
        return []
    graph = driver.run(Stage.IMPORT, import_graph, model, request.shapes, model.defaults)
    obstacles = lasting_obstacles(graph, model)
    if obstacles and not request.recipe.fallback:
        refuse(obstacles)
    return obstacles


def _make_portable(
    model: Model, graph: Graph, verifier: Verifier, driver: Driver, recipe: Recipe
) -> Portable:
    build = stages.build_portable(graph, model, recipe, driver)
    with driver.stopwatch.stage(Stage.VERIFY):
        return Portable(build, verifier.check_portable(build.model))


def _make_native(
    model: Model,
    interface: Interface,
    request: Request,
    verifier: Verifier,
    driver: Driver,
    recipe: Recipe,
) -> Native:
    form = NativeForm(model, request.shapes, recipe, driver)
    whole = form.compile_whole(interface)
    runs: list[tuple[Feeds, Trace]] = []
    refusals: list[Error] = []

    def run(feeds: Feeds) -> list[object]:
        runs.append((feeds, []))
        try:
            return form.specializer.run(feeds, host.usable_cores(), runs[-1][1])
        except (UnsupportedError, LimitError) as error:
            refusals.append(error)
            raise

    with driver.stopwatch.stage(Stage.VERIFY):
        if request.criteria.verify and (reason := why_not_runnable(recipe.target)):
            check = Check(passed=None, reason=f"the code is for another CPU: {reason}")
        else:
            check = verifier.check_native(run)
    if refusals:  # not a wrong answer, so no rule is to blame
        raise refusals[0]
    if whole:
        shapes = {value.name: value.extents for value in interface.inputs}
        return Native(form, whole, (whole,), shapes, check)
    if not runs:
        return Native(form, None, (), None, check)
    feeds, trace = runs[0]
    builds = dict.fromkeys(code for code, _ in trace if isinstance(code, NativeBuild))
    shapes = {name: value.shape for name, value in feeds.items() if hasattr(value, "shape")}
    return Native(form, None, tuple(builds), shapes, check)


def _conclude(
    verifier: Verifier, interface: Interface, portable: Check, native: Native | None
) -> Verification:
    if native is None:
        return verifier.conclude(portable, None, held=[portable])
    tried = native.check
    is_final = interface.is_static and not native.form.specializer.depends_on_values
    if is_final or not tried.passed:
        return verifier.conclude(portable, tried, held=[portable, tried])
    reason = "it is specialised on first use; the code for the samples gave the right answers"
    return verifier.conclude(
        portable, replace(tried, passed=None, reason=reason), held=[portable, tried]
    )
