"""Kernels and programs as text, which shows tiling, vector width and fusion at a glance."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import count

import numpy as np

from satura.ir import dims
from satura.ir.dims import Shape
from satura.ir.dtypes import DType
from satura.ir.loops import syntax
from satura.ir.loops.index import LANE, Index, unflatten
from satura.ir.loops.program import (
    Branch,
    Call,
    Concurrent,
    Define,
    Lend,
    Place,
    Program,
    Repeat,
    Require,
    Reserve,
    Space,
    Step,
)
from satura.ir.loops.syntax import Block, Buffer, Expr, Fn, Kernel, Statement
from satura.ir.loops.walk import written_buffers

_INDENT = "  "
#: The sign of each infix function, and how tightly it binds.
_INFIX = {
    Fn.EQ: ("==", 1),
    Fn.NE: ("!=", 1),
    Fn.LT: ("<", 1),
    Fn.LE: ("<=", 1),
    Fn.ADD: ("+", 2),
    Fn.SUB: ("-", 2),
    Fn.MUL: ("*", 3),
    Fn.DIV: ("/", 3),
}


def kernel_text(kernel: Kernel) -> str:
    written = written_buffers(kernel)
    inputs = ", ".join(_declared(p) for p in kernel.parameters if p not in written)
    outputs = ", ".join(_declared(p) for p in kernel.parameters if p in written)
    sizes = f"[{', '.join(kernel.sizes)}]" if kernel.sizes else ""
    head = f"kernel {kernel.name}{sizes}({inputs})" + (f" -> {outputs}" if outputs else "")
    derived = (f"{_INDENT}size {name} = {value}" for name, value in kernel.derived)
    return "\n".join([head, *derived, *_block(kernel.body)]) + "\n"


def program_text(program: Program) -> str:
    """The buffer plan and the steps, then every kernel. Users' names are quoted as in JSON."""
    lines = []
    for space, tensors in (Space.INPUT, program.inputs), (Space.OUTPUT, program.outputs):
        lines += [
            f"{space}{n} {json.dumps(name)}: {type}" for n, (name, type) in enumerate(tensors)
        ]
    lines += [f"{Space.WEIGHT}{n}: {node.type}" for n, node in enumerate(program.weights)]
    lines.append(f"{Space.ARENA}: {program.arena_bytes} bytes")
    for a in program.allocations:
        place = _place(Place(Space.ARENA, a.offset, a.arena))
        lines.append(f"{_INDENT}{place}: {a.bytes} bytes, calls {a.first} to {a.last}")
    lines += ["steps:", *_steps(program.steps, count())]
    plan = "\n".join(["program", *(_INDENT + line for line in lines)]) + "\n"
    return "\n".join([plan, *map(kernel_text, program.kernels())])


def _steps(steps: tuple[Step, ...], numbers: Iterator[int]) -> list[str]:
    lines = []
    for step in steps:
        match step:
            case Call():
                lines.append(f"{next(numbers)}: {_call(step)}")
            case Concurrent(calls):
                lines += ["side by side:", *_steps(calls, numbers)]
            case Branch(condition, then, otherwise):
                lines += [f"if {_place(condition)}:", *_steps(then, numbers)]
                lines += ["else:", *_steps(otherwise, numbers)]
            case Repeat(condition, body):
                lines += [f"while {_place(condition)}:", *_steps(body, numbers)]
            case Define(name, value):
                source = _place(value) if isinstance(value, Place) else value
                lines.append(f"size {dims.symbol(name)} = {source}")
            case Require(condition, _, origins):
                note = f"  # {', '.join(map(json.dumps, origins))}" if origins else ""
                lines.append(f"require {condition}{note}")
            case Reserve(arena, size):
                lines.append(f"reserve {size} bytes for {Space.ARENA}{arena}")
            case Lend(output, place):
                lines.append(f"{Space.OUTPUT}{output} is at {_place(place)}")
    return [_INDENT + line for line in lines]


def _call(call: Call) -> str:
    pairs = zip(call.kernel.parameters, call.arguments)
    sizes = f"[{', '.join(map(str, call.sizes))}]" if call.sizes else ""
    text = f"{call.kernel.name}{sizes}({', '.join(f'{p.name}={_place(at)}' for p, at in pairs)})"
    notes = [f"{call.work.microseconds:.1f} us"] if call.work.microseconds else []
    notes += map(json.dumps, call.origins)
    return f"{text}  # {', '.join(notes)}" if notes else text


