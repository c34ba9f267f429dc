"""Einsum as transposes, sums and matrix products, from left to right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from satura.ir import build, dims
from satura.ir.dims import Dim
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import agreed, broadcast_shapes, require
from satura.onnx_io.context import Context
from satura.onnx_io.registry import converter

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a label on each axis. The axes of an ellipsis are ".1", ".0" and so on."""

    value: Node
    labels: tuple[str, ...]

    def extents(self, labels: Sequence[str]) -> list[Dim]:
        """A label that the term lacks has extent 1."""
        known = dict(zip(self.labels, self.value.shape))
        return [known.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Node:
        """The value with one axis for each of `labels`, which include all of its own."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return build.reshape(build.transpose(self.value, order), self.extents(labels))

    def stretched(self, extents: Mapping[str, Dim]) -> _Term:
        shape = [extents.get(label, n) for label, n in zip(self.labels, self.value.shape)]
        return _Term(build.broadcast_to(self.value, shape), self.labels)

    def summed_to(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        value = build.reduce(Combine.SUM, self.value, axes, keepdims=False)
        return _Term(value, tuple(label for label in self.labels if label in kept))


@converter("Einsum")
def einsum(ctx: Context) -> Node:
    left, arrow, right = ctx.attribute("equation").replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(ctx.operands), f"the equation names {len(texts)} operands")
    terms = [_Term(x, _labels(text, x.rank)) for text, x in zip(texts, ctx.operands)]

    uses = Counter(label for term in terms for label in term.labels)
    ellipsis = sum(label.startswith(".") for label in uses)
    if not arrow:
        right = "..." + "".join(sorted(x for x in uses if uses[x] == 1 and x.isalpha()))
    output = _labels(right, len(right.replace("...", "")) + ellipsis * ("..." in right))
    is_valid = len(set(output)) == len(output) and set(output) <= set(uses)
    require(is_valid, f"the output {right!r} repeats a label or has an unknown one")

    result, *others = map(_diagonal, terms)
    while others:
        term = others.pop(0)
        result = _product(result, term, {*output, *(x for rest in others for x in rest.labels)})
    return result.summed_to(output).arranged(output)


def _labels(text: str, rank: int) -> tuple[str, ...]:
    match = _TERM.fullmatch(text)
    require(match, f"{text!r} is not a term of an equation")
    assert match
    front, ellipsis, back = match.groups()
    hidden = rank - len(front) - len(back)
    require(hidden >= 0 if ellipsis else hidden == 0, f"{text!r} does not fit rank {rank}")
    return (*front, *(f".{axis}" for axis in reversed(range(hidden))), *back)


def _diagonal(term: _Term) -> _Term:
    """`term` with each repeated label reduced to one axis."""
    for first, label in enumerate(term.labels):
        if label in term.labels[first + 1 :]:
            second = term.labels.index(label, first + 1)
            size = agreed(term.value.shape[first], term.value.shape[second])
            others = [axis for axis in range(term.value.rank) if axis not in (first, second)]
            square = build.transpose(term.value, [*others, first, second])
            flat = build.reshape(square, (*square.shape[:-2], size * size))
            value = build.gather(flat, build.mul(build.iota(size), size + 1), -1)
            return _diagonal(_Term(value, (*(term.labels[axis] for axis in others), label)))
    return term


def _product(a: _Term, b: _Term, needed: set[str]) -> _Term:
    """The product of two terms, summed over every label that is not `needed` later."""

    def spanning(term: _Term) -> set[str]:
        """An axis of extent 1 broadcasts, so nothing is contracted along it."""
        return {label for label, size in zip(term.labels, term.value.shape) if size != 1}

    kept = needed | (spanning(a) & spanning(b))
    a, b = a.summed_to(kept), b.summed_to(kept)
    inner = [label for label in a.labels if label not in needed]
    batch = [label for label in a.labels if label in b.labels and label in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = (*batch, *rows, *columns)
    if not inner:
        return _Term(build.mul(a.arranged(labels), b.arranged(labels)), labels)

    # An extent that is not known may turn out to be 1.
    common = dict(zip(inner, broadcast_shapes(tuple(a.extents(inner)), tuple(b.extents(inner)))))
    a, b = a.stretched(common), b.stretched(common)

    def matrices(term: _Term, first: list[str], second: list[str]) -> Node:
        sides = (dims.product(term.extents(side)) for side in (first, second))
        return build.reshape(term.arranged(batch + first + second), (*term.extents(batch), *sides))

    product = build.matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    shape = (*product.shape[:-2], *a.extents(rows), *b.extents(columns))
    return _Term(build.reshape(product, shape), labels)
