"""ONNX operators as rules name them: by domain, name and attributes, and with a definition."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from satura.ir.dims import Dim
from satura.ir.graph import Node, Op, postorder
from satura.ir.ops.opaque import Result
from satura.ir.types import Ints, Type, require


def qualified(domain: str, op_type: str) -> str:
    """As in ONNX's text format: `Relu`, or `com.microsoft.BiasGelu`."""
    return f"{domain}.{op_type}" if domain else op_type


@dataclass(frozen=True)
class Header:
    """All that an ONNX node says, except which values it reads and writes."""

    domain: str
    op_type: str
    #: Sorted by name.
    attributes: tuple[tuple[str, Hashable], ...] = ()
    #: The positions of the optional inputs that are left out before a later one.
    absent: Ints = ()
    outputs: int = 1
    #: Python takes -0.0 for 0.0, and an operator need not.
    _signs: tuple[float, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        items = (x for _, own in self.attributes for x in (own if type(own) is tuple else [own]))
        signs = tuple(math.copysign(1, x) for x in items if isinstance(x, float))
        object.__setattr__(self, "_signs", signs)

    @property
    def name(self) -> str:
        return qualified(self.domain, self.op_type)


class NotDefined(ValueError):
    """A definition does not cover these operands or attributes."""


class Definition(Hashable, Protocol):
    """What an operator means: satura's converter for it, or an `operator` of a rule file."""

    @property
    def version(self) -> int:
        """The opset of the operator's domain."""

    @property
    def is_opaque(self) -> bool:
        """Whether only the types of what `expand` gives are right, and not the values."""

    def defaults(self, header: Header) -> Mapping[str, Hashable]:
        """The values of the attributes that a node may leave out, where those are known."""

    def expand(self, header: Header, operands: Sequence[Node]) -> tuple[Node, ...]:
        """Each output in primitives. Raises NotDefined, or InvalidIRError for an invalid node."""


@dataclass(frozen=True)
class OnnxCall(Op):
    """Unlike an `Onnx` node it belongs to no model, so two that are alike are one value."""

    header: Header
    definition: Definition
    type: Type
    #: The operands that it was expanded with: inputs, but for those whose values are settings.
    stand_ins: tuple[Node, ...] = field(compare=False, repr=False)
    #: The multiplications in its products and convolutions.
    work: Dim
    #: The types of the stand-ins. Calls are compared by these, so that a model's layers share one.
    operands: tuple[Type, ...] = field(init=False)

    foldable = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", tuple(x.type for x in self.stand_ins))

    @property
    def name(self) -> str:
        return self.header.name

    def infer(self, *operands: Type) -> Type:
        require(operands == self.operands, f"this {self.name} was made for other operands")
        return self.type


def expanded(root: Node, given: Collection[Node] = ()) -> Node:
    """`root` with each `OnnxCall` above `given` replaced by its definition, or else NotDefined."""
    nodes = [
        x for x in postorder([root], lambda x: () if x in given else x.inputs) if x not in given
    ]
    if not any(isinstance(node.op, OnnxCall) for node in nodes):
        return root
    done: dict[Node, tuple[Node, ...]] = {x: (x,) for x in given}
    for node in nodes:
        op, operands = node.op, [done[x][0] for x in node.inputs]
        if isinstance(op, OnnxCall):
            if op.definition.is_opaque:
                raise NotDefined(f"{op.name} has no definition")
            done[node] = op.definition.expand(op.header, operands)
        elif isinstance(op, Result) and isinstance(node.inputs[0].op, OnnxCall):
            done[node] = (done[node.inputs[0]][op.index],)
        else:
            done[node] = (op(*operands),)
    return done[root][0]
