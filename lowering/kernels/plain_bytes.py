"""A convolution of bytes as its definition reads, for the ones that no tuned kernel takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from satura.ir import dims, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.syntax import Expr
from satura.ir.target import Target
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import inside, literal, masked_vectors, nest, provided


def _cycles(target: Target, w: Sequence[int]) -> float:
    """For one pixel. Each lane has a filter of its own, whose weights are gathered."""
    lanes = lanes_of(target)
    return math.ceil(w[0] / lanes) * (math.prod(w[1:]) * 3 * lanes + 4)


def _build(b: KernelBuilder, node: Node, op: ops.ByteConv, epilogue: Epilogue) -> None:
    (x, zero, w, offsets), window = node.inputs, op.window
    filters, inner, *_ = w.tensor.extents
    with (
        parallel_items(b, node.shape[:-1], _cycles(b.target, w.tensor.extents)) as (image, *pixel),
        masked_vectors(b, filters, b.lanes) as (channel, mask),
    ):
        total = b.local("total", literal(0, DType.I32, b.lanes))[0]
        with nest(b, "tap", window.kernel) as tap:
            axes = zip(pixel, window.strides, tap, window.dilations, window.before)
            source = [at * s + t * d - before for at, s, t, d, before in axes]
            with provided(b, inside(source, x.shape[1:-1])), b.loop("c", inner) as c:
                read = Reader(b, b.lanes, mask).value
                first = channel // (filters // op.groups) * inner
                left = _centred(read(x, (image, *source, first + c)), read(zero, ()))
                right = _centred(read(w, (channel, c, *tap)), read(offsets, (channel,)))
                b.assign(total, ex.fma(left, right, total))
        epilogue.put((image, *pixel, channel), total, mask)


def _centred(x: Expr, zero: Expr) -> Expr:
    return ex.sub(ex.convert(x, DType.I32), ex.convert(zero, DType.I32))


def _microseconds(target: Target, work: Workload[ops.ByteConv]) -> float:
    pixels = math.prod(work.result.extents[:-1])
    return parallel_microseconds(target, pixels * _cycles(target, work.operands[2].extents))


def _flops(work: Workload[ops.ByteConv]) -> Dim:
    return 2 * work.result.elements * dims.product(work.operands[2].shape[1:])


BYTE_CONVOLUTION = KernelRecord(
    operators=(ops.ByteConv,),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=False,
)
