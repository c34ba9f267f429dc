"""The two ways from a graph: to a portable model, and to native code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from satura import codegen, lowering, onnx_io, runtime
from satura._driver.driver import Driver
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten, rewrite
from satura._driver.tuning import tuned
from satura.ir import ops
from satura.ir.cost import CostModel
from satura.ir.dtypes import Array
from satura.ir.graph import Graph, Node
from satura.ir.loops.program import Program
from satura.ir.target import Target
from satura.onnx_io import Model
from satura.runtime.program import NativeProgram


@dataclass(frozen=True)
class PortableBuild:
    rewritten: Rewritten
    model: Model
    #: The search of the main graph, then those of the bodies of its control flow.
    searches: tuple[Rewritten, ...]


@dataclass(frozen=True, eq=False)
class NativeBuild:
    rewritten: Rewritten
    program: Program
    compiled: NativeProgram

    @property
    def arena_bytes(self) -> int:
        return self.program.arena_bytes

    def run(self, inputs: Sequence[Array], threads: int) -> list[Array]:
        return self.compiled.run(inputs, threads)


def build_portable(graph: Graph, model: Model, recipe: Recipe, driver: Driver) -> PortableBuild:
    rewritten = driver.run(
        Stage.REWRITE, rewrite, graph, onnx_io.PortableCost(model), recipe, native=False
    )
    searches = [rewritten]

    def optimize_body(body: Model) -> Model:
        quiet = Driver()
        build = build_portable(
            quiet.run(Stage.IMPORT, onnx_io.import_graph, body, for_export=True),
            body,
            recipe,
            quiet,
        )
        searches.extend(build.searches)
        return build.model

    complete = onnx_io.with_bodies_optimized(rewritten.graph, model, optimize_body)
    return PortableBuild(
        rewritten, driver.run(Stage.EXPORT, onnx_io.export_graph, complete, model), tuple(searches)
    )


def rewrite_native(
    graph: Graph, cost_model: CostModel, recipe: Recipe, driver: Driver
) -> Rewritten:
    """`graph` has no opaque node."""
    return driver.run(
        Stage.REWRITE, rewrite, without_onnx_spellings(graph), cost_model, recipe, native=True
    )


def build_native(rewritten: Rewritten, recipe: Recipe, driver: Driver) -> NativeBuild:
    lower = tuned if recipe.tune else lowering.lower
    program = driver.run(Stage.LOWER, lower, rewritten.graph, recipe.target)
    return NativeBuild(
        rewritten, program, driver.run(Stage.COMPILE, _compile, program, recipe.target)
    )


def _compile(program: Program, target: Target) -> NativeProgram:
    code = codegen.compile_program(program, target)
    return NativeProgram(code, runtime.place_weights(program.weights))


def without_onnx_spellings(graph: Graph) -> Graph:
    """Native code cannot use a node as it was written, so the e-graph need not hold it."""

    def is_written(node: Node) -> bool:
        return isinstance(
            (node.inputs[0] if isinstance(node.op, ops.Result) else node).op, ops.Onnx
        )

    kept = {
        x: tuple(s for s in others if not is_written(s)) for x, others in graph.spellings.items()
    }
    spellings = {x: others for x, others in kept.items() if others}
    return replace(graph, spellings=spellings)
