"""Turns an e-graph and a cost model into an extraction problem, and a choice back into nodes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.cost import CostModel, ExportCostModel, Value
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Node, Op
from satura.ir.types import TensorType
from satura.rewrites.engine.terms import Terms
from satura.rewrites.extraction.greedy import count_readers
from satura.rewrites.extraction.problem import Choice, Option, Problem, components
from satura.rewrites.extraction.pruning import pruned
from satura.rewrites.extraction.weights import (
    DECODING,
    NOTHING_STORED,
    SECOND_PACKING,
    Stored,
    decodes,
    packed_codes,
)
from satura.rewrites.language.declarations import Fused

#: Added to every price, twice for what the input did not have: ties go to the smaller graph, and
#: then to the one that was written.
_TIE_BREAK = 1e-4
#: Operators whose result is their operand in another arrangement or place.
_VARIANTS = (ops.Transpose, ops.Reshape, ops.Load, ops.Store, Fused)

#: An operator, with the classes of its operands.
ENode = tuple[Op, tuple[int, ...]]


@dataclass(frozen=True, slots=True)
class Candidate:
    """An e-node, or the constant that a class folds to."""

    op: Op
    operands: tuple[int, ...]
    price: float
    term: int


class Prices:
    """Asks a cost model each question once. Values are numbered, since they are slow to hash."""

    def __init__(
        self, model: CostModel, replacements: Mapping[Op, Op], stored: Stored = NOTHING_STORED
    ) -> None:
        self.model = model
        self.stored = stored
        #: Each If and Loop, with its bodies optimized.
        self.replacements = replacements
        self._numbers: dict[Value, int] = {}
        self._values: list[Value] = []
        self._prices: dict[tuple[Op | None, tuple[int, ...], int], float] = {}

    def number(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self._values))
        if number == len(self._values):
            self._values.append(value)
        return number

    def operator(self, op: Op, operands: tuple[int, ...], result: int) -> float:
        price = self._prices.get(key := (op, operands, result))
        if price is None:
            values = tuple(self._values[number] for number in operands)
            price = self._prices[key] = self.model.operator(op, values, self._values[result])
        return price

    def constant(self, result: int) -> float:
        if (key := (None, (), result)) not in self._prices:
            type = self._values[result].type
            assert isinstance(type, TensorType)
            self._prices[key] = self.model.constant(type)
        return self._prices[key]


class PricedGraph:
    """The e-graph of the first terms. A class is the number of its term in `representatives`."""

    def __init__(
        self,
        graph: Graph,
        terms: Terms,
        representatives: Sequence[int],
        prices: Prices,
        without: Collection[Node] = (),
    ) -> None:
        self.graph = graph
        self.terms = terms
        self.representatives = representatives
        self.candidates: list[Candidate] = []
        self._prices = prices
        self._classes = dict(zip(terms.nodes, representatives))
        self._values: dict[int, int] = {}
        #: Those of each class, each with its first term.
        self.enodes: dict[int, dict[ENode, int]] = defaultdict(dict)
        for term, (node, c) in enumerate(self._classes.items()):
            if node not in without and node not in terms.unusable:
                self.enodes[c].setdefault(self.enode_of(node), term)
        self._fused = [node in terms.fused for node in self._classes]
        self._constants = self._constant_expressions()
        self._codes = packed_codes(terms.nodes)
        model = prices.model
        self._links = self._links_by(model) if isinstance(model, ExportCostModel) else {}
        #: With every option, before any is pruned.
        self.whole = self._problem()
        self.problem = pruned(self.whole)

    def class_of(self, node: Node) -> int:
        return self._classes[node]

    def enode_of(self, node: Node) -> ENode:
        return node.op, tuple(map(self._classes.__getitem__, node.inputs))

    def is_constant(self, c: int) -> bool:
        return c in self._constants

    def input_readers(self) -> Counter[int]:
        """How many read each group in the input graph."""
        nodes = self.graph.nodes()
        options = (Option(self.class_of(x), 0, self.enode_of(x)[1]) for x in nodes)
        return count_readers(self.problem, options)

    @property
    def is_feasible(self) -> bool:
        return all(self.problem.options[root] for root in self.problem.roots)

    def infeasibility(self) -> UnsupportedError:
        """Names the first value of the input graph that cannot be computed."""

        def lacking(classes: Iterable[int]) -> list[int]:
            return [c for c in classes if not self.problem.options[c]]

        def operands(c: int) -> list[int]:
            return lacking(k for option in self.whole.options[c] for k in option.operands)

        # A value that only a computable one reads is not needed.
        groups, needed = self.problem.groups, components(lacking(self.problem.roots), operands)
        reached = {groups[c] for members in needed for c in members}
        classes = ((x, self.class_of(x)) for x in self.graph.nodes())
        node = next(x for x, c in classes if groups[c] in reached and lacking([c]))
        if isinstance(self._prices.model, ExportCostModel):
            return UnsupportedError(self._prices.model.refusal(self.graph, node))
        name = node.op.op_type if isinstance(node.op, ops.Onnx) else node.op.name
        origins = ", ".join(map(repr, self.graph.origins.get(node, ())))
        place = f"node {origins}: " if origins else ""
        return UnsupportedError(f"{place}{name} with a result of {node.type} cannot be emitted")

    def price(self, choice: Choice) -> float:
        return self.problem.total(choice, lambda option: self.candidates[option.label].price)

    def storage_price(self, choice: Choice) -> float:
        """The part of `price` that is for keeping constants."""
        chosen = (self.candidates[option.label] for option in self.problem.needed(choice))
        return sum(x.price for x in chosen if isinstance(x.op, ops.Const | ops.Folded))

    def nodes(self, choice: Choice) -> dict[int, Node]:
        """The node of each class that is needed, operands first."""
        built: dict[int, Node] = {}
        for option in self.problem.needed(choice):
            candidate = self.candidates[option.label]
            built[option.owner] = candidate.op(*[built[k] for k in candidate.operands])
        return built

    def _problem(self) -> Problem:
        options: list[Sequence[Option]] = [()] * len(self.representatives)
        roots = [self.class_of(node) for node in self.graph.roots]
        pending, seen = list(roots), set(roots)
        while pending:
            c = pending.pop()
            options[c] = [self._option(c, x) for x in self._candidates(c) if x.price < math.inf]
            for option in options[c]:
                pending += [k for k in option.operands if k not in seen]
                seen.update(option.operands)
        return Problem(options, list(dict.fromkeys(roots)), self._fused, self._groups())

    def _candidates(self, c: int) -> list[Candidate]:
        prices, result = self._prices, self._value(c)
        candidates = []
        if c in self._constants:
            expression = self._constants[c]
            is_given = isinstance(expression.op, ops.Const | ops.Folded)
            op = expression.op if is_given else ops.Folded(expression)
            factor = SECOND_PACKING if prices.stored.would_repeat(expression) else 1
            factor = DECODING if decodes(expression, self._codes) else factor
            candidates.append(Candidate(op, (), prices.constant(result) * factor, c))
        for (op, operands), term in self.enodes[c].items():
            if isinstance(op, ops.Input):
                candidates.append(Candidate(op, (), 0.0, term))
            elif not isinstance(op, ops.Const | ops.Folded | Fused) and c not in operands:
                op = prices.replacements.get(op, op) if prices.replacements else op
                price = prices.operator(op, tuple(map(self._value, operands)), result)
                candidates.append(Candidate(op, operands, price, term))
        return candidates

    def _option(self, c: int, candidate: Candidate) -> Option:
        operands = candidate.operands
        if len(set(operands)) < len(operands):
            fused = [k for k in operands if self._fused[k]]
            operands = (*fused, *dict.fromkeys(k for k in operands if not self._fused[k]))
        self.candidates.append(candidate)
        cost = candidate.price + _TIE_BREAK * (1 + (candidate.term >= self.terms.imported))
        return Option(c, cost, operands, len(self.candidates) - 1)

    def _value(self, c: int) -> int:
        if c not in self._values:
            node = self.terms.nodes[c]
            stored = self.class_of(node.inputs[0]) if isinstance(node.op, ops.Load) else c
            value = Value(node.type, stored in self._constants, self._fused[c], self._links.get(c))
            self._values[c] = self._prices.number(value)
        return self._values[c]

    def _links_by(self, model: ExportCostModel) -> dict[int, Hashable]:
        readers: dict[int, list[Op]] = defaultdict(list)
        for op, operands in (enode for enodes in self.enodes.values() for enode in enodes):
            for k in operands:
                readers[k].append(op)
        edges = {(self.class_of(y), self.class_of(x)) for x in self.graph.nodes() for y in x.inputs}
        consumers = Counter(k for k, c in edges if k != c)
        consumers.update(map(self.class_of, self.graph.roots))
        links: dict[int, Hashable] = {}
        for c, enodes in self.enodes.items():  # in the order of their first terms
            if c not in self._constants:
                writers = [(op, tuple(map(links.get, operands))) for op, operands in enodes]
                links[c] = model.link(self.terms.nodes[c].type, writers, readers[c], consumers[c])
        return links

    def _constant_expressions(self) -> dict[int, Node]:
        """For each constant class, a given constant or else its earliest derivation from them.

        That does not depend on costs or on the other operands' shapes, so it can key a cache.
        """
        found: dict[int, Node] = {}
        for node, c in self._classes.items():
            is_better = c not in found or (isinstance(node.op, ops.Const) and found[c].inputs)
            if is_better and self.terms.is_constant(node):
                found[c] = node
        # An operand may have been shown constant after its reader was written.
        for c, enodes in self.enodes.items():
            for op, operands in () if c in found or self._fused[c] else enodes:
                is_known = operands and all(map(found.__contains__, operands))
                if is_known and (folded := op(*map(found.__getitem__, operands))).is_constant:
                    found.setdefault(c, folded)
        return found

    def _groups(self) -> list[int]:
        parents = list(range(len(self.representatives)))

        def find(c: int) -> int:
            while parents[c] != c:
                parents[c] = parents[parents[c]]
                c = parents[c]
            return c

        for c, enodes in self.enodes.items():
            for op, operands in enodes:
                # The variants of a constant are folded apart, not made from one another.
                if isinstance(op, _VARIANTS) and operands[0] not in self._constants:
                    first, second = sorted((find(c), find(operands[0])))
                    parents[second] = first
        return [find(c) for c in range(len(parents))]
