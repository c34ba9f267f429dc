"""The register tiles for byte weights that `ir/ops/native/split.py` has split."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, minimum
from satura.ir.loops.syntax import Buffer, Expr
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.microkernel import ReadLeft, Tile, broadcast, widened_pairs
from satura.lowering.scheduling.vectors import literal


def _added(b: KernelBuilder, total: Expr, left: Expr, right: Expr) -> Expr:
    return widened_pairs(total, ex.dot(literal(0, DType.I16, 2 * b.lanes), left, right))


class _WideningTile(Tile):
    """Widens every step's pairs."""

    def _multiply_add(self, total: Expr, left: Expr, right: Expr) -> Expr:
        return _added(self.b, total, left, right)


class _RunTile(Tile):
    """The registers hold a run's int16 sums, so the int32 sums wait in scratch."""

    unrolls = False

    def _before_steps(self) -> None:
        width = self.vectors * self.b.lanes
        self._wide = self.b.scratch("wide", DType.I32, (self.rows, width))
        self.save(self._wide, Index(), width)

    def _after_steps(self) -> None:
        self.restore(self._wide, Index(), self.vectors * self.b.lanes)

    def _step(self, left: ReadLeft, panel: Buffer, base: Index, step: Index) -> None:
        b = self.b
        pairs = b.local("pairs", literal(0, DType.I16, 2 * b.lanes), self.rows * self.vectors)
        with b.unroll("part", self.parts) as part:
            right = self._panel_row(panel, base, step * self.parts + part)
            with b.unroll("i", self.rows) as row:
                four = b.let(broadcast(left(row, step * self.parts + part), b.lanes), "a")
                with b.unroll("j", self.vectors) as vector:
                    total = pairs[row * self.vectors + vector]
                    b.assign(total, ex.dot(total, four, right[vector]))
        with b.unroll("cell", self.rows * self.vectors) as cell:
            at = cell * b.lanes + Index.lane(b.lanes)
            b.write(self._wide, at, widened_pairs(ex.read(self._wide, at, b.lanes), pairs[cell]))


def split_tile(run: int) -> type[Tile]:
    """For a dense part that can be summed in int16 for `run` steps."""
    return _WideningTile if run == 1 else type("RunTile", (_RunTile,), {"parts": run})


@dataclass(frozen=True)
class Remainder:
    """The sparse part of one matrix of a `SplitConv`."""

    op: ops.SplitConv
    table: Buffer
    matrix: Index
    #: Of the whole matrix.
    steps: int

    def add(self, tile: Tile, panel: Index, left: ReadLeft) -> None:
        """`left` takes a step of the whole matrix."""
        b, op = tile.b, self.op
        head = op.groups * op.vectors + 1
        count = (Index.of(self.table.extents[0]).offset - head) // (1 + op.lanes)

        def start(vector: Index) -> Index:
            at = self.matrix * op.vectors + minimum(vector, op.vectors)
            return b.index(ex.convert(ex.read(self.table, at), DType.I64), 0, count, "start")

        starts = [start(panel * tile.vectors + j) for j in range(tile.vectors + 1)]
        for vector, (first, last) in enumerate(itertools.pairwise(starts)):
            with b.loop("entry", last, first) as entry:
                at = head + entry * (1 + op.lanes)
                number = ex.convert(ex.read(self.table, at), DType.I64)
                step = b.index(number, 0, self.steps - 1, "step")
                words = ex.read(self.table, at + 1 + Index.lane(b.lanes), b.lanes)
                weights = b.let(ex.bitcast(words, DType.I8), "w")
                with b.unroll("i", tile.rows) as row:
                    total = tile.sum(row, vector)
                    b.assign(total, _added(b, total, broadcast(left(row, step), b.lanes), weights))
