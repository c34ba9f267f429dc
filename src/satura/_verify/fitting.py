"""Changes wanted sizes of a graph's inputs until they meet the graph's conditions."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence

from satura.ir import dims, ops
from satura.ir.conditions import Condition, Relation
from satura.ir.dims import Dim
from satura.ir.graph import Graph
from satura.ir.sizes import all_conditions, input_symbols
from satura.ir.types import TensorType

#: A value for each symbol of the inputs.
Sizes = Mapping[str, int]
#: The symbols of the axes that are declared under one name.
Group = tuple[str, ...]

#: Networks that halve an image several times need a multiple of one of these.
_UNITS = (2, 4, 8, 16, 32, 64)


def symbol_axes(graph: Graph, inputs: Container[str]) -> dict[str, tuple[str, int]]:
    """The input and the axis of each symbol, for those of the named `inputs`."""
    return {
        symbol: (node.op.label, axis)
        for symbol, (node, axis) in input_symbols(graph).items()
        if isinstance(node.op, ops.Input) and node.op.label in inputs
    }


def with_size(sizes: Sizes, group: Group, size: int) -> Sizes:
    return {**sizes, **dict.fromkeys(group, size)}


class Fitter:
    def __init__(
        self, graph: Graph, groups: Sequence[Group], wanted: Sequence[Condition] = ()
    ) -> None:
        """`wanted` are further conditions, which are met first."""
        self._groups = groups
        self._group_of = {name: group for group in groups for name in group}
        known = self._group_of.keys()
        self._conditions = [x for x in (*wanted, *all_conditions(graph)) if x.symbols <= known]
        types = {x.type for x in graph.nodes() if isinstance(x.type, TensorType)}
        extents = {dim for type in types for dim in type.shape if dims.symbols(dim) <= known}
        self._sums = sorted({pair for dim in extents if (pair := self._summands(dim))})

    def fits(self, sizes: Sizes) -> bool:
        return all(_holds(x, sizes) for x in self._conditions)

    def fitted(self, sizes: Sizes, kept: Sequence[Group] = ()) -> Sizes | None:
        """Each group changes at most once, and those in `kept` only if no other will do."""
        free = list(self._groups)
        while failing := next((x for x in self._conditions if not _holds(x, sizes)), None):
            moves = [
                (self._failures(moved), group in kept, abs(size - sizes[group[0]]), group, moved)
                for group in free
                if not failing.symbols.isdisjoint(group)
                for size in self._guesses(failing, group, sizes)
                if _holds(failing, moved := with_size(sizes, group, size))
            ]
            if not moves:
                return None
            *_, group, sizes = min(moves, key=lambda move: move[:3])
            free.remove(group)
        return sizes

    def with_sums(self, sizes: Sizes) -> Iterator[Sizes]:
        """Variants in which one size is the sum of two others that the graph adds.

        No condition shows that a mask must cover a cache and its extension, if it is read by index.
        """
        for (a, b), total in itertools.product(self._sums, reversed(self._groups)):
            moved = with_size(sizes, total, sizes[a[0]] + sizes[b[0]])
            if total not in (a, b) and self.fits(moved):
                yield moved

    def _failures(self, sizes: Sizes) -> int:
        return sum(not _holds(x, sizes) for x in self._conditions)

    def _guesses(self, failing: Condition, group: Group, sizes: Sizes) -> list[int]:
        """Solutions if the condition is linear in the group, others' sizes, and multiples."""
        size = sizes[group[0]]
        others = {sizes[name] for name in failing.symbols.difference(group)}
        gap, further = (_gap(failing, with_size(sizes, group, n)) for n in (size, size + 64))
        solved = size - gap * 64 // (further - gap) if further != gap else size
        guesses = {solved - 1, solved, solved + 1, *others}
        guesses.update(map(sum, itertools.combinations(others, 2)))
        guesses.update(-(-size // unit) * unit for unit in _UNITS)
        must_be_empty = failing.right == 0 and dims.symbol_name(failing.left)
        return [0] if must_be_empty else sorted(n for n in guesses if n > 0 or n in others)

    def _summands(self, dim: Dim) -> tuple[Group, Group] | None:
        names = sorted(dims.symbols(dim))
        if len(names) != 2 or dim != dims.symbol(names[0]) + dims.symbol(names[1]):
            return None
        a, b = sorted(self._group_of[name] for name in names)
        return a, b


def _gap(condition: Condition, sizes: Sizes) -> int:
    return dims.evaluate(condition.left - condition.right, sizes.__getitem__)


def _holds(condition: Condition, sizes: Sizes) -> bool:
    left, right = (dims.evaluate(x, sizes.__getitem__) for x in (condition.left, condition.right))
    if condition.relation is Relation.AT_MOST:
        return left <= right
    return left == right or (left == 1 and condition.relation is Relation.BROADCASTS)
