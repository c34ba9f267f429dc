"""Traversals of a kernel's statements."""

from __future__ import annotations

from collections.abc import Iterator

from satura.ir.loops.syntax import Block, Buffer, For, Kernel, Statement, When, Write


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
