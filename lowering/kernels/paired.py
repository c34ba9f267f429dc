"""The kernel for `ops.PairedMatMul`, whose module explains the arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from satura.ir import dims, ops
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import LANE, Index, unflatten
from satura.ir.loops.syntax import Buffer, Expr, Fn, Register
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
from satura.lowering.scheduling.microkernel import ReadLeft, Tile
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
#: To copy, measure and scale a row of `a`.
_BALANCING_CYCLES_PER_VECTOR = 7
_BALANCING_CYCLES_PER_ROW = 60
#: The size of a smaller row is not known, since its squares vanish.
_TINY = 1e-15
#: What follows the elements of a balanced row. The last is 1 if its tile is paired, and else 0.
_PAIRS, _SCALE, _IS_PAIRED = range(3)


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
        temporaries=vectors + 3,
    )


class PairedTile(Tile):
    parts = PARTS

    def _step(self, left: ReadLeft, panel: Buffer, base: Index, step: Index) -> None:
        b, first = self.b, step * PARTS
        b0, b1 = (self._panel_row(panel, base, first + part) for part in (0, 1))
        with b.unroll("i", self.rows) as row:
            a0, a1 = (b.let(ex.splat(left(row, first + part), b.lanes), "a") for part in (0, 1))
            with b.unroll("j", self.vectors) as j:
                total = self.sum(row, j)
                b.assign(total, ex.fma(ex.add(a0, b1[j]), ex.add(a1, b0[j]), total))
        self._add_part(left, panel, base, first + 2)


def in_thirds(element: Index, steps: int) -> Index:
    """Where in a row the element lies that the steps take in this place."""
    return element % PARTS * steps + element // PARTS


def less_pairs(total: Expr, pairs: Sequence[Expr], is_paired: Expr) -> Expr:
    """A tile's sum, without the sums of pairs of its row and of its column, in that order."""
    return ex.sub(total, ex.fma(is_paired, pairs[1], pairs[0]))


def rescaled(total: Expr, scales: Sequence[Expr]) -> Expr:
    """The product, by the scales of its row and of its column."""
    return ex.mul(ex.mul(total, scales[1]), scales[0])


