"""Traversals of a kernel's statements."""

from __future__ import annotations

from collections.abc import Iterator

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.loops.syntax import Block, Buffer, For, Kernel, Scratch, Statement, When, Write


def statements(block: Block) -> Iterator[Statement]:
    """Every statement at any depth, in the order in which it is written."""
    for statement in block:
        yield statement
        if isinstance(statement, For):
            yield from statements(statement.body)
        elif isinstance(statement, When):
            yield from statements(statement.then + statement.otherwise)


def written_buffers(kernel: Kernel) -> set[Buffer]:
    return {s.buffer for s in statements(kernel.body) if isinstance(s, Write)}


def scratch_bytes(block: Block, alignment: int) -> Dim:
    """The most that is declared at once, with each buffer rounded up to `alignment`."""
    held: Dim = 0
    most: Dim = 0
    for statement in block:
        inner: tuple[Block, ...] = ()
        if isinstance(statement, Scratch):
            held += dims.round_up(statement.buffer.bytes, alignment)
        elif isinstance(statement, For):
            inner = (statement.body,)
        elif isinstance(statement, When):
            inner = statement.then, statement.otherwise
        for nested in inner:
            most = dims.maximum(most, held + scratch_bytes(nested, alignment))
    return dims.maximum(most, held)
