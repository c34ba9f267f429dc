"""What each operator of a stream takes to compute, with its operands at hand."""

from __future__ import annotations

import math

from satura.ir import ops
from satura.ir.dims import Dim
from satura.ir.graph import Op
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering import scalar
from satura.lowering.scheduling.context import lanes_of
from satura.lowering.scheduling.tasks import ISSUE_WIDTH, parallel_microseconds

#: Cycles per element that is moved on its own, by a gather or a scatter.
_STRAY_ELEMENT_CYCLES = 2.5
#: Cycles per vector to transpose in whole squares.
_TILED_CYCLES = 3
#: Every view has some price, so that of two equal forms the shorter is taken.
_VIEW_CYCLES = 0.02
#: A copy, and the part of the work that neighbouring tasks repeat.
_STAGING_CYCLES = 2
#: To clamp, convert and pack.
_SATURATING_CYCLES = 1.7
#: A load and a store. They are priced elsewhere, but help to decide how many threads take part.
_ACCESS_CYCLES = 2


def stream_microseconds(
    target: Target, op: Op, operands: tuple[TensorType, ...], result: TensorType
) -> float:
    own, vectors = _stream_cycles(target, op, operands, result), result.size / lanes_of(target)
    whole = own + _ACCESS_CYCLES
    return parallel_microseconds(target, whole * vectors) * own / whole


def stream_flops(op: Op, result: TensorType) -> Dim:
    return result.elements if isinstance(op, ops.Unary | ops.Binary) else 0


def _last_axis(type: TensorType) -> int:
    """The innermost axis that has more than one element."""
    return max((axis for axis, extent in enumerate(type.extents) if extent > 1), default=0)


def _stream_cycles(
    target: Target, op: Op, operands: tuple[TensorType, ...], result: TensorType
) -> float:
    """Per vector of the result."""
    if result.size <= 1:
        return _VIEW_CYCLES
    lanes = lanes_of(target)
    stray = _STRAY_ELEMENT_CYCLES * lanes
    last = _last_axis(result)
    match op:
        case ops.Unary(fn) | ops.Binary(fn):
            return scalar.instructions(fn, operands[0].dtype) / ISSUE_WIDTH
        case ops.Transpose(perm) if perm[last] != (inner := _last_axis(operands[0])):
            short = min(result.extents[last], result.extents[perm.index(inner)], lanes)
            return _TILED_CYCLES * lanes / short if isinstance(op, ops.TiledTranspose) else stray
        case ops.Slice(axis, _, _, step) if axis == last and step != 1:
            return stray
        case ops.Gather(axis) if math.prod(operands[0].extents[axis + 1 :]) == 1:
            return stray
        case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Broadcast() | ops.InPlace():
            return _VIEW_CYCLES
        case ops.Staged() | ops.Buffered():
            return _STAGING_CYCLES
        case ops.Saturate():
            return _SATURATING_CYCLES
        case ops.Random():
            return 16
    return 1 / ISSUE_WIDTH