def _place(place: Place) -> str:
    if place.space is Space.ARENA:
        return f"{place.space}{place.arena or ''}+{place.position}"
    return f"{place.space}{place.position}"


def statement_text(statement: Statement) -> str:
    """The first line of a statement."""
    return _statement(statement)[0]


def _block(block: Block) -> list[str]:
    return [_INDENT + line for statement in block for line in _statement(statement)]


def _statement(statement: Statement) -> list[str]:
    match statement:
        case syntax.Let(name, value):
            return [f"let {name}: {value.type} = {expression_text(value)}"]
        case syntax.Local(name, slots, initial):
            return [f"local {name}: {initial.type}[{slots}] = {expression_text(initial)}"]
        case syntax.Assign(register, value):
            return [f"{expression_text(register)} = {expression_text(value)}"]
        case syntax.Write(buffer, index, value, mask):
            return [f"{_access(buffer, index, value.type.lanes, mask)} = {expression_text(value)}"]
        case syntax.Prefetch(buffer, index, level):
            return [f"prefetch {_access(buffer, index, 1, None)} into L{level}"]
        case syntax.Scratch(buffer):
            return [f"scratch {_declared(buffer)}"]
        case syntax.For(counter, start, stop, schedule, body):
            return [f"{schedule} {counter} in {start}..{stop}:", *_block(body)]
        case syntax.When(condition, then, otherwise):
            lines = [f"if {expression_text(condition)}:", *_block(then)]
            return [*lines, "else:", *_block(otherwise)] if otherwise else lines
        case syntax.Check(condition, fault):
            return [f'check {expression_text(condition)} else "{fault}"']
    raise AssertionError(f"unknown statement {statement}")


def expression_text(expr: Expr, binding: int = 0) -> str:
    """`binding` is how tightly the operator around `expr` binds."""
    match expr:
        case syntax.Literal(value, type):
            return _number(value, type.dtype)
        case syntax.Name(name):
            return name
        case syntax.Register(name, slot):
            return f"{name}[{slot}]"
        case syntax.Position(index, type):
            return f"{type}({index})"
        case syntax.Read(buffer, index, type, mask):
            if type.lanes > 1 and not index.varies:
                return f"splat({_access(buffer, index, 1, mask)})"
            return _access(buffer, index, type.lanes, mask)
        case syntax.Apply(fn, (left, right)) if fn in _INFIX:
            sign, own = _INFIX[fn]
            text = f"{expression_text(left, own)} {sign} {expression_text(right, own + 1)}"
            return f"({text})" if own < binding else text
        case syntax.Apply(fn, operands, type):
            name = f"{fn}<{type}>" if fn in (Fn.CONVERT, Fn.BITCAST) else fn
            return f"{name}({', '.join(map(expression_text, operands))})"
        case syntax.Shuffle(first, second, picks):
            return f"shuffle({expression_text(first)}, {expression_text(second)}, {list(picks)})"
        case syntax.MathCall(function, operands):
            return f"libm.{function}({', '.join(map(expression_text, operands))})"
        case syntax.Previous():
            return "previous"
        case syntax.Entropy():
            return "entropy"
    raise AssertionError(f"unknown expression {expr}")


def _number(value: float, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if dtype.is_integer:
        return str(int(value))
    with np.errstate(over="ignore"):
        return str(dtype.arithmetic.numpy.type(value))


def _access(buffer: Buffer, index: Index, lanes: int, mask: Expr | None) -> str:
    """`x[i, j:+16]` is 16 neighbours. Otherwise the lane appears in the index as a variable."""
    is_contiguous = lanes > 1 and index.lane_stride == 1
    text = _coordinates(index.substitute({LANE: 0}) if is_contiguous else index, buffer.extents)
    if lanes > 1:
        text += f":+{lanes}" if is_contiguous else f" for {lanes} lanes"
    return f"{buffer.name}[{text}{f' if {expression_text(mask)}' if mask else ''}]"


def _coordinates(index: Index, extents: Shape) -> str:
    """One for each axis where that needs no division; otherwise the flat offset after an @."""
    if len(extents) <= 1 or not all(extents):
        return str(index)
    coordinates = unflatten(index, extents)
    atoms = {atom for atom, _ in index.terms}
    if all(atom in atoms for coordinate in coordinates for atom, _ in coordinate.terms):
        return ", ".join(map(str, coordinates))
    return f"@{index}"


def _declared(buffer: Buffer) -> str:
    return f"{buffer.name}: {buffer.dtype}[{','.join(map(str, buffer.extents))}]"
