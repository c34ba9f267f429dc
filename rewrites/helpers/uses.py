"""How each value is used: first in the input graph, and then in the forms that rules make.

A term that a rule makes is part of a form of some known value, and takes on what that value's
readers need. Of any other term nothing is known.
"""

from __future__ import annotations

import copy
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from enum import Flag, auto
from functools import cached_property

import numpy as np

from satura.ir import ops
from satura.ir.graph import Graph, Node, Trait, postorder
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.ops.elementwise import COMPARISONS
from satura.ir.types import TensorType

#: These add no error of their own.
EXACT = (UnaryFn.NEG, UnaryFn.ABS, UnaryFn.RELU)
ROUNDING = (UnaryFn.FLOOR, UnaryFn.CEIL, UnaryFn.ROUND, UnaryFn.SIGN)
_STEPPED = (BinaryFn.MOD, BinaryFn.REM, *COMPARISONS)
#: Just outside their domains, these give NaN or an infinity.
_PARTIAL = (
    *(UnaryFn.LOG, UnaryFn.SQRT, UnaryFn.RECIPROCAL),
    *(UnaryFn.ASIN, UnaryFn.ACOS, UnaryFn.ACOSH, UnaryFn.ATANH),
)


class Needs(Flag):
    """What the least error in a value may do."""

    NOTHING = 0
    #: Change a later result by a whole step.
    EXACTNESS = auto()
    #: Leave a later function's domain, as in log(1 - p + e).
    BOUNDS = auto()


class Uses:
    """Answers are None where they are unknown."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._needs: dict[Node, Needs] = {}
        #: Forms are alternatives, so a term that several hold has the most that it has in any.
        self._readers: Counter[Node] = Counter()
        #: The arguments of `note`, which wait because few forms are ever asked about.
        self._pending: deque[tuple[Node, Node | None, Sequence[Node]]] = deque()

    def copy(self) -> Uses:
        twin = copy.copy(self)
        twin._needs, twin._readers = self._needs.copy(), self._readers.copy()
        twin._pending = self._pending.copy()
        return twin

    def note(self, form: Node, equal: Node | None, matched: Sequence[Node]) -> None:
        """A rule that `matched` these terms has written `form`, perhaps as `equal` to one."""
        self._pending.append((form, equal, matched))

    def needs(self, x: Node) -> Needs | None:
        self._catch_up()
        return self._needs.get(x)

    def readers(self, x: Node) -> int | None:
        self._catch_up()
        return self._readers.get(x)

    @cached_property
    def whole(self) -> set[Node]:
        """Values of the input graph of which every element may reach an output."""
        whole = set(self._graph.roots)
        for node in reversed(self._graph.nodes()):
            whole.update(node.inputs if _needs_all(node, whole) else _mixed_operands(node))
        return whole

    @cached_property
    def _imported(self) -> frozenset[Node]:
        graph, nodes = self._graph, self._graph.nodes()
        self._readers.update([*graph.roots, *_operands(nodes)])
        self._needs.update(dict.fromkeys(nodes, Needs.NOTHING))
        self._pass_back(nodes)
        for node in graph.nodes_with_spellings():
            self._pending.extendleft((x, node, ()) for x in graph.spellings.get(node, ()))
        return frozenset(nodes)

    def _catch_up(self) -> None:
        while self._imported and self._pending:
            form, equal, matched = self._pending.popleft()
            purposes = matched if equal is None else [equal]
            if not purposes or any(x not in self._needs for x in purposes):
                continue
            made = self._made(form, {*matched, *purposes})
            self._count_readers(form, equal, made)
            needs = Needs.NOTHING
            for x in purposes:
                needs |= self._needs[x]
            changed = [x for x in (*made, form) if self._add(x, needs)]
            self._pass_back(changed)

    def _made(self, form: Node, given: set[Node]) -> list[Node]:
        """The part of `form` that its rule wrote, operands first."""

        def is_made(x: Node) -> bool:
            return x not in given and x not in self._imported

        return list(filter(is_made, postorder([form], lambda x: x.inputs if is_made(x) else ())))

    def _count_readers(self, form: Node, equal: Node | None, made: Sequence[Node]) -> None:
        if equal is not None and equal in self._readers:
            readers = Counter([*_operands(made), *[form] * self._readers[equal]])
            for x in made:
                self._readers[x] = max(self._readers[x], readers[x])

    def _add(self, x: Node, needs: Needs) -> bool:
        """Whether that is news."""
        before = self._needs.get(x)
        self._needs[x] = needs | (before or Needs.NOTHING)
        return self._needs[x] != before

    def _pass_back(self, nodes: Iterable[Node]) -> None:
        stack = list(nodes)
        while stack:
            node = stack.pop()
            passed = self._needs[node] if _passes_values_on(node) else Needs.NOTHING
            for x in filter(_is_float, node.inputs):
                needs = passed | (Needs.EXACTNESS if _has_steps(node) else Needs.NOTHING)
                if x in _operands_with_domain(node):
                    needs |= Needs.BOUNDS
                if _is_average(x):
                    needs &= ~Needs.BOUNDS
                if needs and x in self._needs and self._add(x, needs):
                    stack.append(x)


def _operands(nodes: Iterable[Node]) -> list[Node]:
    return [x for node in nodes for x in set(node.inputs)]


def _needs_all(node: Node, whole: set[Node]) -> bool:
    if node.op.has(Trait.SELECTING):
        return False
    return node in whole or not node.op.has(Trait.ELEMENTWISE | Trait.VIEW | Trait.ROW_WISE)


def _mixed_operands(node: Node) -> tuple[Node, ...]:
    """The operands that even one row of `node` needs whole: keys, values and indices."""
    match node.op:
        case ops.MatMul() | ops.Gather():
            return node.inputs[1:]
        case ops.Attention():
            return node.inputs[1:3]
        case ops.Conv(window) if max(window.kernel) > 1:
            return node.inputs
    return ()


def _has_steps(node: Node) -> bool:
    match node.op:
        case ops.Unary(fn):
            return fn in ROUNDING
        case ops.Binary(fn):
            return fn in _STEPPED
        case ops.Cast(dtype):
            return not dtype.is_float
        case ops.Saturate():
            return True
    return False


def _operands_with_domain(node: Node) -> tuple[Node, ...]:
    match node.op:
        case ops.Unary(fn) if fn in _PARTIAL:
            return node.inputs
        case ops.Binary(BinaryFn.DIV):
            return node.inputs[1:]
        case ops.Binary(BinaryFn.POW) if not _is_natural(node.inputs[1]):
            return node.inputs[:1]
    return ()


def _is_natural(x: Node) -> bool:
    """Whether `x` is plainly an exponent that takes any base."""
    while x.op.has(Trait.REARRANGING):
        x = x.inputs[0]
    if not isinstance(x.op, ops.Const | ops.Fill):
        return False
    value = np.asarray(x.op.value, np.float64)
    return bool((value == np.abs(np.round(value))).all())


def _is_average(x: Node) -> bool:
    """A sum over a count, whose rounding is the kernel's choice in any case."""
    return x.op == ops.Binary(BinaryFn.DIV) and isinstance(x.inputs[0].op, ops.Reduce)


def _passes_values_on(node: Node) -> bool:
    """Whether exact operands, such as whole numbers held in floats, give an exact result."""
    if isinstance(node.op, ops.Unary):
        return node.op.fn in EXACT
    return node.op.has(Trait.ELEMENTWISE | Trait.VIEW | Trait.SELECTING)


def _is_float(x: Node) -> bool:
    return isinstance(x.type, TensorType) and x.dtype.is_float
