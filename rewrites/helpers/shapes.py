"""Arithmetic on dimensions, and edits of shapes."""

from __future__ import annotations

from satura.ir import dims
from satura.ir.dims import Dim, Shape
from satura.ir.types import Ints, broadcast_shapes
from satura.rewrites.helpers.registry import MAX_VECTOR_LENGTH, helper, index


@helper("dim+")
def add(a: Dim, b: Dim) -> Dim | None:
    return _bounded(a + b)


@helper("dim-")
def subtract(a: Dim, b: Dim) -> Dim | None:
    return _bounded(a - b)


@helper("dim*")
def multiply(a: Dim, b: Dim) -> Dim | None:
    return _bounded(a * b)


@helper("dim/")
def divide(a: Dim, b: Dim) -> Dim | None:
    quotient = a // b
    return quotient if quotient * b == a else None


@helper("dim<=")
def at_most(a: Dim, b: Dim) -> bool:
    return dims.at_least(b, a)


@helper("dims")
def as_shape(extents: Ints) -> Shape:
    return extents


@helper("extents")
def as_extents(shape: Shape) -> Shape | None:
    return shape if all(isinstance(dim, int) for dim in shape) else None


@helper("shape-product")
@helper("ints-product")
def product(shape: Shape) -> Dim | None:
    return _bounded(dims.product(shape))


@helper("shape-slice")
@helper("ints-slice")
def part(shape: Shape, start: int, stop: int) -> Shape:
    return shape[start:stop]


@helper("shape-insert")
def insert(shape: Shape, axis: int, dim: Dim) -> Shape:
    axis = index(axis, len(shape) + 1)
    return (*shape[:axis], dim, *shape[axis:])


@helper("shape-permute")
@helper("compose")
def permute(shape: Shape, axes: Ints) -> Shape:
    return tuple([shape[axis] for axis in axes])


@helper("shape-align")
def align(shape: Shape, rank: int) -> Shape | None:
    surplus = len(shape) - rank
    if surplus <= 0:
        return (1,) * -surplus + shape if rank <= MAX_VECTOR_LENGTH else None
    return shape[surplus:] if rank >= 0 and set(shape[:surplus]) == {1} else None


@helper("shape-broadcast")
def broadcast(a: Shape, b: Shape) -> Shape:
    return broadcast_shapes(a, b)


@helper("reshaped-axis")
def reshaped_axis(before: Shape, after: Shape, axis: int) -> int | None:
    axis = index(axis, len(before))
    sides = _sides(before, axis)
    same = (at for at, dim in enumerate(after) if dim == before[axis])
    return next((at for at in same if _sides(after, at) == sides), None)


@helper("reshaped-axes")
def reshaped_axes(before: Shape, after: Shape, axes: Ints) -> Ints | None:
    found = {reshaped_axis(before, after, axis) for axis in axes}
    kept = sorted(axis for axis in found if axis is not None)
    return tuple(kept) if len(kept) == len(axes) else None


@helper("same-matrices")
def same_matrices(a: Shape, b: Shape) -> bool:
    return len(a) >= 2 and a[-2:] == b[-2:]


@helper("same-batch")
def same_batch(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and a[:-2] == b[:-2]


@helper("batch-broadcasts-to")
def batch_broadcasts_to(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(m in (1, n) for m, n in zip(a[:-2], b))


@helper("keeps-extents")
def keeps_extents(a: Shape, b: Shape) -> bool:
    """A symbol that broadcasts with a number other than 1 gives that number."""
    return len(a) == len(b) and all(m == 1 or n != 1 for m, n in zip(a, b))


@helper("open-matrices")
def open_matrices(before: Shape, after: Shape) -> Shape | None:
    changed = [m for m, n in zip(before[-2:], after[-2:]) if m != n]
    is_open = len(before) > 2 and changed and not any(isinstance(m, int) for m in changed)
    return before[:-2] + after[-2:] if is_open and before[:-2] != after[:-2] else None


@helper("reshaped-operand")
def reshaped_operand(before: Shape, after: Shape, operand: Shape) -> Shape | None:
    if len(operand) != len(before) or any(m not in (1, n) for m, n in zip(operand, before)):
        return None
    if operand == before:
        return after
    # Cut both shapes into the shortest runs of equal size. Within a run the operand must be
    # whole or broadcast throughout.
    result: list[Dim] = []
    start = 0
    for stop in range(1, len(before) + 1):
        size = dims.product(before[start:stop])
        ends = range(len(result), len(after) + 1)
        end = next((n for n in ends if dims.product(after[len(result) : n]) == size), None)
        if end is None:
            continue
        run = after[len(result) : end]
        if operand[start:stop] == before[start:stop]:
            result += run
        elif set(operand[start:stop]) == {1}:
            result += [1] * len(run)
        else:
            return None
        start = stop
    rest = after[len(result) :]
    return (*result, *rest) if start == len(before) and set(rest) <= {1} else None


def _sides(shape: Shape, axis: int) -> tuple[Dim, Dim]:
    return dims.product(shape[:axis]), dims.product(shape[axis + 1 :])


def _bounded(dim: Dim) -> Dim | None:
    return None if isinstance(dim, int) and not -(2**63) <= dim < 2**63 else dim
