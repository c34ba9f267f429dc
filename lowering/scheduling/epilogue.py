"""Carries the results of a kernel's main operator through the operators fused after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.dims import Shape
from satura.ir.graph import Node, postorder
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.lowering.scheduling import positions
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.streams import STREAMED, Reader, prefetch
from satura.lowering.scheduling.vectors import Coordinates, literal


@dataclass(frozen=True)
class Dense:
    """A row-major buffer that holds a tensor from `origin` on."""

    buffer: Buffer
    extents: Shape
    origin: Coordinates | None = None
    #: Whether positions wrap around, so that it holds the latest part of a larger tensor.
    is_ring: bool = False

    def address(self, position: Coordinates) -> tuple[Buffer, Index]:
        if self.origin is not None:
            position = tuple(at - start for at, start in zip(position, self.origin))
        if self.is_ring:
            position = tuple(at % n for at, n in zip(position[:2], self.extents)) + position[2:]
        return self.buffer, flatten(position, self.extents)


def main_path(body: Node) -> tuple[Node, ...]:
    """The way from the last operator that is no stream to the result; empty if all are."""
    paths: dict[Node, tuple[Node, ...]] = {}
    for node in postorder([body]):
        if node.inputs and not node.op.has(STREAMED):
            paths[node] = (node,)
        elif through := next((x for x in node.inputs if x in paths), None):
            paths[node] = (*paths[through], node)
    return paths.get(body, ())


@dataclass(frozen=True)
class Epilogue:
    b: KernelBuilder
    #: From the main operator to the stored value, each node an operand of the next.
    path: tuple[Node, ...]
    destination: Dense

    def put(self, position: Sequence[Index], value: Expr, mask: Expr | None) -> None:
        """Takes a vector of the main operator's result, which may be in a wider type."""
        value = self.b.let(ex.convert(value, self.path[0].dtype))
        final = self._final(position)
        reader = Reader(self.b, value.type.lanes, mask, {self.path[0]: value})
        self.b.write(*self.destination.address(final), reader.value(self.path[-1], final), mask)

    def prefetch(self, position: Sequence[Index], level: int = 1) -> None:
        """Asks for the lines that `put` will touch at this position, but for small operands'."""
        final, main = self._final(position), self.path[0]
        given = {main: literal(0, main.dtype, self.b.lanes)}
        prefetch(
            self.b,
            self.path[-1],
            final,
            given,
            also=None if self.destination.is_ring else self.destination.address(final),
            level=level,
        )

    @property
    def is_light(self) -> bool:
        """Whether a copy of it for every accumulator keeps the code small."""
        functions = [
            node.op.fn for node in self.path if isinstance(node.op, ops.Unary | ops.Binary)
        ]
        return len(functions) <= 4 and _LIGHT.issuperset(functions)

    def _final(self, position: Sequence[Index]) -> Coordinates:
        result = tuple(position)
        for node in self.path[1:]:
            result = positions.in_result(node, result)
        return result


_LIGHT = frozenset({ops.UnaryFn.RELU, *map(ops.BinaryFn, ("Add", "Sub", "Mul", "Max", "Min"))})
