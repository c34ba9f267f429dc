"""The text form and the verifier of graphs."""

import pytest

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Graph
from satura.ir.ops import UnaryFn
from satura.ir.text import graph_text
from satura.ir.types import TensorType
from satura.ir.verifier import verify

X = ops.Input("x", TensorType(DType.F32, (dims.symbol("n"), 2)))()
FLAG = ops.Input("flag", TensorType(DType.BOOL, ()))()
RELU = build.unary(UnaryFn.RELU, X)


def graph_of(output, *inputs, **extras):
    return Graph(inputs or (X,), (output,), ("y",), **extras)


def branching(then):
    return graph_of(ops.Result(0)(ops.If(graph_of(then), graph_of(X))(FLAG, X)), FLAG, X)


def test_text():
    y = build.transpose(build.mul(RELU, 0.5), (1, 0))
    assert graph_text(graph_of(y, origins={RELU: ('a"\n',)})).splitlines() == [
        'graph(%0: f32[n,2] "x")',
        '  %1: f32[n,2] = Unary(%0, fn=Relu)  ; "a\\"\\n"',
        "  %2: f32[1,1] = Const(0.5)",
        "  %3: f32[n,2] = Binary(%1, %2, fn=Mul)",
        "  %4: f32[2,n] = Transpose(%3, perm=[1,0])",
        '  return %4 "y"',
    ]


def test_bodies_are_printed_under_their_node():
    assert '    then = graph(%0: f32[n,2] "x")\n      %1: ' in graph_text(branching(RELU))


def test_valid_graphs():
    verify(branching(RELU))
    verify(graph_of(ops.Store()(ops.Unary(UnaryFn.RELU)(ops.Load()(X)))))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (graph_of(RELU, FLAG), "is not an input"),
        (graph_of(RELU, X, X), "listed twice"),
        (graph_of(build.iota(dims.symbol("m"))), "nothing gives a value"),
        (graph_of(RELU, spellings={RELU: (build.cast(X, DType.F64),)}), "cannot be a spelling"),
        (graph_of(ops.Folded(RELU)()), "not constant"),
        (graph_of(ops.Load()(X)), "never stored"),
        (graph_of(ops.Store()(ops.Load()(ops.Load()(X)))), "loads a value"),
        (branching(build.where(FLAG, X, 0)), "is not an input"),
    ],
)
def test_invalid_graphs(graph, message):
    with pytest.raises(InvalidIRError, match=message):
        verify(graph)
