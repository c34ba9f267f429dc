"""Builds fused graphs by hand, and checks their native code against the graph interpreter."""

import numpy as np

from satura.ir import build as build_graph
from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.estimates import Estimate
from satura.ir.graph import postorder
from satura.ir.interpreter import interpret
from satura.ir.sizes import substituted
from satura.ir.target.files import resolve_target
from satura.ir.types import TensorType
from satura.lowering import lower
from support.guards import guarded_run
from support.native import build, runnable
from support.rewriting import graph_of


def draw(type, rng):
    if type.dtype.is_float:
        return rng.standard_normal(type.shape).astype(type.dtype.numpy)
    low, high = type.dtype.limits
    return rng.integers(max(low, -128), min(high, 255) + 1, type.shape).astype(type.dtype.numpy)


def weights(*shape, dtype=DType.F32):
    return ops.constant(draw(TensorType(dtype, shape), np.random.default_rng(shape)))


def width(target, vectors):
    return (
        min(vectors, resolve_target(target).vector_registers // 8)
        * resolve_target(target).vector_bytes
        // 4
    )


def window(kernel, strides=1, dilations=1, before=0, after=None):
    fields = (strides, dilations, before, before if after is None else after)
    return ops.Window(kernel, *(x if isinstance(x, tuple) else (x,) * len(kernel) for x in fields))


def fused(root):
    """`root` as one kernel, which loads its inputs and constants."""
    rebuilt = {}
    for node in postorder([root], lambda node: () if node.is_constant else node.inputs):
        stored = node.is_constant or not node.inputs
        rebuilt[node] = ops.Load()(node) if stored else node.op(*map(rebuilt.get, node.inputs))
    return ops.Store()(rebuilt[root])


def check(*outputs, target="host", given=None, tolerance=2e-5, sizes=({},), typical=None):
    """Compares every output, relative to its largest finite value. `given` fixes some inputs.

    One program runs at each of `sizes`, which give the symbols their values.
    """
    graph, rng = graph_of(*outputs), np.random.default_rng(0)
    executable = build(lower(graph, runnable(target), Estimate.of(typical or {})), target)
    for values in sizes:
        feeds = [
            np.asarray((given or {}).get(x, draw(substituted(x.type, values), rng)), x.dtype.numpy)
            for x in graph.inputs
        ]
        for got, want in zip(guarded_run(executable, feeds), interpret(graph, feeds), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), values
            if DType.of(want.dtype).is_float:
                got, want = got.astype(np.float64), want.astype(np.float64)
                scale = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(
                    got, want, rtol=0, atol=tolerance * scale, err_msg=str(values)
                )
            else:
                np.testing.assert_array_equal(got, want, err_msg=str(values))


def winograd(x, w, tile, padding, panel_width):
    panels, groups = ops.Panels(panel_width), x.shape[-1] // w.shape[1]
    inner, outer = w.shape[1], w.shape[0] // groups
    parts = build_graph.split(w, 0, [outer] * groups)
    points = build_graph.concat([ops.WinogradFilters(tile)(part) for part in parts], 0)
    by_channel = [ops.Reshape((inner, 9 * outer))(ops.Transpose((1, 0, 2, 3))(x)) for x in parts]
    sizes = ops.RowSizes()(build_graph.concat(by_channel, 0))
    convolution = ops.WinogradConv(window((3, 3), before=padding), tile, w.shape[0])
    return convolution(x, panels(points), panels(ops.FilterMatrix(groups)(w)), sizes)
