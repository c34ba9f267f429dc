"""Finds what no best choice needs, and what every choice does."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from satura.rewrites.extraction.problem import Choice, Option, Problem, chosen, components

#: Layouts and reshapes make components of a few classes, and folded scales of a few dozen.
_LARGE_COMPONENT = 64


def pruned(problem: Problem, keep: Collection[int] = ()) -> Problem:
    """`problem` without options that are dominated, or that cannot be part of an acyclic choice.

    Options with a label in `keep` stay though they are dominated.
    """
    options: list[Sequence[Option]] = [()] * len(problem.options)
    for members in problem.components:
        inside = set(members)
        for c in members:
            possible = [
                option
                for option in problem.options[c]
                if all(k != c and (k in inside or options[k]) for k in option.operands)
            ]
            options[c] = _undominated(possible, keep)
        if len(members) > 1:
            _drop_circular(members, options)
    return dataclasses.replace(problem, options=options)


def untangled(problem: Problem, known: Choice) -> Problem:
    """`problem` without the options of large components that would close a cycle with `known`.

    A dimension can be read off any tensor that has it, which ties a whole model into one component.
    Cutting off such cycles one at a time takes an integer program minutes.
    """
    options, groups = list(problem.options), problem.groups
    for members in (cs for cs in problem.components if len(cs) > _LARGE_COMPONENT):
        bits = {c: 1 << at for at, c in enumerate(members)}
        required: dict[int, int] = {}
        inside = {c: [k for k in chosen(known, c).operands if k in bits] for c in members}
        for (c,) in components(members, inside.__getitem__):
            required[c] = bits[c] | _requirement(chosen(known, c), required)
        for c in members:
            options[c] = [
                option
                for option in options[c]
                if not _requirement(option, required) & bits[c]
                or all(groups[k] == groups[c] for k in option.operands)
            ]
    return dataclasses.replace(problem, options=options)


def unavoidable_groups(problem: Problem, candidates: Iterable[int]) -> list[int]:
    """Those of the candidate groups that every choice needs, in one variant or another."""
    group_bits = {group: 1 << at for at, group in enumerate(dict.fromkeys(candidates))}
    bits = {c: group_bits[group] for c, group in enumerate(problem.groups) if group in group_bits}
    required: dict[int, int] = {}
    for members in problem.components:
        _find_requirements(members, problem.options, bits, required)
    needed = _requirement(Option(-1, 0, tuple(problem.roots)), required)
    return [group for group, bit in group_bits.items() if needed & bit]


def _undominated(options: list[Option], keep: Collection[int]) -> list[Option]:
    """Drops an option if another costs no more and needs no more."""
    if len(options) < 2:
        return options
    kept: list[tuple[Option, set[int]]] = []
    for option in sorted(options, key=lambda o: (o.cost, len(o.operands))):
        needs = set(option.operands)
        beaten = any(fewer <= needs and _repeats_less(other, option) for other, fewer in kept)
        if not beaten or option.label in keep:
            kept.append((option, needs))
    return [option for option, _ in kept]


def _repeats_less(a: Option, b: Option) -> bool:
    return len(set(a.operands)) == len(a.operands) or Counter(a.operands) <= Counter(b.operands)


def _drop_circular(members: list[int], options: list[Sequence[Option]]) -> None:
    """Drops an option if its operands can be computed only from its own class, or not at all."""
    bits = {c: 1 << at for at, c in enumerate(members)}
    required: dict[int, int] = {}
    _find_requirements(members, options, bits, required)
    for c in members:
        options[c] = [o for o in options[c] if not _requirement(o, required) & bits[c]]


def _find_requirements(
    members: list[int],
    options: Sequence[Sequence[Option]],
    bits: Mapping[int, int],
    required: dict[int, int],
) -> None:
    """Finds for each class of a component the bits that every way to compute it passes through."""
    # All bits are set at first, as for a class that cannot be computed.
    required.update(dict.fromkeys(members, -1))
    changed = True
    while changed:
        changed = False
        for c in reversed(members):
            common = -1
            for option in options[c]:
                common &= _requirement(option, required)
            common |= bits.get(c, 0)
            if common != required[c]:
                required[c], changed = common, len(members) > 1


def _requirement(option: Option, required: Mapping[int, int]) -> int:
    result = 0
    for k in option.operands:
        result |= required.get(k, 0)
    return result
