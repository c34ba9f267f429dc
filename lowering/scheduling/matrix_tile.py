"""The register tile for a CPU that multiplies two rows of eight bytes by two columns at once.

Panels stay as dot products read them. Interleaving the words of two steps makes their columns, and
while it multiplies, two registers hold a 2x2 square each in place of two rows.
"""

from __future__ import annotations

from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Apply, Buffer, Fn
from satura.lowering.scheduling.microkernel import ReadLeft, Tile, broadcast


class MatrixTile(Tile):
    span = 2
    unrolls = False

    def _before_steps(self) -> None:
        self._swap_halves()

    def _after_steps(self) -> None:
        self._swap_halves()

    def _swap_halves(self) -> None:
        """From pairs of rows to squares, or back."""
        b = self.b
        with b.unroll("i", self.rows // 2) as pair, b.unroll("j", self.vectors) as vector:
            rows = [self.sum(2 * pair + i, vector) for i in (0, 1)]
            swapped = [
                b.let(ex.shuffle(rows[0], rows[1], (i, i + 1, i + 4, i + 5))) for i in (0, 2)
            ]
            for row, value in zip(rows, swapped):
                b.assign(row, value)

    def _step(self, left: ReadLeft, panel: Buffer, base: Index, step: Index) -> None:
        b = self.b
        first, second = (self._panel_row(panel, base, 2 * step + half) for half in (0, 1))
        if self.rows % 2:
            row = Index.of(self.rows - 1)
            eight = b.let(left(row, step))
            for start, right in (0, first), (4, second):
                four = b.let(broadcast(ex.shuffle(eight, eight, range(start, start + 4)), b.lanes))
                with b.unroll("j", self.vectors) as j:
                    b.assign(self.sum(row, j), ex.dot(self.sum(row, j), four, right[j]))
        with b.unroll("j", self.vectors) as j:
            words = [ex.bitcast(right[j], DType.I32) for right in (first, second)]
            columns = [
                b.let(ex.shuffle(words[0], words[1], (i, i + 4, i + 1, i + 5))) for i in (0, 2)
            ]
            for right, value in zip((first, second), columns):
                b.assign(right[j], ex.bitcast(value, DType.I8))
        with b.unroll("i", self.rows // 2) as pair:
            upper, lower = (left(2 * pair + i, step) for i in (0, 1))
            rows = b.let(ex.shuffle(upper, lower, range(16)), "a")
            with b.unroll("j", self.vectors) as j:
                for i, right in enumerate((first, second)):
                    total = self.sum(2 * pair + i, j)
                    b.assign(total, Apply(Fn.MATRIX_DOT, (total, rows, right[j]), total.type))
