"""What a converter can ask about the ONNX node that it converts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from onnx import GraphProto, NodeProto, TensorProto

from satura.ir import build, folding, interpreter
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.types import Ints, TensorType, require, require_at_most
from satura.onnx_io import literals, schemas, tensors
from satura.onnx_io.elements import Element, elements
from satura.onnx_io.state import ImportState
from satura.onnx_io.subgraphs import label


class Declined(Exception):
    """Raised by a converter, with the reason: the node stays as it was written."""


class ValueNeeded(Declined):
    """The expansion depends on the values of `nodes`, which are known only at run time."""

    def __init__(self, *nodes: Node) -> None:
        super().__init__("its shape depends on a value that is known only at run time")
        self.nodes = nodes


class Surroundings(Protocol):
    """What a node needs of the graph or the function body that it stands in."""

    @property
    def state(self) -> ImportState: ...

    def opset(self, domain: str) -> int: ...

    def spell(self, value: Node, alternative: Node) -> None: ...

    def inline(self, graph: GraphProto, arguments: Sequence[Node], spelled: bool) -> list[Node]: ...


@dataclass(frozen=True)
class Context:
    """One ONNX node and its operands.

    A converter raises `Declined` for a valid node that it cannot expand. For a node that is not
    valid it raises InvalidIRError (see `require`), which reaches the user with the node's name.
    """

    scope: Surroundings
    proto: NodeProto
    #: None stands for an optional input that was left out.
    inputs: tuple[Node | None, ...]
    #: The outer values that the node's subgraphs read, by name.
    outer: Mapping[str, Node]

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def opset(self) -> int:
        """The version of the node's domain that the model imports."""
        return self.scope.opset(self.proto.domain)

    # Inputs and outputs

    def input(self, index: int) -> Node:
        node = self.optional(index)
        require(node is not None, f"input {index} is missing")
        assert node is not None
        return node

    def optional(self, index: int) -> Node | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def operands(self) -> list[Node]:
        """The inputs that were given."""
        return [x for x in self.inputs if x is not None]

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def wants(self, index: int) -> bool:
        """Whether the node names its output `index`."""
        return index < self.output_count and bool(self.proto.output[index])

    # Attributes

    def attribute(self, name: str, default: Any = None) -> Any:
        """The node's value, else the schema's default, else `default`.

        Lists come as tuples, strings as `str`, tensors as arrays and graphs as GraphProto.
        """
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = schemas.plain_value(attribute)
                return tensors.to_array(value) if isinstance(value, TensorProto) else value
        return schemas.defaults(self.proto.domain, self.op_type, self.opset).get(name, default)

    def dtype_attribute(self, name: str, default: DType | None = None) -> DType:
        """An attribute that names an element type."""
        code = self.attribute(name)
        if not code and default is not None:
            return default
        require(code, f"attribute {name!r} is missing")
        if code not in tensors.DTYPES:
            raise Declined(f"element type {tensors.type_name(code)} is not supported")
        return tensors.DTYPES[code]

    def ints_argument(self, name: str, index: int) -> Ints | None:
        """Integers that older opsets give as attribute `name`, and newer ones as input `index`."""
        node = self.optional(index)
        return self.attribute(name) if node is None else self.ints(node)

    # Values. These work for any node, also one just built, and raise ValueNeeded.

    def array(self, node: Node) -> Array:
        state = self.scope.state
        if node.is_constant:
            state.admit([node], label(self.proto))
            return interpreter.evaluate(node)
        if node in state.known:
            return state.known[node]
        value = literals.foreign_value(node, state.model)
        if value is None:
            raise ValueNeeded(node)
        return value

    def number(self, node: Node) -> Any:
        """The one element of `node` as a Python number."""
        value = self.array(node)
        require(value.size == 1, f"expected one element, found {node.type}")
        return value.item()

    def size(self, node: Node) -> Dim:
        """The one integer of `node` as a dimension: a new symbol, if data decides it.

        It is an error at run time if that is negative, so clamp what may be.
        """
        (element,) = self.elements(build.reshape(node, ()))
        if isinstance(element, Node):
            return self.scope.state.size(element)
        if not isinstance(element, int):
            require_at_most(0, element, "a size is negative")
        return element

    def elements(self, node: Node) -> list[Element]:
        """Each integer of `node`: a dimension, or an int64 scalar where data decides it."""
        state = self.scope.state
        if (known := folding.known_dims(node)) is not None:
            return list(known.flat)
        if node.is_constant or node in state.known or not isinstance(node.type, TensorType):
            return list(self.ints(node))
        if not node.tensor.is_static:
            raise ValueNeeded(build.dims_tensor(node.shape))
        found = elements(node, state.dimension_of, state.extents.__contains__)
        if any(isinstance(x, Node) for x in found) and state.departs():
            raise ValueNeeded(node)
        return found

    def ints(self, node: Node) -> Ints:
        return tuple(int(value) for value in self.array(node).flat)

    def dims(self, node: Node) -> Shape:
        """Like `ints`, but an element may be symbolic. One that data decides takes two symbols."""

        def signed(x: Node) -> Dim:
            above = build.maximum(x, 0)
            return self.size(above) - self.size(build.sub(above, build.maximum(x, 1 - 2**63)))

        return tuple(signed(x) if isinstance(x, Node) else x for x in self.elements(node))

    def shape(self, node: Node) -> Shape:
        """Like `dims`, for values that must not be negative."""
        shape = tuple(self.size(x) if isinstance(x, Node) else x for x in self.elements(node))
        for dim in shape:
            require_at_most(0, dim, "a size is negative")
        return shape

    # Subgraphs

    def inline(self, attribute: str, arguments: Sequence[Node] = ()) -> list[Node]:
        """The outputs of a subgraph, built into the current graph."""
        return self.scope.inline(self.attribute(attribute), arguments, spelled=True)

    def body(self, attribute: str, arguments: Sequence[Node] = ()) -> list[Node]:
        """Like `inline`, for nodes that are to go into a branch or a loop."""
        return self.scope.inline(self.attribute(attribute), arguments, spelled=False)

    # Other values

    def identity(self) -> int:
        """A number for `ops.Random` that no other call in this import gives."""
        return self.scope.state.identity()

    def sequence(self, items: Sequence[Node], dtype: DType) -> Node:
        """A sequence of static length."""
        return literals.sequence(items, dtype, self.scope.state)

    def items(self, sequence: Node) -> tuple[Node, ...]:
        """The tensors of a value that `sequence` made."""
        items = literals.sequence_items(sequence)
        if items is None:
            raise Declined("it reads a sequence whose length is known only at run time")
        return items

    def spell(self, value: Node, alternative: Node) -> None:
        """Offers extraction another way to compute `value`."""
        self.scope.spell(value, alternative)
