"""The stages of the compiler, and the driver that times, checks and dumps each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, ParamSpec, TypeVar

import onnx.printer

from satura import codegen, lowering, onnx_io, runtime
from satura._pipeline.native_program import NativeProgram
from satura._pipeline.progress import Progress, Stopwatch
from satura._pipeline.recipe import Recipe
from satura._pipeline.rewriting import Rewritten, rewrite
from satura._pipeline.tuning import tuned
from satura.ir import ops, verifier
from satura.ir.cost import CostModel
from satura.ir.dtypes import Array
from satura.ir.graph import Graph, Node
from satura.ir.loops.program import Program
from satura.ir.loops.text import program_text
from satura.ir.loops.verifier import verify_program
from satura.ir.target import Target
from satura.ir.text import graph_text
from satura.onnx_io import Model
from satura.rewrites.collector import collector_paused

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Stage(Generic[P, T]):
    name: str
    run: Callable[P, T]
    #: Raises InvalidIRError if the stage has made something that the next cannot rely on.
    check: Callable[[T], None] | None = None
    text: Callable[[T], str] | None = None


def _lower(graph: Graph, target: Target, tune: bool) -> Program:
    return tuned(graph, target) if tune else lowering.lower(graph, target)


def _compile(program: Program, target: Target) -> NativeProgram:
    code = codegen.compile_program(program, target)
    return NativeProgram(code, runtime.place_weights(program.weights))


def _nodes_text(model: Model) -> str:
    return onnx.printer.to_text(model.proto)


LOAD = Stage("load", onnx_io.load_model, text=_nodes_text)
IMPORT = Stage("import", onnx_io.import_graph, verifier.verify, graph_text)
REWRITE = Stage(
    "rewrite", rewrite, lambda x: verifier.verify(x.graph), lambda x: graph_text(x.graph)
)
EXPORT = Stage("export", onnx_io.export_graph, text=_nodes_text)
LOWER = Stage("lower", _lower, verify_program, program_text)
COMPILE = Stage("compile", _compile)


class Driver:
    def __init__(self, progress: Progress | None = None, dump: Path | None = None) -> None:
        """`dump` is a folder that gets each stage's result as soon as there is one."""
        self.stopwatch = Stopwatch(progress)
        self._dump = dump
        self._numbers = itertools.count(1)

    def run(self, stage: Stage[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        with self.stopwatch.stage(stage.name), collector_paused():
            result = stage.run(*arguments, **keywords)
            if self._dump and stage.text:
                self._dump.mkdir(parents=True, exist_ok=True)
                path = self._dump / f"{next(self._numbers):02}-{stage.name}.txt"
                path.write_text(stage.text(result), encoding="utf-8")
            if stage.check:
                stage.check(result)
        return result

    def detach(self) -> None:
        """Ends the job: stages that sessions run later are not reported, and not dumped."""
        self.stopwatch, self._dump = Stopwatch(), None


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
    rewritten = driver.run(REWRITE, graph, onnx_io.PortableCost(model), recipe, native=False)
    searches = [rewritten]

    def optimize_body(body: Model) -> Model:
        quiet = Driver()
        build = build_portable(quiet.run(IMPORT, body, for_export=True), body, recipe, quiet)
        searches.extend(build.searches)
        return build.model

    complete = onnx_io.with_bodies_optimized(rewritten.graph, model, optimize_body)
    return PortableBuild(rewritten, driver.run(EXPORT, complete, model), tuple(searches))


def rewrite_native(
    graph: Graph, cost_model: CostModel, recipe: Recipe, driver: Driver
) -> Rewritten:
    """`graph` has no opaque node."""
    return driver.run(REWRITE, without_onnx_spellings(graph), cost_model, recipe, native=True)


def build_native(rewritten: Rewritten, recipe: Recipe, driver: Driver) -> NativeBuild:
    program = driver.run(LOWER, rewritten.graph, recipe.target, recipe.tune)
    return NativeBuild(rewritten, program, driver.run(COMPILE, program, recipe.target))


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
    return Graph(graph.inputs, graph.outputs, graph.output_names, spellings, graph.origins)
