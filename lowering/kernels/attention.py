"""Attention, one strip of queries at a time: its scores never leave the thread's cache."""

from __future__ import annotations

import math
from dataclasses import dataclass

from satura.ir import dims, ops
from satura.ir.dims import Dim, ceil_div
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, IndexLike, flatten, minimum, unflatten
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.ops.native.packed import dot_group
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.kernels import decoding
from satura.lowering.kernels.rows import CYCLES
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.bfloats import paired_panels, rounded_rows
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Dense, Epilogue
from satura.lowering.scheduling.folds import Row, trip_size
from satura.lowering.scheduling.maps import copy_box
from satura.lowering.scheduling.microkernel import (
    TILE_OVERHEAD_CYCLES,
    RowTiles,
    Tile,
    most_rows,
    step_cycles,
)
from satura.lowering.scheduling.scores import Operands
from satura.lowering.scheduling.streams import Reader, prefetch
from satura.lowering.scheduling.tasks import microseconds, parallel_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    across_lanes,
    below,
    first_lane,
    lanes_below,
    literal,
    masked_vectors,
    odd_vectors,
    provided,
    share,
    trips_before,
    vectors,
)

#: Tiles of queries that meet one panel of keys while it is in L1.
_STRIP_TILES = 4
#: To copy keys and values into panels.
_PACKING_CYCLES_PER_VECTOR = 5
#: To read a vector, round it to bfloat16 and write it.
_ROUNDING_CYCLES = 2
#: With fewer queries or keys than this, looking for masked keys costs more than it can save.
_SKIP_FROM = 64
#: Exporters mask with -inf or the least float. Keys with a mask this low may be skipped.
_HIDDEN = -1e30
#: That takes scores below this, which are lost in the gap between such a mask and any higher one.
_GREATEST_SCORE = 1e20


@dataclass(frozen=True)
class Tiling:
    #: Of a tile.
    most_rows: int
    #: Vectors per panel of keys, and per panel of values.
    key_vectors: int
    value_vectors: int
    #: Tasks per head; each packs the head's keys and values for itself.
    parts: int
    microseconds: float


def _best_tiling(target: Target, op: ops.Attention, keys: TensorType, result: TensorType) -> Tiling:
    is_rounded = isinstance(op, ops.BfloatAttention)
    *leading, queries, features = result.extents
    (depth, length), heads, lanes = keys.extents[-2:], math.prod(leading), lanes_of(target)
    widths = range(4 if target.vector_registers >= 32 else 2, 0, -1)
    options = []
    for key_vectors in widths:
        for value_vectors in widths:
            tallest = most_rows(target, max(key_vectors, value_vectors))
            tiles = math.ceil(queries / tallest)
            height = queries / tiles
            tile = CYCLES[ops.Softmax] * height * (math.ceil(length / lanes) + 3)
            tile += _ROUNDING_CYCLES * height * (length + depth) / lanes * is_rounded
            for size, columns, steps in (
                (key_vectors, length, depth),
                (value_vectors, features, length),
            ):
                panels = math.ceil(columns / (size * lanes))
                taken = math.ceil(steps / 2) if is_rounded else steps
                multiplying = taken * step_cycles(height, size)
                tile += panels * (multiplying + height * size + TILE_OVERHEAD_CYCLES)
            per_vector = _PACKING_CYCLES_PER_VECTOR + _ROUNDING_CYCLES * is_rounded
            packing = per_vector * length * (depth + features) / lanes
            for parts in range(1, min(tiles, target.cores) + 1):
                task = packing + math.ceil(tiles / parts) * tile
                time = microseconds(target, task * math.ceil(heads * parts / target.cores))
                options.append(Tiling(tallest, key_vectors, value_vectors, parts, time))
    return min(options, key=lambda option: option.microseconds)


def _build(b: KernelBuilder, node: Node, op: ops.Attention, epilogue: Epilogue) -> None:
    x, queries = Operands.of(node, op), node.shape[-2]
    if isinstance(queries, int):
        (decoding.attend_in_place if queries <= decoding.MOST_QUERIES else _attend)(b, x, epilogue)
        return
    with b.when(below(decoding.MOST_QUERIES, queries)):
        _attend(b, x, epilogue)
    with b.otherwise():
        decoding.attend_in_place(b, x, epilogue)


