"""A run of a depthwise convolution of bytes, by dot products.

Each lane is a channel, and holds the bytes of one column from two or four lines of the window. A
line in the padding has its weights cleared, and reads a real line in its stead.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from satura.ir import dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import LANE, Index, IndexLike, maximum, minimum, unflatten
from satura.ir.loops.syntax import Expr, Fn
from satura.ir.target import ByteDot, Target
from satura.ir.types import TensorType
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.rates import INTEGER_WIDTH, dot_slowdown, word_slowdown
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import ISSUE_WIDTH
from satura.lowering.scheduling.vectors import Coordinates, inside, literal


@dataclass(frozen=True)
class Run:
    """Neighbouring pixels of a line, whose sums stay in registers."""

    line: Coordinates
    #: The first column that it spans, which may be in the padding.
    start: Index
    count: int
    #: For each column from there on, the pixels that read it, and by which tap.
    uses: Mapping[int, list[tuple[int, int]]]
    #: Those of the columns that are no padding. None: each must be tested.
    real: range | None

    def source(self, window: ops.Window, taps: Sequence[IndexLike]) -> list[Index]:
        """The line of the image under these taps of the outer axes."""
        axes = zip(self.line[1:], window.strides, taps, window.dilations, window.before)
        return [at * s + Index.of(t) * d - before for at, s, t, d, before in axes]


def cycles(target: Target, op: ops.ByteDepthwiseConv, panels: TensorType) -> float:
    """For one vector of one pixel."""
    taps, _, steps, _, _ = panels.extents
    each = dot_slowdown(target) if panels.dtype is DType.I8 else word_slowdown(target)
    joins = 3 * math.prod(op.window.kernel[:-1]) - 2 * steps
    return taps * steps * each / ISSUE_WIDTH + joins * op.window.strides[-1] / INTEGER_WIDTH


def sums(
    b: KernelBuilder,
    node: Node,
    op: ops.ByteDepthwiseConv,
    run: Run,
    channel: Index,
    mask: Expr | None,
) -> Registers:
    (x, zero, panels), (*outer, taps) = node.inputs, op.window.kernel
    group, lines = panels.tensor.extent(-1), math.prod(outer)
    bits, dtype = 32 // group, DType.U8 if group == 4 else DType.I16
    # Bytes and their zero point move alike, for a CPU that multiplies only signed ones.
    is_signed = group == 4 and b.target.byte_dot is ByteDot.SIGNED
    none = literal(0, DType.I32, b.lanes)

    def operand(word: Expr) -> Expr:
        word = ex.apply(Fn.XOR, word, 0x80808080) if is_signed else word
        return b.let(ex.bitcast(word, DType.I8 if is_signed else dtype))

    def word_of(values: Sequence[Expr]) -> Expr:
        wide = (ex.convert(value, DType.U32) for value in values)
        moved = (ex.apply(Fn.SHL, v, i * bits) if i else v for i, v in enumerate(wide))
        return functools.reduce(lambda a, c: ex.apply(Fn.OR, a, c), moved)

    padding = b.let(word_of([Reader(b, b.lanes).value(zero, ())] * group))
    has_pixels = inside([Index()], [dims.product(x.shape[1:-1])], b.lanes)
    totals, offset = b.local("acc", none, run.count), none
    for first in range(0, lines, group):
        rows = range(first, min(first + group, lines))
        sources = [run.source(op.window, unflatten(Index.of(row), outer)) for row in rows]
        kept = word_of([_ones_inside(b, source, x, bits) for source in sources])
        weights = []
        for tap in range(taps):
            at = ((tap * panels.tensor.extent(2) + first // group) * x.shape[-1] + channel) * group
            word = _words(b, panels, at, group, mask)
            weights.append(
                b.let(ex.bitcast(ex.apply(Fn.AND, word, ex.splat(kept, b.lanes)), panels.dtype))
            )
            offset = b.let(ex.dot(offset, operand(padding), weights[-1]))
        nearest = [[_clamped(at, n) for at, n in zip(source, x.shape[1:])] for source in sources]
        for column, uses in run.uses.items():
            word, across = padding, run.start + column
            if run.real is None or column in run.real:
                is_real = inside([across], x.shape[-2:-1]) if run.real is None else None
                across = _clamped(across, x.shape[-2]) if is_real else across
                reader = Reader(b, b.lanes, ex.both(mask, has_pixels))
                word = word_of(
                    [reader.value(x, (run.line[0], *at, across, channel)) for at in nearest]
                )
                word = ex.select(is_real, word, padding) if is_real else word
            value = operand(word)
            for pixel, tap in uses:
                b.assign(totals[pixel], ex.dot(totals[pixel], value, weights[tap]))
    if not isinstance(zero.op, ops.Const) or zero.op.value or is_signed:
        with b.unroll("i", run.count) as i:
            b.assign(totals[i], ex.sub(totals[i], offset))
    return totals


def _words(b: KernelBuilder, panels: Node, at: Index, group: int, mask: Expr | None) -> Expr:
    """`at` holds each lane's first weight."""
    lanes = b.lanes * group
    wide = mask and ex.shuffle(mask, mask, [lane // group for lane in range(lanes)])
    address = at.substitute({LANE: 0}) + Index.lane(lanes)
    return ex.bitcast(ex.read(b.buffers[panels], address, lanes, wide), DType.U32)


def _ones_inside(b: KernelBuilder, source: Sequence[Index], x: Node, bits: int) -> Expr:
    ones, is_real = literal(2**bits - 1, DType.U32), inside(source, x.shape[1:-2])
    return ex.select(is_real, ones, 0) if is_real else ones


def _clamped(at: Index, extent: dims.Dim) -> Index:
    return maximum(minimum(at, extent - 1), 0)
