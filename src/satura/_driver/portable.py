"""From a graph to a portable model."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from satura import onnx_io
from satura._driver.driver import Driver
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten, rewrite
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph
from satura.onnx_io import Model
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.portable.legality import check_operators, check_profile
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.rewrites.language.rule import MATH_LEVELS

#: Bodies nested deeper stay as they are, since each level works through all those within it again.
_OPTIMIZED_DEPTH = 4


@dataclass(frozen=True)
class PortableBuild:
    rewritten: Rewritten
    model: Model
    #: The search of the main graph, then those of the bodies of its control flow.
    searches: tuple[Rewritten, ...]


def import_for(recipe: Recipe, model: Model, shapes: Shapes | None = None) -> Graph:
    """The graph from which a portable model is made."""
    return onnx_io.import_graph(model, shapes, for_export=True, profile=recipe.profile)


def build_portable(
    graph: Graph,
    model: Model,
    recipe: Recipe,
    driver: Driver,
    depth: int = 0,
    for_native_too: bool = False,
) -> tuple[PortableBuild, Checkpoint | None]:
    """`for_native_too` asks where that search may start, which is too large to keep in a result."""
    profile = recipe.profile
    if profile.is_limited and not depth:
        check_profile(profile, model, graph)
    rewritten = driver.run(Stage.REWRITE, _rewrite, graph, model, recipe, for_native_too)
    checkpoint, rewritten = rewritten.checkpoint, replace(rewritten, checkpoint=None)
    searches = [rewritten]

    def optimize_body(body: Model) -> Model:
        quiet = Driver()
        imported = quiet.run(Stage.IMPORT, import_for, recipe, body)
        build, _ = build_portable(imported, body, recipe, quiet, depth + 1)
        searches.extend(build.searches)
        return build.model

    complete = rewritten.graph
    if depth < _OPTIMIZED_DEPTH:
        complete = onnx_io.with_bodies_optimized(complete, model, optimize_body, profile.is_limited)
    exported = driver.run(Stage.EXPORT, onnx_io.export_graph, complete, model, profile)
    if profile.is_limited and not depth:
        check_operators(profile, exported)
    return PortableBuild(rewritten, exported, tuple(searches)), checkpoint


def _rewrite(graph: Graph, model: Model, recipe: Recipe, for_native_too: bool) -> Rewritten:
    """If there is no legal form, the error says which math level would find one."""
    cost = onnx_io.PortableCost(model, recipe.profile)
    try:
        return rewrite(graph, cost, recipe, for_native_too=for_native_too)
    except UnsupportedError as error:
        higher = MATH_LEVELS[MATH_LEVELS.index(recipe.math) + 1 :]
        for math in higher if recipe.profile.is_limited else ():
            with suppress(UnsupportedError):
                rewrite(graph, cost, replace(recipe, math=math))
                break
        else:
            raise
        raise UnsupportedError(f"{error}, or allow math={math!r}, at which there is one") from None
