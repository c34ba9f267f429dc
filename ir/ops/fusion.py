"""Markers of the parts of a fused kernel. None changes a value.

A kernel is a `Store` and every node below it, down to the `Load`s. A node outside any such
region is a kernel by itself.
"""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir.dtypes import Array
from satura.ir.graph import Op, Trait
from satura.ir.ops.views import Transpose
from satura.ir.types import TensorType


class _Marker(Op):
    traits = Trait.MARKER

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Load(_Marker):
    """Reads a tensor from memory into a kernel."""


@dataclass(frozen=True)
class Store(_Marker):
    """Writes a kernel's value to memory."""


@dataclass(frozen=True)
class Staged(_Marker):
    """An operand that the kernel computes into scratch memory, a piece at a time."""


@dataclass(frozen=True)
class TiledTranspose(Transpose):
    """A Transpose whose result is copied to memory, so it can be done in squares of registers."""


@dataclass(frozen=True)
class InPlace(_Marker):
    """A loaded operand, under another name, which keeps classes of restricted forms apart."""


@dataclass(frozen=True)
class Buffered(_Marker):
    """An image that the kernel computes line by line, keeping only those that it still needs."""
