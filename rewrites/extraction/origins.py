"""Carries the names of ONNX nodes from the input graph over to an extracted one.

A node of the input is computed by, in order of certainty:

1. the nodes of the result that compute its value, in any layout;
2. the nearest node before those, or before its readers, that reads its weights;
3. the nearest node before its readers that does its kind of work, and that no other node claims;
4. its reader, which has absorbed it.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator

from satura.ir import ops
from satura.ir.graph import Node, Trait, postorder
from satura.rewrites.extraction.pricing import PricedGraph

#: Operators that only move elements.
_MOVING = Trait.VIEW | Trait.MARKER
_LIGHT = _MOVING | Trait.ELEMENTWISE
#: How many nodes of the result are looked at for one of the input. It keeps the work linear.
_REACH = 256


def carried_origins(priced: PricedGraph, built: dict[int, Node]) -> dict[Node, tuple[str, ...]]:
    """Each node has the names of a main operator first, then those of its own class."""
    computed: dict[Node, list[Node]] = {node: [] for node in built.values()}
    for node, hosts in _Hosts(priced, built).found().items():
        for host in hosts:
            computed[host].append(node)
    names: dict[Node, tuple[str, ...]] = {}
    for c, host in built.items():
        ranks = {
            x: (not x.op.has(Trait.CONTRACTING), x.op.has(_LIGHT), priced.class_of(x) != c)
            for x in computed[host]
        }
        ranked = sorted(ranks, key=ranks.__getitem__)
        names[host] = tuple(name for x in ranked for name in priced.graph.origins.get(x, ()))
    _name_the_rest(names, priced, built)
    return {node: tuple(dict.fromkeys(found)) for node, found in names.items() if found}


class _Hosts:
    """Finds the nodes of the result that compute each node of the input."""

    def __init__(self, priced: PricedGraph, built: dict[int, Node]) -> None:
        self._priced, self._built = priced, built
        self._nodes = [x for x in priced.graph.nodes() if not x.is_constant]
        self._weights: dict[Node, frozenset[Node]] = {}
        groups = priced.problem.groups
        group_of = {node: groups[c] for c, node in built.items()}
        #: For each tensor, the nodes that make it from others and not from a variant of itself.
        self._makers: dict[int, list[Node]] = defaultdict(list)
        for node, group in group_of.items():
            if not node.op.has(_MOVING) or group_of[node.inputs[0]] != group:
                self._makers[group].append(node)

    def found(self) -> dict[Node, list[Node]]:
        """In the order of the input."""
        makers = {x: self._makers_of(x) for x in self._nodes}
        hosts = {x: [y for y in found if _can_compute(y, x)] for x, found in makers.items()}
        claimed = {host for x in hosts if not x.op.has(_MOVING) for host in hosts[x]}

        of_reader: dict[Node, list[Node]] = {}
        weighted: dict[Node, Node] = {}
        for node in reversed(self._nodes):
            starts = makers[node] or of_reader[node]
            of_reader.update(dict.fromkeys(node.inputs, starts))
            if reader := self._reader_of_weights(node, _upstream(starts, claimed)):
                weighted[node] = reader
        for node, reader in weighted.items():
            hosts[node] = list(dict.fromkeys([reader, *hosts[node]]))
        claimed.update(weighted.values())

        for node in reversed(self._nodes):
            if not hosts[node]:
                # A slice of a wider value was computed with all of it, whoever else claims that.
                is_sliced = bool(makers[node])
                before = _upstream(makers[node] or of_reader[node], claimed, is_sliced)
                hosts[node] = [_likeliest(node, list(before))]
            of_reader.update(dict.fromkeys(node.inputs, hosts[node]))

        constants = (x for x in self._priced.graph.nodes() if x.is_constant)
        kept = {x: self._built.get(self._priced.class_of(x)) for x in constants}
        return {x: [host] for x, host in kept.items() if host} | hosts

    def _makers_of(self, node: Node) -> list[Node]:
        c = self._priced.class_of(node)
        same = self._built.get(c)
        # A change of layout is where it is done, and else goes with the value that it is of.
        if same and isinstance(node.op, ops.Transpose | ops.Reshape):
            while isinstance(same.op, ops.Store):
                same = same.inputs[0]
            if same.op.has(Trait.VIEW):
                return [same]
        return self._makers.get(self._priced.problem.groups[c], [same] if same else [])

    def _reader_of_weights(self, node: Node, candidates: Iterable[Node]) -> Node | None:
        """A product's weights may have gone into a bias as well, so its own kind comes first."""
        if not (weights := self._weights_read(node)):
            return None
        readers = (x for x in candidates if not weights.isdisjoint(self._weights_read(x)))
        if node.op.has(Trait.ELEMENTWISE):
            return next(readers, None)
        return min(readers, key=lambda x: x.op.has(Trait.ELEMENTWISE), default=None)

    def _weights_read(self, node: Node) -> frozenset[Node]:
        """The given tensors that its constant operands are made of. Scalars tell nothing."""
        if node not in self._weights:
            operands = (x.inputs[0] if x.op.has(Trait.MARKER) else x for x in node.inputs)
            constants = [] if node.is_constant else [x for x in operands if x.is_constant]
            parts = postorder(constants, _parts)
            self._weights[node] = frozenset(
                x for x in parts if isinstance(x.op, ops.Const) and x.tensor.size > 1
            )
        return self._weights[node]


