"""Window operators in ONNX's own layout, as their definitions read.

These serve every type, rank and window that no tuned kernel takes. Lanes run along the last axis.
"""

from __future__ import annotations

import math

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.estimates import NO_ESTIMATE
from satura.ir.graph import Node, Op
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Expr
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    below,
    combine,
    inside,
    literal,
    masked_vectors,
    nest,
)

Windowed = ops.Conv | ops.ConvTranspose | ops.Pool


def _inner_channels(op: Op, x: TensorType) -> Dim:
    return x.shape[1] // op.groups if isinstance(op, ops.Conv | ops.ConvTranspose) else 1


def _taps(op: Windowed, x: TensorType) -> Shape:
    """Some models pool a whole image of any size by a window of a thousand pixels a side."""
    return op.window.reach(x.shape[2:]) if isinstance(op, ops.Pool) else op.window.kernel


def _cycles(target: Target, op: Windowed, x: TensorType, result: TensorType) -> float:
    lanes = lanes_of(target)
    vectors = math.prod(result.extents[:-1]) * math.ceil(result.extents[-1] / lanes)
    per_term = 4 if op.window.strides[-1] == 1 else 3 * lanes  # one accumulator, or a gather
    inner = NO_ESTIMATE(_inner_channels(op, x))
    return vectors * NO_ESTIMATE(dims.product(_taps(op, x))) * (inner * per_term + 4)


def _build(b: KernelBuilder, node: Node, op: Windowed, epilogue: Epilogue) -> None:
    x, dtype = node.inputs[0], node.dtype.arithmetic
    *outer, last = node.shape
    how = op.combine if isinstance(op, ops.Pool) else Combine.SUM
    inner, typical = _inner_channels(op, x.tensor), b.typical.type(node.tensor)
    cycles = _cycles(b.target, op, b.typical.type(x.tensor), typical)
    each = cycles / math.prod(typical.extents[:-1])
    with parallel_items(b, outer, each, node.tensor.elements) as (image, channel, *line):
        with masked_vectors(b, last, b.lanes) as (column, mask):
            total = b.local("total", literal(how.identity(dtype), dtype, b.lanes))[0]
            with nest(b, "tap", _taps(op, x.tensor)) as tap:
                source, real = _source(b, op, (*line, column), tap, x.tensor)
                real = ex.both(real, mask)
                reader = Reader(b, b.lanes, real and b.let(real, "real"))
                with b.loop("c", inner) as c:
                    if isinstance(op, ops.Pool):
                        term = reader.widened(x, (image, channel, *source))
                    else:
                        per_group = outer[1] // op.groups
                        read = channel // per_group * inner + c
                        filter = (
                            (channel, c)
                            if isinstance(op, ops.Conv)
                            else (read, channel % per_group)
                        )
                        weight = reader.widened(node.inputs[1], (*filter, *tap))
                        term = ex.mul(reader.widened(x, (image, read, *source)), weight)
                    updated = combine(b, how, total, b.let(term))
                    b.assign(
                        total, ex.select(reader.mask, updated, total) if reader.mask else updated
                    )
            if not isinstance(op, ops.Pool):
                b.assign(
                    total, ex.add(total, Reader(b, b.lanes).widened(node.inputs[2], (channel,)))
                )
            epilogue.put((image, channel, *line, column), total, mask)


def _source(
    b: KernelBuilder, op: Windowed, pixel: Coordinates, tap: Coordinates, x: TensorType
) -> tuple[list[Index], Expr | None]:
    """The input position that a tap brings to an output pixel, and the lanes that have one."""
    window, source, real = op.window, [], None
    for at, t, stride, dilation, before in zip(
        pixel, tap, window.strides, window.dilations, window.before
    ):
        if isinstance(op, ops.ConvTranspose):
            reach = at + before - t * dilation
            source.append(reach // stride)
            real = ex.both(real, below(reach % stride, 1, b.lanes))
        else:
            source.append(at * stride + t * dilation - before)
    return source, ex.both(real, inside(source, x.shape[2:], b.lanes))


def _microseconds(target: Target, work: Workload[Windowed]) -> float:
    return parallel_microseconds(target, _cycles(target, work.op, work.operands[0], work.result))


def _flops(work: Workload[Windowed]) -> Dim:
    if isinstance(work.op, ops.Pool):
        return 0
    slid = work.result if isinstance(work.op, ops.Conv) else work.operands[0]
    return 2 * slid.elements * dims.product(work.operands[1].shape[1:])


PLAIN_WINDOWS = KernelRecord(
    operators=(ops.Conv, ops.ConvTranspose, ops.Pool),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=False,
)
