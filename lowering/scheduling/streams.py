"""Computes a vector of a tensor where it is needed, with no memory in between.

A stream is a tree of views and elementwise operators over stored tensors. Views only change the
position that is asked of their operand, so they end up in the addresses of the reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node, Trait
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import LANE, Index, Variable, flatten
from satura.ir.loops.syntax import Buffer, Check, Entropy, Expr, Fault, Fn
from satura.ir.types import Ints
from satura.lowering import scalar
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.vectors import Coordinates, below, inside, literal

#: The operators that only pass a position on to their operand, and all that a stream may hold.
ADDRESSING = Trait.REINDEXING | Trait.MARKER
STREAMED = ADDRESSING | Trait.VIEW | Trait.ELEMENTWISE | Trait.SELECTING | Trait.GENERATING


@dataclass
class Footprint:
    """What a stream depends on: the addresses that it reads, and the indices that it tests."""

    reads: list[tuple[Buffer, Index]] = field(default_factory=list)
    tests: list[Index] = field(default_factory=list)


@dataclass
class Reader:
    """Lanes outside `mask` touch no memory that they must not, and hold arbitrary values."""

    b: KernelBuilder
    lanes: int
    mask: Expr | None = None
    #: Values that the kernel has at hand, at whichever position they are asked for.
    given: dict[Node, Expr] = field(default_factory=dict)
    footprint: Footprint = field(default_factory=Footprint)
    _values: dict[tuple[Node, Coordinates], Expr] = field(default_factory=dict)

    def value(self, node: Node, position: Sequence[Index]) -> Expr:
        if node in self.given:
            return self.given[node]
        key = node, tuple(position)
        if key not in self._values:
            self._values[key] = self.b.let(self._compute(*key))
        return self._values[key]

    def widened(self, node: Node, position: Sequence[Index]) -> Expr:
        """The value in the type in which it is computed."""
        return self.b.let(ex.convert(self.value(node, position), node.dtype.arithmetic))

    def _compute(self, node: Node, position: Coordinates) -> Expr:
        op, extents = node.op, node.tensor.extents
        if node.tensor.size == 0:  # only a masked or a faulting lane asks for this
            return literal(0, node.dtype, self.lanes)
        if op.has(ADDRESSING):
            return self.value(node.inputs[0], positions.in_operand(node, position))
        if op.has(Trait.ELEMENTWISE):
            places = [positions.broadcast(position, x.tensor.extents) for x in node.inputs]
            return self._elementwise(node, list(map(self.value, node.inputs, places)))
        match op:
            case ops.Input():
                return self._read(node, flatten(position, extents))
            case ops.Const(value):
                return literal(value.item(), node.dtype, self.lanes)
            case ops.Iota():
                return ex.position(position[0], self.lanes)
            case ops.Random():
                counter = flatten(position, extents) + (op.identity % 2**20 << 40)
                return scalar.uniform(self.b, Entropy(), ex.position(counter, self.lanes))
            case ops.Concat(axis):
                return self._concat(node, axis, position)
            case ops.Pad(before):
                return self._pad(node, before, position)
            case ops.Gather(axis):
                return self._gather(node, axis, position)
        raise InvalidIRError(f"{op.name} cannot be computed inside another operator's kernel")

    def _read(self, node: Node, address: Index) -> Expr:
        self.footprint.reads.append((self.b.buffers[node], address))
        safe = address.low >= 0 and address.high < node.tensor.size
        return ex.read(self.b.buffers[node], address, self.lanes, None if safe else self.mask)

    def _elementwise(self, node: Node, operands: list[Expr]) -> Expr:
        match node.op:
            case ops.Unary(fn):
                return scalar.unary(self.b, fn, *operands)
            case ops.Binary(function):
                return scalar.binary(self.b, function, *operands)
            case ops.Cast(dtype):
                return scalar.cast(self.b, operands[0], dtype)
            case ops.Bitcast(dtype):
                return ex.bitcast(operands[0], dtype)
            case ops.WrapIndex(int(size)):
                return self.wrapped(operands[0], size)
        return ex.select(*operands)

    def wrapped(self, index: Expr, size: int) -> Expr:
        """An index from the data as an int64 in [0, size), or a fault."""
        index = self.b.let(ex.convert(index, DType.I64))
        index = self.b.let(ex.select(ex.less(index, 0), ex.add(index, size), index))
        valid = ex.less(ex.bitcast(index, DType.U64), size)
        if self.mask is not None:
            valid = ex.apply(Fn.OR, valid, ex.apply(Fn.NOT, self.mask))
            index = ex.select(self.mask, index, 0)
        self.b.emit(Check(valid, Fault.INDEX_OUT_OF_RANGE))
        return index

    def _gather(self, node: Node, axis: int, position: Coordinates) -> Expr:
        data, indices = node.inputs
        size, where = data.tensor.extents[axis], position[axis : axis + indices.rank]
        self.footprint.tests += where
        uniform = not any(coordinate.varies for coordinate in where)
        reader = self
        if uniform and (self.mask is None or inside(where, indices.tensor.extents) is None):
            reader = Reader(self.b, 1, footprint=self.footprint)
        index = self.b.index(
            reader.wrapped(reader.value(indices, where), size), 0, max(size - 1, 0)
        )
        return self.value(data, (*position[:axis], index, *position[axis + indices.rank :]))

    def _concat(self, node: Node, axis: int, position: Coordinates) -> Expr:
        first, second = node.inputs
        size = first.tensor.extents[axis]
        shifted = positions.replaced(position, axis, position[axis] - size)
        return self._choose(
            node,
            position[axis] - size,
            lambda reader: reader.value(first, position),
            lambda reader: reader.value(second, shifted),
        )

    def _pad(self, node: Node, before: Ints, position: Coordinates) -> Expr:
        x, filler = node.inputs
        inner = [coordinate - amount for coordinate, amount in zip(position, before)]
        gaps = []
        for at, extent, padded in zip(inner, x.tensor.extents, node.tensor.extents):
            gaps += [-1 - at, at - extent] if padded != extent else []
        value = self.value(filler, ())

        def test(reader: Reader, pending: list[Index]) -> Expr:
            if not pending:
                return reader.value(x, inner)
            return reader._choose(node, pending[0], lambda r: test(r, pending[1:]), lambda _: value)

        return test(self, gaps)

    def _choose(
        self,
        node: Node,
        gap: Index,
        negative: Callable[[Reader], Expr],
        other: Callable[[Reader], Expr],
    ) -> Expr:
        """One of two values by the sign of `gap`: a branch if the lanes agree, else a blend."""
        if gap.high < 0 or gap.low >= 0:
            return negative(self) if gap.high < 0 else other(self)
        self.footprint.tests.append(gap)
        coarse = gap // self.lanes if gap.varies else gap
        if not coarse.varies:
            result = self.b.local("part", literal(0, node.dtype, self.lanes))[0]
            with self.b.when(below(coarse, 0)):
                self.b.assign(result, negative(self._within(None)))
            with self.b.otherwise():
                self.b.assign(result, other(self._within(None)))
            return result
        condition = self.b.let(below(gap, 0, self.lanes))
        chosen = negative(self._within(condition))
        return ex.select(condition, chosen, other(self._within(ex.apply(Fn.NOT, condition))))

    def _within(self, condition: Expr | None) -> Reader:
        mask = ex.both(self.mask, condition)
        mask = mask and self.b.let(mask, "mask")
        return Reader(self.b, self.lanes, mask, self.given, self.footprint, dict(self._values))


def prefetch(
    b: KernelBuilder,
    node: Node,
    position: Coordinates,
    given: dict[Node, Expr] | None = None,
    also: tuple[Buffer, Index] | None = None,
    level: int = 1,
) -> None:
    """Asks for the lines that `node` reads at a position, but for those of small operands."""
    reader = Reader(KernelBuilder(b.target, b.buffers), b.lanes, given=given or {})
    reader.value(node, position)
    known = frozenset().union(*(coordinate.variables for coordinate in position))
    for buffer, address in [*reader.footprint.reads, *filter(None, [also])]:
        large = address.high - address.low >= node.tensor.size // 2
        if large and address.lane_stride == 1 and address.variables <= known:
            b.prefetch(buffer, address.substitute({LANE: 0}), level)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else ops.Cast(dtype)(x)


def padded(x: Node, before: Sequence[int], extents: Sequence[int]) -> Node:
    """`x` shifted by `before`, which may be negative, with zeros up to at least `extents`."""
    for axis, (amount, size) in enumerate(zip(before, x.tensor.extents)):
        if amount < 0:
            x = ops.Slice(axis, min(-amount, size), max(size + amount, 0), 1)(x)
    front = tuple(max(amount, 0) for amount in before)
    back = tuple(max(n - lo - size, 0) for n, lo, size in zip(extents, front, x.tensor.extents))
    return ops.Pad(front, back)(x, ops.constant(0, x.dtype))


def axis_name(axis: int) -> str:
    return f"axis{axis}"


def footprint(b: KernelBuilder, node: Node) -> Footprint:
    """What `node` depends on, in terms of one variable per axis. Nothing is emitted."""
    extents = node.tensor.extents
    position = [Index.of(Variable(axis_name(axis), 0, n - 1)) for axis, n in enumerate(extents)]
    reader = Reader(KernelBuilder(b.target, b.buffers), 1)
    reader.value(node, position)
    return reader.footprint


def contiguous_axis(b: KernelBuilder, node: Node) -> int:
    """The axis along which most reads of `node` are consecutive, with ties to the last."""
    reads = [address for _, address in footprint(b, node).reads]

    def merit(axis: int) -> tuple[int, int]:
        strides = [address.stride(axis_name(axis)) for address in reads]
        return strides.count(1) - sum(stride not in (0, 1, None) for stride in strides), axis

    return max(
        (axis for axis, n in enumerate(node.tensor.extents) if n > 1),
        key=merit,
        default=node.rank - 1,
    )
