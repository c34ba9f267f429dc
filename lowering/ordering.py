"""Orders a graph's kernels so that little memory is live at once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from satura.ir.graph import Node, postorder

Needs = Mapping[Node, Sequence[Node]]


def order(outputs: Sequence[Node], needs: Needs, size: Callable[[Node], int]) -> list[Node]:
    """The better of two orders; depth-first wins ties, since it keeps values in cache.

    `needs` gives each node's distinct operands, and `size` the bytes that its result holds.
    """
    candidates = [postorder(outputs, needs.__getitem__)]
    candidates.append(_greedy(candidates[0], needs, size))
    return min(candidates, key=lambda nodes: _peak(nodes, needs, size))


def _greedy(nodes: list[Node], needs: Needs, size: Callable[[Node], int]) -> list[Node]:
    """Depth-first order, but a node that frees more than it takes runs as soon as it can."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for operand in needs[node]:
            readers[operand].append(node)
    unread = {node: len(readers[node]) for node in nodes}
    done: dict[Node, None] = {}
    for start in nodes:
        pending = [start]
        while pending:
            node = pending.pop()
            if node in done:
                continue
            done[node] = None
            affected = list(readers[node])
            for operand in needs[node]:
                unread[operand] -= 1
                affected += readers[operand] if unread[operand] == 1 else ()
            for other in affected:
                ready = other not in done and all(x in done for x in needs[other])
                if ready and sum(size(x) for x in needs[other] if unread[x] == 1) > size(other):
                    pending.append(other)
    return list(done)


def _peak(nodes: list[Node], needs: Needs, size: Callable[[Node], int]) -> int:
    unread = Counter(operand for node in nodes for operand in needs[node])
    live = peak = 0
    for node in nodes:
        live += size(node)
        peak = max(peak, live)
        for operand in needs[node]:
            unread[operand] -= 1
            live -= 0 if unread[operand] else size(operand)
    return peak
