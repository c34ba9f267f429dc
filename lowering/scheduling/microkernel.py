"""The register tile at the heart of every product.

A tile is a few rows of the result by a few vectors. Each step broadcasts one element per row from
the left operand, wherever that lies, and multiplies it by consecutive vectors of a panel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from satura.ir.dims import Dim, ceil_div
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import Index, IndexLike
from satura.ir.loops.syntax import Buffer, Expr, Fn, Literal, Register
from satura.ir.ops.native.packed import dot_group
from satura.ir.target import Target
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.tasks import ISSUE_WIDTH
from satura.lowering.scheduling.vectors import below, literal, share, trips_before

CACHE_LINE = 64
#: Steps per trip of the inner loop, and the same for a full tile of 16 registers. An idle core
#: hides the loop's own instructions, but one that another thread shares loses a tenth to them.
_UNROLL, _NARROW_UNROLL = 2, 4
#: Each row may need an address register, and x86-64 has few to spare beyond this.
_MOST_ROWS = 8
FMA_LATENCY = 4
#: One row has no arithmetic to hide a prefetch behind. On Zen 3 it then costs a quarter of the time
#: with weights in L3, and gains nothing with weights in memory.
FEWEST_PREFETCHING_ROWS = 2
#: A tile with more rows seldom is the only one of its block, and has less time to spare.
_FEW_ROWS = 3
#: Cycles for a tile's loops and addresses, whatever its size.
TILE_OVERHEAD_CYCLES = 15

#: (row of the tile, row of the panel) to one element of the left operand, or one dot-product group.
ReadLeft = Callable[[Index, Index], Expr]


def most_rows(target: Target, vectors: int, temporaries: int = 0) -> int:
    """How tall a tile can be, with registers left for the operands of a step."""
    operands = vectors + 1 + temporaries
    return max(1, min(_MOST_ROWS, (target.vector_registers - operands) // vectors))


def step_cycles(
    rows: float, vectors: int, slowdown: float = 1, latency: float = FMA_LATENCY
) -> float:
    """One step is bound by its multiply-adds, its loads, or the latency of one accumulator."""
    loads = rows + 2 * vectors  # the panel comes from L2, at half the rate of L1
    bound = max(rows * vectors / ISSUE_WIDTH, loads / ISSUE_WIDTH, latency)
    return (bound + 0.02 * loads) * slowdown  # of two tiles with one bound, fewer loads win


def widened_pairs(total: Expr, pairs: Expr) -> Expr:
    """Adds each two int16 to the int32 that they lie under."""
    return ex.dot(total, pairs, Literal(1, pairs.type))


@dataclass(frozen=True)
class RowTiles:
    """`rows` dealt into `count` tiles, whose heights differ by one at most."""

    rows: Dim
    count: Dim
    #: No tile is taller.
    tallest: int

    @staticmethod
    def of(rows: Dim, most: int, b: KernelBuilder | None = None) -> RowTiles:
        """`b` gives a name to a count that is known only at run time."""
        count = ceil_div(rows, most)
        if isinstance(rows, int) and isinstance(count, int):
            return RowTiles(rows, count, math.ceil(rows / count))
        assert b is not None
        return RowTiles(b.derive("rows", rows), b.derive("tiles", count), most)

    def start(self, tile: IndexLike) -> Index:
        return share(tile, self.count, self.rows)

    def heights(self, b: KernelBuilder, tile: Index) -> Iterator[int]:
        """Emits the caller's body for each height that `tile` may have."""
        lowest = self.rows // self.count
        height = self.start(tile + 1) - self.start(tile)

        def from_height(tallest: int) -> Iterator[int]:
            if tallest == (lowest if isinstance(lowest, int) else 1):
                yield tallest
                return
            with b.when(below(height, tallest)):
                yield from from_height(tallest - 1)
            with b.otherwise():
                yield tallest

        return from_height(self.tallest)


