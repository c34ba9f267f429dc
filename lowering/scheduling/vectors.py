"""Vector idioms that the schedules share: loops with tails, folds across lanes, transposition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from satura.ir import dims
from satura.ir.dims import Dim, ceil_div
from satura.ir.dtypes import Array, DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.index import LANE, Index, IndexLike, maximum, minimum
from satura.ir.loops.syntax import Expr, Literal, VectorType
from satura.ir.ops import BinaryFn, Combine
from satura.lowering import scalar

Merge = Callable[[Expr, Expr], Expr]
Coordinates = tuple[Index, ...]

_BINARY = {
    Combine.SUM: BinaryFn.ADD,
    Combine.MEAN: BinaryFn.ADD,
    Combine.PRODUCT: BinaryFn.MUL,
    Combine.GREATEST: BinaryFn.MAX,
    Combine.LEAST: BinaryFn.MIN,
}


def literal(value: float, dtype: DType, lanes: int = 1) -> Expr:
    return Literal(value, VectorType(dtype, lanes))


def combine(b: Builder, how: Combine | Merge, total: Expr, value: Expr) -> Expr:
    if not isinstance(how, Combine):
        return how(total, value)
    return value if how is Combine.LAST else scalar.binary(b, _BINARY[how], total, value)


def below(index: IndexLike, limit: IndexLike, lanes: int = 1) -> Expr:
    """index < limit, in each lane."""
    gap = Index.of(index) - limit
    if lanes > 1 and gap.is_open and gap.lane_stride is not None:
        # Clamping the part that all lanes share changes no outcome, and makes it fit 32 bits.
        shared = gap.substitute({LANE: 0})
        spread = gap - shared
        gap = minimum(maximum(shared, -spread.high - 1), -spread.low) + spread
    narrow = lanes > 1 and max(-gap.low, gap.high) < 2**31
    return ex.less(ex.position(gap, lanes, DType.I32 if narrow else DType.I64), 0)


def lanes_below(b: Builder, index: Index, limit: IndexLike, lanes: int) -> Expr | None:
    """The mask of the lanes where index < limit, or None if that is all of them."""
    return None if (index + 1).at_most(limit) else b.let(below(index, limit, lanes), "mask")


def inside(position: Sequence[Index], extents: Sequence[IndexLike], lanes: int = 1) -> Expr | None:
    """Whether a position lies within the extents, or None if it always does."""
    condition = None
    for coordinate, extent in zip(position, extents, strict=True):
        if not Index().at_most(coordinate):
            condition = ex.both(condition, below(-1, coordinate, lanes))
        if not (coordinate + 1).at_most(extent):
            condition = ex.both(condition, below(coordinate, extent, lanes))
    return condition


@contextmanager
def provided(b: Builder, condition: Expr | None) -> Iterator[None]:
    """A branch on `condition`, unless that is None."""
    if condition is None:
        yield
    else:
        with b.when(condition):
            yield


@contextmanager
def nest(b: Builder, hint: str, extents: Sequence[IndexLike]) -> Iterator[Coordinates]:
    with ExitStack() as loops:
        yield tuple(loops.enter_context(b.loop(hint, extent)) for extent in extents)


def vectors(
    b: Builder, extent: IndexLike, lanes: int, unroll: int = 1, limit: Index | None = None
) -> Iterator[tuple[Index, Expr | None, Index]]:
    """Covers an axis with whole vectors and then a masked tail, emitting the body once for each.

    Yields the coordinate, the mask, and a slot below `unroll` for independent accumulators.
    Trips that start at `limit` or later are left out.
    """
    lane, size = Index.lane(lanes), Index.of(extent)
    trips, rest = divmod(size, lanes * unroll)
    if trips.high > 0:
        with b.loop("v", trips_before(limit, trips, 0, unroll * lanes)) as trip:
            with b.unroll("u", unroll) as slot:
                yield (trip * unroll + slot) * lanes + lane, None, slot
    start = trips * (lanes * unroll)
    if rest.is_constant:
        if whole := rest.offset // lanes:
            with b.loop("v", trips_before(limit, 1, start, whole * lanes)):
                with b.unroll("u", whole) as slot:
                    yield start + slot * lanes + lane, None, slot
        start, rest = start + whole * lanes, rest % lanes
    if rest.high > 0:
        with b.loop("v", trips_before(limit, (rest + lanes - 1) // lanes, start, lanes)) as step:
            coordinate = start + step * lanes + lane
            yield coordinate, lanes_below(b, coordinate, size, lanes), Index()


def trips_before(limit: Index | None, trips: IndexLike, start: IndexLike, size: int) -> IndexLike:
    """How many of a loop's trips of `size`, from `start` on, begin before `limit`."""
    return trips if limit is None else minimum(trips, (limit - start + size - 1) // size)


@contextmanager
def masked_vectors(b: Builder, extent: Dim, lanes: int) -> Iterator[tuple[Index, Expr | None]]:
    """Covers an axis with one copy of a large body, which is masked throughout if it has a tail."""
    with b.loop("v", ceil_div(extent, lanes)) as step:
        coordinate = step * lanes + Index.lane(lanes)
        yield coordinate, lanes_below(b, coordinate, extent, lanes)


def chunk_start(chunk: Index, size: Dim, extent: Dim) -> Index:
    """Where a chunk starts if the last one steps back to end with the axis."""
    unit = dims.common_factor(size, extent)  # keeping it outside the minimum shows the alignment
    return minimum(chunk * (size // unit), (extent - size) // unit) * unit


def share(part: IndexLike, parts: Dim, total: Dim) -> Index:
    """Where a part starts when `total` items are dealt into near-equal consecutive parts."""
    common = dims.common_factor(parts, total)
    return Index.of(part) * (total // common) // (parts // common)


def across_lanes(b: Builder, how: Combine | Merge, x: Expr) -> Expr:
    """The combination of all lanes, in every lane. The lanes are a power of two."""
    lanes = x.type.lanes
    distance = lanes // 2
    while distance:
        x = b.let(x)
        x = combine(b, how, x, ex.shuffle(x, x, [lane ^ distance for lane in range(lanes)]))
        distance //= 2
    return b.let(x)


def lane_sums(b: Builder, rows: Sequence[Expr]) -> Expr:
    """For a square of vectors, the sum of the lanes of row i in lane i."""
    size, block = len(rows), len(rows) // 2
    while block:
        upper, lower = _block_picks(size, block)
        pairs = zip(rows[:block], rows[block:])
        rows = [b.let(ex.add(ex.shuffle(*x, upper), ex.shuffle(*x, lower))) for x in pairs]
        block //= 2
    return rows[0]


def transposed(b: Builder, rows: Sequence[Expr]) -> list[Expr]:
    """The columns of a square of vectors, by swapping ever smaller off-diagonal blocks."""
    size, result = len(rows), list(rows)
    block = size // 2
    while block:
        upper, lower = _block_picks(size, block)
        for row in range(size):
            if not row & block:
                pair = result[row], result[row + block]
                result[row] = b.let(ex.shuffle(*pair, upper))
                result[row + block] = b.let(ex.shuffle(*pair, lower))
        block //= 2
    return result


def _block_picks(size: int, block: int) -> tuple[list[int], list[int]]:
    """Of two vectors in turn, the even blocks of this many lanes, and the odd ones."""
    even = [lane + size - block if lane & block else lane for lane in range(size)]
    return even, [lane + size if lane & block else lane + block for lane in range(size)]


def weighted(b: Builder, weights: Sequence[float] | Array, values: Sequence[Expr]) -> Expr:
    """The sum of weight * value, with no multiplication by 0, 1 or -1."""
    terms = [(float(weight), value) for weight, value in zip(weights, values) if weight]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else ex.mul(total, weight)
    for weight, value in rest:
        if abs(weight) == 1:
            total = ex.add(total, value) if weight == 1 else ex.sub(total, value)
        else:
            total = ex.fma(value, weight, total)
    return b.let(total)


def first_lane(x: Expr) -> Expr:
    return ex.shuffle(x, x, [0])


def odd_vectors(extent: Dim, lanes: int) -> Dim:
    """A pitch of an odd number of vectors, which spreads rows over the sets of a cache."""
    return ((extent + lanes - 1) // (2 * lanes) * 2 + 1) * lanes
