"""A program's entry function, which passes each kernel its arguments and follows the steps."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from satura.codegen import ssa
from satura.codegen.ssa import Function
from satura.codegen.values import I8, I32, I64, PTR, VOID, Value, constant
from satura.ir.loops.program import Branch, Call, Place, Program, Repeat, Space, Step, Together
from satura.ir.loops.syntax import Kernel
from satura.ir.native import ENTRY

#: The size of %member in support/together.ll.
_MEMBER_WORDS = 3


def emit_entry(program: Program, symbols: Mapping[Kernel, str]) -> str:
    return ssa.module([_Entry(program, symbols).function])


class _Entry:
    def __init__(self, program: Program, symbols: Mapping[Kernel, str]) -> None:
        names = "context", "inputs", "outputs", "weights"
        f = self.function = Function(ENTRY, I32, dict.fromkeys(names, PTR))
        self._context, *tables = f.parameters
        self._tables = dict(zip((Space.INPUT, Space.OUTPUT, Space.WEIGHT), tables))
        self._symbols, self._numbers = symbols, count()
        most = max(map(_words, program.steps), default=0)
        self._arguments = f.effect(PTR, f"alloca [{most} x ptr], align 64")
        self._arena = f.call("satura_begin", PTR, self._context)
        self._steps(program.steps)
        f.do("ret i32 0")

    def _steps(self, steps: tuple[Step, ...]) -> None:
        f = self.function
        for step in steps:
            match step:
                case Call():
                    self._call(step)
                case Together(calls):
                    self._together(calls)
                case Branch(place, then_steps, otherwise_steps):
                    condition = self._condition(place)
                    with f.region() as then:
                        self._steps(then_steps)
                    with f.region() as otherwise:
                        self._steps(otherwise_steps)
                    f.branch(condition, then, otherwise)
                case Repeat(place, body_steps):
                    with f.region() as test:
                        condition = self._condition(place)
                    with f.region() as body:
                        self._steps(body_steps)
                    f.repeat(test, condition, body)

    def _call(self, call: Call) -> None:
        operands = self._kernel(call), self._table(call, 0), constant(I32, next(self._numbers))
        self._leave_on(self.function.call("satura_call", I32, self._context, *operands))

    def _together(self, calls: tuple[Call, ...]) -> None:
        """Writes a %member for each call, and after them the calls' own tables."""
        f, word = self.function, _MEMBER_WORDS * len(calls)
        for number, call in enumerate(calls):
            fields = self._kernel(call), self._table(call, word), constant(I32, next(self._numbers))
            for field, value in enumerate(fields, _MEMBER_WORDS * number):
                f.do(f"store {value}, {self._at(self._arguments, 8 * field)}")
            word += len(call.arguments)
        operands = self._arguments, constant(I64, len(calls))
        self._leave_on(f.call("satura_call_together", I32, self._context, *operands))

    def _kernel(self, call: Call) -> Value:
        symbol = self._symbols[call.kernel]
        self.function.declarations.add(f"declare hidden {VOID} @{symbol}(ptr, ptr, ptr)")
        return Value(PTR, f"@{symbol}")

    def _table(self, call: Call, word: int) -> Value:
        """Writes the call's arguments from this word on."""
        for number, place in enumerate(call.arguments, word):
            self.function.do(
                f"store {self._address(place)}, {self._at(self._arguments, 8 * number)}"
            )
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
        if place.space is Space.ARENA:
            return self._at(self._arena, place.position)
        entry = self._at(self._tables[place.space], 8 * place.position)
        return self.function.effect(PTR, f"load ptr, {entry}")

    def _at(self, base: Value, offset: int) -> Value:
        """Computed anew at each use: a reused address would stay live for the whole program."""
        return self.function.effect(PTR, f"getelementptr i8, {base}, i64 {offset}")


def _words(step: Step) -> int:
    """How large a table of arguments the step needs."""
    match step:
        case Call():
            return len(step.arguments)
        case Together(calls):
            return sum(_MEMBER_WORDS + _words(call) for call in calls)
    return max(
        map(_words, step.then + step.otherwise if isinstance(step, Branch) else step.body),
        default=0,
    )
