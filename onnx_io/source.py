"""What an `ops.Onnx` node remembers of the ONNX node that it stands for."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx import NodeProto

from satura.ir import ops
from satura.ir.graph import Node, postorder

#: The reason of a node whose conversion was given up.
TOO_MUCH_WORK = "its nested bodies take too long to compile"


@dataclass(frozen=True)
class Source:
    """The IR node's operands are the inputs that the node names, then the `captured` values."""

    #: The position, in the main graph, of the node or of the one that it was inlined from.
    index: int
    #: Keeps apart the copies of one node that inlining and unrolling make.
    serial: int
    name: str
    #: The serialized NodeProto. It is empty for a weight of a type that the IR does not have,
    #: which is then the model's weight called `name`.
    definition: bytes
    #: The outer names that its subgraphs read.
    captured: tuple[str, ...] = ()
    #: Why it has no expansion; None if it is the spelling of one.
    reason: str | None = None
    #: Nodes whose values would allow an expansion.
    needs: tuple[Node, ...] = ()
    #: Of a node that a portable model keeps, what it computes from the operands it had on import.
    expansion: tuple[Node, ...] = field(default=(), compare=False, repr=False)
    #: The node's domain, and the version of that which is in force where the node stands.
    domain: str = ""
    opset: int = 1

    def __getstate__(self) -> dict[str, object]:
        """Only verification reads the expansion, so a process that rewrites is not sent it."""
        return vars(self) | {"expansion": ()}

    @property
    def is_spelling(self) -> bool:
        return self.reason is None

    @property
    def is_weight(self) -> bool:
        return not self.definition

    @property
    def proto(self) -> NodeProto:
        """A fresh copy of the node."""
        return NodeProto.FromString(self.definition)


def source_of(op: ops.Onnx) -> Source:
    assert isinstance(op.source, Source)
    return op.source


def expanded_nodes(node: Node) -> list[Node]:
    """The primitives that a kept node stands for, operands first. Any other node has none."""
    roots = source_of(node.op).expansion if isinstance(node.op, ops.Onnx) else ()
    found = postorder(roots, lambda x: () if x in node.inputs else x.inputs)
    return [x for x in found if x not in node.inputs]
