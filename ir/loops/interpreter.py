"""Runs the loop IR with NumPy, one vector at a time: the definition of what a kernel means.

Where native code would misbehave in silence, this raises InvalidIRError: at an access out of
bounds, and at a counter or an index value outside its stated range.
"""

from __future__ import annotations

import ctypes
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.dtypes import Array, DType, widened
from satura.ir.errors import InputError, InvalidIRError
from satura.ir.interpreter import evaluate
from satura.ir.loops import syntax
from satura.ir.loops.index import LANE, Atom, Compound, Index, Product, Variable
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
from satura.ir.loops.syntax import Block, Buffer, Expr, Fn, Kernel, Statement, VectorType
from satura.ir.ops import Saturate


def interpret_program(program: Program, inputs: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        return _Run(program, inputs).outputs()


class _Run:
    def __init__(self, program: Program, inputs: Sequence[Array]) -> None:
        self._program = program
        self._sizes: dict[str, int] = {}
        self._arenas = {0: _uninitialised(program.arena_bytes)}
        self._blocks = {
            Space.INPUT: [_as_bytes(x) for x in inputs],
            Space.SHAPE: [_as_bytes(np.array(n, np.int64)) for x in inputs for n in x.shape],
            Space.WEIGHT: [_as_bytes(evaluate(node)) for node in program.weights],
        }

    def outputs(self) -> list[Array]:
        program = self._program
        types, lent = [type for _, type in program.outputs], program.lent_outputs()
        self._steps(program.prologue())
        blocks = self._blocks[Space.OUTPUT] = [
            _uninitialised(0 if number in lent else self._size(type.elements) * type.dtype.bytes)
            for number, type in enumerate(types)
        ]
        self._steps(program.steps)
        shapes = [tuple(map(self._size, type.shape)) for type in types]
        return [np.ndarray(n, x.dtype.numpy, block) for n, x, block in zip(shapes, types, blocks)]

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Call(kernel, arguments):
                    memories = [self._memory(place) for place in arguments]
                    _Machine(kernel, memories, list(map(self._size, step.sizes))).run()
                case Concurrent(calls):
                    self._steps(calls)
                case Branch(condition, then, otherwise):
                    self._steps(then if self._memory(condition)[0] else otherwise)
                case Repeat(condition, body):
                    while self._memory(condition)[0]:
                        self._steps(body)
                case Define(name, Place() as place):
                    self._sizes[name] = int(self._memory(place)[:8].view(np.int64)[0])
                case Define(name, int() | dims.Symbolic() as value):
                    self._sizes[name] = self._size(value)
                case Require(condition):
                    left, right = self._size(condition.left), self._size(condition.right)
                    if not replace(condition, left=left, right=right).outcome:
                        raise InputError(condition.reason)
                case Reserve(arena, size):
                    old, new = self._arenas.get(arena, _uninitialised(0)), self._size(size)
                    self._arenas[arena] = np.concatenate([old, _uninitialised(new)])[:new]
                case Lend(output, place):
                    self._blocks[Space.OUTPUT][output] = self._memory(place)

    def _size(self, dim: Dim) -> int:
        return dims.evaluate(dim, self._sizes.__getitem__)

    def _memory(self, place: Place) -> Array:
        if place.space is Space.ARENA:
            return self._arenas[place.arena][self._size(place.position) :]
        return self._blocks[place.space][place.number]


def _as_bytes(x: Array) -> Array:
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)


def _uninitialised(size: int) -> Array:
    """Reads as NaN in every float type, so that a use of it shows."""
    return np.full(size, 0xFF, np.uint8)