def _build(b: KernelBuilder, node: Node, op: ops.PairedMatMul, epilogue: Epilogue) -> None:
    a, panels, _ = node.inputs
    blocking = choose(
        b, describe(b.target, b.typical.type(a.tensor), panels.tensor), dims.product(a.shape[:-1])
    )
    steps, (_, depth, width, _) = paired_steps(a.tensor.extent(-1)), panels.tensor.extents
    pitch, tiles = odd_vectors(PARTS * steps + 3, b.lanes), blocking.tiles
    with parallel_tasks(b, blocking) as task:
        first = tiles.start(task.first_tile)
        rows = b.scratch("balanced", node.dtype, (blocking.block_rows, pitch))

        def place(row: Index, column: Index) -> Coordinates:
            return (*unflatten(row, node.shape[:-1]), column)

        def after(row: Index, term: int) -> Index:
            return (row - first) * pitch + PARTS * steps + term

        def read(row: Index, _: Index, element: Index) -> Expr:
            return ex.read(rows, (row - first) * pitch + in_thirds(element, steps))

        def is_plain(row: Index) -> Expr:
            return ex.equal(ex.read(rows, after(row, _IS_PAIRED)), 0)

        def adjust(row: Index, column: Index, total: Expr) -> Expr:
            of_column = (column // width * depth + PARTS * steps) * width + column % width
            pairs, scales = (
                (
                    ex.read(rows, after(row, term), b.lanes),
                    ex.read(b.buffers[panels], of_column + term * width, b.lanes),
                )
                for term in (_PAIRS, _SCALE)
            )
            is_paired = ex.read(rows, after(row, _IS_PAIRED), b.lanes)
            return rescaled(less_pairs(total, pairs, is_paired), scales)

        with (
            provided(b, task.is_new_block),
            b.loop("tile", task.last_tile, task.first_tile) as tile,
        ):
            check = SpreadCheck(b, ex.read(b.buffers[panels], (depth - 1) * width))
            with b.loop("row", tiles.start(tile + 1), tiles.start(tile)) as row:
                base = (row - first) * pitch
                ahead = task.first_panel * depth * width + base
                size = copy_row(b, node, place(row, Index()), rows, base, PARTS * steps, ahead)
                scale = check.scale(size)
                b.write(rows, after(row, _PAIRS), _scale_row(b, rows, base, steps, scale, check))
                b.write(rows, after(row, _SCALE), scale)
            with b.loop("row", tiles.start(tile + 1), tiles.start(tile)) as row:
                b.write(rows, after(row, _IS_PAIRED), check.passed)
                with b.when(check.failed):
                    b.write(rows, after(row, _PAIRS), literal(0, node.dtype))
        out = Output(op.columns, node.dtype, place, epilogue, adjust=adjust)
        left = Left(1, read, 1, is_plain)
        multiply(b, blocking, task, left, b.buffers[panels], Index(), out, PairedTile)


class SpreadCheck:
    """Decides whether the rows of one tile may be paired."""

    def __init__(self, b: KernelBuilder, least_spread: Expr) -> None:
        self.b, self._least = b, least_spread
        #: 1 or 0.
        self.passed = b.local("is_paired", literal(1, least_spread.type.dtype))[0]
        self.failed = ex.equal(self.passed, 0)

    def scale(self, size: Expr) -> Expr:
        """What to divide a row by. One with no usable size, such as NaN, fails as it is."""
        is_usable = self.b.let(ex.apply(Fn.AND, ex.less(_TINY, size), ex.less(size, math.inf)))
        self._require(is_usable)
        return self.b.let(ex.select(is_usable, size, 1))

    def count(self, spread: Register, balanced: Sequence[Expr]) -> None:
        shares = [ex.smaller(ex.apply(Fn.ABS, x), 1) for x in balanced]
        self.b.assign(spread, ex.add(spread, functools.reduce(ex.add, shares)))

    def judge(self, spread: Expr) -> None:
        self._require(
            ex.at_most(self._least, first_lane(across_lanes(self.b, Combine.SUM, spread)))
        )

    def _require(self, condition: Expr) -> None:
        self.b.assign(self.passed, ex.select(condition, self.passed, 0))


def copy_row(
    b: KernelBuilder,
    node: Node,
    start: Coordinates,
    rows: Buffer,
    base: Index,
    length: int,
    ahead: Index,
) -> Expr:
    """Writes a row of `a` times the weights' row sizes, with zeros up to `length`.

    Gives its root mean square. Meanwhile it asks for as many bytes of the panels, from `ahead` on,
    which the first tile will need.
    """
    a, panels, sizes = node.inputs
    depth, dtype = sizes.tensor.size, node.dtype

    def copy(e: Element) -> Expr:
        reader = Reader(b, b.lanes, e.mask)
        value = ex.mul(reader.value(a, e.position), reader.value(sizes, e.position[-1:]))
        value = b.let(ex.select(e.mask, value, 0) if e.mask else value)
        b.write(rows, base + e.offset, value)
        b.prefetch(b.buffers[panels], ahead + e.offset.substitute({LANE: 0}))
        return value

    with b.unroll("i", length - depth) as i:
        b.write(rows, base + depth + i, literal(0, dtype))
    row = Row(b, a.shape, (a.rank - 1,), start)
    squares = row.fold(Combine.SUM, dtype, copy, lambda total, x: ex.fma(x, x, total))
    return b.let(ex.apply(Fn.SQRT, ex.mul(first_lane(squares), 1 / depth)))


def _scale_row(
    b: KernelBuilder, rows: Buffer, base: Index, steps: int, scale: Expr, check: SpreadCheck
) -> Expr:
    """Divides a row in place, and gives its sum of a0*a1."""
    gain = b.let(ex.splat(ex.div(1, scale), b.lanes))
    pairs, spread = (b.local(x, literal(0, rows.dtype, b.lanes), 2) for x in ("pairs", "spread"))
    for at, mask, slot in vectors(b, steps, b.lanes, 2):
        addresses = [base + at + part * steps for part in range(PARTS)]
        values = [b.let(ex.mul(ex.read(rows, x, b.lanes, mask), gain)) for x in addresses]
        for address, value in zip(addresses, values):
            b.write(rows, address, value, mask)
        b.assign(pairs[slot], ex.fma(values[0], values[1], pairs[slot]))
        check.count(spread[slot], values)
    check.judge(ex.add(spread[0], spread[1]))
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
