"""Finds the tensors that no choice reads twice."""

from __future__ import annotations

import heapq
from collections import defaultdict

from satura.rewrites.extraction.problem import Problem, components

#: A tensor whose readers do not meet within this many groups is taken to be shared.
_HORIZON = 64
_ROOT = -1


def unshared_groups(problem: Problem) -> set[int]:
    """The groups with at most one reader in any choice that computes each group once."""
    groups = problem.groups
    #: The other groups that each way to compute a group reads, with repeats.
    ways: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    ways[_ROOT].add(tuple(groups[root] for root in problem.roots))
    shared: set[int] = set()
    for members in problem.components:
        for c in members:
            for option in problem.options[c]:
                way = tuple([groups[k] for k in option.operands])
                if groups[c] not in way:
                    ways[groups[c]].add(way)
                elif len(way) > 1:
                    # A conversion with more operands may be chosen beside any way to compute it.
                    shared.update(way)
    reads = {group: sorted({k for way in found for k in way}) for group, found in ways.items()}
    readers: dict[int, list[int]] = defaultdict(list)
    for group, read in reads.items():
        for k in read:
            readers[k].append(group)
    order = components([_ROOT], lambda group: reads.get(group, ()))
    position = {group: at for at, members in enumerate(order) for group in members}

    def is_unshared(group: int) -> bool:
        """Walks toward the roots until all paths meet, and finds whether any way joins two."""
        leading, queued = {group}, {position[group]}
        pending = [position[group]]
        while len(leading) <= _HORIZON:
            members = order[heapq.heappop(pending)]
            current = members[0]
            if members[1:] or current in shared:
                return False
            if current != group:
                if any(sum([k in leading for k in way]) > 1 for way in ways[current]):
                    return False
                if not pending:
                    return True
                leading.add(current)
            for at in {position[r] for r in readers[current] if r in position} - queued:
                queued.add(at)
                heapq.heappush(pending, at)
        return False

    return {group for group in position if group != _ROOT and is_unshared(group)}
