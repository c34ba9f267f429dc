"""A stable sort of each row: by counting smaller keys if it is short, and else by their bytes."""

from __future__ import annotations

import math

from satura.ir import ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Buffer, Fn
from satura.ir.ops import Combine
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.sort_keys import key_type, sort_key
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.tasks import parallel_items, parallel_microseconds
from satura.lowering.scheduling.vectors import across_lanes, below, first_lane, literal, vectors

#: Up to this length, comparing all pairs takes less than the passes over the buckets.
_SHORT_ROW = 128
_DIGIT_BITS = 8
_BUCKETS = 1 << _DIGIT_BITS
#: Cycles to count an element and then to move it, and to add up the lanes of its rank.
_PASS_CYCLES, _RANK_CYCLES = 8, 12


def _build(b: KernelBuilder, node: Node, op: ops.ArgSort, epilogue: Epilogue) -> None:
    (x,), out, (*outer, length) = node.inputs, epilogue.destination.buffer, node.shape
    each = _row_cycles(b.target, b.typical.type(x.tensor))
    with parallel_items(b, outer, each, node.tensor.elements) as row:
        keys = b.scratch("keys", key_type(x.dtype), (2, length))
        for i, mask, _ in vectors(b, length, b.lanes):
            key = sort_key(b, Reader(b, b.lanes, mask).value(x, (*row, i)))
            b.write(keys, i, ex.apply(Fn.NOT, key) if op.descending else key, mask)
        start = flatten((*row, Index()), node.shape)
        if isinstance(length, int):
            (_by_ranks if length <= _SHORT_ROW else _by_digits)(b, keys, length, out, start)
            return
        with b.when(below(length, _SHORT_ROW + 1)):
            _by_ranks(b, keys, length, out, start)
        with b.otherwise():
            _by_digits(b, keys, length, out, start)


def _by_ranks(b: KernelBuilder, keys: Buffer, length: Dim, out: Buffer, start: Index) -> None:
    with b.loop("i", length) as i:
        own = b.let(ex.read(keys, i, b.lanes))
        ahead = b.local("ahead", literal(0, DType.I32, b.lanes))[0]
        for j, mask, _ in vectors(b, length, b.lanes):
            other = b.let(ex.read(keys, j, b.lanes, mask))
            is_earlier_twin = ex.apply(Fn.AND, ex.equal(other, own), below(j, i, b.lanes))
            is_ahead = ex.apply(Fn.OR, ex.less(other, own), is_earlier_twin)
            is_ahead = ex.apply(Fn.AND, is_ahead, mask) if mask else is_ahead
            b.assign(ahead, ex.add(ahead, ex.convert(is_ahead, DType.I32)))
        rank = ex.convert(first_lane(across_lanes(b, Combine.SUM, ahead)), DType.I64)
        b.write(out, start + b.index(rank, 0, length - 1), ex.position(i))


def _by_digits(b: KernelBuilder, keys: Buffer, length: Dim, out: Buffer, start: Index) -> None:
    """A radix sort from the lowest digit up, back and forth between the halves of its buffers."""
    order = b.scratch("order", DType.I64, (2, length))
    places = b.scratch("places", DType.I64, (_BUCKETS,))
    for i, mask, _ in vectors(b, length, b.lanes):
        b.write(order, i, ex.position(i, b.lanes), mask)
    with b.loop("digit", 8 * keys.dtype.bytes // _DIGIT_BITS) as digit:
        source, destination = digit % 2 * length, (digit + 1) % 2 * length
        shift = b.let(ex.position(digit * _DIGIT_BITS, 1, keys.dtype))

        def bucket_of(i: Index) -> Index:
            unsigned = ex.apply(Fn.XOR, ex.read(keys, source + i), keys.dtype.limits[0])
            value = ex.apply(Fn.AND, ex.apply(Fn.SHR, unsigned, shift), _BUCKETS - 1)
            return b.index(ex.convert(value, DType.I64), 0, _BUCKETS - 1, "bucket")

        for bucket, _, _ in vectors(b, _BUCKETS, b.lanes):
            b.write(places, bucket, literal(0, DType.I64, b.lanes))
        with b.loop("i", length) as i:
            bucket = bucket_of(i)
            b.write(places, bucket, ex.add(ex.read(places, bucket), 1))
        total = b.local("total", literal(0, DType.I64))[0]
        with b.loop("bucket", _BUCKETS) as bucket:
            count = b.let(ex.read(places, bucket))
            b.write(places, bucket, total)
            b.assign(total, ex.add(total, count))
        with b.loop("i", length) as i:
            bucket = bucket_of(i)
            place = b.index(ex.read(places, bucket), 0, length - 1, "place")
            b.write(places, bucket, ex.position(place + 1))
            for buffer in keys, order:
                b.write(buffer, destination + place, ex.read(buffer, source + i))
    for i, mask, _ in vectors(b, length, b.lanes):
        b.write(out, start + i, ex.read(order, i, b.lanes, mask), mask)


def _row_cycles(target: Target, x: TensorType) -> float:
    if (length := x.extents[-1]) <= _SHORT_ROW:
        return 1 + length * (2 * length / lanes_of(target) + _RANK_CYCLES)
    return key_type(x.dtype).bytes * (2 * _BUCKETS + _PASS_CYCLES * length)


def _microseconds(target: Target, work: Workload[ops.ArgSort]) -> float:
    rows = math.prod(work.result.extents[:-1])
    return parallel_microseconds(target, rows * _row_cycles(target, work.operands[0]), rows)


ARGSORT = KernelRecord(
    operators=(ops.ArgSort,),
    schedule=_build,
    microseconds=_microseconds,
    streams_weights=False,
    takes_epilogue=False,
)
