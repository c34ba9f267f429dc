"""Pools regions of a channels-last image. Each takes only the time of its own taps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from satura.ir import ops
from satura.ir.dims import Dim, ceil_div
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Expr, Fn
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import combine, lanes_below, literal

#: The vectors of channels that share the work of finding a pixel.
_WIDEST_STRIP = 8
#: Data decides how many pixels a bin reads, so this is a guess.
_CYCLES_PER_VECTOR = 30


def _build(b: KernelBuilder, node: Node, op: ops.PoolRegions, epilogue: Epilogue) -> None:
    (x, *axes), out, channels = node.inputs, epilogue.destination.buffer, node.shape[-1]
    width = max(min(_WIDEST_STRIP, math.ceil(b.typical(channels) / b.lanes)), 1)
    each = _bin_cycles(b.target, b.typical.type(node.tensor))
    with (
        parallel_items(b, node.shape[:3], each, node.tensor.elements) as (region, down, across),
        b.loop("strip", ceil_div(channels, width * b.lanes)) as strip,
    ):
        totals = b.local("total", literal(op.combine.identity(x.dtype), x.dtype, b.lanes), width)

        def vectors() -> Iterator[tuple[Index, Index, Expr | None]]:
            with b.unroll("u", width) as u:
                channel = (strip * width + u) * b.lanes + Index.lane(b.lanes)
                yield u, channel, lanes_below(b, channel, channels, b.lanes)

        with (
            _taps(b, axes[:3], region, down, x.shape[0]) as (row, row_weight, has_row),
            _taps(b, axes[3:], region, across, x.shape[1]) as (column, column_weight, has_column),
        ):
            with b.when(ex.apply(Fn.AND, has_row, has_column)):
                weight = b.let(ex.splat(ex.mul(row_weight, column_weight), b.lanes))
                pixel = b.index(row, 0, x.shape[0] - 1), b.index(column, 0, x.shape[1] - 1)
                for u, channel, mask in vectors():
                    term = ex.mul(Reader(b, b.lanes, mask).value(x, (*pixel, channel)), weight)
                    b.assign(totals[u], combine(b, op.combine, totals[u], b.let(term)))
            with b.otherwise(), b.unroll("u", width) as u:
                zero = literal(0, x.dtype, b.lanes)
                b.assign(totals[u], combine(b, op.combine, totals[u], zero))
        for u, channel, mask in vectors():
            b.write(out, flatten((region, down, across, channel), node.shape), totals[u], mask)


@contextmanager
def _taps(
    b: KernelBuilder, axis: Sequence[Node], region: Index, bin: Index, extent: Dim
) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Each one's position, its weight, and whether it lies in the image."""
    (places, weights, counts), reader = axis, Reader(b, 1)
    most = places.shape[2]
    count = ex.smaller(ex.larger(reader.value(counts, (region,)), 0), ex.count(most))
    with b.loop("tap", b.index(count, 0, most)) as tap:
        place, weight = (Reader(b, 1).value(x, (region, bin, tap)) for x in (places, weights))
        is_inside = ex.apply(Fn.AND, ex.at_most(0, place), ex.less(place, ex.count(extent)))
        yield place, weight, b.let(is_inside)


def _bin_cycles(target: Target, result: TensorType) -> float:
    return _CYCLES_PER_VECTOR * (1 + result.extents[-1] / lanes_of(target))


def _microseconds(target: Target, work: Workload[ops.PoolRegions]) -> float:
    bins = math.prod(work.result.extents[:3])
    return parallel_microseconds(target, bins * _bin_cycles(target, work.result), bins)


POOL_REGIONS = KernelRecord(
    operators=(ops.PoolRegions,),
    schedule=_build,
    microseconds=_microseconds,
    streams_weights=False,
    takes_epilogue=False,
)
