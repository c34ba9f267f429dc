"""Runs any model in the NumPy interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satura._driver.execution.planner import Planner
from satura._driver.execution.specializer import Specializer
from satura.ir.dtypes import Array
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interface import Runner
from satura.ir.interpreter import interpret
from satura.onnx_io import Model, import_graph
from satura.onnx_io.obstacles import Obstacle


def in_interpreter(model: Model) -> Runner:
    """Runs `model` as it is imported, with no rule applied."""
    return Specializer(model, Planner(import_graph, _Interpreted, _refuse)).run


@dataclass(frozen=True)
class _Interpreted:
    graph: Graph
    arena_bytes: int = 0

    def run(self, inputs: Sequence[Array], threads: int) -> list[Array]:
        return interpret(self.graph, inputs)


def _refuse(obstacles: Sequence[Obstacle]) -> None:
    raise UnsupportedError(f"node {obstacles[0].name!r}: {obstacles[0].reason}")
