"""A checked ONNX model whose weights are arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from onnx import ModelProto, ValueInfoProto

from satura.ir.dtypes import Array
from satura.ir.ops.named import Definition
from satura.onnx_io import schemas

#: Before this IR version every initializer had to be listed as an input, and none was meant as one.
OVERRIDABLE_SINCE = 4


@dataclass(frozen=True)
class Limits:
    """Bounds on the work that a small file can ask for, each far above what real models need."""

    #: Nodes, counting those of subgraphs, of each function call and of each unrolled iteration.
    nodes: int = 1_000_000
    #: Subgraphs and function calls inside each other.
    depth: int = 24
    #: Bytes by which constant expressions may outgrow their operands, on top of eight times the
    #: model's weights, which is what unpacking 4-bit weights takes.
    folded_bytes: int = 4 * 2**30


@dataclass(frozen=True, eq=False)
class Model:
    #: The model without the main graph's initializers. Its nodes are in topological order.
    proto: ModelProto
    #: Those initializers by name. Nothing writes to the arrays.
    weights: Mapping[str, Array]
    limits: Limits = Limits()
    #: Whether the file stored any weight in sparse form. `weights` are always dense.
    has_sparse_weights: bool = False
    #: The custom operators that rule files declare, by their qualified names.
    definitions: Mapping[str, Definition] = field(default_factory=dict)

    @cached_property
    def opsets(self) -> Mapping[str, int]:
        return schemas.opsets_of(self.proto.opset_import)

    @cached_property
    def inputs(self) -> tuple[ValueInfoProto, ...]:
        """What a caller may feed. One that has a weight of its name has that as its default."""
        inputs = self.proto.graph.input
        if self.proto.ir_version >= OVERRIDABLE_SINCE:
            return tuple(inputs)
        return tuple(x for x in inputs if x.name not in self.weights)

    @property
    def defaults(self) -> dict[str, Array]:
        """The overridable initializers."""
        return {x.name: self.weights[x.name] for x in self.inputs if x.name in self.weights}

    @cached_property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self.weights.values())
