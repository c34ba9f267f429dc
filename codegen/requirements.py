"""Words the error for each requirement of a program."""

from __future__ import annotations

from satura.ir import dims
from satura.ir.loops.program import Define, Place, Program, Require
from satura.ir.native import Requirement


def requirements(program: Program) -> tuple[Requirement, ...]:
    sources: dict[str, tuple[int, int]] = {}
    for number, (_, type) in enumerate(program.inputs):
        for axis, dim in enumerate(type.shape):
            if name := dims.symbol_name(dim):
                sources.setdefault(name, (number, axis))

    owners = [number for number, (_, type) in enumerate(program.inputs) for _ in type.shape]
    readers = {
        step.name: owners[step.value.number]
        for step in program.prologue()
        if isinstance(step, Define) and isinstance(step.value, Place)
    }

    def worded(step: Require) -> Requirement:
        involved = {x: sources[x] for x in sorted(step.condition.symbols) if x in sources}
        meanings = [
            f"{dims.symbol(name)} is dimension {axis} of input {program.inputs[number][0]!r}"
            for name, (number, axis) in involved.items()
        ]
        node = "".join(f"in node {name!r}, " for name in step.origins[:1])
        message = "; ".join([f"{node}{step.condition.reason}", *meanings])
        numbers = {readers[x] for x in step.condition.symbols if x in readers}
        return Requirement(message, tuple(sorted(numbers)))

    return tuple(map(worded, program.requirements()))
