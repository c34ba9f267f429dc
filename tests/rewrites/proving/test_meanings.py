"""The solver's functions against the IR's own, on the values where they are likely to differ."""

import itertools

import numpy as np
import pytest
import z3

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.ops import BinaryFn, UnaryFn
from satura.rewrites.proving import integers
from satura.rewrites.proving.case import Case, Impossible
from satura.rewrites.proving.floats import Ieee
from satura.rewrites.proving.pointwise import Element, Pointwise

TYPES = [DType.BOOL, DType.I8, DType.U8, DType.I64, DType.F16, DType.F32]


def samples(dtype):
    if dtype.is_float:
        return np.array([0, -0.0, 1, -1, 2, -2.5, 300.7, np.inf, np.nan], dtype.numpy)
    least, greatest = map(int, dtype.limits)
    found = {min(max(x, least), greatest) for x in (least, -3, -1, 0, 1, 2, 9, greatest)}
    return np.array(sorted(found), dtype.numpy)


def element(value, dtype):
    if dtype.is_float:
        return Element(dtype, Ieee(Case(())).literal(float(value), dtype))
    return Element(dtype, z3.BitVecVal(int(value), integers.sort(dtype)))


def count_agreements(op, dtype, arity, apply):
    """Where the solver has a definite value, it must be the IR's."""
    count = 0
    for values in itertools.product(samples(dtype), repeat=arity):
        try:
            result = apply(Pointwise(Case(()), True).meanings, *(element(x, dtype) for x in values))
        except Impossible:
            break
        value = z3.simplify(result.value)
        is_defined = result.is_defined is True or z3.is_true(z3.simplify(result.is_defined))
        if is_defined and (z3.is_bv_value(value) or z3.is_fp_value(value)):
            with np.errstate(all="ignore"):
                wanted = op.evaluate(*(np.array([x]) for x in values)).astype(result.dtype.numpy)
            assert value.eq(element(wanted[0], result.dtype).value), (op, values, value, wanted)
            count += 1
    return count


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_unary_functions(dtype):
    counts = [
        count_agreements(ops.Unary(fn), dtype, 1, lambda of, x, fn=fn: of["Unary"](fn, x))
        for fn in UnaryFn
    ]
    assert sum(map(bool, counts)) >= (10 if dtype.is_float else 1)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_binary_functions(dtype):
    counts = [
        count_agreements(ops.Binary(fn), dtype, 2, lambda of, *x, fn=fn: of["Binary"](fn, *x))
        for fn in BinaryFn
    ]
    assert sum(map(bool, counts)) >= 6


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts(source):
    for result in DType:
        assert count_agreements(
            ops.Cast(result), source, 1, lambda of, x, t=result: of["Cast"](x, t)
        )
