"""The elementwise functions of integers, as bit-vectors. A bool is one unsigned bit."""

from __future__ import annotations

import z3

from satura.ir.dtypes import DType
from satura.ir.ops import BinaryFn, UnaryFn
from satura.rewrites.proving.case import Term

#: Higher powers are left to a function that the solver knows nothing of.
HIGHEST_POWER = 4


def sort(dtype: DType) -> z3.SortRef:
    return z3.BitVecSort(1 if dtype is DType.BOOL else 8 * dtype.bytes)


def as_bit(fact: Term) -> Term:
    return z3.If(fact, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))


def less(a: Term, b: Term, dtype: DType) -> Term:
    return a < b if dtype.is_signed else z3.ULT(a, b)


def unary(fn: UnaryFn, x: Term, dtype: DType) -> Term:
    zero = z3.BitVecVal(0, x.sort())
    is_negative = less(x, zero, dtype)
    return {
        UnaryFn.NEG: -x,
        UnaryFn.NOT: ~x,
        UnaryFn.ABS: z3.If(is_negative, -x, x),
        UnaryFn.RELU: z3.If(is_negative, zero, x),
        UnaryFn.SIGN: z3.If(is_negative, zero - 1, z3.If(x == 0, zero, zero + 1)),
    }[fn]


def binary(fn: BinaryFn, a: Term, b: Term, dtype: DType) -> Term:
    signed = dtype.is_signed
    match fn:
        case BinaryFn.ADD:
            return a + b
        case BinaryFn.SUB:
            return a - b
        case BinaryFn.MUL:
            return a * b
        case BinaryFn.DIV:
            return z3.If(b == 0, b, a / b if signed else z3.UDiv(a, b))
        case BinaryFn.MOD:
            return z3.If(b == 0, b, a % b if signed else z3.URem(a, b))
        case BinaryFn.REM:
            return z3.If(b == 0, b, z3.SRem(a, b) if signed else z3.URem(a, b))
        case BinaryFn.POW:
            return _power(a, b, dtype)
        case BinaryFn.MAX:
            return z3.If(less(a, b, dtype), b, a)
        case BinaryFn.MIN:
            return z3.If(less(a, b, dtype), a, b)
        case BinaryFn.AND:
            return a & b
        case BinaryFn.OR:
            return a | b
        case BinaryFn.XOR:
            return a ^ b
        case BinaryFn.SHIFT_LEFT:
            return a << b
        case BinaryFn.SHIFT_RIGHT:
            return a >> b if signed else z3.LShR(a, b)
        case BinaryFn.EQUAL:
            return as_bit(a == b)
        case BinaryFn.LESS:
            return as_bit(less(a, b, dtype))
        case BinaryFn.LESS_OR_EQUAL:
            return as_bit(z3.Not(less(b, a, dtype)))


def cast(x: Term, source: DType, result: DType) -> Term:
    if result is DType.BOOL:
        return as_bit(x != 0)
    more = sort(result).size() - x.size()
    if more < 0:
        return z3.Extract(x.size() + more - 1, 0, x)
    return (z3.SignExt if source.is_signed else z3.ZeroExt)(more, x) if more else x


def _power(a: Term, b: Term, dtype: DType) -> Term:
    result = z3.Function(f"Pow {dtype}", *[a.sort()] * 3)(a, b)
    power = z3.BitVecVal(1, a.sort())
    for exponent in range(HIGHEST_POWER + 1):
        result, power = z3.If(b == exponent, power, result), power * a
    return result
