"""Finds the rules that a result rests on, by proving it equal to the input.

The log of equations is replayed through a congruence closure that remembers why it merged any two
classes (Nieuwenhuis and Oliveras, "Proof-producing congruence closure"). A rule is used if one of
its applications is a step of the proof, or made something that such a step matched.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from satura.ir.graph import Node, Op
from satura.rewrites.engine.saturation import Saturated
from satura.rewrites.engine.terms import Application
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import Operator, Relation
from satura.rewrites.language.patterns import attribute_key

#: Why two terms are equal: a rule, the input or arithmetic (None), or equal operands.
_CONGRUENCE = "congruence"
_Reason = Application | str | None


class Proofs:
    def __init__(self, saturated: Saturated) -> None:
        terms = saturated.terms
        self._ops: list[int] = []
        self._op_numbers: dict[Op, int] = {}
        self._operands: list[tuple[int, ...]] = []
        self._classes: list[int] = []
        self._members: list[list[int]] = []
        self._readers: list[list[int]] = []
        self._enodes: dict[tuple[int, ...], int] = {}
        #: A forest with one tree for each class, whose edges are the steps of proofs.
        self._edges: dict[int, tuple[int, _Reason]] = {}
        self._numbers = terms.numbers

        for node in terms.nodes[: len(saturated.representatives)]:
            self.add(node.op, [self._numbers[x] for x in node.inputs])
        for equation in terms.equations[: saturated.equation_count]:
            self._merge(*equation)
        count = len(saturated.representatives)
        self._requests = {term: made for term, made in terms.requests if term < count}
        self._rows: dict[Hashable, tuple[tuple[Any, ...], Application | None]] = {}
        for (relation, values), reason in terms.rows[: saturated.row_count]:
            self._rows.setdefault(self._row_key(relation, values), (values, reason))

    def add(self, op: Op, operands: Iterable[int]) -> int:
        """A new term, which joins the class of any that is congruent to it."""
        term = len(self._ops)
        self._ops.append(self._op_numbers.setdefault(op, len(self._op_numbers)))
        self._operands.append(tuple(operands))
        self._classes.append(term)
        self._members.append([term])
        self._readers.append([])
        for operand in self._operands[term]:
            self._readers[self._classes[operand]].append(term)
        if (congruent := self._first_congruent(term)) != term:
            self._merge(term, congruent, _CONGRUENCE)
        return term

    def steps(self, goals: Iterable[tuple[int, int]]) -> dict[int, Application]:
        """The applications in the proofs that each pair of terms is equal, by their `id`."""
        pending, applications = list(goals), []
        steps_seen: set[int] = set()
        found: dict[int, Application] = {}
        while pending:
            for term in self._path(*pending.pop()):
                if term not in steps_seen:
                    steps_seen.add(term)
                    other, reason = self._edges[term]
                    if reason is _CONGRUENCE:
                        pending += zip(self._operands[term], self._operands[other])
                    elif isinstance(reason, Application):
                        applications.append(reason)
            while applications:
                application = applications.pop()
                if id(application) not in found:
                    found[id(application)] = application
                    applications += self._premises(application, pending)
        return found

    def _premises(
        self, application: Application, goals: list[tuple[int, int]]
    ) -> Iterator[Application]:
        """Adds the equalities that a match relied on, and yields the makers of what it read."""
        rule, values = application
        for atom in rule.query.atoms:
            arguments = application.arguments(atom)
            tensors = [self._numbers[x] for x in arguments if isinstance(x, Node)]
            if isinstance(atom.table, Operator):
                assert atom.result is not None
                term = self.add(atom.table.op(arguments), tensors)
                goals.append((term, self._numbers[values[atom.result]]))
                maker = self._requests.get(self._first_congruent(term))
            else:
                stated, maker = self._rows[self._row_key(atom.table, arguments)]
                goals += zip(tensors, (self._numbers[x] for x in stated if isinstance(x, Node)))
            if maker:
                yield maker

    def _path(self, a: int, b: int) -> list[int]:
        """The terms whose edges lead from `a` to `b`."""
        if a == b:
            return []
        assert self._classes[a] == self._classes[b], "the e-graph holds an equality with no proof"
        first, second = self._to_root(a), self._to_root(b)
        while first and second and first[-1] == second[-1]:
            del first[-1], second[-1]
        return first + second

    def _to_root(self, term: int) -> list[int]:
        path = [term]
        while path[-1] in self._edges:
            path.append(self._edges[path[-1]][0])
        return path

    def _merge(self, left: int, right: int, reason: _Reason) -> None:
        pending = [(left, right, reason)]
        while pending:
            a, b, reason = pending.pop()
            if self._classes[a] == self._classes[b]:
                continue
            if self._weight(a) > self._weight(b):
                a, b = b, a
            small, large = self._classes[a], self._classes[b]
            # Turn the edges from `a` to its root around, so that `a` can point at `b`.
            edge: tuple[int, _Reason] = b, reason
            while (old := self._edges.get(a)) is not None:
                self._edges[a], edge, a = edge, (a, old[1]), old[0]
            self._edges[a] = edge
            for member in self._members[small]:
                self._classes[member] = large
            self._members[large] += self._members[small]
            self._readers[large] += self._readers[small]
            pending += [(x, self._first_congruent(x), _CONGRUENCE) for x in self._readers[small]]

    def _weight(self, term: int) -> int:
        return len(self._members[self._classes[term]]) + len(self._readers[self._classes[term]])

    def _first_congruent(self, term: int) -> int:
        """The first term seen with the same operator and equal operands."""
        enode = self._ops[term], *[self._classes[operand] for operand in self._operands[term]]
        return self._enodes.setdefault(enode, term)

    def _row_key(self, relation: Relation, values: Iterable[Any]) -> Hashable:
        return relation, *[
            self._classes[self._numbers[x]] if sort == TENSOR else attribute_key(sort, x)
            for sort, x in zip(relation.parameters, values)
        ]
