"""Finds the forms that are not worth a layout, a kernel and a fusion each.

Algebra leaves every step of its work in the e-graph: the convolution without its bias, the eight
operators that a norm was spelled in. A form is a detour if the cheapest form of its value also
takes fewer operators. Views are not counted, so merged layers, which only pay together, are no
detours. Transposes count once the layouts have been offered.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from satura.ir import ops
from satura.ir.cost import CostModel, Value
from satura.ir.graph import Node, Op, Trait, postorder
from satura.ir.types import TensorType
from satura.rewrites.engine.budget import GREEDY
from satura.rewrites.engine.checkpoint import Checkpoint
from satura.rewrites.engine.terms import Terms
from satura.rewrites.extraction.pricing import PricedGraph, Prices
from satura.rewrites.extraction.problem import Choice, Option, components
from satura.rewrites.extraction.solver import solve
from satura.rewrites.helpers.constants import SMALL

_FUSIBLE = Trait.ELEMENTWISE | Trait.VIEW
#: With fewer transposes among the terms, as in a transformer, a second look costs what it saves.
_TRANSPOSED_SHARE = 0.15
#: A small model is quick to search whole, and a transpose at its edge may be 2% of its time.
_FEW_TRANSPOSES = 64


@dataclass(frozen=True)
class _AsIfFused:
    """Views and elementwise operators pay for no memory, so no form gains by just having fewer."""

    model: CostModel

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        results = (result, replace(result, is_fused=True)) if op.has(_FUSIBLE) else (result,)
        return min(self.model.operator(op, operands, x) for x in results)

    def constant(self, type: TensorType) -> float:
        return self.model.constant(type)


def detours(model: CostModel, start: Checkpoint, wanted: Collection[Node]) -> set[Node]:
    """The terms that are detours, or that only detours need.

    Later rules build on the `wanted` values, so their forms and their readers all stay.
    """
    aside, has_layouts = start.terms.set_aside, len(start.phases) > 1
    if has_layouts and not _has_many_transposes(start.terms):
        return aside
    prices = Prices(_AsIfFused(model), {})
    priced = PricedGraph(start.graph, start.terms, start.representatives, prices, aside)
    if not priced.is_feasible:  # only a later phase has a kernel for something
        return aside
    choice = solve(priced.problem, priced.input_readers(), GREEDY).choice
    lengths = _Lengths(priced, choice, has_layouts)
    beaten = {
        (c, priced.candidates[option.label].term)
        for c, options in enumerate(priced.whole.options)
        if options[1:] and not priced.is_constant(c)
        for option in (*lengths.longer(options), *_repeats(priced, options))
    }
    named = set(map(priced.class_of, wanted))
    varying = {c for c in named if not priced.is_constant(c)}
    kept = {
        c: [
            (op, operands)
            for (op, operands), term in enodes.items()
            if (c, term) not in beaten or not varying.isdisjoint((c, *operands))
        ]
        for c, enodes in priced.enodes.items()
    }
    roots = [*priced.problem.roots, *named]
    found = components(roots, lambda c: [k for _, operands in kept[c] for k in operands])
    needed = {enode for members in found for c in members for enode in kept[c]}
    return {x for x in start.terms.nodes if priced.enode_of(x) not in needed}


def _has_many_transposes(terms: Terms) -> bool:
    varying = [x for x in terms.nodes if not x.is_constant and x not in terms.set_aside]
    count = sum(isinstance(x.op, ops.Transpose) for x in varying)
    return count > max(_FEW_TRANSPOSES, _TRANSPOSED_SHARE * len(varying))


class _Lengths:
    """How many operators it takes to compute a value as a tree: as chosen, or else at least."""

    def __init__(self, priced: PricedGraph, choice: Choice, has_layouts: bool) -> None:
        self._priced, self._choice, self._has_layouts = priced, choice, has_layouts
        problem = priced.problem
        self._of_class: list[float] = [math.inf] * len(choice)
        for option in problem.needed(choice):
            self._of_class[option.owner] = self._of(option)
        for members in problem.components:
            others = [c for c in members if self._of_class[c] == math.inf]
            while sum(map(self._shorten, others)) and members[1:]:
                continue

    def longer(self, options: Sequence[Option]) -> list[Option]:
        """Those of a class's options that are longer than its choice."""
        best = self._choice[options[0].owner]
        if best is None or self._has_new_weights(best):
            return []
        length = self._of(best)
        return [x for x in options if self._of(x) > length]

    def _shorten(self, c: int) -> bool:
        """A kernel that was not chosen may be far slower, and so is no way to be shorter."""
        before, best = self._of_class[c], self._choice[c]
        for option in self._priced.problem.options[c]:
            if option is best or self._op(option).has(_FUSIBLE):
                self._of_class[c] = min(self._of_class[c], self._of(option))
        return self._of_class[c] < before

    def _of(self, option: Option) -> float:
        op = self._op(option)
        counts = self._has_layouts if isinstance(op, ops.Transpose) else not op.has(Trait.VIEW)
        lengths = [self._of_class[k] for k in option.operands]
        # They double with each residual sum, and soon are whole numbers that no float can hold.
        return math.inf if math.inf in lengths else (counts and bool(lengths)) + sum(lengths)

    def _has_new_weights(self, option: Option) -> bool:
        """The given ones may prove to have a small form, as codes or halves, that these lack."""
        if self._has_layouts:
            return False
        op, operands = self._op(option), map(self._choice.__getitem__, option.operands)
        folded = (x for x in map(self._op, filter(None, operands)) if isinstance(x, ops.Folded))
        steps = postorder(x.expression for x in folded if x.expression.tensor.size > SMALL)
        is_scaled = any(x.op.has(Trait.ELEMENTWISE) for x in steps)
        is_widened = any(x.dtype.bytes < 4 for x in steps)
        return is_widened or (isinstance(op, ops.MatMul) and is_scaled)

    def _op(self, option: Option) -> Op:
        return self._priced.candidates[option.label].op


def _repeats(priced: PricedGraph, options: Sequence[Option]) -> Iterator[Option]:
    """All but one of the fusible options that read the same values, such as x + y and y + x."""

    def rank(option: Option) -> tuple[float, bool, int]:
        candidate = priced.candidates[option.label]
        return candidate.price, priced.is_constant(candidate.operands[0]), candidate.term

    alike: dict[frozenset[int], list[Option]] = defaultdict(list)
    for option in options:
        read = frozenset(k for k in option.operands if not priced.is_constant(k))
        if read and priced.candidates[option.label].op.has(_FUSIBLE):
            alike[read].append(option)
    for found in alike.values():
        yield from sorted(found, key=rank)[1:]
