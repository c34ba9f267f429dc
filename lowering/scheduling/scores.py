"""What both schedules of attention share: its operands, and the softmax of a row of scores."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Buffer, Expr
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.folds import Element, Row, exponentiate, softmax_shift
from satura.lowering.scheduling.streams import Reader, cast
from satura.lowering.scheduling.vectors import Coordinates, below, first_lane, literal


@dataclass(frozen=True)
class Operands:
    """In the type in which they are computed, and with every axis of the result's heads."""

    op: ops.Attention
    #: [*heads, queries, depth], [*heads, depth, length] and [*heads, length, features].
    q: Node
    keys: Node
    values: Node
    #: It broadcasts to [*heads, queries, length]. None if it is all zeros.
    mask: Node | None
    #: It broadcasts likewise, and is false where the product does not count. None if all do.
    keep: Node | None

    @staticmethod
    def of(node: Node, op: ops.Attention) -> Operands:
        q, keys, values, mask = (cast(x, node.dtype.arithmetic) for x in node.inputs[:4])
        *heads, queries, _ = node.shape
        length = values.shape[-2]

        def whole(x: Node, *matrix: Dim) -> Node:
            shape = (*heads, *matrix)
            return x if x.shape == shape else ops.Broadcast(shape)(x)

        return Operands(
            op,
            whole(q, queries, q.shape[-1]),
            whole(keys, keys.shape[-2], length),
            whole(values, *values.shape[-2:]),
            None if _is_zero(node.inputs[3]) else mask,
            node.inputs[4] if isinstance(op, ops.MaskedAttention) else None,
        )

    @property
    def heads(self) -> Shape:
        return self.q.shape[:-2]

    @property
    def length(self) -> Dim:
        return self.values.shape[-2]

    def bias(self, b: KernelBuilder, position: Coordinates, lanes: Expr | None) -> Expr:
        assert self.mask is not None
        return self._per_score(b, self.mask, position, lanes)

    def scaled_query(self, q: Expr) -> Expr:
        """A scale that shrinks comes before the product, and one that grows after it.

        Either way the product overflows only if the score does.
        """
        return q if self._scales_scores else ex.mul(q, self.op.scale)

    @property
    def _scales_scores(self) -> bool:
        return abs(self.op.scale) > 1

    def _per_score(
        self, b: KernelBuilder, x: Node, position: Coordinates, lanes: Expr | None
    ) -> Expr:
        return Reader(b, b.lanes, lanes).broadcast(x, position, (*self.q.shape[:-1], self.length))

    def mask_scores(
        self,
        b: KernelBuilder,
        query: Coordinates,
        scores: Buffer,
        base: Index,
        limit: Index | None = None,
    ) -> Expr:
        """Scales and masks a query's scores in place, and gives the greatest in every lane."""
        row = Row.flat(b, self.length, limit)

        def masked(e: Element) -> Expr:
            position = (*query, *e.position)
            score = product = ex.read(scores, base + e.offset, b.lanes)
            if self._scales_scores:
                score = ex.mul(score, self.op.scale)
            if self.keep is not None:
                score = ex.select(self._per_score(b, self.keep, position, e.mask), score, 0)
            if self.mask is not None:
                score = ex.add(score, self.bias(b, position, e.mask))
            if score is not product:
                score = b.let(score)
                b.write(scores, base + e.offset, score)
            return score

        return softmax_shift(row, scores.dtype, masked)

    def weigh(
        self, b: KernelBuilder, scores: Buffer, base: Index, shift: Expr, limit: Index | None = None
    ) -> Expr:
        """Turns those scores into weights, but for the factor that it gives for the sums."""
        row = Row.flat(b, self.length, limit)
        total = b.let(first_lane(exponentiate(row, scores, base, shift)))
        factor = b.local("factor", ex.div(1, total))[0]
        if not dims.at_least(self.length, 1):  # a sum of nothing is zero
            b.assign(factor, ex.select(below(0, self.length), factor, 0))
        if self.op.zero_nan:
            with b.when(ex.unequal(total, total)):
                b.assign(factor, literal(0, scores.dtype))
                for e in row.elements():
                    b.write(scores, base + e.offset, literal(0, scores.dtype, b.lanes))
        return factor


def _is_zero(mask: Node) -> bool:
    while isinstance(mask.op, ops.Broadcast):
        mask = mask.inputs[0]
    return isinstance(mask.op, ops.Const) and not mask.op.value.any()
