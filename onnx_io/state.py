"""What one import keeps track of across all of its scopes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from satura.ir import build, dims, folding, ops
from satura.ir.conditions import Condition, Relation, assume, recorded
from satura.ir.dtypes import Array, DType
from satura.ir.errors import LimitError
from satura.ir.graph import Node, postorder
from satura.ir.sizes import conditions_of
from satura.ir.types import TensorType, require, symbols_of
from satura.ir.widening import is_float16
from satura.onnx_io.frames import Frame
from satura.onnx_io.inputs import ANONYMOUS
from satura.onnx_io.model import Model
from satura.onnx_io.structure import too_deep

_UNPACKING_GROWTH = 8  # see Limits.folded_bytes
_SERIALS_PER_NODE = 2**32

#: The import that is under way, for code that builds a loop and is handed no `Context`.
ACTIVE: ContextVar[ImportState] = ContextVar("import")


class _Exhausted(Exception):
    """Ends the conversion of nodes, as far out as the `at_most` that allowed the fewest."""


@dataclass
class ImportState:
    model: Model
    #: Values that were computed by running a part of the model.
    known: Mapping[Node, Array]
    #: Converters ask `departs`.
    for_export: bool
    #: Whether a portable model may hold the operator of this qualified name as it was written.
    keeps: Callable[[str], bool] = lambda name: True

    #: The position of the main graph's node that is being converted.
    index: int = -1
    origins: dict[Node, tuple[str, ...]] = field(default_factory=dict)
    implied_casts: set[Node] = field(default_factory=set)
    #: Values that are known to be optionals with no element.
    empty: set[Node] = field(default_factory=set)

    #: That of the graph which is being built.
    frame: Frame = field(default_factory=Frame)
    #: The dimensions that `Shape` has read, none of which can be negative.
    extents: set[dims.Dim] = field(default_factory=set)
    #: Tells the node that is being converted from others under the same node of the main graph.
    place: str = ""
    #: The results of the ONNX nodes that have folded to small constants, by all that decides them.
    folded: dict[Hashable, list[Node | None]] = field(default_factory=dict)
    #: How many ONNX nodes have been converted, with each copy and each attempt.
    converted: int = 0
    has_departed: bool = False

    _labels: Counter[str] = field(default_factory=Counter)
    _serial: int = 0
    _ceiling: float = math.inf
    _growth: int = 0
    _aliases: dict[str, dims.Dim] = field(default_factory=dict)
    _seen: set[Node] = field(default_factory=set)

    def departs(self) -> bool:
        """Whether to convert as for a portable model. Ask only where native code needs otherwise.

        A graph for which nobody has asked serves both.
        """
        self.has_departed |= self.for_export
        return self.for_export

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)

    def begin(self, index: int) -> None:
        """Serials restart at each node, so that they do not depend on what is `known`."""
        self.index, self._serial = index, 0

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    def identity(self) -> int:
        return self.index * _SERIALS_PER_NODE + self.serial()

    def alias(self, dim: dims.Dim) -> str:
        """A name under which ONNX's shape inference can carry a symbolic dimension along."""
        name = f"{ANONYMOUS}({dim})"
        self._aliases[name] = dim
        return name

    @property
    def aliased(self) -> frozenset[str]:
        """The symbols of the dimensions that have an alias."""
        return frozenset().union(*map(dims.symbols, self._aliases.values()))

    def dimension(self, alias: str) -> dims.Dim:
        """The dimension that has this alias, or else a fresh symbol."""
        if alias in self._aliases:
            return self._aliases[alias]
        return dims.symbol(self.label())

    def label(self) -> str:
        """A name for a new symbol, or the stem of several.

        They are counted for each node, so that what is `known` of others does not change them.
        """
        stem = f"{ANONYMOUS}{self.index}{self.place}"
        self._labels[stem] += 1
        return f"{stem}.{self._labels[stem]}"

    def dimension_of(self, value: Node) -> dims.Dim | None:
        """What an int64 scalar that data decides is known to equal."""
        return int(self.known[value]) if value in self.known else self.frame.symbol_of(value)

    def size(self, value: Node) -> dims.Dim:
        """The symbol that an int64 scalar defines."""
        if (dim := self.dimension_of(value)) is None:
            label = self.label()
            self.frame.sizes.append(ops.Size(label)(value))
            return dims.symbol(label)
        require(not dims.at_least(-1, dim), f"a size of {dim} is negative")
        return dim

    def needs(self, node: Node) -> tuple[Node, ...]:
        """What must be `known` for the value of `node`: for dimensions, each of their symbols."""
        if (values := folding.known_dims(node)) is None:
            return (node,)
        sizes = self.frame.visible_sizes()
        operands = {x.op.label: x.inputs[0] for x in sizes if isinstance(x.op, ops.Size)}
        names = sorted(frozenset().union(*map(dims.symbols, values.flat)))
        return tuple(operands.get(name) or _scalar(name) for name in names)

    def specialised(self, value: Node) -> Node:
        """`value` with numbers for its `known` extents, where a node's result defines those."""
        if not self.known or not isinstance(value.type, TensorType):
            return value
        numbers = known_symbols(self.known, symbols_of(value.type))
        self.frame.require(
            Condition(dims.symbol(name), Relation.EQUAL, n, f"it was compiled for a size of {n}")
            for name, n in numbers.items()
        )
        shape = [dims.substitute(dim, numbers) for dim in value.shape]
        return build.reshape(value, shape) if numbers else value

    @contextmanager
    def nested(self) -> Iterator[Frame]:
        """The frame of a branch or a loop's body, which takes what the block defines or assumes."""
        outer = self.frame
        self.frame = inner = Frame(outer)
        try:
            with recorded() as assumed:
                yield inner
            inner.require(assumed)
        finally:
            self.frame = outer

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For an expansion of which a portable model takes only the types.

        The block builds it as for native code. What it needs of sizes from outside is assumed.
        """
        self.for_export = False
        try:
            with self.nested() as frame:
                yield
        finally:
            self.for_export = True
        for x in frame.conditions:
            if x.symbols.isdisjoint(frame.defined):
                assume(x.left, x.relation, x.right, x.reason)

    @contextmanager
    def attempt(self, origin: str) -> Iterator[None]:
        """Keeps what the block defines and assumes, unless it raises."""
        frame = self.frame
        sizes, conditions = len(frame.sizes), len(frame.conditions)
        try:
            with recorded() as assumed:
                yield
        except BaseException:
            del frame.sizes[sizes:]
            while len(frame.conditions) > conditions:
                frame.conditions.popitem()
            raise
        frame.require(assumed, origin)

    @contextmanager
    def at_most(self, nodes: int, failure: Exception) -> Iterator[None]:
        """Raises `failure` if the block converts more nodes, at whatever depth."""
        outer, own = self._ceiling, self.converted + nodes
        self._ceiling = min(outer, own)
        try:
            yield
        except _Exhausted:
            if self.converted > outer:
                raise
            raise failure from None
        finally:
            self._ceiling = outer

    def count_node(self, depth: int) -> None:
        limits = self.model.limits
        self.converted += 1
        if self.converted > self._ceiling:
            raise _Exhausted
        if self.converted > limits.nodes:
            raise LimitError(f"the model expands to more than {limits.nodes:,} nodes")
        if depth > limits.depth:
            raise too_deep(limits)

    def note_casts(self, results: Iterable[Node], operands: Iterable[Node], implied: bool) -> None:
        """Records whether an expansion's Casts back to its operands' float16 are its own idea."""
        if not implied:
            self.implied_casts.difference_update(results)
        elif any(map(is_float16, operands)):
            nodes = postorder(results, lambda x: () if x in self._seen else x.inputs)
            casts = (x for x in nodes if isinstance(x.op, ops.Cast) and is_float16(x))
            self.implied_casts.update(x for x in casts if x not in self._seen)

    def admit(self, values: Iterable[Node], origin: str) -> None:
        """Records of the new nodes under `values` their origin, conditions and cost of folding.

        The conditions outlive a node that is folded away, as the original would still check them.
        """
        values = list(values)
        roots = [x for x in values if x not in self._seen]
        # A node that repeats another, or passes a value on, is computed where that value is.
        for x in values:
            if x in self.origins and not x.is_constant and origin not in self.origins[x]:
                self.origins[x] += (origin,)
        for node in postorder(roots, lambda node: [x for x in node.inputs if x not in self._seen]):
            self._seen.add(node)
            if node.inputs:
                self.origins[node] = (origin,)
                self.frame.require(conditions_of(node), origin)
            if node.is_constant and not isinstance(node.op, ops.Const):
                operands = sum(x.tensor.bytes for x in node.inputs)
                self._growth += max(0, node.tensor.bytes - operands)
        limit = self.model.limits.folded_bytes + _UNPACKING_GROWTH * self.model.weight_bytes
        if self._growth > limit:
            raise LimitError(
                f"with node {origin!r}, the model's constant expressions take {self._growth:,} "
                f"bytes, and the limit is {limit:,}"
            )


def known_symbols(known: Mapping[Node, Array], names: Iterable[str]) -> dict[str, int]:
    """Those of `names` whose values are `known`."""
    return {name: int(known[_scalar(name)]) for name in sorted(names) if _scalar(name) in known}


def _scalar(name: str) -> Node:
    return build.scalar(dims.symbol(name), DType.I64)