def _attend(b: KernelBuilder, x: Operands, epilogue: Epilogue) -> None:
    result = epilogue.path[0].tensor
    keys, typical = map(b.typical.type, (x.keys.tensor, result))
    chosen = _best_tiling(b.target, x.op, keys, typical)
    tiles = RowTiles.of(result.shape[-2], chosen.most_rows, b)
    strips = b.derive("strips", ceil_div(tiles.count, chosen.parts * _STRIP_TILES))
    skips = x.mask is not None and min(typical.extent(-2), keys.extent(-1)) >= _SKIP_FROM
    with b.parallel("task", dims.product(x.heads) * chosen.parts) as task:
        *where, part = unflatten(task, (*x.heads, chosen.parts))
        packed = (
            _panels(b, "keys", x.keys, where, chosen.key_vectors * b.lanes),
            _panels(b, "values", x.values, where, chosen.value_vectors * b.lanes),
        )
        squares = _squares(b, packed) if skips else None
        if isinstance(x.op, ops.BfloatAttention):
            packed = paired_panels(b, packed[0]), paired_panels(b, packed[1])
        head = _Head(b, x, tiles, tuple(where), *packed, squares)
        with b.loop("strip", strips) as step:
            strip = part * strips + step
            first, last = (share(strip + i, strips * chosen.parts, tiles.count) for i in (0, 1))
            head.attend(first, last, epilogue)


def _squares(b: KernelBuilder, buffers: tuple[Buffer, ...]) -> Expr:
    """The sum of the squares of their elements, in each lane."""

    def summed(buffer: Buffer) -> Expr:
        whole = Row.flat(b, dims.product(buffer.extents))
        return whole.fold(
            Combine.SUM,
            buffer.dtype,
            lambda e: ex.read(buffer, e.offset, b.lanes),
            lambda total, value: ex.fma(value, value, total),
        )

    return b.let(ex.add(*map(summed, buffers)), "squares")


def _panels(b: KernelBuilder, hint: str, x: Node, head: list[Index], width: int) -> Buffer:
    """One head's matrix, packed. The columns past its end are zero."""
    depth, columns = x.shape[-2:]
    count, ones = ceil_div(columns, width), (1,) * len(head)
    packed = b.scratch(hint, x.dtype, (count, depth, width))

    def copy(panel: Index, size: IndexLike) -> None:
        to = Dense(packed, (*ones, depth, width), (*head, panel * -depth, panel * width))
        copy_box(b, x, (*head, Index(), panel * width), (*ones, depth, size), to)

    whole, rest = divmod(Index.of(columns), width)
    if whole.high > 0:
        with b.loop("panel", whole) as panel:
            copy(panel, width)
    if rest.high > 0:
        with provided(b, None if rest.is_constant else below(0, rest)):
            with b.loop("i", depth) as i, masked_vectors(b, width, b.lanes) as (column, _):
                b.write(packed, (whole * depth + i) * width + column, literal(0, x.dtype, b.lanes))
            copy(whole, rest)
    return packed


