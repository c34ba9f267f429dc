"""The kernel for `ops.PairedMatMul`, whose module explains the arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satura.ir import dims, ops
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import LANE, Index, unflatten
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.ops.native.paired import PARTS, paired_steps
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.kernels.matmul import product_flops
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.blocking import choose, parallel_tasks
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.folds import Element, Row
from satura.lowering.scheduling.microkernel import Tile
from satura.lowering.scheduling.products import Left, Output, multiply
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.vectors import (
    Coordinates,
    across_lanes,
    first_lane,
    literal,
    odd_vectors,
    provided,
    vectors,
)

#: A step does the work of three plain ones in the time of this many. The pipes would allow 2, but
#: the clock drops: measured on Zen 5, with both cores busy.
_SLOWDOWN = 2.35
_BALANCING_CYCLES_PER_VECTOR = 7
_BALANCING_CYCLES_PER_ROW = 60
#: The least scale of a row that is not all zeros; its inverse is finite.
_TINY = 1e-37


def describe(target: Target, a: TensorType, panels: TensorType) -> Product:
    depth, (count, _, width, _) = a.extents[-1], panels.extents[-4:]
    vectors = width // lanes_of(target)
    balancing = _BALANCING_CYCLES_PER_VECTOR * depth / lanes_of(target) + _BALANCING_CYCLES_PER_ROW
    return Product(
        1,
        a.size // depth,
        paired_steps(depth),
        count,
        vectors,
        panels.bytes,
        depth * a.dtype.bytes,
        balancing,
        passes=2,
        slowdown=_SLOWDOWN,
        parts=PARTS,
    )


class PairedTile(Tile):
    parts = PARTS

    def _step(
        self, left: Callable[[Index, Index], Expr], panel: Buffer, base: Index, step: Index
    ) -> None:
        b, first = self.b, step * PARTS
        b0, b1 = (self._panel_row(panel, base, first + part) for part in (0, 1))
        with b.unroll("i", self.rows) as row:
            a0, a1 = (b.let(ex.splat(left(row, first + part), b.lanes), "a") for part in (0, 1))
            with b.unroll("j", self.vectors) as j:
                total = self._sums[row * self.vectors + j]
                b.assign(total, ex.fma(ex.add(a0, b1[j]), ex.add(a1, b0[j]), total))
        super()._step(left, panel, base, first + 2)


def in_thirds(element: Index, steps: int) -> Index:
    """Where in a row the element lies that the steps take in this place."""
    return element % PARTS * steps + element // PARTS


def restored(total: Expr, pairs: Sequence[Expr], scales: Sequence[Expr]) -> Expr:
    """The product, from a tile's sum and what belongs to its row and its column, in that order."""
    return ex.mul(ex.mul(ex.sub(total, ex.add(*pairs)), scales[1]), scales[0])