@dataclass(frozen=True)
class Lookahead:
    """Brings in the weights that come next, a little on every step, so that memory never idles."""

    start: Index
    #: Elements to advance per step.
    pace: Dim


class Tile:
    #: Rows of the panel, and elements of the left operand, that one step takes.
    parts = 1
    #: How many neighbouring groups of a dot product make one of those.
    span = 1
    #: Whether the loop over steps may be unrolled.
    unrolls = True

    def __init__(self, b: KernelBuilder, rows: int, vectors: int, dtype: DType) -> None:
        self.b, self.rows, self.vectors, self._dtype = b, rows, vectors, dtype
        self._sums: Registers = b.local("acc", literal(0, dtype, b.lanes), rows * vectors)

    @classmethod
    def depth(cls, panel: DType) -> int:
        """The elements of each of a panel's columns that one step takes."""
        return cls.parts * cls.span * dot_group(panel)

    def cells(self) -> Iterator[tuple[Index, Index, Register]]:
        """Emits the caller's body for each row, column within the panel, and sum."""
        with self.b.unroll("i", self.rows) as row, self.b.unroll("j", self.vectors) as vector:
            column = vector * self.b.lanes + Index.lane(self.b.lanes)
            yield row, column, self.sum(row, vector)

    def sum(self, row: IndexLike, vector: IndexLike) -> Register:
        return self._sums[Index.of(row) * self.vectors + vector]

    def save(self, buffer: Buffer, base: Index, pitch: Dim) -> None:
        for row, column, value in self.cells():
            self.b.write(buffer, base + row * pitch + column, value)

    def restore(self, buffer: Buffer, base: Index, pitch: Dim) -> None:
        for row, column, value in self.cells():
            self.b.assign(value, ex.read(buffer, base + row * pitch + column, self.b.lanes))

    def accumulate(
        self,
        left: ReadLeft,
        panel: Buffer,
        base: Index,
        steps: Dim,
        unroll: int | None = None,
        ahead: Lookahead | None = None,
        limit: Index | None = None,
        plainly: bool = False,
    ) -> None:
        """Adds left(row, step) times the panel's rows from `base` on, for `steps` steps.

        Steps from `limit` on may be left out. `plainly` multiplies a step's parts one by one.
        """
        b = self.b
        unroll = (unroll or self._steps_per_trip(panel.dtype)) if self.unrolls else 1
        trips, line = steps // unroll, CACHE_LINE // panel.dtype.bytes
        rest = steps % unroll
        tail = (1, rest) if isinstance(rest, int) else (rest, 1)
        odd = None if plainly or unroll == 1 else self._for_odd_steps()
        self._before_steps()
        for first, count, width in (0, trips, unroll), (trips * unroll, *tail):
            if not count or not width:
                continue
            assert isinstance(width, int)
            lines = self._prefetched_lines(panel.dtype, ahead.pace, width) if ahead else 0
            with b.loop("k", trips_before(limit, count, first, width)) as trip:
                start = trip * width + first
                if ahead and lines:
                    with b.unroll("line", lines) as each:
                        b.prefetch(panel, ahead.start + start * ahead.pace + each * line)
                if odd:
                    for number in range(width):
                        (odd if number % 2 else self)._step(left, panel, base, start + number)
                    continue
                with b.unroll("u", width) as step:
                    if plainly:
                        with b.loop("part", self.parts) as part:
                            self._add_part(left, panel, base, (start + step) * self.parts + part)
                    else:
                        self._step(left, panel, base, start + step)
        self._after_steps()
        if odd:
            with b.unroll("j", self.vectors) as j:
                b.assign(self.sum(0, j), ex.add(self.sum(0, j), odd.sum(0, j)))

    def _for_odd_steps(self) -> Tile | None:
        """A second set of sums, where one row has so few that each would wait for the last step."""
        waits = self.rows == 1 and self.vectors < FMA_LATENCY and self._dtype.is_float
        return type(self)(self.b, 1, self.vectors, self._dtype) if waits else None

    def _steps_per_trip(self, panel: DType) -> int:
        registers = self.b.target.vector_registers
        is_narrow = registers <= 16 and 2 * self.rows * self.vectors > registers
        # Other types need temporaries, for which LLVM spills sums if it sees many steps at once.
        return _NARROW_UNROLL if is_narrow and panel is DType.F32 else _UNROLL

    def _prefetched_lines(self, dtype: DType, pace: Dim, steps: int) -> int:
        """For a trip of so many steps. Tall tiles count on sharing the work with another.

        It is a constant even where the pace is not: a loop over lines, inside the loop over steps,
        costs up to a fifth of the time on a core that another thread shares.
        """
        line = CACHE_LINE // dtype.bytes
        if self.rows < FEWEST_PREFETCHING_ROWS:
            return 0
        if isinstance(pace, int):
            return math.ceil(pace * steps / line)
        read = math.ceil(self.vectors * self.b.lanes * self.depth(dtype) * steps / line)
        return read if self.rows <= _FEW_ROWS or read <= 2 else math.ceil(read / 2)

    def _before_steps(self) -> None:
        """For a tile that keeps its sums in another form while it multiplies."""

    def _after_steps(self) -> None:
        """Undoes `_before_steps`."""

    def _step(self, left: ReadLeft, panel: Buffer, base: Index, step: Index) -> None:
        for part in range(self.parts):
            self._add_part(left, panel, base, step * self.parts + part)

    def _add_part(self, left: ReadLeft, panel: Buffer, base: Index, part: Index) -> None:
        """The plain products with one row of the panel."""
        b, right = self.b, self._panel_row(panel, base, part)
        with b.unroll("i", self.rows) as row:
            element = b.let(broadcast(left(row, part), b.lanes), "a")
            with b.unroll("j", self.vectors) as vector:
                total = self.sum(row, vector)
                b.assign(total, self._multiply_add(total, element, right[vector]))

    def _multiply_add(self, total: Expr, left: Expr, right: Expr) -> Expr:
        if right.type != total.type:
            return ex.dot(total, left, right)
        if total.type.dtype.is_float:
            return ex.fma(left, right, total)
        return ex.add(ex.mul(left, right), total)

    def _panel_row(self, panel: Buffer, base: Index, row: Index) -> Registers:
        b, lanes = self.b, self.b.lanes * dot_group(panel.dtype)
        dtype = DType.F32 if panel.dtype is DType.F16 else panel.dtype
        right = b.local("w", literal(0, dtype, lanes), self.vectors)
        with b.unroll("j", self.vectors) as vector:
            address = base + (row * self.vectors + vector) * lanes + Index.lane(lanes)
            b.assign(right[vector], ex.convert(ex.read(panel, address, lanes), dtype))
        return right


class BfloatTile(Tile):
    """float32 by bfloat16, which is stored in pairs. Each is the upper half of a float32."""

    parts = 2

    @classmethod
    def depth(cls, panel: DType) -> int:
        return cls.parts

    def _panel_row(self, panel: Buffer, base: Index, row: Index) -> Registers:
        b, pairs = self.b, super()._panel_row(panel, base, row // 2)
        right = b.local("w", literal(0, DType.F32, b.lanes), self.vectors)
        fn, operand = (Fn.AND, 0xFFFF0000) if (row % 2).offset else (Fn.SHL, 16)
        with b.unroll("j", self.vectors) as vector:
            bits = ex.apply(fn, ex.bitcast(pairs[vector], DType.U32), operand)
            b.assign(right[vector], ex.bitcast(bits, DType.F32))
        return right


def broadcast(group: Expr, lanes: int) -> Expr:
    if group.type.lanes == 1:
        return ex.splat(group, lanes)
    return ex.bitcast(ex.splat(ex.bitcast(group, DType.I32), lanes), group.type.dtype)
