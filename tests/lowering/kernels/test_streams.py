"""Views and elementwise chains, fused into one kernel."""

import math
import random

import numpy as np
import pytest

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InputError
from satura.lowering import lower, with_shallow_kernels
from support.kernels import check, fused, weights
from support.native import TARGETS, run_program, runnable
from support.rewriting import graph_of, tensor


def random_shape(rng, size):
    shape = []
    while size > 1 and len(shape) < 3:
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    return (*shape, size)


def random_step(rng, x, name):
    shape, axis = x.shape, rng.randrange(x.rank)
    kind = rng.randrange(7)
    if kind == 0:
        return ops.Reshape(random_shape(rng, math.prod(shape)))(x)
    if kind == 1:
        return ops.Transpose(tuple(rng.sample(range(x.rank), x.rank)))(x)
    if kind == 2:
        step = rng.choice([1, 1, 2, -1])
        kept = range(shape[axis])[::step][rng.randrange(math.ceil(shape[axis] / 4)) :]
        return ops.Slice(axis, kept[0], len(kept), step)(x)
    if kind == 3:
        other = tensor(name, *x.tensor.with_dim(axis, rng.choice([1, 3, 16])).shape)
        return ops.Concat(axis)(*rng.sample([x, other], 2))
    if kind == 4:
        before, after = ([rng.choice([0, 0, 1, 2]) for _ in shape] for _ in range(2))
        return ops.Pad(tuple(before), tuple(after))(x, ops.constant(0.3, DType.F32))
    if kind == 5:
        indices = [rng.randrange(-shape[axis], shape[axis]) for _ in range(rng.choice([1, 5, 20]))]
        return ops.Gather(axis)(x, ops.constant(indices, DType.I64))
    return build.add(x, tensor(name, *(rng.choice([n, 1]) for n in shape)))


@pytest.mark.parametrize("seed", range(60))
def test_random_chain(seed):
    rng = random.Random(seed)
    x = tensor("x", *(rng.choice([1, 2, 3, 7, 16, 20, 33]) for _ in range(rng.randint(1, 4))))
    for step in range(rng.randint(1, 4)):
        x = random_step(rng, x, f"y{step}")
    check(fused(x), target=TARGETS[seed % 2])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(2, 70, 130), (1, 3, 5000), (3, 1000, 5), (1, 256, 256)])
def test_transposition_in_squares_and_in_tasks(shape, target):
    check(ops.Transpose((0, 2, 1))(tensor("x", *shape)), target=target)


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.U8, DType.F16, DType.I64, DType.F64])
def test_transposition_of_every_width(dtype):
    check(ops.Transpose((1, 0))(tensor("x", 37, 21, dtype=dtype)))


def test_scalars_and_empty_tensors():
    empty, full = tensor("empty", 0, 3), tensor("full", 2, 3)
    padded = ops.Pad((1, 0), (0, 1))(empty, tensor("value"))
    check(
        build.add(tensor("a"), tensor("b")),
        ops.Concat(0)(empty, full),
        padded,
        build.add(empty, empty),
    )


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("index", [7, -8, 2**40])
def test_index_out_of_range_is_an_error(axis, index):
    gather = ops.Gather(axis)(weights(7, 7), tensor("indices", 3, dtype=DType.I64))
    program = lower(graph_of(gather), runnable("host"))
    with pytest.raises(InputError, match="out of range"):
        run_program(program, [np.array([0, index, 1])])


def test_a_very_long_chain_is_cut_into_kernels():
    x = y = tensor("x", 4, 33)
    for _ in range(400):
        y = ops.Unary(ops.UnaryFn.NEG)(build.add(y, x))
    check(*with_shallow_kernels(graph_of(fused(ops.Softmax(1)(y)))).outputs)
