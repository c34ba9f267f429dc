"""The symbols that one graph defines and the conditions that it needs, while it is being built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from satura.ir import dims, ops
from satura.ir.conditions import Condition
from satura.ir.graph import Node
from satura.ir.sizes import needed_sizes


@dataclass
class Frame:
    """That of the main graph, a branch or a loop's body. What is inlined has none of its own."""

    outer: Frame | None = None
    #: The nodes that define a symbol, in the order in which they were made.
    sizes: list[Node] = field(default_factory=list)
    #: Each with the ONNX nodes that ask for it.
    conditions: dict[Condition, tuple[str, ...]] = field(default_factory=dict)

    @property
    def defined(self) -> frozenset[str]:
        return frozenset().union(*(x.op.defines(x.type) for x in self.sizes))

    def require(self, conditions: Iterable[Condition], origin: str | None = None) -> None:
        for condition in conditions:
            self.conditions.setdefault(condition, (origin,) if origin else ())

    def visible_sizes(self) -> list[Node]:
        return [*(self.outer.visible_sizes() if self.outer else ()), *self.sizes]

    def symbol_of(self, value: Node) -> dims.Dim | None:
        """The symbol that an int64 scalar defines already, here or further out."""
        for node in self.visible_sizes():
            if isinstance(node.op, ops.Size) and node.inputs[0] is value:
                return dims.symbol(node.op.label)
        return None

    def needed(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """The sizes that `outputs` or the conditions depend on."""
        if not self.sizes:
            return ()
        checked = frozenset().union(*(x.symbols for x in self.conditions))
        roots = [x for x in self.sizes if checked & x.op.defines(x.type)]
        return needed_sizes([*outputs, *roots], self.sizes)
