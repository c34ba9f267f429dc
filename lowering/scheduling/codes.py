"""Decodes panels of block-quantized weights, and rounds activations to bytes for them.

A word is 32 bits of one column's codes. As bytes it is several parts: the lowest code of each of
its four bytes, then the next, and so on. Rounded activations are stored in that order too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, IndexLike
from satura.ir.loops.syntax import Apply, Buffer, Expr, Fn
from satura.ir.ops.blocks import ACTIVATION_STEPS, BLOCK_UNIT, block_length
from satura.ir.target import ByteDot, Target
from satura.ir.types import TensorType
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.microkernel import CACHE_LINE
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.vectors import literal

#: So many products of a code of up to 4 bits and a byte, summed in pairs, fit two int16.
_PAIRED_GROUP = 32
#: So many products of any bytes are a sum that float32 holds exactly.
_LONGEST_GROUP = 128


@dataclass(frozen=True)
class Layout:
    """The extents of one panel of a `PanelBlockMatMul`."""

    bits: int
    vectors: int
    blocks: int
    block: int
    #: Whether byte products are summed in int16.
    is_paired: bool

    @staticmethod
    def of(target: Target, bits: int, codes: TensorType, scales: TensorType) -> Layout:
        (_, words, width, _), blocks = codes.extents, scales.extent(1)
        is_paired = target.byte_dot is ByteDot.PAIRS and bits <= 4
        block = block_length(4 * words, blocks, bits)
        return Layout(bits, width // lanes_of(target), blocks, block, is_paired)

    @property
    def depth(self) -> int:
        return self.blocks * self.block

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def group(self) -> int:
        """The part of a block that is summed before its scale is applied."""
        longest = _PAIRED_GROUP if self.is_paired else _LONGEST_GROUP
        return max(n for n in range(BLOCK_UNIT, longest + 1, BLOCK_UNIT) if self.block % n == 0)

    @property
    def groups(self) -> int:
        return self.depth // self.group


@dataclass(frozen=True)
class Panel:
    """Reads one panel. Each method gives one vector of its columns."""

    b: KernelBuilder
    node: Node
    layout: Layout
    number: Index
    #: The levels as one vector, if there are any.
    table: Expr | None

    @property
    def is_signed(self) -> bool:
        """Whether bytes are moved down by 128, since the CPU multiplies only signed ones."""
        return self.b.target.byte_dot is ByteDot.SIGNED

    def scale(self, group: Index, vector: IndexLike) -> Expr:
        return self._parameter(self.node.inputs[2], group, vector)

    def zero(self, group: Index, vector: IndexLike) -> Expr:
        return self._parameter(self.node.inputs[3], group, vector)

    def zero_of_bytes(self, group: Index, vector: IndexLike) -> Expr:
        zero = self.zero(group, vector)
        return self.b.let(ex.sub(zero, 128)) if self.is_signed and self.layout.bits == 8 else zero

    def word(self, word: Index, vector: IndexLike) -> Expr:
        lanes = 4 * self.b.lanes
        address = self._start(word) + Index.of(vector) * lanes + Index.lane(lanes)
        return self.b.let(ex.bitcast(ex.read(self._codes, address, lanes), DType.U32), "word")

    def floats(self, word: Expr, zero: Expr) -> Iterator[Expr]:
        """Each code of a word less the zero point."""
        bits = self.layout.bits
        for shift in range(0, 32, bits):
            code = ex.apply(Fn.SHR, word, shift) if shift else word
            if self.table:
                level: Expr = Apply(Fn.LOOKUP, (self.table, code), zero.type)
            else:
                code = ex.apply(Fn.AND, code, 2**bits - 1) if shift + bits < 32 else code
                level = ex.convert(ex.bitcast(code, DType.I32), DType.F32)
            yield self.b.let(ex.sub(level, zero), "w")

    def bytes(self, word: Expr) -> Iterator[Expr]:
        """Each part of a word."""
        bits, dtype = self.layout.bits, DType.I8 if self.is_signed else DType.U8
        for shift in range(0, 8, bits):
            part = ex.apply(Fn.SHR, word, shift) if shift else word
            if bits < 8:
                part = ex.apply(Fn.AND, part, (2**bits - 1) * 0x01010101)
            elif self.is_signed:
                part = ex.apply(Fn.XOR, part, 0x80808080)
            yield self.b.let(ex.bitcast(part, dtype), "w")

    def prefetch(self, group: Index, level: int) -> None:
        """Asks for all that a group needs, which may lie in a later panel."""
        b, layout = self.b, self.layout
        words, width = layout.group // layout.per_word, layout.vectors * b.lanes
        with b.unroll("line", -(-4 * words * width // CACHE_LINE)) as line:
            b.prefetch(self._codes, self._start(group * words) + line * CACHE_LINE, level)
        for x in (x for x in self.node.inputs[2:] if x.rank > 2):
            for column in range(0, width, CACHE_LINE // x.dtype.bytes):
                block = self.number * layout.blocks + self._block(group)
                b.prefetch(b.buffers[x], block * width + column, level)

    @property
    def _codes(self) -> Buffer:
        return self.b.buffers[self.node.inputs[1]]

    def _start(self, word: Index) -> Index:
        layout = self.layout
        words = layout.depth // layout.per_word
        return (self.number * words + word) * (4 * layout.vectors * self.b.lanes)

    def _block(self, group: Index) -> Index:
        return group // (self.layout.block // self.layout.group)

    def _parameter(self, x: Node, group: Index, vector: IndexLike) -> Expr:
        column = Index.of(vector) * self.b.lanes + Index.lane(self.b.lanes)
        position = (self.number, self._block(group), column, Index())
        return Reader(self.b, self.b.lanes).widened(x, position if x.rank > 2 else (Index(),) * 2)


def table_of(b: KernelBuilder, op: ops.PanelBlockMatMul) -> Expr | None:
    if not op.levels:
        return None
    parts = [literal(level, DType.F32) for level in op.levels]
    while len(parts) > 1:
        picks = range(2 * parts[0].type.lanes)
        parts = [ex.shuffle(*pair, picks) for pair in zip(parts[::2], parts[1::2])]
    return b.let(parts[0], "levels")


@dataclass(frozen=True)
class RoundedRows:
    """Scratch with rows of activations as bytes. Each group has a scale, and minus its sum."""

    steps: Buffer
    terms: Buffer
    layout: Layout

    @staticmethod
    def of(b: KernelBuilder, rows: Dim, layout: Layout) -> RoundedRows:
        steps = b.scratch("steps", DType.I8, (rows, layout.depth))
        return RoundedRows(steps, b.scratch("terms", DType.F32, (rows, layout.groups, 2)), layout)

    def four(self, row: Index, step: Index) -> Expr:
        return ex.read(self.steps, row * self.layout.depth + 4 * step + Index.lane(4), 4)

    def scale(self, row: Index, group: Index, lanes: int) -> Expr:
        return ex.read(self.terms, self._terms_at(row, group), lanes)

    def negated_sum(self, row: Index, group: Index, lanes: int) -> Expr:
        return ex.read(self.terms, self._terms_at(row, group) + 1, lanes)

    def write(self, b: KernelBuilder, row: Index, read: Callable[[Index], Expr]) -> None:
        """`read` gives `BLOCK_UNIT` floats of the row."""
        layout, lane = self.layout, Index.lane(BLOCK_UNIT)
        with b.loop("block", layout.blocks) as block:
            # The bits of magnitudes order as the numbers do, with NaN above them all.
            largest = b.local("largest", literal(0, DType.I32, BLOCK_UNIT))[0]
            with _units(b, layout.block) as unit:
                value = read(block * layout.block + unit * BLOCK_UNIT + lane)
                bits = ex.bitcast(ex.apply(Fn.ABS, value), DType.I32)
                b.assign(largest, ex.larger(largest, bits))
            size = b.let(ex.bitcast(_folded(b, Fn.MAX, largest), DType.F32))
            scale = b.let(ex.div(size, ACTIVATION_STEPS))
            factor = b.let(ex.splat(ex.div(ACTIVATION_STEPS, size), BLOCK_UNIT))
            groups = layout.block // layout.group
            with b.loop("group", groups) as nth:
                group = block * groups + nth
                self._write_group(b, row, group, lambda at: ex.mul(read(at), factor))
                b.write(self.terms, self._terms_at(row, group), scale)

    def _write_group(
        self, b: KernelBuilder, row: Index, group: Index, read: Callable[[Index], Expr]
    ) -> None:
        layout = self.layout
        parts, words = 8 // layout.bits, range(0, BLOCK_UNIT, layout.per_word)
        order = [
            word + i * parts + part for word in words for part in range(parts) for i in range(4)
        ]
        total = b.local("total", literal(0, DType.I32, BLOCK_UNIT // 4))[0]
        ones = literal(1, DType.U8, BLOCK_UNIT)
        with _units(b, layout.group) as unit:
            at = group * layout.group + unit * BLOCK_UNIT + Index.lane(BLOCK_UNIT)
            steps = b.let(ex.saturate(read(at), DType.I8))
            b.write(self.steps, row * layout.depth + at, ex.shuffle(steps, steps, order))
            b.assign(total, ex.dot(total, ones, steps))
        negated = ex.convert(ex.apply(Fn.NEG, _folded(b, Fn.ADD, total)), DType.F32)
        b.write(self.terms, self._terms_at(row, group) + 1, negated)

    def _terms_at(self, row: Index, group: Index) -> Index:
        return 2 * (row * self.layout.groups + group)


def _units(b: KernelBuilder, length: int) -> AbstractContextManager[Index]:
    return (b.unroll if length <= _LONGEST_GROUP else b.loop)("unit", length // BLOCK_UNIT)


def _folded(b: KernelBuilder, fn: Fn, x: Expr) -> Expr:
    """The combination of all lanes as a scalar."""
    while half := x.type.lanes // 2:
        x = b.let(x)
        x = ex.apply(fn, ex.shuffle(x, x, range(half)), ex.shuffle(x, x, range(half, 2 * half)))
    return x
