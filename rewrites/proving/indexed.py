"""A tensor as a function of its index, for rules that move elements.

Each rank is a case. Sizes, axes, permutations and steps are left to the solver, which knows of an
elementwise operator only that equal operands give equal results. So types play no part.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import z3

from satura.ir import ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.types import TensorType
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.proving.case import Case, Impossible, OutOfReach, Term, either, every, some
from satura.rewrites.proving.theory import Tensor, Theory
from satura.rewrites.proving.vectors import Vector, Vectors, is_permutation, item, replaced

HIGHEST_RANK = 6
#: A counterexample is first looked for among sizes up to these.
_READABLE_SIZES = (4, 16, 1024)

_VALUE, _NAME = z3.DeclareSort("Value"), z3.DeclareSort("Name")


@dataclass(frozen=True, eq=False)
class Indexed(Tensor):
    shape: Vector
    at: Callable[[Vector], Term]


class Indexing(Theory[Indexed]):
    derives_rows = False

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._integers: list[Term] = []
        self._vectors = vectors = Vectors(case)
        self.meanings |= vectors.meanings() | {
            "Unary": lambda fn, x: self._map(fn, x),
            "Binary": lambda fn, a, b: self._map(fn, a, b),
            "Where": functools.partial(self._map, "Where"),
            "Cast": lambda x, dtype: self._map(dtype, x),
            "Saturate": lambda x, dtype: self._map("Saturate", self._map(dtype, x), x),
            "Transpose": self._transpose,
            "Broadcast": self._broadcast,
            "Slice": self._slice,
            "Concat": self._concat,
            "Pad": self._pad,
            "transposed": self._transpose,
            "broadcasted": self._broadcast,
            "sliced": self._sliced,
            "columns": lambda x, start, size: self._slice(x, len(x.shape) - 1, start, size, 1),
            "spread-along": self._spread_along,
            "shape": lambda x: x.shape,
            "rank": lambda x: len(x.shape),
            "dim": lambda x, axis: vectors.wrapped(x.shape, axis),
            "extent": lambda x, axis: vectors.wrapped(x.shape, axis),
            "broadcasts-to": _broadcasts_to,
            "varies-only-along": _varies_only_along,
            "per-channel": lambda x, whole, axis: every(
                _broadcasts_to(x, whole), _varies_only_along(x, (axis,))
            ),
            "!=": self._differ,
        }

    def claim(self) -> str:
        return (
            f"the shape and each element are the same, for all sizes at ranks up to {HIGHEST_RANK}"
        )

    def free(self, sort: str, operator: str, position: int, arguments: Sequence[Any]) -> Any:
        if sort in ("i64", "Dim"):
            return self._integer()
        if sort in ("UnaryFn", "BinaryFn", "DType"):
            return self.case.fresh(_NAME)
        if sort not in (TENSOR, "Ints", "Shape"):
            raise OutOfReach(f"a variable of sort {sort}")
        peers = [arguments[0], *arguments[2:]] if operator == "Pad" else arguments
        shapes = [x.shape if isinstance(x, Indexed) else x for x in peers]
        ranks = [len(x) for x in shapes if isinstance(x, tuple) and operator in self.meanings][:1]
        ranks = [0] if (operator, position) == ("Pad", 1) else ranks
        vector = tuple(self._integer() for _ in range(self.case.choose(ranks or _RANKS)))
        if sort != TENSOR:
            return vector
        self.case.assume(every(*(n >= 0 for n in vector)))
        name = f"{self.case.fresh(_NAME)} at"
        elements = z3.Function(name, *[z3.IntSort()] * len(vector), _VALUE)
        return Indexed(vector, lambda at: elements(*at))

    def equal(self, a: Any, b: Any) -> Term:
        if isinstance(a, Indexed):
            raise OutOfReach("two patterns for one tensor")
        return _named(a) == _named(b)

    def agree(self, left: Indexed, right: Indexed) -> Term:
        if len(left.shape) != len(right.shape):
            raise Impossible
        at = tuple(self._integer() for _ in left.shape)
        is_outside = some(*(some(i < 0, i >= n) for i, n in zip(at, left.shape)))
        same = some(is_outside, left.at(at) == right.at(at))
        return every(*map(operator.eq, left.shape, right.shape), same)

    def example(self, name: str, leaf: Indexed, model: z3.ModelRef) -> tuple[Node, Array | None]:
        shape = tuple(model.eval(n, model_completion=True).as_long() for n in leaf.shape)
        if leaf not in self.constants:
            return ops.Input(name, TensorType(DType.F32, shape))(), None
        count = ops.Iota(TensorType(DType.F32, shape).size)()
        return ops.Cast(DType.F32)(ops.Reshape(shape)(count)), None

    def preferences(self) -> list[Term]:
        return [
            every(*(every(n >= -size, n <= size) for n in self._integers))
            for size in _READABLE_SIZES
        ]

    def _integer(self) -> Term:
        self._integers.append(self.case.fresh(z3.IntSort()))
        return self._integers[-1]

    def _differ(self, a: Any, b: Any) -> Term:
        if isinstance(a, tuple):
            return len(a) != len(b) or some(*map(operator.ne, a, b))
        if isinstance(a, Indexed):
            raise OutOfReach("a comparison of tensors")
        return _named(a) != _named(b)

    def _map(self, fn: Any, *operands: Indexed) -> Indexed:
        shape = operands[0].shape
        for x in operands[1:]:
            self.case.require(len(x.shape) == len(shape))
            self.case.require(
                every(*(some(m == n, m == 1, n == 1) for m, n in zip(shape, x.shape)))
            )
            shape = tuple(either(m == 1, n, m) for m, n in zip(shape, x.shape))
        apply = z3.Function(f"apply {len(operands)}", _NAME, *[_VALUE] * len(operands), _VALUE)
        read = _repeated if operands[1:] else lambda x, at: x.at(at)
        return _made(
            shape, lambda at: apply(_named(fn), *(read(x, at) for x in operands)), operands
        )

    def _transpose(self, x: Indexed, perm: Vector) -> Indexed:
        self.case.require(len(perm) == len(x.shape) and is_permutation(perm))

        def source(at: Vector, axis: int) -> Term:
            result = at[-1]
            for origin, i in zip(perm[-2::-1], at[-2::-1]):
                result = either(origin == axis, i, result)
            return result

        shape = tuple(item(x.shape, axis) for axis in perm)
        return _made(shape, lambda at: x.at(tuple(source(at, i) for i in range(len(at)))), [x])

    def _broadcast(self, x: Indexed, shape: Vector) -> Indexed:
        if len(shape) > len(x.shape) and self.case.obligations is not None:
            raise OutOfReach("a broadcast that adds axes")
        self.case.require(len(shape) == len(x.shape))
        self.case.require(
            every(*(some(m == n, every(m == 1, n >= 0)) for m, n in zip(x.shape, shape)))
        )
        return _made(shape, functools.partial(_repeated, x), [x])

    def _slice(self, x: Indexed, axis: Term, start: Term, size: Term, step: Term) -> Indexed:
        self._require_axis(x, axis)
        extent, end = item(x.shape, axis), start + (size - 1) * step
        is_inside = every(start >= 0, start < extent, end >= 0, end < extent)
        self.case.require(every(step != 0, size >= 0, some(size == 0, is_inside)))

        def at(index: Vector) -> Term:
            return x.at(replaced(index, axis, start + item(index, axis) * step))

        return _made(replaced(x.shape, axis, size), at, [x])

    def _sliced(self, x: Indexed, whole: Indexed, axis: Term, *cut: Term) -> Indexed:
        if len(x.shape) != len(whole.shape):
            raise OutOfReach("sliced, for operands of different ranks")
        self._require_axis(x, axis)
        is_cut = self.case.choose((True, False))
        own, extent = item(x.shape, axis), item(whole.shape, axis)
        self.case.assume(own == extent if is_cut else every(own != extent, own == 1))
        return self._slice(x, axis, *cut) if is_cut else x

    def _concat(self, a: Indexed, b: Indexed, axis: Term) -> Indexed:
        self._require_axis(a, axis)
        self.case.require(len(a.shape) == len(b.shape))
        pairs = enumerate(zip(a.shape, b.shape))
        self.case.require(every(*(some(axis == i, m == n) for i, (m, n) in pairs)))
        first = item(a.shape, axis)

        def at(index: Vector) -> Term:
            i = item(index, axis)
            return either(i < first, a.at(index), b.at(replaced(index, axis, i - first)))

        return _made(replaced(a.shape, axis, first + item(b.shape, axis)), at, [a, b])

    def _pad(self, x: Indexed, value: Indexed, before: Vector, after: Vector) -> Indexed:
        self.case.require(not value.shape and len(before) == len(after) == len(x.shape))
        self.case.require(every(*(amount >= 0 for amount in before + after)))

        def at(index: Vector) -> Term:
            inner = tuple(map(operator.sub, index, before))
            is_inside = every(*(every(i >= 0, i < n) for i, n in zip(inner, x.shape)))
            return either(is_inside, x.at(inner), value.at(()))

        return _made(tuple(map(sum, zip(x.shape, before, after))), at, [x, value])

    def _spread_along(self, x: Indexed, whole: Indexed, axes: Vector) -> Indexed:
        shape = x.shape
        for axis in axes:
            own = either(axis < 0, axis + len(shape), axis)
            shape = replaced(shape, own, self._vectors.wrapped(whole.shape, axis))
        return self._broadcast(x, shape)

    def _require_axis(self, x: Indexed, axis: Term) -> None:
        self.case.require(bool(x.shape) and every(axis >= 0, axis < len(x.shape)))


_RANKS = range(HIGHEST_RANK + 1)


def _made(shape: Vector, at: Callable[[Vector], Term], operands: Sequence[Indexed]) -> Indexed:
    return Indexed(shape, at, operands=operands)


def _named(value: Any) -> Term:
    return z3.Const(str(value), _NAME) if isinstance(value, Enum | str) else value


def _repeated(x: Indexed, at: Vector) -> Term:
    return x.at(tuple(either(n == 1, 0, i) for n, i in zip(x.shape, at)))


def _broadcasts_to(x: Indexed, whole: Indexed) -> Term:
    pairs = zip(x.shape, whole.shape)
    return len(x.shape) == len(whole.shape) and every(*(some(m == 1, m == n) for m, n in pairs))


def _varies_only_along(x: Indexed, axes: Vector) -> Term:
    rank = len(x.shape)
    return every(
        *(
            some(n == 1, *(some(axis == i, axis == i - rank) for axis in axes))
            for i, n in enumerate(x.shape)
        )
    )
