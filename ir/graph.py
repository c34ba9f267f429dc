"""The graph IR: immutable, typed nodes that each apply one operator.

Nodes are interned, so equal expressions are one object: common subexpressions never exist, and
dead code is whatever the outputs do not reach.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from satura.ir.conditions import Condition
from satura.ir.dims import Shape, Symbolic
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.types import TensorType, Type


class Trait(Flag):
    """The classes that an operator belongs to. Ask for these: keep no list of your own."""

    NONE = 0
    #: Each element follows from the operands' elements at the same position, after broadcasting.
    ELEMENTWISE = auto()
    #: It copies its operands' elements to places that the shapes alone decide.
    VIEW = auto()
    #: A view of one operand, whose element for each position is found by index arithmetic.
    REINDEXING = auto()
    #: Its result holds every value of its operand, and no other.
    REARRANGING = auto()
    #: It copies a part of its first operand, and reads no more of it.
    SELECTING = auto()
    #: It has no operand, and computes each element from its position.
    GENERATING = auto()
    #: It marks a part of a fused kernel, and its result is its operand.
    MARKER = auto()
    #: Some of its result's rows need only the same rows of its first operand.
    ROW_WISE = auto()
    #: It ends in a sum of products, so its result is zeros if a factor of that is empty.
    CONTRACTING = auto()


class Op:
    """An operator. Subclasses are frozen dataclasses whose fields are its attributes.

    The class name is also the constructor's name in the rule language, where the operands come
    first and the fields follow.
    """

    #: The operands' types to the result's type; raises InvalidIRError.
    infer: Callable[..., Type]
    #: The reference semantics over NumPy arrays. The caller converts to the inferred type.
    evaluate: Callable[..., Any]

    #: Whether constant operands make a constant result.
    foldable: ClassVar[bool] = True
    #: Whether operands may be tuples or foreign values.
    takes_any_type: ClassVar[bool] = False
    traits: ClassVar[Trait] = Trait.NONE

    def has(self, traits: Trait) -> bool:
        """Whether it has any of `traits`."""
        return bool(self.traits._value_ & traits._value_)  # Flag's own `&` is many times slower

    @property
    def name(self) -> str:
        return type(self).__name__

    def __call__(self, *inputs: Node) -> Node:
        """The node that applies this operator to `inputs`."""
        key = (self, inputs)
        with _INTERNING:
            node = _NODES.get(key)
            if node is None:
                node = _NODES[key] = Node(self, inputs)
        return node

    def defines(self, type: Type) -> frozenset[str]:
        """The symbols that get their values when a node of this type has been computed."""
        return frozenset()

    def result_type(self, *operands: Type) -> Type:
        if not self.takes_any_type and not all(isinstance(x, TensorType) for x in operands):
            raise InvalidIRError(f"{self.name} takes tensors of known rank and element type")
        return self.infer(*operands)


class Node:
    """One value. Make it by calling an operator: `Transpose((1, 0))(x)`."""

    __slots__ = ("__weakref__", "inputs", "is_constant", "op", "type")

    def __init__(self, op: Op, inputs: tuple[Node, ...]) -> None:
        self.op = op
        self.inputs = inputs
        # Leaves and control flow may hold weights, which no cache must keep alive.
        typed = _typed if inputs and not op.takes_any_type else _typed.__wrapped__
        type, is_foldable = typed(op, *[x.type for x in inputs])
        self.type: Type = type
        #: Whether the value can be computed now, with no input and no symbol bound.
        self.is_constant: bool = is_foldable and all(x.is_constant for x in inputs)

    @property
    def tensor(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise InvalidIRError(f"expected a tensor, found {self.type}")
        return self.type

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return self.tensor.rank

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    output_names: tuple[str, ...]
    #: Other nodes known to equal a value, such as the ONNX node that it was expanded from.
    spellings: Mapping[Node, tuple[Node, ...]] = field(default_factory=dict)
    #: The names of the ONNX nodes that a value came from.
    origins: Mapping[Node, tuple[str, ...]] = field(default_factory=dict)
    #: The nodes that define the symbols which no input has, each after those whose symbols it uses.
    #: No edge leads to them from the nodes that mention those symbols, so they are roots too.
    sizes: tuple[Node, ...] = ()
    #: What the sizes must meet besides the needs of the nodes, each with the ONNX nodes that ask.
    conditions: Mapping[Condition, tuple[str, ...]] = field(default_factory=dict)
    #: The Casts by which an ONNX node's expansion returns to float16. The model wrote none.
    implied_casts: frozenset[Node] = frozenset()
    #: Whether it was imported for a portable model, and native code needs another import.
    is_for_export: bool = False

    @property
    def roots(self) -> tuple[Node, ...]:
        return self.sizes + self.outputs

    @cached_property
    def defined(self) -> frozenset[str]:
        """The symbols of `sizes`."""
        return frozenset().union(*(node.op.defines(node.type) for node in self.sizes))

    def nodes(self) -> list[Node]:
        """Every node that the roots need, operands first."""
        return list(self._order)

    @cached_property
    def _order(self) -> list[Node]:
        return postorder(self.roots)

    def nodes_with_spellings(self) -> list[Node]:
        """`nodes` and their spellings, whose operands may have spellings of their own."""
        return postorder(self.roots, lambda x: (*x.inputs, *self.spellings.get(x, ())))

    def rebuilt(
        self, new: Callable[[Node], Node], origins: Mapping[Node, tuple[str, ...]]
    ) -> Graph:
        """The graph with `new(root)` in the place of each root, and no spellings."""
        outputs, sizes = (tuple(map(new, nodes)) for nodes in (self.outputs, self.sizes))
        return replace(self, outputs=outputs, sizes=sizes, spellings={}, origins=origins)


def postorder(
    roots: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = lambda node: node.inputs
) -> list[Node]:
    """The nodes reachable from `roots`, operands first. Iterative, since graphs are deep."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(operands(root)))]
        while stack:
            node, pending = stack[-1]
            for following in pending:
                if following not in seen:
                    seen.add(following)
                    stack.append((following, iter(operands(following))))
                    break
            else:
                order.append(node)
                stack.pop()
    return order


@lru_cache(maxsize=1 << 14)
def _typed(op: Op, *operands: Type) -> tuple[Type, bool]:
    """With whether constant operands make it a constant. Repeated layers ask the same."""
    type = op.result_type(*operands)
    is_fixed = isinstance(type, TensorType) and type.is_static
    return type, op.foldable and is_fixed and not any(map(_is_symbolic, vars(op).values()))


def _is_symbolic(attribute: object) -> bool:
    if isinstance(attribute, tuple):
        return any(map(_is_symbolic, attribute))
    return isinstance(attribute, Symbolic)


_NODES: weakref.WeakValueDictionary[tuple[Op, tuple[Node, ...]], Node] = (
    weakref.WeakValueDictionary()
)
_INTERNING = threading.RLock()
