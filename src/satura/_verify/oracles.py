"""ONNX Runtime as an oracle."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from satura.ir.dtypes import Array
from satura.ir.interface import Runner
from satura.ir.target import host
from satura.onnx_io import Model, needs_external_data, save_model
from satura.onnx_io.functions import FunctionKey, callee, local_functions
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.subgraphs import all_nodes, graphs_of
from satura.onnx_io.unsigned import with_unsigned_products
from satura.runtime.onnx_runtime import OnnxRuntime

#: A loop that data ends may never end on a sample.
_LOOP_SECONDS = 20
#: Trip counts multiply, so that a few lines of nested loops can run for hours. The original gets
#: less time then, and what is compared with it keeps a wide margin.
_USUAL_LOOP_DEPTH = 4
_DEEP_LOOP_SECONDS = 1
#: ONNX Runtime maps external weights, where it would copy inline ones twice.
_EXTERNAL_BYTES = 16 << 20
#: No shape follows from a weight this large.
_FED_BYTES = 256 << 10


def in_onnx_runtime(
    model: Model, source: ModelSource | None = None, threads: int | None = None
) -> Runner:
    """Runs `model` with graph optimization off. If possible it is read from `source` itself."""
    seconds = run_seconds(model, is_original=source is not None)
    operators = {node.op_type for node in all_nodes(model.proto.graph.node)}
    # Without packed weights it ignores its `accuracy_level`, and so is not what users get.
    prepack = "MatMulNBits" in operators
    # Each thread would find a scale for its own part of the batch.
    threads = 1 if "DynamicQuantizeLSTM" in operators else threads or host.usable_cores()
    if (exact := with_unsigned_products(model)) is not model:
        model, source = exact, None
    fed: dict[str, Array] = {}
    if source is None and not prepack:
        model, fed = _with_weights_as_inputs(model)
    with as_file(model, source) as file:
        run = OnnxRuntime(file, optimize=False, threads=threads, seconds=seconds, prepack=prepack)
    return lambda feeds: run({**fed, **feeds})


def _with_weights_as_inputs(model: Model) -> tuple[Model, dict[str, Array]]:
    """ONNX Runtime reads an input where it is, and an initializer only from a copy."""
    declared = {x.name for x in (*model.proto.graph.input, *model.proto.graph.output)}
    fed = {
        name: np.ascontiguousarray(x)
        for name, x in model.weights.items()
        if x.nbytes >= _FED_BYTES and x.dtype == np.float32 and name not in declared
    }
    proto = copy.copy(model.proto)
    proto.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in fed.items()
    )
    rest = {name: x for name, x in model.weights.items() if name not in fed}
    return replace(model, proto=proto, weights=rest), fed


def run_seconds(model: Model, is_original: bool) -> float | None:
    """How long to wait for a run. Only a model with a loop needs a bound."""
    depth = _loop_depth(model)
    is_deep = depth > _USUAL_LOOP_DEPTH and is_original
    return _DEEP_LOOP_SECONDS if is_deep else _LOOP_SECONDS if depth else None


@contextmanager
def as_file(model: Model, source: ModelSource | None) -> Iterator[Path | bytes]:
    """What ONNX Runtime can load: if possible, `source` itself."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        yield Path(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        yield bytes(source)
    elif isinstance(source, ModelProto) and not needs_external_data(model):
        yield source.SerializeToString()
    else:
        with tempfile.TemporaryDirectory(prefix="satura-") as folder:
            path = Path(folder, "model.onnx")
            save_model(model, path, external=model.weight_bytes > _EXTERNAL_BYTES)
            yield path


def _loop_depth(model: Model) -> int:
    """How many loops lie within each other."""
    local = local_functions(model.proto)
    of_call: dict[FunctionKey, int] = {}

    def deepest(nodes: Iterable[NodeProto]) -> int:
        return max(map(depth, nodes), default=0)

    def depth(node: NodeProto) -> int:
        if (key := callee(node)) in local and key not in of_call:
            of_call[key] = deepest(local[key].node)
        inner = deepest(x for graph in graphs_of(node) for x in graph.node)
        return max(inner, of_call.get(key, 0)) + (node.op_type in ("Loop", "Scan"))

    return deepest(model.proto.graph.node)
