"""Elementwise functions in native code, against NumPy in float64 and the graph's definitions."""

import itertools

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import convert, position
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Entropy
from satura.ir.ops.elementwise import BinaryFn, UnaryFn
from satura.ir.types import TensorType
from satura.lowering import scalar
from support.native import TARGETS, baseline, build, edge_values, map_lanes, program_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LEAST_SUBNORMAL = 2.0**-149

#: Relative and absolute. GeluTanh and SiLU magnify the rounding of a value in their far tails.
BOUNDS = {
    UnaryFn.EXP: (2.5e-7, LEAST_SUBNORMAL),
    UnaryFn.LOG: (2.5e-7, 0),
    UnaryFn.ERF: (2.5e-7, LEAST_SUBNORMAL),
    UnaryFn.TANH: (3e-7, 0),
    UnaryFn.SIGMOID: (3.5e-7, LEAST_SUBNORMAL),
    UnaryFn.SOFTPLUS: (4.5e-7, LEAST_SUBNORMAL),
    UnaryFn.SIN: (2.5e-7, 0),
    UnaryFn.COS: (2.5e-7, 0),
    UnaryFn.GELU: (3e-7, 1.7e-7),
    UnaryFn.GELU_TANH: (5e-7, 2e-8),
    UnaryFn.SILU: (4e-7, 104 * LEAST_SUBNORMAL),
}


def whole_range():
    """Every kind of float32, the range of activations densely, and near multiples of pi/2."""
    patterns = np.arange(0, 1 << 32, (1 << 17) + 1).astype(np.uint32).view(np.float32)
    dense = [np.linspace(-8, 8, 20001), np.linspace(-110, 110, 10001)]
    turns = np.arange(1, 90000, 29) * (np.pi / 2)
    return np.concatenate([patterns, edge_values(DType.F32), *dense, turns], dtype=np.float32)


def defined(op, *dtypes):
    try:
        return op.infer(*(TensorType(dtype, ()) for dtype in dtypes))
    except InvalidIRError:
        return None


def reference(op, *operands):
    result = op.infer(*(TensorType(DType.of(x.dtype), x.shape) for x in operands))
    return np.asarray(op.evaluate(*operands)).astype(result.dtype.numpy)


def assert_matches(actual, expected, name):
    assert actual.dtype == expected.dtype, name
    dtype = DType.of(actual.dtype)
    if not dtype.is_float:
        np.testing.assert_array_equal(actual, expected, name)
        return
    error = {DType.F16: 1e-3, DType.BF16: 8e-3, DType.F32: 5e-7, DType.F64: 1e-14}[dtype]
    absolute = error if name.startswith(("Gelu", "Silu", "HardSwish")) else 2 * LEAST_SUBNORMAL
    np.testing.assert_allclose(
        actual.astype(float), expected.astype(float), error, absolute, True, name
    )


@pytest.mark.parametrize("target", TARGETS)
def test_float32_functions_are_accurate_over_the_whole_range(target):
    x = whole_range()
    results = map_lanes(lambda b, x: [scalar.unary(b, fn, x) for fn in BOUNDS], [x], 16, target)
    for (fn, (relative, absolute)), actual in zip(BOUNDS.items(), results):
        exact = ops.Unary(fn).evaluate(x.astype(np.float64))
        exact = np.where(np.isinf(exact.astype(np.float32)), exact * np.inf, exact)
        np.testing.assert_allclose(actual, exact, relative, absolute, err_msg=fn)


def test_values_that_users_compare_exactly():
    exact = [
        (UnaryFn.EXP, 0.0, 1.0),
        (UnaryFn.LOG, 1.0, 0.0),
        (UnaryFn.COS, 0.0, 1.0),
        (UnaryFn.SIN, -0.0, -0.0),
        (UnaryFn.TANH, -0.0, -0.0),
        (UnaryFn.TANH, -30.0, -1.0),
        (UnaryFn.ERF, 5.0, 1.0),
        (UnaryFn.SIGMOID, 0.0, 0.5),
        (UnaryFn.GELU, -1e30, -0.0),
        (UnaryFn.GELU, 20.0, 20.0),
    ]
    inputs = [np.float32([x]) for _, x, _ in exact]

    def functions(b, *xs):
        return [scalar.unary(b, fn, x) for (fn, _, _), x in zip(exact, xs)]

    for case, actual in zip(exact, map_lanes(functions, inputs, 1)):
        assert actual.tobytes() == np.float32(case[2]).tobytes(), case


