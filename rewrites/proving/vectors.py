"""Integers and vectors of them, whose lengths are known and whose items need not be."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

from satura.rewrites.proving.case import (
    Case,
    Impossible,
    OutOfReach,
    Term,
    either,
    every,
    negated,
    some,
)

Vector = tuple[Term, ...]


def item(vector: Vector, at: Term) -> Term:
    """For a position that is in range."""
    if not vector:
        raise Impossible
    result = vector[-1]
    for position in reversed(range(len(vector) - 1)):
        result = either(at == position, vector[position], result)
    return result


def replaced(vector: Vector, at: Term, value: Term) -> Vector:
    return tuple(either(at == position, value, old) for position, old in enumerate(vector))


def is_permutation(vector: Vector) -> Term:
    in_range = (every(x >= 0, x < len(vector)) for x in vector)
    return every(*in_range, *(a != b for a, b in itertools.combinations(vector, 2)))


class Vectors:
    """Where a function has no value the rule does not apply, so each assumes that it has one."""

    def __init__(self, case: Case) -> None:
        self._case = case

    def meanings(self) -> dict[str, Callable[..., Any]]:
        arithmetic = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<=": operator.le}
        return {
            **arithmetic,
            **{f"dim{name}": function for name, function in arithmetic.items()},
            "<": operator.lt,
            ">": operator.gt,
            ">=": operator.ge,
            "neg": operator.neg,
            "min": lambda a, b: either(a < b, a, b),
            "max": lambda a, b: either(a < b, b, a),
            "dims": tuple,
            "extents": tuple,
            "vec-length": len,
            "vec-get": self._get,
            "vec-set": lambda vector, at, value: replaced(vector, self._inside(vector, at), value),
            "vec-remove": self._without,
            "vec-pop": lambda vector: vector[:-1],
            "vec-push": lambda vector, value: (*vector, value),
            "vec-append": operator.add,
            "vec-contains": _contains,
            "vec-not-contains": lambda vector, value: negated(_contains(vector, value)),
            "ints-slice": _part,
            "shape-slice": _part,
            "ints-add": self._sum,
            "ints-all": lambda vector, value: every(*(x == value for x in vector)),
            "compose": self._permuted,
            "shape-permute": self._permuted,
            "inverse": self._inverse,
            "position": self._position,
            "is-identity": lambda perm: every(*(x == i for i, x in enumerate(perm))),
        }

    def wrapped(self, vector: Vector, at: Term) -> Term:
        """A negative position counts from the end."""
        return self._get(vector, either(at < 0, at + len(vector), at))

    def _inside(self, vector: Vector, at: Term) -> Term:
        self._case.assume(every(at >= 0, at < len(vector)))
        return at

    def _get(self, vector: Vector, at: Term) -> Term:
        return item(vector, self._inside(vector, at))

    def _without(self, vector: Vector, at: Term) -> Vector:
        self._case.assume(bool(vector))
        self._inside(vector, at)
        return tuple(either(i < at, *pair) for i, pair in enumerate(itertools.pairwise(vector)))

    def _sum(self, a: Vector, b: Vector) -> Vector:
        self._case.assume(len(a) == len(b))
        return tuple(map(operator.add, a, b))

    def _permuted(self, vector: Vector, axes: Vector) -> Vector:
        return tuple(self.wrapped(vector, axis) for axis in axes)

    def _inverse(self, perm: Vector) -> Vector:
        return tuple(self._position(perm, axis) for axis in range(len(perm)))

    def _position(self, vector: Vector, value: Term) -> Term:
        self._case.assume(_contains(vector, value))
        result: Term = len(vector) - 1
        for position in reversed(range(len(vector) - 1)):
            result = either(vector[position] == value, position, result)
        return result


def _contains(vector: Vector, value: Term) -> Term:
    return some(*(x == value for x in vector))


def _part(vector: Vector, start: Term, stop: Term) -> Vector:
    if not (isinstance(start, int) and isinstance(stop, int)):
        raise OutOfReach("a part of a vector whose length is not known")
    return vector[start:stop]
