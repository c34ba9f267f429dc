"""Removes options that no best choice needs."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

from satura.rewrites.extraction.problem import Option, Problem


def pruned(problem: Problem) -> Problem:
    """`problem` without options that are dominated, or that cannot be part of an acyclic choice."""
    options: list[Sequence[Option]] = [()] * len(problem.options)
    for members in problem.components:
        inside = set(members)
        for c in members:
            options[c] = _undominated(
                [
                    option
                    for option in problem.options[c]
                    if all(k != c and (k in inside or options[k]) for k in option.operands)
                ]
            )
        if len(members) > 1:
            _drop_circular(members, options)
    return dataclasses.replace(problem, options=options)


def _undominated(options: list[Option]) -> list[Option]:
    """Drops an option if another costs no more and needs no more."""
    if len(options) < 2:
        return options
    kept: list[tuple[Option, set[int]]] = []
    for option in sorted(options, key=lambda o: (o.cost, len(o.operands))):
        needs = set(option.operands)
        if not any(fewer <= needs and _repeats_less(other, option) for other, fewer in kept):
            kept.append((option, needs))
    return [option for option, _ in kept]


def _repeats_less(a: Option, b: Option) -> bool:
    return len(set(a.operands)) == len(a.operands) or Counter(a.operands) <= Counter(b.operands)


def _drop_circular(members: list[int], options: list[Sequence[Option]]) -> None:
    """Drops an option if its operands can be computed only from its own class, or not at all."""
    # For each class, the set of members that every way to compute it passes through, as bits.
    # It starts full, as for a class that cannot be computed, and shrinks.
    bits = {c: 1 << at for at, c in enumerate(members)}
    everything = (2 << len(members)) - 1
    required = dict.fromkeys(members, everything)

    def requirement(option: Option) -> int:
        result = 0
        for k in option.operands:
            result |= required.get(k, 0)
        return result

    changed = True
    while changed:
        changed = False
        for c in reversed(members):
            common = everything
            for option in options[c]:
                common &= requirement(option)
            if common | bits[c] != required[c]:
                required[c], changed = common | bits[c], True
    for c in members:
        options[c] = [option for option in options[c] if not requirement(option) & bits[c]]
