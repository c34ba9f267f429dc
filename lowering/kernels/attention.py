"""Attention, one strip of queries at a time: its scores never leave the thread's cache."""

from __future__ import annotations

import math
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten, unflatten
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.kernels.rows import CYCLES, Element, Row, exponentiate, trip_size
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Dense, Epilogue
from satura.lowering.scheduling.maps import copy_box
from satura.lowering.scheduling.microkernel import RowTiles, Tile, most_rows, step_cycles
from satura.lowering.scheduling.streams import Reader, cast, prefetch
from satura.lowering.scheduling.tasks import microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    across_lanes,
    first_lane,
    lanes_below,
    literal,
    masked_vectors,
    odd_vectors,
    share,
    trips_before,
    vectors,
)

#: Tiles of queries that meet one panel of keys while it is in L1.
_STRIP_TILES = 4
_PACKING_CYCLES_PER_VECTOR = 5
#: With fewer queries or keys than this, looking for masked keys costs more than it can save.
_SKIP_FROM = 64
#: Exporters mask with -inf or the least float. A mask this low gives any real score no weight.
_HIDDEN = -1e30


@dataclass(frozen=True)
class Tiling:
    tiles: RowTiles
    #: Vectors per panel of keys, and per panel of values.
    key_vectors: int
    value_vectors: int
    #: Tasks per head; each packs the head's keys and values for itself.
    parts: int
    microseconds: float


def _best_tiling(target: Target, keys: TensorType, result: TensorType) -> Tiling:
    *leading, queries, features = result.extents
    (depth, length), heads, lanes = keys.extents[-2:], math.prod(leading), lanes_of(target)
    widths = range(4 if target.vector_registers >= 32 else 2, 0, -1)
    options = []
    for key_vectors in widths:
        for value_vectors in widths:
            tiles = RowTiles.of(queries, most_rows(target, max(key_vectors, value_vectors)))
            height = queries / tiles.count
            tile = CYCLES[ops.Softmax] * height * (math.ceil(length / lanes) + 3)
            for size, columns, steps in (
                (key_vectors, length, depth),
                (value_vectors, features, length),
            ):
                panels = math.ceil(columns / (size * lanes))
                tile += panels * (steps * step_cycles(height, size) + height * size + 15)
            packing = _PACKING_CYCLES_PER_VECTOR * length * (depth + features) / lanes
            for parts in range(1, min(tiles.count, target.cores) + 1):
                task = packing + math.ceil(tiles.count / parts) * tile
                time = microseconds(target, task * math.ceil(heads * parts / target.cores))
                options.append(Tiling(tiles, key_vectors, value_vectors, parts, time))
    return min(options, key=lambda option: option.microseconds)


