"""A program's entry function, which passes each kernel its arguments and follows the steps."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import count

from satura.codegen import ssa
from satura.codegen.kernel import argument_words
from satura.codegen.sizes import Sizes
from satura.codegen.ssa import Function
from satura.codegen.values import I1, I8, I32, I64, PTR, VOID, Value, constant
from satura.ir.calls import Fault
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
    all_steps,
)
from satura.ir.loops.syntax import Kernel
from satura.ir.native import ENTRY, FAULT_CODES, SHAPES_ENTRY

#: The size of %member in support/concurrent.ll.
_MEMBER_WORDS = 3
#: The size of %arena in support/types.ll.
_ARENA_BYTES = 16


def emit_entry(program: Program, symbols: Mapping[Kernel, str]) -> str:
    main = _Entry(ENTRY, ("context", "inputs", "outputs", "weights"), program, symbols)
    functions = [main.finish(program.steps, unknown=())]
    if program.is_dynamic:
        shapes = _Entry(SHAPES_ENTRY, ("context",), program, symbols)
        functions.append(shapes.finish(program.prologue(), unknown=program.lent_outputs()))
    return ssa.module(functions)


class _Entry:
    def __init__(
        self,
        name: str,
        parameters: tuple[str, ...],
        program: Program,
        symbols: Mapping[Kernel, str],
    ) -> None:
        f = self.function = Function(name, I32, dict.fromkeys(parameters, PTR))
        self._program = program
        self._context, *tables = f.parameters
        self._tables = dict(zip((Space.INPUT, Space.OUTPUT, Space.WEIGHT), tables))
        self._symbols, self._numbers, self._requirements = symbols, count(), count()
        steps = list(all_steps(program.steps))
        most = max(map(_words, steps), default=0)
        self._arguments = f.effect(PTR, f"alloca [{most} x ptr], align 64")
        self._sizes = Sizes(f, (step.name for step in steps if isinstance(step, Define)))
        self._arena = f.call("satura_begin", PTR, self._context)
        if program.is_dynamic:
            self._shapes = f.call("satura_shape_table", PTR, self._context)
            self._arenas = f.call("satura_arena_table", PTR, self._context)

    def finish(self, steps: tuple[Step, ...], unknown: Container[int]) -> Function:
        """Runs `steps`, and gives the shapes of all outputs but those in `unknown`."""
        self._steps(steps)
        word = sum(type.rank for _, type in self._program.inputs)
        for number, (_, type) in enumerate(self._program.outputs):
            if self._program.is_dynamic and number not in unknown:
                for at, dim in enumerate(type.shape, word):
                    self._store(self._sizes.value(dim), self._shapes, at)
            word += type.rank
        self.function.do("ret i32 0")
        return self.function

    def _steps(self, steps: tuple[Step, ...]) -> None:
        f, sizes = self.function, self._sizes
        for step in steps:
            match step:
                case Call():
                    self._call(step)
                case Concurrent(calls):
                    self._concurrent(calls)
                case Branch(place, then_steps, otherwise_steps):
                    condition = self._condition(place)
                    with self._region() as then:
                        self._steps(then_steps)
                    with self._region() as otherwise:
                        self._steps(otherwise_steps)
                    f.branch(condition, then, otherwise)
                case Repeat(place, body_steps):
                    with self._region() as test:
                        condition = self._condition(place)
                    with self._region() as body:
                        self._steps(body_steps)
                    f.repeat(test, condition, body)
                case Define(name, value):
                    if isinstance(value, Place):
                        sizes.define(name, f.effect(I64, f"load i64, {self._address(value)}"))
                    else:
                        sizes.define(name, sizes.value(value))
                case Require(requirement, fault):
                    self._refuse_unless(sizes.holds(requirement), fault, next(self._requirements))
                case Reserve(arena, size):
                    operands = self._context, constant(I64, arena), sizes.value(size)
                    self._refuse_unless(
                        f.call("satura_reserve", I1, *operands), Fault.OUT_OF_MEMORY
                    )
                case Lend(output, place):
                    self._store(self._address(place), self._tables[Space.OUTPUT], output)

    @contextmanager
    def _region(self) -> Iterator[ssa.Region]:
        self._sizes.forget()
        with self.function.region() as region:
            yield region
        self._sizes.forget()

    def _refuse_unless(self, holds: Value, fault: Fault, number: int = 0) -> None:
        f = self.function
        with f.region() as failed:
            f.call("satura_blame", VOID, self._context, constant(I32, number))
            f.leave(constant(I32, FAULT_CODES[fault]))
        f.branch(f.binary("xor", holds, True), failed)

    def _call(self, call: Call) -> None:
        operands = self._kernel(call), self._table(call, 0), constant(I32, next(self._numbers))
        self._leave_on(self.function.call("satura_call", I32, self._context, *operands))

    def _concurrent(self, calls: tuple[Call, ...]) -> None:
        """Writes a %member for each call, and after them the calls' own tables."""
        f, word = self.function, _MEMBER_WORDS * len(calls)
        for number, call in enumerate(calls):
            fields = self._kernel(call), self._table(call, word), constant(I32, next(self._numbers))
            for field, value in enumerate(fields, _MEMBER_WORDS * number):
                self._store(value, self._arguments, field)
            word += argument_words(call.kernel)
        operands = self._arguments, constant(I64, len(calls))
        self._leave_on(f.call("satura_call_concurrent", I32, self._context, *operands))

    def _kernel(self, call: Call) -> Value:
        symbol = self._symbols[call.kernel]
        self.function.declarations.add(f"declare hidden {VOID} @{symbol}(ptr, ptr, ptr)")
        return Value(PTR, f"@{symbol}")

    def _table(self, call: Call, word: int) -> Value:
        """Writes the call's arguments from this word on."""
        values = [*map(self._address, call.arguments), *map(self._sizes.value, call.sizes)]
        for number, value in enumerate(values, word):
            self._store(value, self._arguments, number)
        return self._at(self._arguments, 8 * word)

    def _leave_on(self, fault: Value) -> None:
        f = self.function
        with f.region() as failed:
            f.leave(fault)
        f.branch(f.binary("icmp ne", fault, 0), failed)

    def _condition(self, place: Place) -> Value:
        f = self.function
        return f.binary("icmp ne", f.effect(I8, f"load i8, {self._address(place)}"), 0)

    def _address(self, place: Place) -> Value:
        f = self.function
        if place.space is Space.SHAPE:
            return self._at(self._shapes, 8 * place.number)
        if place.space is not Space.ARENA:
            return f.effect(
                PTR, f"load ptr, {self._at(self._tables[place.space], 8 * place.number)}"
            )
        base = self._arena
        if place.arena:
            base = f.effect(PTR, f"load ptr, {self._at(self._arenas, _ARENA_BYTES * place.arena)}")
        return f.effect(PTR, f"getelementptr i8, {base}, {self._sizes.value(place.position)}")

    def _store(self, value: Value, table: Value, word: int) -> None:
        self.function.do(f"store {value}, {self._at(table, 8 * word)}")

    def _at(self, base: Value, offset: int) -> Value:
        """Computed anew at each use: a reused address would stay live for the whole program."""
        return self.function.effect(PTR, f"getelementptr i8, {base}, i64 {offset}")


def _words(step: Step) -> int:
    """How large a table of arguments the step needs."""
    if isinstance(step, Concurrent):
        return sum(_MEMBER_WORDS + _words(call) for call in step.calls)
    return argument_words(step.kernel) if isinstance(step, Call) else 0
