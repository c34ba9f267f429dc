"""The kernel for `ops.StrassenMatMul`: combine quadrants, multiply seven times, combine again.

A row of each product stands for two rows of the result, and a column for two columns. A tile
that must multiply plainly computes the four quadrants in the place of the first four products.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from satura.ir import dims, ops
from satura.ir.dims import Dim, ceil_div
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, IndexLike, minimum, unflatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.ops import Combine
from satura.ir.ops.native.paired import PARTS
from satura.ir.ops.native.strassen import (
    LEFT,
    MATRICES,
    PRODUCTS,
    QUADRANTS,
    RESULT,
    SCALE_MATRIX,
    SPREAD_MATRIX,
    half_columns,
    strassen_steps,
)
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.kernels import paired
from satura.lowering.kernels.matmul import product_flops
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.blocking import Blocking, Task, choose, parallel_tasks
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.microkernel import Lookahead, ReadLeft, Tile
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    across_lanes,
    below,
    first_lane,
    inside,
    lanes_below,
    literal,
    masked_vectors,
    odd_vectors,
    provided,
    vectors,
    weighted,
)

#: To combine the quadrants, per vector of a row of `a`.
_COMBINING_CYCLES = 8
#: The share of L2 for the products of several panels, which each left factor serves in one go.
_PRODUCTS_IN_L2 = 0.35
#: Of rows in a block. Their factors and sums must stay in a cache. On Zen 3 more were slower at any
#: depth: by a tenth at 256 pairs, and by half at 1,600.
_MOST_PAIRS = 100
#: Per pair of rows: each quadrant's share of the sums of a0*a1, the rows' scales, and 1 if their
#: tile has the seven products or else 0.
_SCALES, _IS_COMBINED, _TERMS = 4, 6, 7


def describe(target: Target, op: ops.StrassenMatMul, a: TensorType, panels: TensorType) -> Product:
    one = paired.describe(target, a, panels)
    if not op.pairs:
        one = dataclasses.replace(one, slowdown=PARTS, temporaries=0)
    depth, width = a.extents[-1], panels.extents[-2]
    return dataclasses.replace(
        one,
        rows=math.ceil(one.rows / 2),
        steps=PRODUCTS * strassen_steps(depth),
        weight_bytes=panels.bytes // MATRICES * PRODUCTS,
        row_bytes=(2 * depth + PRODUCTS * width) * a.dtype.bytes,
        staging_cycles_per_row=2
        * (one.staging_cycles_per_row + _COMBINING_CYCLES * depth / lanes_of(target)),
        passes=(3 if op.pairs else 1) * PRODUCTS,
        least_panels=2 if depth * one.rows * a.dtype.bytes > target.l2_bytes else 1,
        most_block_rows=_MOST_PAIRS,
    )


def _build(b: KernelBuilder, node: Node, op: ops.StrassenMatMul, epilogue: Epilogue) -> None:
    a, panels, sizes = node.inputs
    product = describe(b.target, op, b.typical.type(a.tensor), panels.tensor)
    blocking = choose(b, product, ceil_div(dims.product(a.shape[:-1]), 2))
    rows, width = blocking.block_rows, panels.tensor.extents[-2]
    pitch = odd_vectors(PARTS * strassen_steps(sizes.tensor.size), b.lanes)
    mine = ceil_div(blocking.panels, blocking.groups)
    sums_bytes = mine * PRODUCTS * rows * width * node.dtype.bytes
    batches = ceil_div(sums_bytes, int(_PRODUCTS_IN_L2 * b.target.l2_bytes))
    together = b.derive("together", ceil_div(mine, batches))

    with parallel_tasks(b, blocking) as task:
        block = _Block(
            b,
            node,
            op.pairs,
            blocking,
            task,
            epilogue,
            factors=b.scratch(
                "factors", node.dtype, (PRODUCTS, odd_vectors(rows * pitch, b.lanes))
            ),
            pitch=pitch,
            terms=b.scratch("terms", node.dtype, (rows, _TERMS)),
            sums=b.scratch(
                "sums", node.dtype, (together, PRODUCTS, odd_vectors(rows * width, b.lanes))
            ),
        )
        with (
            provided(b, task.is_new_block),
            b.loop("tile", task.last_tile, task.first_tile) as tile,
        ):
            block.prepare(tile)
        with b.loop(
            "batch", (task.last_panel - task.first_panel + together - 1) // together
        ) as batch:
            start = task.first_panel + batch * together
            stop = minimum(start + together, task.last_panel)
            with b.loop("product", PRODUCTS) as which, b.loop("panel", stop - start) as nth:
                block.multiply(which, start, stop, nth)
            with (
                b.loop("panel", stop - start) as nth,
                b.loop("pair", block.last, block.first) as pair,
            ):
                block.combine_products(pair, start + nth, nth)


class _ThirdsTile(Tile):
    """Takes the steps of a paired tile, and multiplies each part."""

    parts = PARTS


@dataclass(frozen=True)
class _Block:
    b: KernelBuilder
    node: Node
    pairs: bool
    blocking: Blocking
    task: Task
    epilogue: Epilogue
    factors: Buffer
    pitch: Dim
    terms: Buffer
    sums: Buffer

    @property
    def first(self) -> Index:
        return self.blocking.tiles.start(self.task.first_tile)

    @property
    def last(self) -> Index:
        return self.blocking.tiles.start(self.task.last_tile)

    def prepare(self, tile: Index) -> None:
        b, tiles, panels = self.b, self.blocking.tiles, self.node.inputs[1]
        _, _, depth, width, _ = panels.tensor.extents
        least = ex.read(
            b.buffers[panels], self._panel(SPREAD_MATRIX, Index()) + (depth - 1) * width
        )
        check = paired.SpreadCheck(b, least)
        length = odd_vectors(self.node.inputs[2].tensor.size + 2 * PARTS, b.lanes)
        copies = b.scratch("rows", self.node.dtype, (2, length))
        with b.loop("pair", tiles.start(tile + 1), tiles.start(tile)) as pair:
            self._combine_rows(pair, copies, check)
        with b.loop("pair", tiles.start(tile + 1), tiles.start(tile)) as pair:
            b.write(self.terms, (pair - self.first) * _TERMS + _IS_COMBINED, check.passed)
            with b.when(check.failed):
                self._keep_quadrants(pair, copies)

    def _copy_row(self, pair: Index, odd: Index, copies: Buffer) -> Expr:
        length, steps = copies.extents[1], self._steps
        ahead = self._panel(Index(), self.task.first_panel)
        ahead += (2 * (pair - self.first) + odd) * length // 2
        start = self._place(2 * pair + odd, Index())
        return paired.copy_row(
            self.b, self.node, start, copies, odd * length, 2 * PARTS * steps, ahead
        )

    def _keep_quadrants(self, pair: Index, copies: Buffer) -> None:
        b, dtype, row = self.b, self.node.dtype, pair - self.first
        size = PARTS * self._steps
        with b.loop("odd", 2) as odd:
            self._copy_row(pair, odd, copies)
            b.write(self.terms, row * _TERMS + _SCALES + odd, literal(1, dtype))
            with b.loop("half", 2) as half:
                b.write(self.terms, row * _TERMS + 2 * odd + half, literal(0, dtype))
                with masked_vectors(b, size, b.lanes) as (at, mask):
                    value = ex.read(
                        copies, odd * copies.extents[1] + half * size + at, b.lanes, mask
                    )
                    b.write(self.factors, self._factor(2 * odd + half, row) + at, value, mask)

    def _combine_rows(self, pair: Index, copies: Buffer, check: paired.SpreadCheck) -> None:
        b, dtype, row = self.b, self.node.dtype, pair - self.first
        steps, length = self._steps, copies.extents[1]
        gains, spread = (b.local(x, literal(0, dtype, b.lanes), 2) for x in ("gain", "spread"))
        with b.unroll("odd", 2) as odd:
            scale = check.scale(self._copy_row(pair, odd, copies))
            b.write(self.terms, row * _TERMS + _SCALES + odd, scale)
            b.assign(gains[odd], ex.splat(ex.div(1, scale), b.lanes))

        pairs = b.local("pairs", literal(0, dtype, b.lanes), PRODUCTS)
        for at, mask, _ in vectors(b, steps, b.lanes):
            factors = []
            for part in range(PARTS):
                quadrants = []
                for nth, half in itertools.product((0, 1), repeat=2):
                    address = nth * length + (half * PARTS + part) * steps + at
                    value = ex.read(copies, address, b.lanes, mask)
                    quadrants.append(b.let(ex.mul(value, gains[nth])))
                check.count(spread[0], quadrants[:2])
                check.count(spread[1], quadrants[2:])
                factors.append([weighted(b, signs, quadrants) for signs in LEFT])
                for product, value in enumerate(factors[-1]):
                    b.write(
                        self.factors, self._factor(product, row) + part * steps + at, value, mask
                    )
                if part == 1 and self.pairs:
                    for product, (a0, a1) in enumerate(zip(*factors)):
                        b.assign(pairs[product], ex.fma(a0, a1, pairs[product]))
        check.judge(spread[0])
        check.judge(spread[1])
        for quadrant, signs in enumerate(RESULT):
            total = weighted(b, signs, [pairs[product] for product in range(PRODUCTS)])
            b.write(
                self.terms, row * _TERMS + quadrant, first_lane(across_lanes(b, Combine.SUM, total))
            )

    def multiply(self, product: Index, start: Index, stop: Index, nth: Index) -> None:
        """One product, for the nth of the panels from `start` to `stop`."""
        b, tiles, panels = self.b, self.blocking.tiles, self.node.inputs[1]
        _, count, depth, width, _ = panels.tensor.extents
        steps, panel = depth // PARTS, start + nth
        after = (
            self._panel(product, panel + 1),
            self._panel(product + 1, start),
            self._panel(Index(), stop % count),
        )
        upcoming = ex.select(below(product, PRODUCTS - 1), *map(ex.position, after[1:]))
        upcoming = ex.select(below(panel + 1, stop), ex.position(after[0]), upcoming)
        following = b.index(upcoming, 0, panels.tensor.size, "following")
        pace = self.blocking.pace(b, PARTS * width)
        with b.loop("tile", self.task.last_tile, self.task.first_tile) as tile:
            row = tiles.start(tile) - self.first
            with (
                b.when(below(product, len(RESULT))),
                b.loop("i", tiles.start(tile + 1), tiles.start(tile)) as pair,
            ):
                with b.unroll("j", width // b.lanes) as vector:
                    column = panel * width + vector * b.lanes + Index.lane(b.lanes)
                    self.epilogue.prefetch(
                        self._place(2 * pair + product // 2 % 2, column + product % 2 * self._half),
                        level=2,
                    )

            ahead = Lookahead(following + (tile - self.task.first_tile) * steps * pace, pace)
            is_plain = b.let(ex.equal(ex.read(self.terms, row * _TERMS + _IS_COMBINED), 0))
            with b.when(is_plain):
                for sums in self._tiles(tile, self._sum(nth, product, row)):
                    self._multiply_plainly(sums, product, panel, row)
            with b.otherwise():
                for sums in self._tiles(tile, self._sum(nth, product, row)):
                    left, base = self._left(product, row), self._panel(product, panel)
                    sums.accumulate(left, b.buffers[panels], base, steps, 1, ahead)

    def _tiles(self, tile: Index, place: Index) -> Iterator[Tile]:
        """Emits the caller's body for each height, and then saves its sums."""
        b, width = self.b, self.node.inputs[1].tensor.extents[-2]
        for height in self.blocking.tiles.heights(b, tile):
            sums = (paired.PairedTile if self.pairs else _ThirdsTile)(
                b, height, width // b.lanes, self.node.dtype
            )
            yield sums
            sums.save(self.sums, place, width)

    def _multiply_plainly(self, sums: Tile, quadrant: Index, panel: Index, row: Index) -> None:
        b, panels = self.b, self.node.inputs[1]
        steps = panels.tensor.extents[2] // PARTS
        with b.when(below(quadrant, len(RESULT))), b.loop("half", 2) as half:
            matrix = ex.position(QUADRANTS[0])
            for number, stored in enumerate(QUADRANTS[1:]):
                is_later = below(number, 2 * half + quadrant % 2)
                matrix = ex.select(is_later, ex.position(stored), matrix)
            base = self._panel(b.index(matrix, 0, MATRICES - 1, "matrix"), panel)
            left = self._left(quadrant // 2 % 2 * 2 + half, row)
            sums.accumulate(left, b.buffers[panels], base, steps, 1, plainly=True)

    def _left(self, factor: Index, row: Index) -> ReadLeft:
        return lambda i, element: ex.read(
            self.factors, self._factor(factor, row + i) + paired.in_thirds(element, self._steps)
        )

    def combine_products(self, pair: Index, panel: Index, nth: Index) -> None:
        b, row, panels = self.b, pair - self.first, self.node.inputs[1]
        _, _, depth, width, _ = panels.tensor.extents
        leading, columns = self.node.shape[:-1], self.node.tensor.extent(-1)
        with masked_vectors(b, width, b.lanes) as (at, _):
            products = [
                b.let(ex.read(self.sums, self._sum(nth, p, row) + at, b.lanes))
                for p in range(PRODUCTS)
            ]
            extra = [
                ex.read(
                    b.buffers[panels], self._panel(p, panel) + (depth - 1) * width + at, b.lanes
                )
                for p in range(SPREAD_MATRIX)
            ]
            terms = [ex.read(self.terms, row * _TERMS + i, b.lanes) for i in range(_TERMS)]
            is_plain = b.let(ex.equal(terms[_IS_COMBINED], 0))
            for quadrant, signs in enumerate(RESULT):
                odd, half = divmod(quadrant, 2)
                total = ex.select(is_plain, products[quadrant], weighted(b, signs, products))
                pairs = terms[quadrant], extra[quadrant]
                scales = terms[_SCALES + odd], extra[SCALE_MATRIX + half]
                if self.pairs:
                    total = paired.less_pairs(total, pairs, terms[_IS_COMBINED])
                value = paired.rescaled(total, scales)
                column = panel * width + at
                mask = lanes_below(b, column, min(self._half, columns - half * self._half), b.lanes)
                with provided(b, inside([2 * pair + odd], [dims.product(leading)])):
                    self.epilogue.put(
                        self._place(2 * pair + odd, column + half * self._half), value, mask
                    )

    @property
    def _steps(self) -> int:
        return strassen_steps(self.node.inputs[2].tensor.size)

    @property
    def _half(self) -> int:
        return half_columns(self.node.tensor.extent(-1))

    def _place(self, row: Index, column: Index) -> Coordinates:
        """The last of an odd number of rows is paired with itself."""
        leading = self.node.shape[:-1]
        return (*unflatten(minimum(row, dims.product(leading) - 1), leading), column)

    def _factor(self, product: IndexLike, row: Index) -> Index:
        return row * self.pitch + product * self.factors.extents[1]

    def _panel(self, product: IndexLike, panel: Index) -> Index:
        _, count, depth, width, _ = self.node.inputs[1].tensor.extents
        return (panel + product * count) * depth * width

    def _sum(self, nth: Index, product: IndexLike, row: Index) -> Index:
        width = self.node.inputs[1].tensor.extents[-2]
        return (nth * PRODUCTS + product) * self.sums.extents[2] + row * width


def _microseconds(target: Target, work: Workload[ops.StrassenMatMul]) -> float:
    return best_microseconds(target, describe(target, work.op, *work.operands[:2]))


STRASSEN = KernelRecord(
    operators=(ops.StrassenMatMul,),
    schedule=_build,
    microseconds=_microseconds,
    flops=product_flops,
    streams_weights=True,
)