@dataclass(frozen=True)
class _Head:
    b: KernelBuilder
    x: Operands
    tiles: RowTiles
    position: Coordinates
    #: Panels, in pairs of rows if they are rounded to bfloat16.
    keys: Buffer
    values: Buffer
    #: The sum of the squares of keys and values. None if no key is to be skipped.
    squares: Expr | None

    def attend(self, first_tile: Index, last_tile: Index, epilogue: Epilogue) -> None:
        b, tiles, dtype = self.b, self.tiles, self.x.keys.dtype
        first, last = tiles.start(first_tile), tiles.start(last_tile)
        panels, depth, width = self.keys.extents[0], self.x.keys.shape[-2], _width(self.keys)
        height = _STRIP_TILES * tiles.tallest
        queries = b.scratch("queries", dtype, (height, odd_vectors(depth, b.lanes)))
        scores = b.scratch("scores", dtype, (height, odd_vectors(panels * width, b.lanes)))
        shifts, factors = (b.scratch(hint, dtype, (height,)) for hint in ("shifts", "factors"))
        sums = b.scratch("sums", dtype, (height, self.values.extents[2]))

        squares = b.local("squares", self.squares)[0] if self.squares else None
        with b.loop("query", last, first) as query, masked_vectors(b, depth, b.lanes) as (at, mask):
            value = Reader(b, b.lanes, mask).value(self.x.q, (*self.position, query, at))
            scaled = b.let(self.x.scaled_query(value))
            b.write(queries, (query - first) * queries.extents[1] + at, scaled)
            if squares:
                summed = ex.fma(scaled, scaled, squares)
                b.assign(squares, ex.select(mask, summed, squares) if mask else summed)
        limit = self._visible(first, last, squares) if squares else None
        trip = trip_size(b.lanes)
        covered = limit and (limit + trip - 1) // trip * trip
        queries = self._as_factor(queries, last - first, depth)
        with b.loop("panel", trips_before(covered, panels, 0, width)) as panel:
            self._multiply(first_tile, last_tile, queries, self.keys, panel, scores, panel * width)
        # Two passes, so that no exponential waits for the maximum of its row.
        with b.loop("row", last - first) as row:
            place, base = (*self.position, first + row), row * scores.extents[1]
            b.write(shifts, row, first_lane(self.x.mask_scores(b, place, scores, base, covered)))
        with b.loop("row", last - first) as row:
            self._prefetch_next_head(first + row)
            shift, base = b.let(ex.read(shifts, row, b.lanes)), row * scores.extents[1]
            b.write(factors, row, self.x.weigh(b, scores, base, shift, covered))
        weights = self._as_factor(scores, last - first, self.x.length, covered)
        panels, width = self.values.extents[0], _width(self.values)
        with b.loop("panel", panels) as panel:
            self._multiply(first_tile, last_tile, weights, self.values, panel, sums, Index(), limit)
            with b.loop("query", last, first) as query, b.unroll("j", width // b.lanes) as vector:
                at = vector * b.lanes + Index.lane(b.lanes)
                total = ex.read(sums, (query - first) * width + at, b.lanes)
                value = ex.mul(total, ex.read(factors, query - first, b.lanes))
                mask = lanes_below(b, panel * width + at, self.x.values.shape[-1], b.lanes)
                epilogue.put((*self.position, query, panel * width + at), value, mask)

    def _as_factor(
        self, rows: Buffer, count: Index, length: Dim, limit: Index | None = None
    ) -> Buffer:
        is_alike = rows.dtype is self.keys.dtype
        return rows if is_alike else rounded_rows(self.b, rows, count, length, limit)

    def _visible(self, first: Index, last: Index, squares: Expr) -> Index:
        """How many keys these queries can see; the mask hides all that come later.

        The `squares` of all three operands bound each score, and show that every value is finite.
        """
        assert self.x.mask is not None
        b, length = self.b, self.x.length
        limit = b.local("limit", literal(0, DType.I32, b.lanes))[0]
        every = ex.count(length, b.lanes, DType.I32)
        same_for_all = self.x.mask.shape[-2] == 1
        with b.loop("query", minimum(first + 1, last) if same_for_all else last, first) as query:
            end = b.local("end", literal(0, DType.I32, b.lanes))[0]
            for key, mask, _ in vectors(b, length, b.lanes):
                bias = self.x.bias(b, (*self.position, query, key), mask)
                following = ex.position(key + 1, b.lanes, DType.I32)
                seen = ex.apply(Fn.NOT, ex.at_most(bias, _HIDDEN))
                b.assign(end, ex.select(ex.both(seen, mask) or seen, following, end))
            furthest = across_lanes(b, Combine.GREATEST, end)
            # A query that sees no key at all weighs them all alike, or is NaN.
            b.assign(limit, ex.larger(limit, ex.select(ex.equal(furthest, 0), every, furthest)))
        total = first_lane(across_lanes(b, Combine.SUM, squares))
        is_bounded = ex.less(total, _GREATEST_SCORE / max(abs(self.x.op.scale), 1))
        visible = ex.select(is_bounded, first_lane(limit), first_lane(every))
        return b.index(ex.convert(visible, DType.I64), 0, length, "visible")

    def _prefetch_next_head(self, row: Index) -> None:
        """Asks for one row of each operand. They are strided, and often in another core's cache."""
        b, x = self.b, self.x
        head = unflatten(flatten(self.position, x.heads) + 1, x.heads)
        for operand, is_keys in (x.q, False), (x.keys, True), (x.values, False):
            with masked_vectors(b, operand.shape[-2 if is_keys else -1], b.lanes) as (at, _):
                prefetch(b, operand, (*head, at, row) if is_keys else (*head, row, at), level=2)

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
        b, tiles = self.b, self.tiles
        steps, width, group = right.extents[1], _width(right), dot_group(right.dtype)

        def read(row: Index, step: Index) -> Expr:
            return ex.read(left, row * left.extents[1] + step * group + Index.lane(group), group)

        with b.loop("tile", last_tile, first_tile) as tile:
            row = tiles.start(tile) - tiles.start(first_tile)
            for height in tiles.heights(b, tile):
                sums = Tile(b, height, width // b.lanes, out.dtype)
                sums.accumulate(
                    lambda i, step: read(row + i, step),
                    right,
                    panel * steps * width * group,
                    steps,
                    limit=limit and (limit + group - 1) // group,
                )
                sums.save(out, row * out.extents[1] + column, out.extents[1])


def _width(panels: Buffer) -> int:
    width = panels.extents[2]
    assert isinstance(width, int)
    return width


def _microseconds(target: Target, work: Workload[ops.Attention]) -> float:
    if work.is_empty:
        return 0.0
    (depth, length), (*rows, features) = work.operands[1].extents[-2:], work.result.extents
    if rows[-1] <= decoding.MOST_QUERIES:
        each = decoding.cycles_per_query(target, depth, length, features)
        return parallel_microseconds(target, each * math.prod(rows), math.prod(rows))
    return _best_tiling(target, work.op, work.operands[1], work.result).microseconds


def _flops(work: Workload[ops.Attention]) -> Dim:
    (depth, length), (*rows, features) = work.operands[1].shape[-2:], work.result.shape
    return 2 * dims.product(rows) * length * (depth + features)


ATTENTION = KernelRecord(
    operators=(ops.Attention, ops.MaskedAttention, ops.BfloatAttention),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=False,
)
