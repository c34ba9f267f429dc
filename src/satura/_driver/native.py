"""From a graph to native code: it is rewritten whole, cut into segments, lowered and compiled."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from satura import codegen, lowering, runtime
from satura._driver.bisection import find_guilty
from satura._driver.driver import Driver
from satura._driver.estimates import estimates_for
from satura._driver.fallback import FallbackNodes
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten, rewrite
from satura._driver.tuning import tuned
from satura._verify.verdicts import RejectedRule
from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.estimates import Estimate
from satura.ir.graph import Graph, Node
from satura.ir.interface import Feeds
from satura.ir.loops.program import Program
from satura.ir.partition import Part, cut
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.ir.widening import with_float32_between
from satura.onnx_io import Model, import_graph
from satura.onnx_io.foreign import foreign_model
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.obstacles import Obstacle, lasting_obstacles, opaque_nodes
from satura.rewrites import for_native_code
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.runtime.program import NativeProgram
from satura.runtime.segments import Fallback, Segment, Segments

# A fork waits for the compiler to finish, so that the child inherits none of its locks.
_COMPILING = threading.RLock()


def _renew_lock() -> None:
    global _COMPILING
    _COMPILING = threading.RLock()


os.register_at_fork(
    before=lambda: _COMPILING.acquire() and None,
    after_in_parent=lambda: _COMPILING.release(),
    after_in_child=_renew_lock,
)


@dataclass(frozen=True, eq=False)
class NativeBuild:
    """One native segment, as each stage made it."""

    #: The search that its graph is a part of the result of.
    rewritten: Rewritten
    graph: Graph
    program: Program
    compiled: NativeProgram


class HeadStart(NamedTuple):
    """What the making of the portable model, with the same shapes and recipe, has left."""

    model: Model
    graph: Graph
    checkpoint: Checkpoint | None


class NativeCompiler:
    """Compiles the graphs of one model, and keeps what a report says of them."""

    def __init__(
        self,
        recipe: Recipe,
        driver: Driver,
        sample_shapes: Shapes | None = None,
        start: HeadStart | None = None,
    ) -> None:
        """`start` serves the first graph."""
        self._recipe, self._driver, self._sample_shapes = recipe, driver, sample_shapes or {}
        self._start = start
        self._estimates: tuple[Estimate, ...] = ()
        self._builds: dict[NativeProgram, NativeBuild] | None = {}
        #: The inputs' shapes that kernels are chosen for.
        self.typical_shapes: dict[str, tuple[int, ...]] = {}
        self.fallback = FallbackNodes(is_allowed=recipe.fallback)
        #: The extra rules that crashed a search, or made a kernel that cannot be built.
        self.rejected: list[RejectedRule] = []

    def exclusively(self) -> AbstractContextManager[object]:
        return _COMPILING

    def import_graph(
        self, model: Model, shapes: Shapes | None, values: Feeds, known: Mapping[Node, Array]
    ) -> Graph:
        start = self._start
        if start and start.model is model and not (values or known or start.graph.is_for_export):
            graph = start.graph
        else:
            graph = self._driver.run(Stage.IMPORT, import_graph, model, shapes, values, known)
        self.fallback.add(lasting_obstacles(graph, model), model)
        self._estimates = estimates_for(graph, self._sample_shapes)
        self.typical_shapes = self.typical_shapes or {
            info.name: self._estimates[0].type(x.type).extents
            for info, x in zip(model.inputs, graph.inputs)
            if isinstance(x.type, TensorType) and info.name not in values
        }
        return for_native_code(graph, self._recipe.rulebook)

    def finish(self, programs: Sequence[NativeProgram]) -> tuple[NativeBuild, ...]:
        """How these were made. Nothing is kept of programs from now on but the code itself."""
        builds, self._builds = self._builds or {}, None
        return tuple(builds[program] for program in dict.fromkeys(programs))

    def build(self, graph: Graph, model: Model) -> Segments:
        """An extra rule whose kernels cannot be priced or built is left out."""
        while True:
            try:
                return self._build(graph, model, self._recipe)
            except Exception as error:
                fails_without = partial(self._fails_without, graph, model)
                if (guilty := find_guilty(self._recipe.extra_rules, fails_without)) is None:
                    raise
                reason = f"with it, the native code cannot be built: {str(error) or repr(error)}"
                self._reject([RejectedRule(rule=guilty, reason=reason)])

    def _fails_without(self, graph: Graph, model: Model, names: Sequence[str]) -> bool:
        try:
            self._build(graph, model, self._recipe.without(names))
        except Exception:
            return True
        return False

    def _reject(self, entries: Sequence[RejectedRule]) -> None:
        self.rejected += entries
        self._recipe = self._recipe.without([entry.rule for entry in entries])

    def _build(self, graph: Graph, model: Model, recipe: Recipe) -> Segments:
        cost = lowering.NativeCost(recipe.target, self._estimates)
        typed, start, self._start = typed_for(recipe, graph), self._start, None
        checkpoint = start.checkpoint if start else None
        rewritten = self._driver.run(Stage.REWRITE, rewrite, typed, cost, recipe, checkpoint)
        if rewritten.rejected:
            self._reject(rewritten.rejected)
        parts, outputs = cut(rewritten.graph)
        return Segments(tuple(self._segment(x, rewritten, model) for x in parts), outputs)

    def _segment(self, part: Part, rewritten: Rewritten, model: Model) -> Segment:
        graph, target, typical = part.graph, self._recipe.target, self._estimates[0]
        if part.is_opaque:
            self.fallback.add(nodes := opaque_nodes(graph), model)
            return fallback_for(graph, model, self.fallback.most_telling(nodes))
        lower = tuned if self._recipe.tune else lowering.lower
        program = self._driver.run(Stage.LOWER, lower, graph, target, typical)
        compiled = self._driver.run(Stage.COMPILE, _compile, program, target)
        if self._builds is not None:
            self._builds[compiled] = NativeBuild(rewritten, graph, program, compiled)
        return compiled


def fallback_for(graph: Graph, model: Model, named: Obstacle | None = None) -> Fallback:
    """Its errors name `named`, or else its first node."""
    named = named or opaque_nodes(graph)[0]
    inputs = tuple(x.op.label for x in graph.inputs if isinstance(x.op, ops.Input))
    description = f"node {named.name!r} ({named.op_type})"
    return Fallback(foreign_model(graph, model), inputs, graph.output_names, description)


def typed_for(recipe: Recipe, graph: Graph) -> Graph:
    return with_float32_between(graph) if recipe.widens else graph


def _compile(program: Program, target: Target) -> NativeProgram:
    with ThreadPoolExecutor(1, "satura-weights") as aside:
        weights = aside.submit(runtime.place_weights, program.weights)
        return NativeProgram(codegen.compile_program(program, target), weights.result())