@pytest.mark.parametrize("target", TARGETS)
def test_softmax_exponential_ends_in_zero_without_subnormals(target):
    x = -np.abs(whole_range())
    (y,) = map_lanes(lambda b, x: [scalar.exp_nonpositive(b, x)], [x], 16, target)
    np.testing.assert_allclose(y, np.where(x < -87, 0, np.exp(x.astype(float))), rtol=4.5e-6)
    assert y[y > 0].min() >= np.finfo(np.float32).tiny


@pytest.mark.parametrize(("dtype", "lanes"), list(zip(DType, itertools.cycle([4, 1, 3]))), ids=str)
def test_every_function_of_every_type(dtype, lanes):
    x, y = (a.ravel() for a in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    unaries = [fn for fn in UnaryFn if defined(ops.Unary(fn), dtype)]
    binaries = [fn for fn in BinaryFn if defined(ops.Binary(fn), dtype, dtype)]

    def functions(b, x, y):
        singles = [scalar.unary(b, fn, x) for fn in unaries]
        return singles + [scalar.binary(b, fn, x, y) for fn in binaries]

    expected = [reference(ops.Unary(fn), x) for fn in unaries]
    expected += [reference(ops.Binary(fn), x, y) for fn in binaries]
    for fn, actual, value in zip(unaries + binaries, map_lanes(functions, [x, y], lanes), expected):
        assert_matches(actual, value, fn)
        assert scalar.instructions(fn, dtype) > 0


@pytest.mark.parametrize("source", DType, ids=str)
def test_every_cast(source):
    x = edge_values(source)
    results = map_lanes(lambda b, x: [convert(x, dtype) for dtype in DType], [x], 8)
    for dtype, actual in zip(DType, results):
        low, high = dtype.limits
        is_open = source.is_float and dtype.is_integer
        kept = (x.astype(float) > low - 1) & (x.astype(float) < high) if is_open else slice(None)
        expected = reference(ops.Cast(dtype), x)
        assert actual.dtype == expected.dtype
        compared = (
            a[kept].astype(float) if dtype.is_float else a[kept] for a in (actual, expected)
        )
        np.testing.assert_array_equal(*compared, str(dtype))


@pytest.mark.parametrize("target", ["host", baseline()], ids=["host", "baseline"])
@pytest.mark.parametrize("half", [DType.F16, DType.BF16], ids=str)
@pytest.mark.parametrize("wide", [DType.F32, DType.F64], ids=str)
def test_half_floats_widen_exactly_and_round_to_even(target, half, wide):
    halves = np.arange(1 << 16).astype(np.uint16).view(half.numpy)
    (widened,) = map_lanes(lambda b, x: [convert(x, wide)], [halves], 8, target)
    np.testing.assert_array_equal(widened, halves.astype(wide.numpy))

    ties = widened[:-1] / 2 + widened[1:] / 2
    exact = np.concatenate([widened, ties, edge_values(wide), [65519.9, 65520]], dtype=wide.numpy)
    # Beside a tie the answer is that neighbour. Some releases of ml_dtypes round twice and miss it.
    kept = np.isfinite(ties)
    beside = [np.nextafter(ties, toward)[kept] for toward in (0, 2 * ties)]
    x = np.concatenate([exact, *beside])
    expected = [exact.astype(half.numpy), halves[:-1][kept], halves[1:][kept]]
    (narrowed,) = map_lanes(lambda b, x: [convert(x, half)], [x], 8, target)
    np.testing.assert_array_equal(narrowed.astype(float), np.concatenate(expected).astype(float))


def test_draws_are_uniform_independent_and_fresh():
    b = Builder()
    out = b.parameter("out", DType.F32, (1 << 16,))
    with b.parallel("i", 1 << 12) as i:
        at = 16 * i + Index.lane(16)
        b.write(out, at, scalar.uniform(b, Entropy(), position(at, 16)))
    executable = build(program_of(b.finish("draw"), 0))
    (first,), (second,) = executable.run([]), executable.run([])

    # The draws cannot be seeded, so each bound is eight standard deviations wide.
    counts = np.bincount((first * 16).astype(int))
    assert first.min() >= 0 and len(counts) == 16 and np.abs(counts - 4096).max() < 500
    for other in second, np.roll(first, 1), np.roll(second, 1), np.roll(second, -1):
        assert abs(np.corrcoef(first, other)[0, 1]) < 8 / 256
