"""Depthwise convolution and pooling, channels-last: each lane slides over a channel of its own.

A run of pixels along the last spatial axis stays in registers, so that each input is loaded once
for all the windows that hold it. Runs at the borders get code of their own, with no test in it.
"""

from __future__ import annotations

import itertools
import math

from satura.ir import ops
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.microkernel import RowTiles
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import ISSUE_WIDTH, parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    combine,
    inside,
    literal,
    masked_vectors,
    nest,
    provided,
)

#: A line of taps is unrolled, so one that is longer is left to the plain kernel.
_LONGEST_LINE = 64
_LONGEST_RUN = 14

Sliding = ops.DepthwiseConv | ops.ChannelsLastPool


def _cycles(target: Target, op: Sliding, result: TensorType) -> float:
    vectors = math.prod(result.extents[:-1]) * math.ceil(result.extents[-1] / lanes_of(target))
    per_tap = 2 if isinstance(op, ops.ChannelsLastPool) and op.combine is Combine.GREATEST else 1.2
    return vectors * (math.prod(op.window.kernel) * per_tap / ISSUE_WIDTH + 1)


def _build(b: KernelBuilder, node: Node, op: Sliding, epilogue: Epilogue) -> None:
    lines = node.tensor.extents[:-2]
    with parallel_items(b, lines, _cycles(b.target, op, node.tensor) / math.prod(lines)) as line:
        slide_line(b, node, op, line, epilogue)


def slide_line(
    b: KernelBuilder, node: Node, op: Sliding, line: Coordinates, epilogue: Epilogue
) -> None:
    """Computes the pixels along the last spatial axis."""
    window, size = op.window, node.inputs[0].tensor.extents[-2]
    pixels, stride = node.tensor.extents[-2], window.strides[-1]
    room = min(_LONGEST_RUN, max(4, b.target.vector_registers - window.kernel[-1] - 3))
    length = RowTiles.of(pixels, room if epilogue.is_light else min(room, 8)).tallest

    def pattern(first: int) -> tuple[int, range]:
        """How many pixels a run has, and which of the columns that it spans are real."""
        count, start = min(length, pixels - first), first * stride - window.before[-1]
        return count, range(
            max(0, -start), min((count - 1) * stride + window.spans[-1], size - start)
        )

    for (count, real), group in itertools.groupby(range(0, pixels, length), pattern):
        firsts = list(group)
        with b.loop("run", len(firsts)) as run:
            _slide_run(b, node, op, line, run * length + firsts[0], count, real, epilogue)


def _slide_run(
    b: KernelBuilder,
    node: Node,
    op: Sliding,
    line: Coordinates,
    first: Index,
    count: int,
    real: range,
    epilogue: Epilogue,
) -> None:
    x, window, dtype = node.inputs[0], op.window, node.dtype.arithmetic
    how = op.combine if isinstance(op, ops.ChannelsLastPool) else Combine.SUM
    stride, dilation = window.strides[-1], window.dilations[-1]
    uses: dict[int, list[tuple[int, int]]] = {}
    for pixel, tap in itertools.product(range(count), range(window.kernel[-1])):
        uses.setdefault(pixel * stride + tap * dilation, []).append((pixel, tap))

    with masked_vectors(b, node.tensor.extents[-1], b.lanes) as (channel, mask):
        totals = b.local("acc", literal(how.identity(dtype), dtype, b.lanes), count)
        with nest(b, "tap", window.kernel[:-1]) as taps:
            axes = zip(line[1:], window.strides, taps, window.dilations, window.before)
            source = [at * s + t * d - before for at, s, t, d, before in axes]
            with provided(b, inside(source, x.tensor.extents[1:-2])):
                reader = Reader(b, b.lanes, mask)
                for column in sorted(uses.keys() & set(real)):
                    across = first * stride + column - window.before[-1]
                    value = reader.widened(x, (line[0], *source, across, channel))
                    for pixel, tap in uses[column]:
                        if isinstance(op, ops.ChannelsLastPool):
                            b.assign(totals[pixel], combine(b, how, totals[pixel], value))
                        else:
                            weight = reader.widened(
                                node.inputs[1], (flatten((*taps, tap), window.kernel), channel)
                            )
                            b.assign(totals[pixel], ex.fma(value, weight, totals[pixel]))
        with b.unroll("i", count) as i:
            epilogue.put((*line, first + i, channel), totals[i], mask)


def _microseconds(target: Target, work: Workload[Sliding]) -> float:
    if work.op.window.kernel[-1] > _LONGEST_LINE:
        return math.inf
    lines = math.prod(work.result.extents[:-2])
    return parallel_microseconds(target, _cycles(target, work.op, work.result), lines)


def _flops(work: Workload[Sliding]) -> int:
    multiplies = isinstance(work.op, ops.DepthwiseConv)
    return 2 * work.result.size * math.prod(work.op.window.kernel) * multiplies


SLIDING = KernelRecord(
    operators=(ops.DepthwiseConv, ops.ChannelsLastPool),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=False,
)
