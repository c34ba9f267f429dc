"""What each operator takes to compute, with its operands at hand."""

from __future__ import annotations

import math

from satura.ir import ops
from satura.ir.graph import Op
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering import scalar
from satura.lowering.kernels import (
    attention,
    convolution,
    matmul,
    paired,
    plain,
    rows,
    sliding,
    strassen,
    winograd,
)
from satura.lowering.kernels.blocking import Product, blockings
from satura.lowering.kernels.context import lanes_of
from satura.lowering.kernels.streams import STREAMED
from satura.lowering.kernels.tasks import ISSUE_WIDTH, parallel_microseconds

#: Cycles per element that is moved on its own, by a gather or a scatter.
_STRAY_ELEMENT_CYCLES = 2.5
#: Cycles per vector to transpose in whole squares.
_TILED_CYCLES = 3
#: Every view has some price, so that of two equal forms the shorter is taken.
_VIEW_CYCLES = 0.02
#: A copy, and the part of the work that neighbouring tasks repeat.
_STAGING_CYCLES = 2
_SORT_CYCLES_PER_STEP = 12


def predict(target: Target, op: Op, operands: tuple[TensorType, ...], result: TensorType) -> float:
    """Microseconds, or infinity for an operator that has no kernel."""
    if isinstance(op, STREAMED):
        per_vector = _stream_cycles(target, op, operands, result)
        return (
            parallel_microseconds(target, (per_vector + 2) * _vectors(target, result))
            * per_vector
            / (per_vector + 2)
        )
    if product := _product(target, op, operands, result):
        packing = 0.0
        if isinstance(op, ops.MatMul | ops.ByteMatMul):
            packing = parallel_microseconds(target, 200 + 6 * _vectors(target, operands[1]))
        return packing + blockings(target, product)[0].microseconds
    match op:
        case ops.Attention() if all(x.size for x in operands):
            return attention.plan(target, operands[1], result).microseconds
        case ops.DepthwiseConv() | ops.LastPool() if op.window.kernel[-1] <= sliding.LONGEST_LINE:
            return parallel_microseconds(
                target, sliding.cycles(target, op, result), math.prod(result.extents[:-2])
            )
        case ops.Conv() | ops.ConvTranspose() | ops.Pool():
            return parallel_microseconds(target, plain.cycles(target, op, operands[0], result))
        case ops.Reduce() | ops.Softmax() | ops.LayerNorm() | ops.RMSNorm():
            return parallel_microseconds(target, *rows.cycles(target, op, operands[0]))
        case ops.Cumulative() | ops.Scatter():
            return parallel_microseconds(target, 2 * (result.size + operands[-1].size), 1)
        case ops.ArgSort():
            steps = result.size * result.extents[-1].bit_length()
            return parallel_microseconds(
                target, _SORT_CYCLES_PER_STEP * steps, math.prod(result.extents[:-1])
            )
        case ops.MatMul() | ops.ByteMatMul() | ops.Attention():  # with nothing to sum
            return 0.0
    return math.inf


def flops(op: Op, operands: tuple[TensorType, ...], result: TensorType) -> int:
    """The arithmetic of the operator's definition, which a Winograd kernel does not all do."""
    match op:
        case (
            ops.MatMul()
            | ops.ByteMatMul()
            | ops.PanelMatMul()
            | ops.PairedMatMul()
            | ops.StrassenMatMul()
        ):
            return 2 * result.size * operands[0].extents[-1]
        case ops.PanelConv() | ops.WinogradConv():
            inner = operands[0].extents[-1] // (op.groups if isinstance(op, ops.PanelConv) else 1)
            return 2 * result.size * math.prod(op.window.kernel) * inner
        case ops.PhaseConv():
            return 2 * operands[0].size * math.prod(op.window.kernel) * op.channels
        case ops.Conv() | ops.ConvTranspose():
            slid = result if isinstance(op, ops.Conv) else operands[0]
            return 2 * slid.size * math.prod(operands[1].extents[1:])
        case ops.DepthwiseConv():
            return 2 * result.size * math.prod(op.window.kernel)
        case ops.Attention():
            depth, length = operands[1].extents[-2:]
            return 2 * math.prod(result.extents[:-1]) * length * (depth + result.extents[-1])
        case ops.Unary() | ops.Binary():
            return result.size
    return 0


def _product(
    target: Target, op: Op, operands: tuple[TensorType, ...], result: TensorType
) -> Product | None:
    if not all(x.size for x in (*operands, result)):
        return None
    match op:
        case ops.MatMul() | ops.ByteMatMul():
            return matmul.describe(target, matmul.panels_for(target, operands[1], result), result)
        case ops.PanelMatMul():
            return matmul.describe(target, operands[1], result)
        case ops.PairedMatMul():
            return paired.describe(target, operands[0], operands[1])
        case ops.StrassenMatMul():
            return strassen.describe(target, operands[0], operands[1])
        case ops.PanelConv() | ops.PhaseConv():
            return convolution.describe(target, op, operands[0], operands[1], result)
        case ops.WinogradConv():
            return winograd.describe(target, op, operands[1], result)
    return None


def _vectors(target: Target, type: TensorType) -> float:
    return type.size / lanes_of(target)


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
        case ops.Random():
            return 16
    return 1 / ISSUE_WIDTH