class _Machine:
    """One call. Every value is a one-dimensional array of its lanes."""

    def __init__(self, kernel: Kernel, arguments: Sequence[Array], sizes: Sequence[int]) -> None:
        self._kernel = kernel
        self._counters = dict(zip(kernel.sizes, sizes, strict=True))
        for name, value in kernel.derived:
            self._counters[name] = self._scalar(Index.of(value))
        self._buffers = {
            buffer: block[: self._bytes(buffer)].view(buffer.dtype.numpy)
            for buffer, block in zip(kernel.parameters, arguments, strict=True)
        }
        self._values: dict[str, Array] = {}
        self._registers: dict[str, list[Array]] = {}
        self._entropy = np.array([secrets.randbits(64)], np.uint64)

    def run(self) -> None:
        self._block(self._kernel.body)

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case syntax.Let(name, value):
                self._values[name] = self._expr(value)
            case syntax.Local(name, count, initial):
                self._registers[name] = [self._expr(initial)] * count
            case syntax.Assign(register, value):
                self._registers[register.name][self._scalar(register.slot)] = self._expr(value)
            case syntax.Write(buffer, index, value, mask):
                places, active = self._places(buffer, index, value.type.lanes, mask)
                self._buffers[buffer][places] = self._expr(value)[active]
            case syntax.Scratch(buffer):
                self._buffers[buffer] = _uninitialised(self._bytes(buffer)).view(buffer.dtype.numpy)
            case syntax.For(counter, start, stop, _, body):
                for iteration in range(self._scalar(start), self._scalar(stop)):
                    self._require_within(counter, iteration, iteration)
                    self._counters[counter.text] = iteration
                    self._block(body)
            case syntax.When(condition, then, otherwise):
                self._block(then if self._expr(condition)[0] else otherwise)
            case syntax.Check(condition, fault):
                if not self._expr(condition).all():
                    raise InputError(f"{fault} in {self._kernel.name}")
            case syntax.Prefetch():
                pass
            case _:
                raise AssertionError(f"unknown statement {statement}")

    def _expr(self, expr: Expr) -> Array:
        lanes, dtype = expr.type.lanes, expr.type.dtype.numpy
        match expr:
            case syntax.Literal(value):
                return np.full(lanes, value, dtype)
            case syntax.Name(name):
                return self._values[name]
            case syntax.Register(name, slot):
                return self._registers[name][self._scalar(slot)]
            case syntax.Position(index):
                return np.full(lanes, self._index(index, lanes)).astype(dtype)
            case syntax.Read(buffer, index, _, mask):
                places, active = self._places(buffer, index, lanes, mask)
                result = np.zeros(lanes, dtype)
                result[active] = self._buffers[buffer][places]
                return result
            case syntax.Apply(fn, operands, type):
                return _apply(fn, [self._expr(x) for x in operands], type)
            case syntax.Shuffle(first, second, picks):
                return np.concatenate([self._expr(first), self._expr(second)])[list(picks)]
            case syntax.MathCall(function, operands):
                return _library(function, [self._expr(x) for x in operands])
            case syntax.Previous():
                return np.full(1, -1, np.int64)
            case syntax.Entropy():
                return self._entropy
        raise AssertionError(f"unknown expression {expr}")

    def _places(
        self, buffer: Buffer, index: Index, lanes: int, mask: Expr | None
    ) -> tuple[Array, Array]:
        """The elements that the active lanes touch, and which lanes those are."""
        active = self._expr(mask) if mask else np.ones(lanes, bool)
        places = np.full(lanes, self._index(index, lanes))[active]
        if not places.size:
            return places, active
        for variable in index.variables:
            values = np.full(lanes, self._atom(variable, lanes))[active]
            self._require_within(variable, values.min(), values.max())
        if places.min() < 0 or places.max() >= self._buffers[buffer].size:
            raise InvalidIRError(
                f"kernel {self._kernel.name}: {buffer.name}[{index}] reaches {places.tolist()}, "
                f"and the buffer has {self._buffers[buffer].size} elements"
            )
        return places, active

    def _require_within(self, atom: Variable, least: int, greatest: int) -> None:
        if least < self._scalar(atom.least) or greatest > self._scalar(atom.most):
            raise InvalidIRError(
                f"kernel {self._kernel.name}: {atom} is said to lie in "
                f"[{atom.least}, {atom.most}], and spans [{least}, {greatest}]"
            )

    def _bytes(self, buffer: Buffer) -> int:
        return self._scalar(Index.of(buffer.bytes))

    def _scalar(self, index: Index) -> int:
        return int(self._index(index, 1))

    def _index(self, index: Index, lanes: int) -> Any:
        """An integer, or an array if the index varies."""
        return index.offset + sum(c * self._atom(atom, lanes) for atom, c in index.terms)

    def _atom(self, atom: Atom, lanes: int) -> Any:
        if isinstance(atom, Compound):
            sides = self._index(atom.left, lanes), self._index(atom.right, lanes)
            return _COMPOUNDS[atom.function](*sides)
        if isinstance(atom, Product):
            return math.prod(self._atom(factor, lanes) for factor in atom.factors)
        if atom.text == LANE:
            return np.arange(lanes)
        if atom.text in self._counters:
            return self._counters[atom.text]
        return self._values[atom.text].squeeze()


