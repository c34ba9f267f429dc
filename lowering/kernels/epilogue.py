"""Carries the results of a kernel's main operator through the operators fused after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, flatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.types import Ints
from satura.lowering.kernels import positions
from satura.lowering.kernels.context import KernelBuilder
from satura.lowering.kernels.streams import Reader, prefetch
from satura.lowering.kernels.vectors import Coordinates, literal


@dataclass(frozen=True)
class Dense:
    """A row-major buffer that holds a tensor from `origin` on."""

    buffer: Buffer
    extents: Ints
    origin: Coordinates | None = None

    def address(self, position: Coordinates) -> tuple[Buffer, Index]:
        if self.origin is not None:
            position = tuple(at - start for at, start in zip(position, self.origin))
        return self.buffer, flatten(position, self.extents)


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

    def prefetch(self, position: Sequence[Index]) -> None:
        """Asks for the lines that `put` will touch at this position, but for small operands'."""
        final, main = self._final(position), self.path[0]
        given = {main: literal(0, main.dtype, self.b.lanes)}
        prefetch(self.b, self.path[-1], final, given, also=self.destination.address(final))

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