def _parts(constant: Node) -> Iterable[Node]:
    return (constant.op.expression,) if isinstance(constant.op, ops.Folded) else constant.inputs


def _can_compute(host: Node, node: Node) -> bool:
    return node.op.has(_MOVING) or not host.op.has(_MOVING)


def _upstream(
    starts: list[Node], claimed: Container[Node], with_claimed: bool = False
) -> Iterator[Node]:
    """`starts` and what they read, nearest first, as far as the nodes that are claimed."""
    pending, seen = deque(starts), set(starts)
    while pending:
        yield (node := pending.popleft())
        if len(seen) > _REACH or (node in claimed and node not in starts):
            continue
        for x in node.inputs:
            if x not in seen and not x.is_constant and (with_claimed or x not in claimed):
                seen.add(x)
                pending.append(x)


def _likeliest(node: Node, candidates: list[Node]) -> Node:
    """Of the candidates, which come nearest first, the one that does the work of `node`."""
    if node.op.has(_MOVING):
        return candidates[0]
    working = [x for x in candidates if x.inputs and not x.op.has(_MOVING)]
    if node.op.has(Trait.ELEMENTWISE):
        # One that a main operator has taken in is not among those before that operator.
        alike = (x for x in working if x.op == node.op or not x.op.has(Trait.ELEMENTWISE))
        if (found := next(alike, None)) and found.op == node.op:
            return found
    elif found := next((x for x in working if not x.op.has(Trait.ELEMENTWISE)), None):
        return found
    return working[0] if working else candidates[0]


def _name_the_rest(
    names: dict[Node, tuple[str, ...]], priced: PricedGraph, built: dict[int, Node]
) -> None:
    """A kernel that rules added, such as a change of layout, is named for what it serves."""
    fused = {node for c, node in built.items() if priced.problem.fused[c]}

    def members(root: Node) -> list[Node]:
        def inside(x: Node) -> Iterable[Node]:
            return () if isinstance(x.op, ops.Load) else (y for y in x.inputs if y in fused)

        return postorder([root], inside)

    wanted: dict[Node, tuple[str, ...]] = {}
    for root in reversed(postorder(built.values())):
        if root in fused or root.is_constant or isinstance(root.op, ops.Input):
            continue
        kernel = members(root)
        if not any(names[x] for x in kernel):
            last = root.inputs[0] if isinstance(root.op, ops.Store) else root
            names[last] = wanted.get(root) or _of_operand(root, names)
        # The reader that is nearest to a value is the one that needs it in this form.
        nearest: dict[Node, tuple[str, ...]] = {}
        for member in reversed(kernel):
            served = names[member] or nearest.get(member, ())
            for x in member.inputs:
                (nearest if x in fused else wanted)[x] = served
        for member in kernel:
            if isinstance(member.op, ops.Load) and not wanted[member.inputs[0]]:
                wanted[member.inputs[0]] = next(filter(None, map(names.get, kernel)), ())


def _of_operand(node: Node, names: dict[Node, tuple[str, ...]]) -> tuple[str, ...]:
    """For what no node reads, which is an output: the names of what it is made from."""
    return next(filter(None, map(names.get, _upstream([node], ()))), ())
