"""Computes a vector of a tensor where it is needed, with no memory in between.

A stream is a tree of views and elementwise operators over stored tensors. Views only change the
position that is asked of their operand, so they end up in the addresses of the reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from satura.ir import dims, ops
from satura.ir.calls import Fault
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node, Trait
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import LANE, Index, Size, Variable, flatten
from satura.ir.loops.syntax import Buffer, Check, Entropy, Expr, Fn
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

    def broadcast(self, node: Node, position: Sequence[Index], result: Shape) -> Expr:
        """The value of an operand for a position in the `result` that it broadcasts to."""
        skipped = len(result) - node.rank
        for axis, extent in enumerate(node.shape, skipped):
            if position[axis].varies and positions.may_repeat(extent, result[axis]):
                # A branch for the whole vector keeps both reads from being gathers.
                known = (*result[:axis], extent, *result[axis + 1 :])
                first = positions.replaced(position, axis, Index())
                return self._choose(
                    node,
                    Index.of(extent - 2),
                    partial(Reader.broadcast, node=node, position=first, result=known),
                    partial(Reader.broadcast, node=node, position=position, result=known),
                )
        return self.value(node, positions.broadcast(position, node.shape, result))

    def _compute(self, node: Node, position: Coordinates) -> Expr:
        op, extents = node.op, node.shape
        if node.tensor.is_empty:  # only a masked or a faulting lane asks for this
            return literal(0, node.dtype, self.lanes)
        if isinstance(op, ops.Broadcast):
            return self.broadcast(node.inputs[0], position, extents)
        if op.has(ADDRESSING):
            return self.value(node.inputs[0], positions.in_operand(node, position))
        if isinstance(op, ops.Saturate):
            return ex.saturate(self._contracted(node.inputs[0], position), op.dtype)
        if op == ops.Cast(DType.F32) and isinstance((x := node.inputs[0]).op, ops.Saturate):
            # Bytes that are widened at once need not be made.
            steps = x.inputs[0]
            unrounded = self._contracted(steps, position)
            return scalar.saturated(self.b, unrounded, x.dtype, _is_whole(steps))
        if op.has(Trait.ELEMENTWISE):
            return self._elementwise(
                node, [self.broadcast(x, position, extents) for x in node.inputs]
            )
        match op:
            case ops.Input():
                return self._read(node, flatten(position, extents))
            case ops.Const(value):
                return literal(value.item(), node.dtype, self.lanes)
            case ops.Fill(number):
                return literal(
                    np.array(number).astype(node.dtype.numpy).item(), node.dtype, self.lanes
                )
            case ops.Dims(values):
                return self._listed(values, flatten(position, extents))
            case ops.Iota():
                return ex.position(position[0], self.lanes)
            case ops.Random():
                # An odd factor keeps two nodes apart, unless the entropy is pinned to 0.
                stream = ex.mul(Entropy(), 2 * (op.identity % 2**62) + 1)
                counter = ex.position(flatten(position, extents), self.lanes)
                return scalar.uniform(self.b, stream, counter)
            case ops.Concat(axis):
                return self._concat(node, axis, position)
            case ops.Pad(before):
                return self._pad(node, before, position)
            case ops.Gather(axis):
                return self._gather(node, axis, position)
        raise InvalidIRError(f"{op.name} cannot be computed inside another operator's kernel")

    def _contracted(self, node: Node, position: Coordinates) -> Expr:
        """The value of a node that is about to be rounded, by multiply-adds where it is such."""
        if node.op == ops.Binary(ops.BinaryFn.ADD):
            product, rest = node.inputs
            if product.op == ops.Binary(ops.BinaryFn.MUL) and product.shape == node.shape:
                factors = [self.broadcast(x, position, node.shape) for x in product.inputs]
                if rest.shape == node.shape:
                    return ex.fma(*factors, self._contracted(rest, position))
                return ex.fma(*factors, self.broadcast(rest, position, node.shape))
        return self.value(node, position)

    def _read(self, node: Node, address: Index) -> Expr:
        self.footprint.reads.append((self.b.buffers[node], address))
        safe = self.mask is None or address.is_within(node.tensor.elements)
        return ex.read(self.b.buffers[node], address, self.lanes, None if safe else self.mask)

    def _listed(self, values: Shape, offset: Index) -> Expr:
        self.footprint.tests.append(offset)
        result = ex.count(values[-1], self.lanes)
        for at in reversed(range(len(values) - 1)):
            result = ex.select(
                below(offset, at + 1, self.lanes), ex.count(values[at], self.lanes), result
            )
        return result

    def _elementwise(self, node: Node, operands: list[Expr]) -> Expr:
        match node.op:
            case ops.Unary(fn):
                return scalar.unary(self.b, fn, *operands)
            case ops.Binary(function):
                return scalar.binary(self.b, function, *operands)
            case ops.Cast(dtype):
                return ex.convert(operands[0], dtype)
            case ops.Bitcast(dtype):
                return ex.bitcast(operands[0], dtype)
            case ops.WrapIndex(size):
                return self.wrapped(operands[0], size)
        return ex.select(*operands)

    def wrapped(self, index: Expr, size: Dim) -> Expr:
        """An index from the data as an int64 in [0, size), or a fault."""
        index, lanes = self.b.let(ex.convert(index, DType.I64)), index.type.lanes
        index = self.b.let(
            ex.select(ex.less(index, 0), ex.add(index, ex.count(size, lanes)), index)
        )
        valid = ex.less(ex.bitcast(index, DType.U64), ex.count(size, lanes, DType.U64))
        if self.mask is not None:
            valid = ex.apply(Fn.OR, valid, ex.apply(Fn.NOT, self.mask))
            index = ex.select(self.mask, index, 0)
        self.b.emit(Check(valid, Fault.INDEX_OUT_OF_RANGE))
        return index

    def _gather(self, node: Node, axis: int, position: Coordinates) -> Expr:
        data, indices = node.inputs
        size, where = data.shape[axis], position[axis : axis + indices.rank]
        self.footprint.tests += where
        uniform = not any(coordinate.varies for coordinate in where)
        reader = self
        if uniform and (self.mask is None or inside(where, indices.shape) is None):
            reader = Reader(self.b, 1, footprint=self.footprint)
        # A bound that is a number, since a masked lane holds 0 even where the axis is empty.
        last = max(Index.of(size).high - 1, 0)
        index = self.b.index(reader.wrapped(reader.value(indices, where), size), 0, last)
        return self.value(data, (*position[:axis], index, *position[axis + indices.rank :]))

    def _concat(self, node: Node, axis: int, position: Coordinates) -> Expr:
        first, second = node.inputs
        size = first.shape[axis]
        shifted = positions.replaced(position, axis, position[axis] - size)
        return self._choose(
            node,
            position[axis] - size,
            lambda reader: reader.value(first, position),
            lambda reader: reader.value(second, shifted),
        )

    def _pad(self, node: Node, before: Shape, position: Coordinates) -> Expr:
        x, filler = node.inputs
        inner = [coordinate - amount for coordinate, amount in zip(position, before)]
        gaps = []
        for at, extent, padded in zip(inner, x.shape, node.shape):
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
        if (is_negative := gap.at_most(-1)) or Index().at_most(gap):
            return negative(self) if is_negative else other(self)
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


def _is_whole(x: Node) -> bool:
    match x.op:
        case ops.Binary(ops.BinaryFn.ADD):
            return all(map(_is_whole, x.inputs))
        case ops.Const(value):
            return bool((value % 1 == 0).all())
    return x.op == ops.Unary(ops.UnaryFn.ROUND)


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
        needed = (x for x in address.variables if not isinstance(x, Size))
        if (
            _is_large(b, node, buffer, address)
            and address.lane_stride == 1
            and known.issuperset(needed)
        ):
            b.prefetch(buffer, address.substitute({LANE: 0}), level)


def _is_large(b: KernelBuilder, node: Node, buffer: Buffer, address: Index) -> bool:
    span = min(address.high - address.low, b.typical(dims.product(buffer.extents)))
    return span >= b.typical(node.tensor.elements) // 2


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else ops.Cast(dtype)(x)


def padded(x: Node, before: Sequence[int], after: Sequence[Dim]) -> Node:
    """`x` between zeros. A negative amount `before` crops it instead."""
    for axis, (amount, size) in enumerate(zip(before, x.shape)):
        if amount < 0:
            x = ops.Slice(axis, dims.minimum(-amount, size), dims.maximum(size + amount, 0), 1)(x)
    return ops.Pad(tuple(max(n, 0) for n in before), tuple(after))(x, ops.constant(0, x.dtype))


def axis_name(axis: int) -> str:
    return f"axis{axis}"


def footprint(b: KernelBuilder, node: Node) -> Footprint:
    """What `node` depends on, in terms of one variable per axis. Nothing is emitted."""
    extents = node.shape
    position = [Index.of(Variable(axis_name(axis), 0, n - 1)) for axis, n in enumerate(extents)]
    reader = Reader(KernelBuilder(b.target, b.buffers), 1)
    reader.value(node, position)
    return reader.footprint


def contiguous_axis(b: KernelBuilder, node: Node) -> int:
    """The axis along which most reads of `node` are consecutive, with ties to the last."""
    reads = [address for _, address in footprint(b, node).reads]

    def merit(axis: int) -> tuple[int, int]:
        steps = [address.step(axis_name(axis)) for address in reads]
        none, one = Index(), Index.of(1)
        return steps.count(one) - sum(step not in (none, one, None) for step in steps), axis

    axes = (axis for axis, n in enumerate(node.shape) if n not in (0, 1))
    return max(axes, key=merit, default=node.rank - 1)
