"""Learns which dimensions of the inputs a model needs to be equal, whatever it calls them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from satura.ir import dims
from satura.ir.conditions import Condition, Relation
from satura.ir.dims import Dim


def solved(conditions: Iterable[Condition], names: Sequence[str], numbers: bool) -> dict[str, Dim]:
    """What some of the symbols `names` must equal, in terms of the others. Earlier ones are kept.

    Without `numbers`, a symbol that must be a number stays.
    """
    order = {name: position for position, name in enumerate(names)}
    gaps = dict.fromkeys(
        x.left - x.right
        for x in conditions
        if x.relation is Relation.EQUAL and x.symbols <= order.keys()
    )
    values: dict[str, Dim] = {}
    while True:
        count = len(values)
        # The simplest come first, since they may simplify the others.
        for gap in sorted(gaps, key=_complexity):
            try:
                found = _solution(dims.substitute(gap, values), order)
                if found and (numbers or not isinstance(found[1], int)):
                    step = dict([found])
                    values = {name: dims.substitute(x, step) for name, x in values.items()} | step
            except ValueError:  # no size fits, which the conditions will say at run time
                continue
        if len(values) == count:
            return values


def _complexity(gap: Dim) -> tuple[int, int]:
    return str(gap).count("("), len(dims.symbols(gap))


def _solution(gap: Dim, order: dict[str, int]) -> tuple[str, Dim] | None:
    """A symbol, and the extent that it must be for `gap` to be 0."""
    if isinstance(gap, int):
        return None
    gap //= math.gcd(*(coefficient for _, coefficient in gap.terms))
    for name in sorted(dims.symbols(gap), key=order.__getitem__, reverse=True):
        for value in dims.symbol(name) - gap, dims.symbol(name) + gap:
            if name not in dims.symbols(value) and dims.at_least(value, 0):
                return name, value
    return None
