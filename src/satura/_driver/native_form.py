"""The native form of a model: what is compiled now, and the means to compile the rest later."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from satura._driver import stages
from satura._driver.driver import Driver
from satura._driver.execution import segments
from satura._driver.execution.planner import Planner, refuse, require_addressable
from satura._driver.execution.specializer import Specializer
from satura._driver.progress import Stage
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten
from satura._driver.stages import NativeBuild
from satura._driver.templates import Templates
from satura._verify.verdicts import RejectedRule
from satura.ir.cost import CostModel
from satura.ir.dtypes import Array
from satura.ir.graph import Graph, Node
from satura.ir.interface import Interface
from satura.lowering import NativeCost
from satura.onnx_io import Model, import_graph, input_types
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.interface import interface_of
from satura.onnx_io.obstacles import Obstacle


class NativeForm:
    def __init__(self, model: Model, shapes: Shapes | None, recipe: Recipe, driver: Driver) -> None:
        self._builder = _Builder(model, shapes, recipe, driver)
        planner = Planner(
            self._builder.import_graph, self._builder.build, self._builder.note_fallback
        )
        self.specializer = Specializer(model, planner)

    @property
    def fallback(self) -> list[Obstacle]:
        """The nodes that runs so far have left to ONNX Runtime."""
        return list(self._builder.fallback.values())

    @property
    def rejected(self) -> list[RejectedRule]:
        return self._builder.rejected

    def compile_whole(self, interface: Interface) -> NativeBuild | None:
        """The model as one program, unless its shapes or its operators rule that out."""
        if not interface.is_static or not all(x.is_numeric for x in interface.inputs):
            return None
        for x in interface.inputs:
            require_addressable(f"input {x.name!r}", x.extents)
        # Planning reads only the types of these.
        blanks = {
            x.name: np.broadcast_to(np.zeros((), x.dtype), x.extents) for x in interface.inputs
        }
        plan = self.specializer.first_plan(blanks)
        if isinstance(plan, segments.Compiled) and isinstance(plan.code, NativeBuild):
            return plan.code
        return None


class _Builder:
    """Apart from NativeForm, so that no cycle of references keeps packed weights alive."""

    def __init__(self, model: Model, shapes: Shapes | None, recipe: Recipe, driver: Driver) -> None:
        self._model, self._shapes = model, shapes
        self._recipe, self._driver = recipe, driver
        self.fallback: dict[str, Obstacle] = {}
        self.rejected: list[RejectedRule] = []

    def import_graph(self, model: Model, known: Mapping[Node, Array]) -> Graph:
        return self._driver.run(Stage.IMPORT, import_graph, model, known=known)

    def build(self, graph: Graph) -> NativeBuild:
        if self._templates:
            rewritten = self._templates.rewrite(graph, self._search)
        else:
            rewritten = self._search(graph, NativeCost(self._recipe.target))
        return stages.build_native(rewritten, self._recipe, self._driver)

    @cached_property
    def _templates(self) -> Templates | None:
        model = self._model
        if model.defaults or interface_of(model, input_types(model, self._shapes)).is_static:
            return None
        symbolic = self._driver.run(Stage.IMPORT, import_graph, model, self._shapes)
        return Templates(symbolic, NativeCost(self._recipe.target))

    def _search(self, graph: Graph, cost_model: CostModel) -> Rewritten:
        rewritten = stages.rewrite_native(graph, cost_model, self._recipe, self._driver)
        if rewritten.rejected:
            self.rejected += rewritten.rejected
            self._recipe = self._recipe.without([entry.rule for entry in rewritten.rejected])
        return rewritten

    def note_fallback(self, obstacles: Sequence[Obstacle]) -> None:
        if not self._recipe.fallback:
            refuse(obstacles)
        self.fallback.update((obstacle.name, obstacle) for obstacle in obstacles)
