"""Permutations, and other lists of integers."""

from __future__ import annotations

from satura.ir.dims import Shape
from satura.ir.types import Ints
from satura.rewrites.helpers.primitives import bounded_range
from satura.rewrites.helpers.registry import MAX_VECTOR_LENGTH, helper, index


@helper("inverse")
def inverse(perm: Ints) -> Ints:
    return tuple([perm.index(axis) for axis in range(len(perm))])


@helper("is-identity")
def is_identity(perm: Ints) -> bool:
    return perm == tuple(range(len(perm)))


@helper("swap-axes")
def swap_axes(rank: int, first: int, second: int) -> Ints:
    perm = list(bounded_range(0, rank) or ())
    perm[first], perm[second] = perm[second], perm[first]
    return tuple(perm)


@helper("move-axis")
def move_axis(rank: int, source: int, destination: int) -> Ints:
    perm = list(bounded_range(0, rank) or ())
    perm.insert(index(destination, rank), perm.pop(source))
    return tuple(perm)


@helper("keeps-order")
def keeps_order(shape: Shape, perm: Ints) -> bool:
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


@helper("position")
def position(items: Ints, item: int) -> int:
    return items.index(item)


@helper("ints-range")
def span(start: int, stop: int) -> Ints | None:
    return bounded_range(start, stop)


@helper("ints-repeat")
def repeat(item: int, count: int) -> Ints | None:
    return (item,) * count if 0 <= count <= MAX_VECTOR_LENGTH else None


@helper("ints-add")
def add(first: Ints, second: Ints) -> Ints:
    return tuple(m + n for m, n in zip(first, second, strict=True))


@helper("ints-sort")
def ascending(items: Ints) -> Ints:
    return tuple(sorted(items))


@helper("ints-union")
def union(first: Ints, second: Ints) -> Ints:
    return tuple(sorted({*first, *second}))


@helper("ints-all")
def all_equal(items: Ints, item: int) -> bool:
    return items.count(item) == len(items)


@helper("ints-disjoint")
def disjoint(first: Ints, second: Ints) -> bool:
    return set(first).isdisjoint(second)
