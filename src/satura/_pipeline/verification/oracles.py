"""The two independent ways to run an ONNX model: ONNX Runtime, and the NumPy interpreter."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from satura._pipeline.execution.planner import Planner
from satura._pipeline.execution.specializer import Specializer
from satura._pipeline.onnx_runtime import OnnxRuntime
from satura._pipeline.session import Runner
from satura.ir import host
from satura.ir.dtypes import Array
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interpreter import interpret
from satura.onnx_io import Model, import_graph, needs_external_data, save_model
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.obstacles import Obstacle
from satura.onnx_io.subgraphs import all_nodes

#: A loop that data ends may never end on a sample.
_LOOP_SECONDS = 20
#: ONNX Runtime maps external weights, where it would copy inline ones twice.
_EXTERNAL_BYTES = 16 << 20


def in_onnx_runtime(model: Model, source: ModelSource | None = None) -> Runner:
    """Runs `model` with graph optimization off. If possible it is read from `source` itself."""
    has_loop = any(node.op_type == "Loop" for node in all_nodes(model.proto.graph.node))

    def load(file: Path | bytes) -> Runner:
        seconds = _LOOP_SECONDS if has_loop else None
        return OnnxRuntime(file, optimize=False, threads=host.usable_cores(), seconds=seconds)

    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        return load(Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return load(bytes(source))
    if isinstance(source, ModelProto) and not needs_external_data(model):
        return load(source.SerializeToString())
    with tempfile.TemporaryDirectory(prefix="satura-") as folder:
        path = Path(folder, "model.onnx")
        save_model(model, path, external=model.weight_bytes > _EXTERNAL_BYTES)
        return load(path)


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