def _build(b: KernelBuilder, node: Node, op: ops.Attention, epilogue: Epilogue) -> None:
    keys, values = (cast(x, node.dtype.arithmetic) for x in node.inputs[1:3])
    chosen, leading = _best_tiling(b.target, keys.tensor, node.tensor), node.tensor.extents[:-2]
    strips = math.ceil(chosen.tiles.count / chosen.parts / _STRIP_TILES) * chosen.parts
    with b.parallel("task", math.prod(leading) * chosen.parts) as task:
        *where, part = unflatten(task, (*leading, chosen.parts))
        packed = (
            _panels(b, "keys", keys, where, chosen.key_vectors * b.lanes),
            _panels(b, "values", values, where, chosen.value_vectors * b.lanes),
        )
        skips = _is_masked(node) and min(chosen.tiles.rows, keys.tensor.extents[-1]) >= _SKIP_FROM
        head = _Head(
            b, node, op, chosen, tuple(where), *packed, _finite(b, packed) if skips else None
        )
        with b.loop("strip", strips // chosen.parts) as step:
            strip = part * (strips // chosen.parts) + step
            first, last = (share(strip + i, strips, chosen.tiles.count) for i in (0, 1))
            head.attend(first, last, epilogue)


def _is_masked(node: Node) -> bool:
    mask = node.inputs[3]
    while isinstance(mask.op, ops.Broadcast):
        mask = mask.inputs[0]
    return not isinstance(mask.op, ops.Const) or bool(mask.op.value.any())


def _finite(b: KernelBuilder, buffers: tuple[Buffer, ...]) -> Expr:
    """A sum is finite only if all its terms are."""

    def summed(buffer: Buffer) -> Expr:
        whole = Row(b, (math.prod(buffer.extents),), (0,), (Index(),))
        return whole.fold(Combine.SUM, buffer.dtype, lambda e: ex.read(buffer, e.offset, b.lanes))

    total = b.let(ex.add(*map(summed, buffers)))
    return b.let(ex.less(ex.apply(Fn.ABS, first_lane(total)), math.inf), "finite")


def _panels(b: KernelBuilder, hint: str, x: Node, head: list[Index], width: int) -> Buffer:
    """One head's matrix, packed. The columns past its end are zero."""
    depth, columns = x.tensor.extents[-2:]
    count, leading = math.ceil(columns / width), positions.broadcast(head, x.tensor.extents[:-2])
    packed = b.scratch(hint, x.dtype, (count, depth, width))
    if columns % width:
        with b.loop("i", depth) as i, masked_vectors(b, width, b.lanes) as (column, _):
            b.write(
                packed, ((count - 1) * depth + i) * width + column, literal(0, x.dtype, b.lanes)
            )
    for first, panels, size in (0, columns // width, width), (count - 1, 1, columns % width):
        if panels and size:
            with b.loop("panel", panels) as step:
                panel, ones = step + first, (1,) * len(leading)
                origin = (*leading, Index(), panel * width)
                to = Dense(packed, (*ones, depth, width), (*leading, panel * -depth, panel * width))
                copy_box(b, x, origin, (*ones, depth, size), to)
    return packed


@dataclass(frozen=True)
class _Head:
    b: KernelBuilder
    node: Node
    op: ops.Attention
    tiling: Tiling
    position: Coordinates
    keys: Buffer
    values: Buffer
    #: Whether keys and values are all finite, so that a weight of zero hides them. None if no
    #: key is to be skipped.
    finite: Expr | None

    def attend(self, first_tile: Index, last_tile: Index, epilogue: Epilogue) -> None:
        b, tiles, dtype = self.b, self.tiling.tiles, self.keys.dtype
        first, last = tiles.start(first_tile), tiles.start(last_tile)
        panels, depth, width = self.keys.extents
        height = _STRIP_TILES * tiles.tallest
        queries = b.scratch("queries", dtype, (height, odd_vectors(depth, b.lanes)))
        scores = b.scratch("scores", dtype, (height, odd_vectors(panels * width, b.lanes)))
        factors = b.scratch("factors", dtype, (height,))
        sums = b.scratch("sums", dtype, (height, self.values.extents[2]))

        with b.loop("query", last, first) as query, masked_vectors(b, depth, b.lanes) as (at, mask):
            scaled = ex.mul(self._read(0, query, at, mask), self.op.scale)
            b.write(queries, (query - first) * queries.extents[1] + at, scaled)
        limit = self._visible(first, last)
        trip = trip_size(b.lanes)
        covered = limit and (limit + trip - 1) // trip * trip
        with b.loop("panel", trips_before(covered, panels, 0, width)) as panel:
            self._multiply(first_tile, last_tile, queries, self.keys, panel, scores, panel * width)
        with b.loop("query", last, first) as query:
            self._prefetch_next_head(query)
            self._weigh(query, query - first, scores, factors, covered)
        panels, _, width = self.values.extents
        with b.loop("panel", panels) as panel:
            self._multiply(first_tile, last_tile, scores, self.values, panel, sums, Index(), limit)
            with b.loop("query", last, first) as query, b.unroll("j", width // b.lanes) as vector:
                at = vector * b.lanes + Index.lane(b.lanes)
                total = ex.read(sums, (query - first) * width + at, b.lanes)
                value = ex.mul(total, ex.read(factors, query - first, b.lanes))
                mask = lanes_below(b, panel * width + at, self.node.tensor.extents[-1], b.lanes)
                epilogue.put((*self.position, query, panel * width + at), value, mask)

    def _visible(self, first: Index, last: Index) -> Index | None:
        """How many keys these queries can see; the mask hides all that come later."""
        if self.finite is None:
            return None
        b, length = self.b, self.values.extents[1]
        limit = b.local("limit", literal(0, DType.I32, b.lanes))[0]
        same_for_all = self.node.inputs[3].tensor.extents[-2] == 1
        with b.loop("query", first + 1 if same_for_all else last, first) as query:
            end = b.local("end", literal(0, DType.I32, b.lanes))[0]
            for key, mask, _ in vectors(b, length, b.lanes):
                bias = self._read(3, query, key, mask)
                following = ex.position(key + 1, b.lanes, DType.I32)
                seen = ex.apply(Fn.NOT, ex.at_most(bias, _HIDDEN))
                b.assign(end, ex.select(ex.both(seen, mask) or seen, following, end))
            furthest = across_lanes(b, Combine.GREATEST, end)
            # A query that sees no key at all weighs them all alike, or is NaN.
            b.assign(limit, ex.larger(limit, ex.select(ex.equal(furthest, 0), length, furthest)))
        visible = ex.select(self.finite, first_lane(limit), length)
        return b.index(ex.convert(visible, DType.I64), 0, length, "visible")

    def _prefetch_next_head(self, row: Index) -> None:
        """Asks for one row of each operand. They are strided, and often in another core's cache."""
        b, leading = self.b, self.node.tensor.extents[:-2]
        head = unflatten(flatten(self.position, leading) + 1, leading)
        for operand, x in enumerate(self.node.inputs[:3]):
            is_keys = operand == 1
            with masked_vectors(b, x.tensor.extents[-2 if is_keys else -1], b.lanes) as (at, _):
                position = (*head, at, row) if is_keys else (*head, row, at)
                prefetch(b, x, positions.broadcast(position, x.tensor.extents), level=2)

    def _read(self, operand: int, row: Index, column: Index, mask: Expr | None) -> Expr:
        x = self.node.inputs[operand]
        position = positions.broadcast((*self.position, row, column), x.tensor.extents)
        return Reader(self.b, self.b.lanes, mask).widened(x, position)

    def _multiply(
        self,
        first_tile: Index,
        last_tile: Index,
        left: Buffer,
        right: Buffer,
        panel: Index,
        out: Buffer,
        column: Index,
        limit: Index | None = None,
    ) -> None:
        b, tiles = self.b, self.tiling.tiles
        _, steps, width = right.extents
        with b.loop("tile", last_tile, first_tile) as tile:
            row = tiles.start(tile) - tiles.start(first_tile)
            for height in tiles.heights(b, tile):
                sums = Tile(b, height, width // b.lanes, out.dtype)
                sums.accumulate(
                    lambda i, k: ex.read(left, (row + i) * left.extents[1] + k),
                    right,
                    panel * steps * width,
                    steps,
                    limit=limit,
                )
                sums.save(out, row * out.extents[1] + column, out.extents[1])

    def _weigh(
        self, query: Index, row: Index, scores: Buffer, factors: Buffer, limit: Index | None
    ) -> None:
        """Turns a row of scores into weights, but for a factor that the sums get instead."""
        b, base = self.b, row * scores.extents[1]
        elements = Row(b, (self.values.extents[1],), (0,), (Index(),), limit=limit)

        def masked(e: Element) -> Expr:
            score = ex.read(scores, base + e.offset, b.lanes)
            if _is_masked(self.node):
                score = b.let(ex.add(score, self._read(3, query, e.position[0], e.mask)))
                b.write(scores, base + e.offset, score)
            return score

        totals = exponentiate(elements, scores, base, masked)
        total = b.let(first_lane(totals))
        b.write(factors, row, ex.div(1, total))
        if self.op.zero_nan:
            with b.when(ex.unequal(total, total)):
                b.write(factors, row, literal(0, scores.dtype))
                for e in elements.elements():
                    b.write(scores, base + e.offset, literal(0, scores.dtype, b.lanes))


def _microseconds(target: Target, work: Workload[ops.Attention]) -> float:
    if work.is_empty:
        return 0.0
    return _best_tiling(target, work.operands[1], work.result).microseconds


def _flops(work: Workload[ops.Attention]) -> int:
    (depth, length), (*rows, features) = work.operands[1].extents[-2:], work.result.extents
    return 2 * math.prod(rows) * length * (depth + features)


ATTENTION = KernelRecord(
    operators=(ops.Attention,),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=False,
)
