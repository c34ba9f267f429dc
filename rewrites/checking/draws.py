"""Draws values for the inputs of an equation, of the kinds on which rules break."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from satura.ir import dims, ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.rewrites.checking.leaves import ordinary_values

_SPECIAL_FLOATS = (np.nan, np.inf, -np.inf, 0.0, -0.0)
#: Up to these powers of two, one type or another holds every whole number.
_LIMITING_POWERS = (7, 8, 11, 15, 16, 24, 31, 32, 53, 62)
#: What a constant is multiplied by, to give values on either side of it.
_AROUND = (1, 1, 1, -1, 0.999, 1.001, 0.9, 1.1, 0.5, 2, -2, 10)
#: Of each constant tensor.
_SAMPLES = 4


class Kind(Enum):
    """What the inputs of a draw are like."""

    ORDINARY = "ordinary"
    #: In the domain of log and sqrt, and of indices.
    POSITIVE = "positive"
    #: Whole numbers, so that there are ties and zeros.
    WHOLE = "whole"
    #: Small enough for any epsilon to decide the result.
    TINY = "tiny"
    #: Each input has a variance of its own, down to 1e-12, and so may have that of an epsilon.
    FLAT = "flat"
    #: On and around the numbers that the rule and its constants hold.
    NEAR = "near"
    #: Floats on and beside the ties of rounding, and integers beside the limits of other types.
    EDGES = "edges"
    #: Large enough for exp to overflow.
    LARGE = "large"
    #: With NaN, infinities and both zeros, or with an integer type's limits.
    SPECIAL = "special"


@dataclass(frozen=True)
class Draw:
    kind: Kind
    sizes: Mapping[str, int]
    inputs: Mapping[Node, Array]


class Undefined(Exception):
    """A term has no value for a draw: an index is out of range, say, or two symbols differ."""


def draw_inputs(
    nodes: Sequence[Node], kind: Kind, random: np.random.Generator, numbers: Sequence[float] = ()
) -> Draw:
    """`numbers` are those in the rule's text."""
    names = sorted({name for node in nodes for dim in node.shape for name in dims.symbols(dim)})
    sizes = {name: int(random.choice((1, 2, 3, 3, 4, 5))) for name in names}
    marks = _landmarks(nodes, numbers, random) if kind is Kind.NEAR else np.zeros(1)
    with np.errstate(all="ignore"):
        inputs = {
            node: _values(kind, random, node.dtype, extents_of(node, sizes), marks)
            for node in nodes
            if isinstance(node.op, ops.Input)
        }
    return Draw(kind, sizes, inputs)


def extents_of(node: Node, sizes: Mapping[str, int]) -> tuple[int, ...]:
    try:
        extents = node.tensor.with_shape(tuple(dims.substitute(n, sizes) for n in node.shape))
    except (ValueError, ArithmeticError) as error:
        raise Undefined(str(error)) from None
    if any(extent < 0 for extent in extents.extents):
        raise Undefined(f"{node.type} has a negative size")
    return extents.extents


def _landmarks(
    nodes: Sequence[Node], numbers: Sequence[float], random: np.random.Generator
) -> Array:
    found = [*numbers]
    for node in nodes:
        if isinstance(node.op, ops.Const | ops.Fill) and (values := np.asarray(node.op.value)).size:
            found += values.flat[random.integers(values.size, size=_SAMPLES)].tolist()
    return np.array([x for x in found if np.isfinite(x)] or [1], np.float64)


def _values(
    kind: Kind, random: np.random.Generator, dtype: DType, shape: Sequence[int], marks: Array
) -> Array:
    values = ordinary_values(random, dtype, shape)
    if dtype is DType.BOOL:
        return values
    if kind is Kind.SPECIAL:
        specials = np.array(_SPECIAL_FLOATS if dtype.is_float else (*dtype.limits, 0), dtype.numpy)
        replaced = random.random(shape) < random.choice((0.1, 0.7))
        return np.where(replaced, specials[random.integers(len(specials), size=shape)], values)
    if not dtype.is_float:
        return np.asarray(_integers(kind, random, dtype, values, marks))
    wide = values.astype(np.float64)
    match kind:
        case Kind.POSITIVE:
            wide = np.abs(wide) + 0.125
        case Kind.WHOLE:
            wide = np.rint(wide) + 0.0
        case Kind.TINY:
            wide = wide * 1e-9
        case Kind.FLAT:
            wide = wide * 10.0 ** -random.integers(7)
        case Kind.NEAR:
            near = random.choice(marks, shape) * random.choice(_AROUND, shape)
            wide = np.where(np.isfinite(near.astype(dtype.numpy)), near, wide)
        case Kind.EDGES:
            ties = np.asarray(np.rint(2 * wide) / 2 + 0.0).astype(dtype.numpy)
            towards = (ties + random.integers(-1, 2, shape)).astype(dtype.numpy)
            return np.asarray(np.where(ties == 0, ties, np.nextafter(ties, towards)))
        case Kind.LARGE:
            wide = wide * 100
    return np.asarray(wide).astype(dtype.numpy)


def _integers(
    kind: Kind, random: np.random.Generator, dtype: DType, ordinary: Array, marks: Array
) -> Array:
    if kind is Kind.POSITIVE:
        return ordinary % 2
    if kind not in (Kind.NEAR, Kind.EDGES):
        return ordinary
    if kind is Kind.NEAR:
        centres = [int(mark * factor) for mark in marks.tolist() for factor in (1, -1, 2)]
    else:
        # One size at a time, since a single value out of range leaves a Cast undefined.
        size = 2 ** int(random.choice([n for n in _LIMITING_POWERS if n < 8 * dtype.bytes]))
        centres = [size, -size]
    least, greatest = map(int, dtype.limits)
    near = [min(max(x + step, least), greatest) for x in centres for step in (-1, 0, 1)]
    return random.choice(np.array(near, dtype.numpy), ordinary.shape)