def _build(b: KernelBuilder, node: Node, op: ops.PairedMatMul, epilogue: Epilogue) -> None:
    a, panels, _ = node.inputs
    blocking = choose(
        b, describe(b.target, b.typical.type(a.tensor), panels.tensor), dims.product(a.shape[:-1])
    )
    steps, (_, depth, width, _) = paired_steps(a.tensor.extent(-1)), panels.tensor.extents
    pitch = odd_vectors(PARTS * steps + 2, b.lanes)
    with parallel_tasks(b, blocking) as task:
        first, last = (blocking.tiles.start(tile) for tile in (task.first_tile, task.last_tile))
        rows = b.scratch("balanced", node.dtype, (blocking.block_rows, pitch))

        def place(row: Index, column: Index) -> Coordinates:
            return (*unflatten(row, node.shape[:-1]), column)

        def read(row: Index, _: Index, element: Index) -> Expr:
            return ex.read(rows, (row - first) * pitch + in_thirds(element, steps))

        def adjust(row: Index, column: Index, total: Expr) -> Expr:
            of_row = (row - first) * pitch + PARTS * steps
            of_column = (column // width * depth + PARTS * steps) * width + column % width
            pairs, scales = (
                (
                    ex.read(rows, of_row + i, b.lanes),
                    ex.read(b.buffers[panels], of_column + i * width, b.lanes),
                )
                for i in (0, 1)
            )
            return restored(total, pairs, scales)

        with provided(b, task.is_new_block), b.loop("row", last, first) as row:
            base = (row - first) * pitch
            ahead = task.first_panel * depth * width + base
            scale, gain = measure_row(
                b, node, place(row, Index()), rows, base, PARTS * steps, ahead
            )
            b.write(rows, base + PARTS * steps, _scale_row(b, rows, base, steps, gain))
            b.write(rows, base + PARTS * steps + 1, scale)
        out = Output(op.columns, node.dtype, place, epilogue, adjust=adjust)
        multiply(b, blocking, task, Left(1, read, 1), b.buffers[panels], Index(), out, PairedTile)


def measure_row(
    b: KernelBuilder,
    node: Node,
    start: Coordinates,
    rows: Buffer,
    base: Index,
    length: int,
    ahead: Index,
) -> tuple[Expr, Expr]:
    """Writes a row of `a` times the weights' row sizes, with zeros up to `length`.

    Gives its scale, and in each lane the gain that brings it to about 1. Meanwhile it asks for as
    many bytes of the panels, from `ahead` on, which the first tile will need.
    """
    a, panels, sizes = node.inputs
    depth, dtype = sizes.tensor.size, node.dtype
    row = Row(b, a.shape, (a.rank - 1,), start)
    greatest = b.local("greatest", literal(0, dtype, b.lanes), 4)

    def magnitude(e: Element) -> Expr:
        reader = Reader(b, b.lanes, e.mask)
        value = ex.mul(reader.value(a, e.position), reader.value(sizes, e.position[-1:]))
        value = b.let(ex.select(e.mask, value, 0) if e.mask else value)
        b.write(rows, base + e.offset, value)
        b.prefetch(b.buffers[panels], ahead + e.offset.substitute({LANE: 0}))
        size = b.let(ex.apply(Fn.ABS, value))
        b.assign(greatest[e.accumulator], ex.larger(greatest[e.accumulator], size))
        return size

    with b.unroll("i", length - depth) as i:
        b.write(rows, base + depth + i, literal(0, dtype))
    mean = row.fold(Combine.SUM, dtype, magnitude, lambda total, x: ex.fma(x, 1 / depth, total))
    top = ex.larger(ex.larger(greatest[0], greatest[1]), ex.larger(greatest[2], greatest[3]))
    # This is near the root mean square for even and for spiky rows alike, and cannot overflow.
    roots = (
        ex.apply(Fn.SQRT, first_lane(x)) for x in (mean, across_lanes(b, Combine.GREATEST, top))
    )
    size = b.let(ex.mul(*roots))
    scale = b.let(ex.larger(size, _TINY))
    return b.let(ex.select(ex.equal(size, 0), size, scale)), b.let(
        ex.splat(ex.div(1, scale), b.lanes)
    )


def _scale_row(b: KernelBuilder, rows: Buffer, base: Index, steps: int, gain: Expr) -> Expr:
    """Multiplies a row in place, and gives its sum of a0*a1."""
    pairs = b.local("pairs", literal(0, rows.dtype, b.lanes), 2)
    for at, mask, slot in vectors(b, steps, b.lanes, 2):
        addresses = [base + at + part * steps for part in range(PARTS)]
        values = [b.let(ex.mul(ex.read(rows, x, b.lanes, mask), gain)) for x in addresses]
        for address, value in zip(addresses, values):
            b.write(rows, address, value, mask)
        b.assign(pairs[slot], ex.fma(values[0], values[1], pairs[slot]))
    return first_lane(across_lanes(b, Combine.SUM, ex.add(pairs[0], pairs[1])))


def _microseconds(target: Target, work: Workload[ops.PairedMatMul]) -> float:
    return best_microseconds(target, describe(target, *work.operands[:2]))


PAIRED = KernelRecord(
    operators=(ops.PairedMatMul,),
    schedule=_build,
    microseconds=_microseconds,
    flops=product_flops,
    streams_weights=True,
)
