"""Constructors for expressions. A Python number takes the type of the other operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satura.ir.dtypes import DType
from satura.ir.loops.index import Index, IndexLike
from satura.ir.loops.syntax import (
    COMPARISONS,
    Apply,
    Buffer,
    Expr,
    Fn,
    Literal,
    Position,
    Read,
    Shuffle,
    VectorType,
)

Operand = Expr | float


def apply(fn: Fn, *operands: Operand) -> Expr:
    """A function whose operands all have one type."""
    type = next(x.type for x in operands if isinstance(x, Expr))
    typed = tuple(x if isinstance(x, Expr) else Literal(x, type) for x in operands)
    return Apply(fn, typed, VectorType(DType.BOOL, type.lanes) if fn in COMPARISONS else type)


def _constructor(fn: Fn) -> Callable[..., Expr]:
    return lambda *operands: apply(fn, *operands)


add, sub, mul, div, fma = map(_constructor, (Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.FMA))
larger, smaller = map(_constructor, (Fn.MAX, Fn.MIN))
equal, unequal, less, at_most = map(_constructor, COMPARISONS)


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    type = next(x.type for x in (a, b) if isinstance(x, Expr))
    arms = (x if isinstance(x, Expr) else Literal(x, type) for x in (a, b))
    return Apply(Fn.SELECT, (condition, *arms), type)


def both(a: Expr | None, b: Expr | None) -> Expr | None:
    """The conjunction of two masks, where None stands for every lane."""
    return apply(Fn.AND, a, b) if a and b else a or b


def convert(x: Expr, dtype: DType) -> Expr:
    return x if x.type.dtype is dtype else Apply(Fn.CONVERT, (x,), VectorType(dtype, x.type.lanes))


def bitcast(x: Expr, dtype: DType) -> Expr:
    lanes = x.type.lanes * x.type.dtype.bytes // dtype.bytes
    return x if x.type.dtype is dtype else Apply(Fn.BITCAST, (x,), VectorType(dtype, lanes))


def saturate(x: Expr, dtype: DType) -> Expr:
    return Apply(Fn.SATURATE, (x,), VectorType(dtype, x.type.lanes))


def dot(total: Expr, a: Expr, b: Expr) -> Expr:
    return Apply(Fn.DOT, (total, a, b), total.type)


def splat(x: Expr, lanes: int) -> Expr:
    return x if x.type.lanes == lanes else Apply(Fn.SPLAT, (x,), VectorType(x.type.dtype, lanes))


def shuffle(first: Expr, second: Expr, picks: Sequence[int]) -> Expr:
    return Shuffle(first, second, tuple(picks), VectorType(first.type.dtype, len(picks)))


def position(index: IndexLike, lanes: int = 1, dtype: DType = DType.I64) -> Expr:
    return Position(Index.of(index), VectorType(dtype, lanes))


def count(size: IndexLike, lanes: int = 1, dtype: DType = DType.I64) -> Expr:
    """A size as a value of any type. An integer that is too narrow for it wraps."""
    index = Index.of(size)
    if index.is_constant and index.offset <= dtype.limits[1]:
        return Literal(index.offset, VectorType(dtype, lanes))
    return splat(convert(position(index), dtype), lanes)


def read(buffer: Buffer, index: IndexLike, lanes: int = 1, mask: Expr | None = None) -> Expr:
    return Read(buffer, Index.of(index), VectorType(buffer.dtype, lanes), mask)
