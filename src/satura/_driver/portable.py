"""From a graph to a portable model."""

from __future__ import annotations

from dataclasses import dataclass

from satura import onnx_io
from satura._driver.driver import Driver
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten, rewrite
from satura.ir.graph import Graph
from satura.onnx_io import Model

#: Bodies nested deeper stay as they are, since each level works through all those within it again.
_OPTIMIZED_DEPTH = 4


@dataclass(frozen=True)
class PortableBuild:
    rewritten: Rewritten
    model: Model
    #: The search of the main graph, then those of the bodies of its control flow.
    searches: tuple[Rewritten, ...]


def build_portable(
    graph: Graph, model: Model, recipe: Recipe, driver: Driver, depth: int = 0
) -> PortableBuild:
    rewritten = driver.run(Stage.REWRITE, rewrite, graph, onnx_io.PortableCost(model), recipe)
    searches = [rewritten]

    def optimize_body(body: Model) -> Model:
        quiet = Driver()
        build = build_portable(
            quiet.run(Stage.IMPORT, onnx_io.import_graph, body, for_export=True),
            body,
            recipe,
            quiet,
            depth + 1,
        )
        searches.extend(build.searches)
        return build.model

    complete = rewritten.graph
    if depth < _OPTIMIZED_DEPTH:
        complete = onnx_io.with_bodies_optimized(complete, model, optimize_body)
    return PortableBuild(
        rewritten, driver.run(Stage.EXPORT, onnx_io.export_graph, complete, model), tuple(searches)
    )
