"""Small programs written directly in the loop IR."""

import numpy as np

from satura.ir import ops
from satura.ir.calls import Fault, Work
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.index import Index
from satura.ir.loops.program import Allocation, Call, Place, Program, Space
from satura.ir.loops.syntax import Check, Fn, Literal, VectorType
from satura.ir.types import TensorType
from satura.lowering import scalar

ROWS, WIDTH, PICKED = 50, 20, 37
TABLE = np.random.default_rng(0).standard_normal((ROWS, WIDTH)).astype(np.float32)


def lookup_program(fn=ops.UnaryFn.TANH, input_name="ids"):
    """fn(TABLE[ids]) in two kernels: it has a weight, an arena, scratch memory and a check."""
    ids, rows, out = Place(Space.INPUT, 0), Place(Space.ARENA, 64), Place(Space.OUTPUT, 0)
    size = PICKED * WIDTH * 4
    return Program(
        inputs=((input_name, TensorType(DType.I64, (PICKED,))),),
        outputs=(("y", TensorType(DType.F32, (PICKED, WIDTH))),),
        weights=(ops.constant(np.uint8([1, 2, 3])), ops.constant(TABLE)),
        steps=(
            Call(_gather(), (ids, Place(Space.WEIGHT, 1), rows), ("/embed",), Work(1.5, 0, size)),
            Call(_activation(fn), (rows, out), ("/act",)),
        ),
        arena_bytes=64 + size,
        allocations=(Allocation(64, size, 0, 1),),
    )


def lookup_ids(seed=0):
    return np.random.default_rng(seed).integers(0, ROWS, PICKED)


def _gather():
    b = Builder()
    ids = b.parameter("ids", DType.I64, (PICKED,))
    table = b.parameter("table", DType.F32, (ROWS, WIDTH))
    out = b.parameter("out", DType.F32, (PICKED, WIDTH))
    with b.parallel("i", PICKED) as i:
        value = b.let(ex.read(ids, i), "id")
        valid = ex.apply(Fn.AND, ex.at_most(0, value), ex.less(value, ROWS))
        b.emit(Check(valid, Fault.INDEX_OUT_OF_RANGE))
        row, lane = b.index(value, 0, ROWS - 1, "row"), Index.lane(WIDTH)
        b.write(out, i * WIDTH + lane, ex.read(table, row * WIDTH + lane, WIDTH))
    return b.finish("gather")


def _activation(fn):
    b = Builder()
    x, out = (b.parameter(name, DType.F32, (PICKED, WIDTH)) for name in ("x", "out"))
    with b.parallel("i", PICKED) as i:
        row = b.scratch("row", DType.F32, (WIDTH,))
        with b.loop("j", WIDTH // 4) as j:
            at = 4 * j + Index.lane(4)
            b.write(row, at, scalar.unary(b, fn, ex.read(x, i * WIDTH + at, 4)))
        with b.loop("j", WIDTH) as j:
            b.write(out, i * WIDTH + j, ex.read(row, j))
    return b.finish("activation")


def matmul_kernel(m=12, k=64, n=32, rows=6, vectors=1, lanes=16):
    """relu(a @ w + bias), with `w` packed into panels that are `vectors` wide."""
    b, width, lane = Builder(), vectors * lanes, Index.lane(lanes)
    a = b.parameter("a", DType.F32, (m, k))
    w = b.parameter("w", DType.F32, (n // width, k, width))
    bias = b.parameter("bias", DType.F32, (n,))
    out = b.parameter("out", DType.F32, (m, n))
    with b.parallel("jo", n // width) as jo, b.loop("io", m // rows) as io:
        acc = b.local("acc", Literal(0, VectorType(DType.F32, lanes)), rows * vectors)
        with b.loop("k", k) as step, b.unroll("i", rows) as i, b.unroll("j", vectors) as j:
            left = ex.read(a, (rows * io + i) * k + step, lanes)
            right = ex.read(w, (jo * k + step) * width + j * lanes + lane, lanes)
            b.assign(acc[i * vectors + j], ex.fma(left, right, acc[i * vectors + j]))
        with b.unroll("i", rows) as i, b.unroll("j", vectors) as j:
            column = jo * width + j * lanes + lane
            total = ex.add(acc[i * vectors + j], ex.read(bias, column, lanes))
            b.write(out, (rows * io + i) * n + column, ex.larger(total, 0))
    return b.finish("matmul_bias_relu")
