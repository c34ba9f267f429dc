"""Extraction as a plain optimization problem: choose one option for each class that is needed.

A stored class is paid for once, however often it is read. A fused class is paid for at every use.
The choice must have no cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Option(NamedTuple):
    owner: int
    cost: float
    #: Each stored operand once, and each fused operand as often as it is used.
    operands: tuple[int, ...]
    #: What the option stands for; the solvers do not read it.
    label: int = 0


#: The option of each class, or None where it cannot be computed.
Choice = list[Option | None]


@dataclass(frozen=True, eq=False)
class Problem:
    options: Sequence[Sequence[Option]]
    roots: Sequence[int]
    fused: Sequence[bool]
    #: The classes of a group hold one tensor: transposed, reshaped or fused. It is named by one
    #: of them.
    groups: Sequence[int]

    @cached_property
    def components(self) -> list[list[int]]:
        """The sets of classes that can depend on each other, operands first."""
        return components(self.roots, lambda c: [k for o in self.options[c] for k in o.operands])

    @cached_property
    def component_of(self) -> list[int]:
        result = [-1] * len(self.options)
        for number, members in enumerate(self.components):
            for member in members:
                result[member] = number
        return result

    def needed(self, choice: Choice) -> list[Option]:
        """The chosen options that the roots depend on, operands first."""
        found = components(self.roots, lambda c: chosen(choice, c).operands)
        order = [chosen(choice, c) for members in found for c in members]
        has_cycle = len(order) > len(found) or any(x.owner in x.operands for x in order)
        assert not has_cycle, "the choice has a cycle"
        return order

    def total(self, choice: Choice, cost: Callable[[Option], float] = lambda o: o.cost) -> float:
        fused_costs: dict[int, float] = {}
        total = 0.0
        for option in self.needed(choice):
            own = cost(option) + sum([fused_costs.get(k, 0.0) for k in option.operands])
            if self.fused[option.owner]:
                fused_costs[option.owner] = own
            else:
                total += own
        return total


def chosen(choice: Choice, owner: int) -> Option:
    option = choice[owner]
    assert option is not None
    return option


def components(roots: Iterable[int], successors: Callable[[int], Iterable[int]]) -> list[list[int]]:
    """The strongly connected components that `roots` reach, successors first (Tarjan)."""
    done = 1 << 62
    lowest: dict[int, int] = {}
    unassigned: list[int] = []
    result: list[list[int]] = []
    for root in roots:
        if root in lowest:
            continue
        lowest[root] = 0
        unassigned.append(root)
        path = [(root, 0, iter(successors(root)))]
        while path:
            vertex, depth, pending = path[-1]
            for following in pending:
                if following not in lowest:
                    lowest[following] = len(unassigned)
                    path.append((following, len(unassigned), iter(successors(following))))
                    unassigned.append(following)
                    break
                if lowest[following] < lowest[vertex]:
                    lowest[vertex] = lowest[following]
            else:
                path.pop()
                if lowest[vertex] == depth:
                    result.append(unassigned[depth:])
                    del unassigned[depth:]
                    for member in result[-1]:
                        lowest[member] = done
                elif lowest[vertex] < lowest[path[-1][0]]:
                    lowest[path[-1][0]] = lowest[vertex]
    return result
