"""Copies of float32 scratch in bfloat16, as the two operands of a tile's dot products."""

from __future__ import annotations

from satura.ir.dims import Dim, ceil_div
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, minimum
from satura.ir.loops.syntax import Buffer, Expr
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.folds import Row
from satura.lowering.scheduling.vectors import inside, masked_vectors


def paired_panels(b: KernelBuilder, panels: Buffer) -> Buffer:
    """[count, depth, width] as [count, depth / 2, width, 2]. An odd depth ends in zeros."""
    count, depth, width = panels.extents
    steps = ceil_div(depth, 2)
    paired = b.scratch("paired", DType.BF16, (count, steps, width, 2))
    in_turn = [half * b.lanes + lane for lane in range(b.lanes) for half in range(2)]
    with b.loop("panel", count) as panel, b.loop("step", steps) as step:
        with masked_vectors(b, width, b.lanes) as (column, _):

            def row(at: Index) -> Expr:
                address = (panel * depth + minimum(at, depth - 1)) * width + column
                value, is_real = ex.read(panels, address, b.lanes), inside([at], [depth])
                return b.let(
                    ex.convert(ex.select(is_real, value, 0) if is_real else value, DType.BF16)
                )

            first = (panel * steps + step) * width + column - Index.lane(b.lanes)
            both = ex.shuffle(row(2 * step), row(2 * step + 1), in_turn)
            b.write(paired, 2 * first + Index.lane(2 * b.lanes), both)
    return paired


def rounded_rows(
    b: KernelBuilder, rows: Buffer, count: Index, length: Dim, limit: Index | None = None
) -> Buffer:
    """The first `count` rows, with zeros from `length` to the end of a vector. See `Row.limit`."""
    rounded, pitch = b.scratch("rounded", DType.BF16, rows.extents), rows.extents[1]
    with b.loop("row", count) as row:
        for e in Row.flat(b, length, limit).elements():
            value = ex.read(rows, row * pitch + e.offset, b.lanes)
            value = ex.select(e.mask, value, 0) if e.mask else value
            b.write(rounded, row * pitch + e.offset, ex.convert(value, DType.BF16))
    return rounded