def _apply(fn: Fn, operands: list[Array], type: VectorType) -> Array:
    x, dtype = operands[0], type.dtype.numpy
    match fn:
        case Fn.CONVERT:
            return widened(x).astype(dtype)
        case Fn.BITCAST:
            return x.view(np.uint8) != 0 if type.dtype is DType.BOOL else x.view(dtype)
        case Fn.SPLAT:
            return x.repeat(type.lanes)
        case Fn.SATURATE:
            return Saturate(type.dtype).evaluate(x)
    return _FUNCTIONS[fn](*operands).astype(dtype, copy=False)


def _fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype.kind != "f":
        return a * b + c
    return _library("fmaf" if a.dtype == np.float32 else "fma", [a, b, c])


def _dot(total: Array, a: Array, b: Array) -> Array:
    a, b = (x.astype(total.dtype).reshape(len(total), -1) for x in (a, b))
    for member in reversed(range(a.shape[1])):
        total = _fma(a[:, member], b[:, member], total)
    return total


def _library(function: str, operands: Sequence[Array]) -> Array:
    """A function of the C library whose result and operands all have one type."""
    real = np.ctypeslib.as_ctypes_type(operands[0].dtype)
    call = ctypes.CFUNCTYPE(real, *[real] * len(operands))((function, _C_LIBRARY))
    return np.array(list(map(call, *(x.tolist() for x in operands))), operands[0].dtype)


_C_LIBRARY = ctypes.CDLL(None)
_COMPOUNDS: dict[str, Callable[[Any, Any], Any]] = {
    "div": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
}
_FUNCTIONS: dict[Fn, Callable[..., Any]] = {
    Fn.ADD: np.add,
    Fn.SUB: np.subtract,
    Fn.MUL: np.multiply,
    Fn.DIV: lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    Fn.REM: np.fmod,
    Fn.FMA: _fma,
    Fn.NEG: np.negative,
    Fn.ABS: np.abs,
    Fn.MAX: lambda a, b: np.where(a < b, b, a),
    Fn.MIN: lambda a, b: np.where(a > b, b, a),
    Fn.SQRT: np.sqrt,
    Fn.FLOOR: np.floor,
    Fn.CEIL: np.ceil,
    Fn.ROUND: np.rint,
    Fn.SCALE: lambda a, b: np.ldexp(a, b.astype(np.int32)),
    Fn.SCALE_NEAR: lambda a, b: np.ldexp(a, b.astype(np.int32)),
    Fn.AND: np.bitwise_and,
    Fn.OR: np.bitwise_or,
    Fn.XOR: np.bitwise_xor,
    Fn.NOT: np.invert,
    Fn.SHL: np.left_shift,
    Fn.SHR: np.right_shift,
    Fn.EQ: np.equal,
    Fn.NE: np.not_equal,
    Fn.LT: np.less,
    Fn.LE: np.less_equal,
    Fn.SELECT: np.where,
    Fn.LOOKUP: lambda table, codes: table[codes % 16],
    Fn.DOT: _dot,
    Fn.MATRIX_DOT: lambda c, a, b: (
        c + np.inner(*(np.int32(x).reshape(2, 8) for x in (a, b))).ravel()
    ),
}
