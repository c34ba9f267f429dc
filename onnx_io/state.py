"""What one import keeps track of across all of its scopes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from satura.ir import dims, ops
from satura.ir.dtypes import Array
from satura.ir.errors import LimitError
from satura.ir.graph import Node, postorder
from satura.onnx_io.inputs import ANONYMOUS
from satura.onnx_io.model import Model
from satura.onnx_io.structure import too_deep

_UNPACKING_GROWTH = 8  # see Limits.folded_bytes
_SERIALS_PER_NODE = 2**32


@dataclass
class ImportState:
    model: Model
    #: Values that were computed by running a part of the model.
    known: Mapping[Node, Array]
    for_export: bool

    #: The position of the main graph's node that is being converted.
    index: int = -1
    origins: dict[Node, tuple[str, ...]] = field(default_factory=dict)
    #: Values that are known to be optionals with no element.
    empty: set[Node] = field(default_factory=set)

    #: The nodes that define a symbol, in the order in which they were made.
    sizes: list[Node] = field(default_factory=list)
    _size_of: dict[Node, dims.Dim] = field(default_factory=dict)
    _serial: int = 0
    _converted: int = 0
    _growth: int = 0
    _aliases: dict[str, dims.Dim] = field(default_factory=dict)
    #: The symbols that opaque nodes' results brought in.
    _measured: set[str] = field(default_factory=set)
    _seen: set[Node] = field(default_factory=set)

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

    def dimension(self, alias: str) -> dims.Dim:
        """The dimension that has this alias, or else a fresh symbol."""
        if alias in self._aliases:
            return self._aliases[alias]
        name = self.label()
        self._measured.add(name)
        return dims.symbol(name)

    def label(self) -> str:
        """A name for a new symbol, or the stem of several."""
        return f"{ANONYMOUS}{self.index}.{self.serial()}"

    def size(self, value: Node) -> dims.Dim:
        """The symbol that an int64 scalar defines."""
        if value not in self._size_of:
            label = self.label()
            self.sizes.append(ops.Size(label)(value))
            self._size_of[value] = dims.symbol(label)
        return self._size_of[value]

    def depends_on_data(self, shape: dims.Shape) -> bool:
        """Whether only running an opaque node can tell `shape`."""
        return any(dims.symbols(dim) & self._measured for dim in shape)

    def count_node(self, depth: int) -> None:
        limits = self.model.limits
        self._converted += 1
        if self._converted > limits.nodes:
            raise LimitError(f"the model expands to more than {limits.nodes:,} nodes")
        if depth > limits.depth:
            raise too_deep(limits)

    def admit(self, values: Iterable[Node], origin: str) -> None:
        """Records where the new nodes under `values` came from, and what folding them takes."""
        roots = [x for x in values if x not in self._seen]
        for node in postorder(roots, lambda node: [x for x in node.inputs if x not in self._seen]):
            self._seen.add(node)
            if node.inputs:
                self.origins[node] = (origin,)
            if node.is_constant and not isinstance(node.op, ops.Const):
                operands = sum(x.tensor.bytes for x in node.inputs)
                self._growth += max(0, node.tensor.bytes - operands)
        limit = self.model.limits.folded_bytes + _UNPACKING_GROWTH * self.model.weight_bytes
        if self._growth > limit:
            raise LimitError(
                f"with node {origin!r}, the model's constant expressions take {self._growth:,} "
                f"bytes, and the limit is {limit:,}"
            )
