"""Everything that saturation has written down: terms, equations between them, and their reasons."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from satura.ir import ops
from satura.ir.graph import Graph, Node, Op, postorder
from satura.rewrites.helpers.constants import SMALL, Constants
from satura.rewrites.language.declarations import Fused, Operator, constructor_of
from satura.rewrites.language.patterns import Atom, attribute_key
from satura.rewrites.language.rule import Row, Rule

#: The operators by which a stored value enters a kernel.
ENTRIES = (ops.Load, Fused)


class Application(NamedTuple):
    """A rule, with the values of its query's variables."""

    rule: Rule
    values: list[Any]

    def arguments(self, atom: Atom) -> list[Any]:
        return [self.values[x] if isinstance(x, int) else x.value for x in atom.arguments]

    def enodes(self) -> Iterator[tuple[Op, list[Node]]]:
        """The e-nodes that it matched, each as an operator and its operands."""
        for atom in self.rule.query.atoms:
            if isinstance(atom.table, Operator):
                arguments = self.arguments(atom)
                yield atom.table.op(arguments), [x for x in arguments if isinstance(x, Node)]


class Equation(NamedTuple):
    left: int
    right: int
    #: None where the importer says so, or where two constants have the same value.
    reason: Application | None


class Terms:
    """An append-only log. A term is an IR node, so it is always well typed; operands come first."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.numbers: dict[Node, int] = {}
        self.equations: list[Equation] = []
        self.rows: list[tuple[Row, Application | None]] = []
        #: Terms that a rule made only for other rules to find.
        self.requests: list[tuple[int, Application]] = []
        self.applications: dict[Rule, list[Application]] = {}
        #: The matches that were not applied, each with the reason.
        self.refusals: dict[Rule, list[tuple[Application, str]]] = {}
        #: The terms that live inside a kernel.
        self.fused: set[Node] = set()
        #: Terms that came with the input for another form's sake, and must not be chosen.
        self.unusable: set[Node] = set()
        #: Terms that patterns do not see and extraction does not choose, until a rule writes them.
        self.set_aside: set[Node] = set()
        #: Those that a rule has written since.
        self.recalled: list[Node] = []
        self.constants = Constants()
        self._equated: set[tuple[int, int]] = set()
        self._stated: set[Hashable] = set()
        self._by_value: dict[ops.Const, int] = {}

        nodes = graph.nodes()
        for node in nodes:
            self.add(node)
        for node in graph.nodes_with_spellings():
            for spelling in graph.spellings.get(node, ()):
                self.equate(node, spelling, None)
        #: How many terms came with the input graph.
        self.imported = len(self.nodes)

    def copy(self) -> Terms:
        """A log that grows apart from this one."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | set | dict):
                setattr(twin, name, value.copy())
        twin.applications = {rule: list(found) for rule, found in self.applications.items()}
        twin.refusals = {rule: list(found) for rule, found in self.refusals.items()}
        return twin

    def add(self, root: Node) -> int:
        numbers = self.numbers
        if root not in numbers:
            for node in self._new_nodes(root):
                self._append(node)
        return numbers[root]

    def equate(self, left: Node, right: Node, reason: Application | None) -> None:
        a, b = self.add(left), self.add(right)
        if a != b and (pair := (min(a, b), max(a, b))) not in self._equated:
            self._equated.add(pair)
            self.equations.append(Equation(a, b, reason))

    def add_row(self, row: Row, reason: Application | None) -> None:
        key = row.relation, *map(attribute_key, row.relation.parameters, row.values)
        if key not in self._stated:
            self._stated.add(key)
            for value in row.values:
                if isinstance(value, Node):
                    self.add(value)
            self.rows.append((row, reason))

    def put_aside(self, nodes: set[Node]) -> None:
        """For the next e-graph that is made of these terms."""
        self.set_aside, self.recalled = nodes, []

    def recall(self, written: Node, matched: Sequence[Node]) -> None:
        """Takes back what a rule has written of the terms that were set aside."""
        pending = [written]
        while pending:
            node = pending.pop()
            if node in self.set_aside and node not in matched:
                self.set_aside.remove(node)
                self.recalled.append(node)
                pending += node.inputs
            elif node not in self.numbers:
                pending += node.inputs

    def is_fused(self, node: Node) -> bool:
        """Whether `node`, which need not be a term yet, lives inside a kernel."""
        if node in self.numbers:
            return node in self.fused
        fused: set[Node] = set()
        for new in self._new_nodes(node):
            if _is_fused(new, self.fused) or _is_fused(new, fused):
                fused.add(new)
        return node in fused

    def is_constant(self, node: Node) -> bool:
        return node.is_constant and node not in self.fused

    def visible_operator(self, node: Node) -> Operator | None:
        """The constructor by which patterns see a term, if they do."""
        if node in self.set_aside or (node in self.fused and not isinstance(node.op, ENTRIES)):
            return None
        return constructor_of(node.op)

    def with_same_value(self, node: Node) -> Node:
        """The first term with the value of this small constant; otherwise the node itself."""
        key = self._small_value(node)
        return self.nodes[self._by_value[key]] if key in self._by_value else node

    def _new_nodes(self, root: Node) -> list[Node]:
        """`root` and what it needs that is no term yet, operands first."""
        numbers = self.numbers
        if all(map(numbers.__contains__, root.inputs)):
            return [root]
        return postorder([root], lambda x: [y for y in x.inputs if y not in numbers])

    def _append(self, node: Node) -> None:
        if _is_fused(node, self.fused):
            self.fused.add(node)
        number = self.numbers[node] = len(self.nodes)
        self.nodes.append(node)
        if key := self._small_value(node):
            self.equate(self.nodes[self._by_value.setdefault(key, number)], node, None)

    def _small_value(self, node: Node) -> ops.Const | None:
        if not self.is_constant(node) or node.tensor.size > SMALL:
            return None
        value = self.constants.value(node)
        return None if value is None else ops.Const(value)


def _is_fused(node: Node, fused: set[Node]) -> bool:
    if isinstance(node.op, ENTRIES):
        return True
    return not fused.isdisjoint(node.inputs) and not isinstance(node.op, ops.Store)
