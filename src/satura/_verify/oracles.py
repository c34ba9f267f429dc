"""ONNX Runtime as an oracle."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from onnx import ModelProto

from satura.ir.interface import Runner
from satura.ir.target import host
from satura.onnx_io import Model, needs_external_data, save_model
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.subgraphs import all_nodes
from satura.runtime.onnx_runtime import OnnxRuntime

#: A loop that data ends may never end on a sample.
_LOOP_SECONDS = 20
#: ONNX Runtime maps external weights, where it would copy inline ones twice.
_EXTERNAL_BYTES = 16 << 20


def in_onnx_runtime(model: Model, source: ModelSource | None = None) -> Runner:
    """Runs `model` with graph optimization off. If possible it is read from `source` itself."""
    op_types = {node.op_type for node in all_nodes(model.proto.graph.node)}
    # Without packed weights it ignores its `accuracy_level`, and so is not what users get.
    prepack = "MatMulNBits" in op_types

    def load(file: Path | bytes) -> Runner:
        seconds = _LOOP_SECONDS if "Loop" in op_types else None
        return OnnxRuntime(
            file, optimize=False, threads=host.usable_cores(), seconds=seconds, prepack=prepack
        )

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
