"""The arithmetic and vector primitives of egglog that rules may use."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from satura.rewrites.helpers.registry import GUARD, MAX_VECTOR_LENGTH, VECTORS, Function

Vector = tuple[Any, ...]

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _quotient(a: int, b: int) -> int:
    """Truncates toward zero, as egglog does."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _within_i64(function: Callable[..., int]) -> Callable[..., int | None]:
    def checked(*arguments: Any) -> int | None:
        result = function(*arguments)
        return result if -(2**63) <= result < 2**63 else None

    return checked


def _get(vector: Vector, at: int) -> Any:
    return vector[at] if 0 <= at < len(vector) else None


def _spliced(vector: Vector, at: int, *items: Any) -> Vector | None:
    return (*vector[:at], *items, *vector[at + 1 :]) if 0 <= at < len(vector) else None


def _appended(first: Vector, second: Vector) -> Vector | None:
    return first + second if len(first) + len(second) <= MAX_VECTOR_LENGTH else None


def _numeric() -> Iterator[tuple[str, Function]]:
    integers, floats = ("i64", "i64"), ("f64", "f64")
    for name, call in _ARITHMETIC.items():
        yield name, Function(integers, "i64", _within_i64(call))
        yield name, Function(floats, "f64", call)
    for name, call in _COMPARISONS.items():
        yield name, Function(integers, GUARD, call)
        yield name, Function(floats, GUARD, call)
    for sort in "i64", "f64":
        yield "abs", Function((sort,), sort, abs)
        yield "neg", Function((sort,), sort, operator.neg)
    yield "/", Function(integers, "i64", _quotient)
    yield "%", Function(integers, "i64", lambda a, b: a - b * _quotient(a, b))
    yield "/", Function(floats, "f64", operator.truediv)
    yield "%", Function(floats, "f64", math.fmod)
    yield "^", Function(floats, "f64", math.pow)
    yield "sqrt", Function(("f64",), "f64", math.sqrt)
    yield "to-f64", Function(("i64",), "f64", float)
    yield "to-i64", Function(("f64",), "i64", _within_i64(int))


def _vectors() -> Iterator[tuple[str, Function]]:
    for sort, item in VECTORS.items():
        yield "vec-length", Function((sort,), "i64", len)
        yield "vec-get", Function((sort, "i64"), item, _get)
        yield "vec-set", Function((sort, "i64", item), sort, _spliced)
        yield "vec-remove", Function((sort, "i64"), sort, _spliced)
        yield "vec-push", Function((sort, item), sort, lambda v, x: _appended(v, (x,)))
        yield "vec-pop", Function((sort,), sort, lambda v: v[:-1])
        yield "vec-append", Function((sort, sort), sort, _appended)
    for name, call in ("vec-contains", operator.contains), ("vec-not-contains", _lacks):
        yield name, Function(("Ints", "i64"), GUARD, call)
    yield "vec-contains", Function(("Shape", "Dim"), GUARD, operator.contains)
    yield "vec-range", Function(("i64",), "Ints", lambda stop: bounded_range(0, stop))


def _lacks(vector: Vector, item: int) -> bool:
    return item not in vector


def bounded_range(start: int, stop: int) -> Vector | None:
    return tuple(range(start, stop)) if stop - start <= MAX_VECTOR_LENGTH else None


def _overloads() -> dict[str, tuple[Function, ...]]:
    table: dict[str, tuple[Function, ...]] = defaultdict(tuple)
    for name, function in (*_numeric(), *_vectors()):
        table[name] += (function,)
    return dict(table)


PRIMITIVES = _overloads()
