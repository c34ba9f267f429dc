"""Builds fused graphs by hand, and checks their native code against the graph interpreter."""

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, postorder
from satura.ir.interpreter import interpret
from satura.ir.types import TensorType
from satura.lowering import lower
from support.native import run_program, runnable


def tensor(name, *shape, dtype=DType.F32):
    return ops.Input(name, TensorType(dtype, shape))()


def draw(type, rng):
    if type.dtype.is_float:
        return rng.standard_normal(type.shape).astype(type.dtype.numpy)
    low, high = type.dtype.limits
    return rng.integers(max(low, -128), min(high, 255) + 1, type.shape).astype(type.dtype.numpy)


def weights(*shape, dtype=DType.F32):
    return ops.constant(draw(TensorType(dtype, shape), np.random.default_rng(shape)))


def fused(root):
    """`root` as one kernel, which loads its inputs and constants."""
    rebuilt = {}
    for node in postorder([root], lambda node: () if node.is_constant else node.inputs):
        stored = node.is_constant or isinstance(node.op, ops.Input)
        rebuilt[node] = ops.Load()(node) if stored else node.op(*map(rebuilt.get, node.inputs))
    return ops.Store()(rebuilt[root])


def graph_of(*outputs):
    inputs = tuple(node for node in postorder(outputs) if isinstance(node.op, ops.Input))
    return Graph(inputs, outputs, tuple(f"y{i}" for i in range(len(outputs))))


def check(*outputs, target="host", given=None, tolerance=2e-5):
    """Compares every output, relative to its largest finite value. `given` fixes some inputs."""
    graph, rng = graph_of(*outputs), np.random.default_rng(0)
    feeds = [
        np.asarray((given or {}).get(x, draw(x.type, rng)), x.dtype.numpy) for x in graph.inputs
    ]
    actual = run_program(lower(graph, runnable(target)), feeds, target)
    for got, want in zip(actual, interpret(graph, feeds), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if DType.of(want.dtype).is_float:
            got, want = got.astype(np.float64), want.astype(np.float64)
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, want)
