"""Depthwise convolution and pooling, channels-last: each lane slides over a channel of its own.

A run of pixels along the last spatial axis stays in registers, so that each input is loaded once
for all the windows that hold it. Runs at the borders get code of their own: with no test in it
if the width is constant, and otherwise with one for each column.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from satura.ir import ops
from satura.ir.dims import Dim, ceil_div
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import Index, flatten, maximum, minimum
from satura.ir.loops.syntax import Expr
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling import byte_lines
from satura.lowering.scheduling.byte_lines import Run
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.microkernel import RowTiles
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import ISSUE_WIDTH, parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    below,
    combine,
    inside,
    literal,
    masked_vectors,
    nest,
    provided,
)

#: A line of taps is unrolled, so one that is longer is left to the plain kernel.
_LONGEST_LINE = 64
#: Pixels of a run, each with a register and a copy of the epilogue.
_LONGEST_RUN = 14
#: Of a pixel's sums, the least that a thread takes.
_SHARED_BYTES = 256

Sliding = ops.DepthwiseConv | ops.ChannelsLastPool | ops.ByteDepthwiseConv


def _cycles(target: Target, op: Sliding, weights: TensorType, result: TensorType) -> float:
    vectors = math.prod(result.extents[:-1]) * math.ceil(result.extents[-1] / lanes_of(target))
    if isinstance(op, ops.ByteDepthwiseConv):
        return vectors * (byte_lines.cycles(target, op, weights) + 1)
    per_tap = 2 if isinstance(op, ops.ChannelsLastPool) and op.combine is Combine.GREATEST else 1.2
    return vectors * (math.prod(op.window.kernel) * per_tap / ISSUE_WIDTH + 1)


class _Channels(NamedTuple):
    """One of so many equal parts of them."""

    part: Index
    parts: int


_ALL_CHANNELS = _Channels(Index(), 1)


def _channel_parts(target: Target, result: TensorType) -> int:
    """With few lines, as for a sequence, threads share each by whole cache lines of channels."""
    *lines, _, channels = result.extents
    units, rest = divmod(channels * result.dtype.bytes, _SHARED_BYTES)
    if rest or math.prod(lines) >= 2 * target.cores:
        return 1
    return max((n for n in range(1, 2 * target.cores + 1) if units and units % n == 0), default=1)


def _build(b: KernelBuilder, node: Node, op: Sliding, epilogue: Epilogue) -> None:
    lines, typical = node.shape[:-2], b.typical.type(node.tensor)
    each = _cycles(b.target, op, node.inputs[-1].tensor, typical) / math.prod(typical.extents[:-2])
    parts = _channel_parts(b.target, typical) if isinstance(node.shape[-1], int) else 1
    with parallel_items(b, (*lines, parts), each / parts, node.tensor.elements) as (*line, part):
        slide_line(b, node, op, tuple(line), epilogue, _Channels(part, parts))


def slide_line(
    b: KernelBuilder,
    node: Node,
    op: Sliding,
    line: Coordinates,
    epilogue: Epilogue,
    channels: _Channels = _ALL_CHANNELS,
) -> None:
    """Computes the pixels along the last spatial axis."""
    window, size = op.window, node.inputs[0].shape[-2]
    pixels, stride = node.shape[-2], window.strides[-1]
    room = min(_LONGEST_RUN, max(4, b.target.vector_registers - window.kernel[-1] - 3))
    length = RowTiles.of(b.typical(pixels), room if epilogue.is_light else min(room, 8)).tallest
    if not isinstance(pixels, int) or not isinstance(size, int):
        span = (length - 1) * stride + window.spans[-1]
        with b.loop("run", ceil_div(pixels, length)) as run:
            # The last run steps back to end with the line, unless that is shorter than one run.
            first = maximum(minimum(run * length, pixels - length), 0)
            start = first * stride - window.before[-1]
            is_inner = ex.both(below(-1, start), below(start + span - 1, size))
            assert is_inner is not None
            with b.when(is_inner):
                _slide_run(b, node, op, line, channels, first, length, range(span), epilogue)
            with b.otherwise():
                _slide_run(b, node, op, line, channels, first, length, None, epilogue)
        return

    def pattern(first: int) -> tuple[int, range]:
        """How many pixels a run has, and which of the columns that it spans are real."""
        count, start = min(length, pixels - first), first * stride - window.before[-1]
        return count, range(
            max(0, -start), min((count - 1) * stride + window.spans[-1], size - start)
        )

    for (count, real), group in itertools.groupby(range(0, pixels, length), pattern):
        firsts = list(group)
        with b.loop("run", len(firsts)) as run:
            _slide_run(b, node, op, line, channels, run * length + firsts[0], count, real, epilogue)


def _slide_run(
    b: KernelBuilder,
    node: Node,
    op: Sliding,
    line: Coordinates,
    channels: _Channels,
    first: Index,
    count: int,
    real: range | None,
    epilogue: Epilogue,
) -> None:
    """`real` are the columns under the run that are no padding. None: each is tested."""
    window = op.window
    stride, dilation = window.strides[-1], window.dilations[-1]
    uses: dict[int, list[tuple[int, int]]] = {}
    for pixel, tap in itertools.product(range(count), range(window.kernel[-1])):
        uses.setdefault(pixel * stride + tap * dilation, []).append((pixel, tap))
    run = Run(line, first * stride - window.before[-1], count, dict(sorted(uses.items())), real)
    width = node.shape[-1] // channels.parts
    with masked_vectors(b, width, b.lanes) as (within, mask):
        channel = channels.part * width + within
        if isinstance(op, ops.ByteDepthwiseConv):
            totals = byte_lines.sums(b, node, op, run, channel, mask)
        else:
            totals = _totals(b, node, op, run, channel, mask)
        with b.unroll("i", count) as i:
            with provided(b, inside([first + i], node.shape[-2:-1]) if real is None else None):
                epilogue.put((*line, first + i, channel), totals[i], mask)


def _totals(
    b: KernelBuilder, node: Node, op: Sliding, run: Run, channel: Index, mask: Expr | None
) -> Registers:
    x, window, dtype = node.inputs[0], op.window, node.dtype.arithmetic
    how = op.combine if isinstance(op, ops.ChannelsLastPool) else Combine.SUM
    totals = b.local("acc", literal(how.identity(dtype), dtype, b.lanes), run.count)
    with nest(b, "tap", window.kernel[:-1]) as taps:
        source = run.source(window, taps)
        with provided(b, inside(source, x.shape[1:-2])):
            reader = Reader(b, b.lanes, mask)
            for column in (x for x in run.uses if run.real is None or x in run.real):
                position = (run.line[0], *source, run.start + column, channel)
                if run.real is None:
                    value = _or_padding(b, x, position, mask, how.identity(dtype))
                else:
                    value = reader.widened(x, position)
                for pixel, tap in run.uses[column]:
                    if isinstance(op, ops.ChannelsLastPool):
                        b.assign(totals[pixel], combine(b, how, totals[pixel], value))
                    else:
                        at = flatten((*taps, tap), window.kernel), channel
                        weight = reader.widened(node.inputs[1], at)
                        b.assign(totals[pixel], ex.fma(value, weight, totals[pixel]))
    return totals


def _or_padding(
    b: KernelBuilder, x: Node, position: Coordinates, mask: Expr | None, padding: float
) -> Expr:
    is_real = inside(position[-2:-1], x.shape[-2:-1])
    if is_real is None:
        return Reader(b, b.lanes, mask).widened(x, position)
    is_real = b.let(is_real, "real")
    value = Reader(b, b.lanes, ex.both(mask, ex.splat(is_real, b.lanes))).widened(x, position)
    return b.let(ex.select(is_real, value, padding))


def _microseconds(target: Target, work: Workload[Sliding]) -> float:
    if work.op.window.kernel[-1] > _LONGEST_LINE:
        return math.inf
    lines = math.prod(work.result.extents[:-2]) * _channel_parts(target, work.result)
    return parallel_microseconds(
        target, _cycles(target, work.op, work.operands[-1], work.result), lines
    )


def _flops(work: Workload[Sliding]) -> Dim:
    multiplies = not isinstance(work.op, ops.ChannelsLastPool)
    return 2 * work.result.elements * math.prod(work.op.window.kernel) * multiplies


SLIDING = KernelRecord(
    operators=(ops.DepthwiseConv, ops.ChannelsLastPool, ops.ByteDepthwiseConv),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=False,
)
