"""What the graph builder folds, and what it must leave."""

import numpy as np
import pytest

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Graph
from satura.ir.interpreter import evaluate, interpret
from satura.ir.ops import BinaryFn, Combine
from satura.ir.types import TensorType

N = dims.symbol("n")
X = ops.Input("x", TensorType(DType.F32, (N, 6)))()
SHAPE = build.dims_tensor(X.shape)


def test_small_constants_fold_and_large_ones_stay_expressions():
    assert build.add(build.constant([1, 2]), 3) is build.constant([4, 5])
    large = build.add(build.full((100, 100), 1, DType.F32), 1)
    assert large.is_constant and not isinstance(large.op, ops.Const)
    assert (evaluate(large) == 2).all()


def test_a_bad_constant_index_is_left_for_run_time():
    assert isinstance(build.gather(build.constant([1, 2]), build.constant(5)).op, ops.Gather)


def test_views_that_change_nothing_are_not_built():
    assert build.reshape(build.reshape(X, (-1,)), (-1, 6)) is X
    assert build.transpose(X, (0, -1)) is build.slice_axis(X, 0, 0, N) is X
    assert build.slice_axis(X, 1, 5, 6, -1) is not X


def test_shape_arithmetic_folds_to_dimensions():
    rows, columns = build.split(SHAPE, 0, [1, 1])
    assert columns is build.constant([6])
    assert build.concat([build.mul(rows, columns), rows], 0) is build.dims_tensor([6 * N, N])
    assert build.reduce(Combine.PRODUCT, SHAPE, [0]) is build.dims_tensor([6 * N])
    assert build.where(build.equal(SHAPE, -1), 1, SHAPE) is SHAPE
    narrow = build.cast(SHAPE, DType.I32)
    assert build.cast(build.add(narrow, 1), DType.I64) is build.dims_tensor([N + 1, 7])


@pytest.mark.parametrize(
    "fn", ["Add", "Sub", "Mul", "Div", "Mod", "Rem", "Max", "Min", "Equal", "Less", "LessOrEqual"]
)
def test_folded_shape_arithmetic_equals_the_operator(fn):
    values = [N, N - 3, 2 * N, -N, 0, 2, -2]
    for a in values:
        for b in values:
            operands = build.scalar(a, DType.I64), build.scalar(b, DType.I64)
            pair = build.binary(BinaryFn(fn), *operands), ops.Binary(BinaryFn(fn))(*operands)
            for n in 1, 2, 5:
                folded, plain = interpret(Graph((), pair, ()), [], {"n": n})
                assert folded == plain, (a, b, n)


def test_a_long_concatenation_is_shallow():
    node, depth = build.concat([X] * 1000, 1), 0
    assert node.shape == (N, 6000)
    while node.inputs:
        node, depth = node.inputs[0], depth + 1
    assert depth == 10


def test_operands_broadcast_as_in_numpy():
    x, bias = np.ones((2, 6), np.float32), np.arange(18, dtype=np.float32).reshape(3, 1, 6)
    y = build.sub(2, build.mul(X, build.constant(bias)))
    np.testing.assert_array_equal(interpret(Graph((X,), (y,), ("y",)), [x])[0], 2 - x * bias)
    with pytest.raises(InvalidIRError, match="cannot be broadcast"):
        build.add(X, build.constant(np.ones(5, np.float32)))
