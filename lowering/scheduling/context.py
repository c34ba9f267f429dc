"""The builder of one kernel, which knows the target and where each tensor lives."""

from __future__ import annotations

from collections.abc import Mapping

from satura.ir import ops
from satura.ir.estimates import NO_ESTIMATE, Estimate
from satura.ir.graph import Node
from satura.ir.loops.builder import Builder
from satura.ir.loops.syntax import Buffer
from satura.ir.target import Target
from satura.ir.types import TensorType


def lanes_of(target: Target) -> int:
    """Every kernel works on as many elements at once as a register holds 32-bit ones."""
    return target.vector_bytes // 4


class KernelBuilder(Builder):
    def __init__(
        self,
        target: Target,
        buffers: dict[Node, Buffer] | None = None,
        choice: int = 0,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        """`sizes` are the kernel's symbols, each with its typical value."""
        super().__init__(list(sizes or ()))
        #: For choices among schedules. The one chosen must be right for every size.
        self.typical = Estimate.of(sizes) if sizes else NO_ESTIMATE
        self.target = target
        self.lanes = lanes_of(target)
        self.buffers = dict(buffers or {})
        #: Which of the cost model's best schedules to build, where there are several.
        self.choice = choice
        #: How many there are.
        self.schedules = 1
        #: The types of the parameters that only pass data from one phase to the next.
        self.temporaries: list[TensorType] = []

    def bind(self, node: Node, hint: str) -> Buffer:
        """Makes `node` the next parameter."""
        self.buffers[node] = self.parameter(hint, node.dtype, node.shape)
        return self.buffers[node]

    def temporary(self, hint: str, type: TensorType) -> Node:
        """A tensor that all threads share for the length of the call."""
        self.temporaries.append(type)
        node = ops.Input(f"{hint} {len(self.temporaries)}", type)()
        self.bind(node, hint)
        return node
