"""Runs a model in the NumPy interpreter as it is imported, with no rule applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from satura._driver.first_use import Variants
from satura._driver.native import without_onnx_spellings
from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Node
from satura.ir.interface import Feeds, Runner
from satura.ir.interpreter import interpret
from satura.onnx_io import Model, import_graph
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.obstacles import lasting_obstacles
from satura.runtime.segments import Trace


def in_interpreter(model: Model) -> Runner:
    return Variants(model, None, _Interpreter()).run


class _Interpreter:
    def import_graph(
        self, model: Model, shapes: Shapes | None, values: Feeds, known: Mapping[Node, Array]
    ) -> Graph:
        graph = import_graph(model, shapes, values, known)
        for obstacle in lasting_obstacles(graph, model):
            raise UnsupportedError(f"node {obstacle.name!r}: {obstacle.reason}")
        return without_onnx_spellings(graph)

    def build(self, graph: Graph, model: Model) -> _Interpreted:
        return _Interpreted(graph)


@dataclass(frozen=True)
class _Interpreted:
    graph: Graph

    def run(self, feeds: Feeds, threads: int, trace: Trace | None = None) -> list[Any]:
        labels = (x.op.label for x in self.graph.inputs if isinstance(x.op, ops.Input))
        return interpret(self.graph, [feeds.get(label) for label in labels])  # type: ignore[misc]
