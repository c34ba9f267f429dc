"""Runs a model in the NumPy interpreter as it is imported, with no rule applied."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from satura._driver.first_use import Variants
from satura._driver.native import fallback_for
from satura.ir import ops
from satura.ir.dtypes import Array
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Node
from satura.ir.interface import Feeds, Runner
from satura.ir.interpreter import Step, interpret
from satura.ir.partition import cut, is_opaque
from satura.ir.widening import with_float32_between
from satura.onnx_io import Model, import_graph
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.obstacles import lasting_obstacles
from satura.rewrites import for_native_code
from satura.runtime.segments import Fallback, Trace


def in_interpreter(
    model: Model, step: Step | None = None, fallback: bool = False, widened: bool = False
) -> Runner:
    """With `fallback`, ONNX Runtime runs the nodes that have no expansion.

    If `widened`, float16 results stay in float32 between operators, as they do in ONNX Runtime.
    """
    return Variants(model, None, _Interpreter(step, fallback, widened)).run


@dataclass(frozen=True)
class _Interpreter:
    step: Step | None
    fallback: bool
    widened: bool

    def exclusively(self) -> AbstractContextManager[object]:
        """It has one user, who must not wait for the compiler that it works beside."""
        return nullcontext()

    def import_graph(
        self, model: Model, shapes: Shapes | None, values: Feeds, known: Mapping[Node, Array]
    ) -> Graph:
        graph = import_graph(model, shapes, values, known)
        for obstacle in () if self.fallback else lasting_obstacles(graph, model):
            raise UnsupportedError(f"node {obstacle.name!r}: {obstacle.reason}")
        return for_native_code(graph)

    def build(self, graph: Graph, model: Model) -> _Interpreted:
        graph = with_float32_between(graph) if self.widened else graph
        if not self.fallback or not any(map(is_opaque, graph.nodes())):
            return _Interpreted(((graph, None),), graph.output_names, self.step)
        parts, outputs = cut(graph)
        runners = ((x.graph, fallback_for(x.graph, model) if x.is_opaque else None) for x in parts)
        return _Interpreted(tuple(runners), outputs, self.step)


@dataclass(frozen=True)
class _Interpreted:
    parts: tuple[tuple[Graph, Fallback | None], ...]
    outputs: tuple[str, ...]
    step: Step | None

    def run(self, feeds: Feeds, threads: int, trace: Trace | None = None) -> list[Any]:
        values = dict(feeds)
        for graph, fallback in self.parts:
            labels = (x.op.label for x in graph.inputs if isinstance(x.op, ops.Input))
            inputs: list[Any] = [values.get(label) for label in labels]
            if fallback is None:
                results = interpret(graph, inputs, step=self.step)
            else:
                apply = partial(fallback.run, threads=threads)
                # The step sees the whole part as the first of its nodes.
                node = next(x for x in graph.nodes() if isinstance(x.op, ops.Onnx))
                results = self.step(node, inputs, apply) if self.step else apply(inputs)
            values.update(zip(graph.output_names, results))
        return [values.get(name) for name in self.outputs]
