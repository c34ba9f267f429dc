"""A kernel as an LLVM module: one function, and one more for each parallel loop's body.

void kernel(context *, void **arguments, void *scratch)
void task(context *, void **arguments, void *scratch, int64 iteration, int64 previous)

The arguments are the parameters' addresses, the sizes, and room for the derived sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from satura.codegen import ssa
from satura.codegen.arithmetic import emit_apply, reduce_mask
from satura.codegen.conversions import literal, llvm_type
from satura.codegen.indices import Indices
from satura.codegen.memory import Memory
from satura.codegen.ssa import Function
from satura.codegen.values import I1, I32, I64, PTR, VOID, Type, Value, constant, constants, vector
from satura.ir import dims
from satura.ir.calls import Fault
from satura.ir.dims import Dim
from satura.ir.loops import syntax
from satura.ir.loops.index import LANE, Index
from satura.ir.loops.syntax import Block, Expr, Fn, Kernel, Schedule, Statement
from satura.ir.loops.walk import scratch_bytes, statements
from satura.ir.native import ALIGNMENT, FAULT_CODES, MAX_TASKS
from satura.ir.target import Target

_PARAMETERS = {"context": PTR, "arguments": PTR, "scratch": PTR}
_COMPARISONS = {Fn.LT: operator.lt, Fn.LE: operator.le, Fn.EQ: operator.eq, Fn.NE: operator.ne}

Slot = tuple[str, int]


@dataclass(frozen=True)
class KernelModule:
    text: str
    scratch_bytes: int


def emit_kernel(kernel: Kernel, target: Target, symbol: str) -> KernelModule:
    unit = _Unit(kernel, target, [Function(symbol, VOID, _PARAMETERS)])
    scratch = scratch_bytes(kernel.body, ALIGNMENT)
    emitter = _Emitter(unit, unit.functions[0])
    emitter.begin_call(scratch)
    emitter.emit(kernel.body)
    return KernelModule(ssa.module(unit.functions), scratch if isinstance(scratch, int) else 0)


def argument_words(kernel: Kernel) -> int:
    return len(kernel.parameters) + len(kernel.sizes) + len(kernel.derived)


@dataclass
class _Unit:
    """What the functions of one kernel share."""

    kernel: Kernel
    target: Target
    functions: list[Function] = field(default_factory=list)


class _Emitter:
    def __init__(self, unit: _Unit, function: Function, scratch_used: Dim = 0) -> None:
        self._unit, self._f = unit, function
        self._context, self._arguments, self._scratch = function.parameters[:3]
        self._indices = Indices(function)
        self._memory = Memory(function, self._indices)
        self._registers: dict[Slot, Value] = {}
        self._scratch_used = scratch_used
        for number, buffer in enumerate(unit.kernel.parameters):
            entry = function.offset(self._arguments, number, 8)
            self._memory.bases[buffer.name] = function.effect(PTR, f"load ptr, {entry}")

    def begin_call(self, scratch: Dim) -> None:
        """Computes the derived sizes for the tasks, and reserves scratch memory that needs them."""
        f, kernel = self._f, self._unit.kernel
        self._load_sizes(kernel.sizes)
        for word, (name, value) in enumerate(
            kernel.derived, len(kernel.parameters) + len(kernel.sizes)
        ):
            size = self._indices.values[name] = self._indices.scalar(Index.of(value))
            f.do(f"store {size}, {f.offset(self._arguments, word, 8)}")
        if not isinstance(scratch, int):
            size = self._indices.scalar(Index.of(scratch))
            fits = f.call("satura_reserve_scratch", I1, self._context, size)
            self._check(fits, FAULT_CODES[Fault.OUT_OF_MEMORY])
            self._scratch = f.call("satura_scratch", PTR, self._context)

    def _load_sizes(self, names: Sequence[str]) -> None:
        for word, name in enumerate(names, len(self._unit.kernel.parameters)):
            entry = self._f.offset(self._arguments, word, 8)
            self._indices.values[name] = self._f.effect(I64, f"load i64, {entry}")

    def emit(self, body: Block) -> None:
        self._block(body)
        self._f.do("ret void")

    def _block(self, block: Block) -> None:
        scratch_used = self._scratch_used
        for statement in block:
            self._statement(statement)
        self._scratch_used = scratch_used
        for statement in block:
            if isinstance(statement, syntax.Local):
                for slot in range(statement.count):
                    del self._registers[statement.name, slot]

    def _statement(self, statement: Statement) -> None:
        resolve = self._indices.resolve
        match statement:
            case syntax.Let(name, value):
                self._indices.values[name] = self._expr(value)
            case syntax.Assign(register, value):
                self._registers[self._slot(register)] = self._expr(value)
            case syntax.Write(buffer, index, value, mask):
                self._memory.write(buffer, resolve(index), self._expr(value), self._mask(mask))
            case syntax.For(schedule=Schedule.UNROLLED):
                self._unrolled(statement)
            case syntax.For(schedule=Schedule.SERIAL):
                self._serial(statement)
            case syntax.For():
                self._parallel(statement)
            case syntax.Local(name, count, initial):
                first = self._expr(initial)
                self._registers.update(((name, slot), first) for slot in range(count))
            case syntax.Prefetch(buffer, index, level):
                self._memory.prefetch(buffer, resolve(index), level)
            case syntax.Scratch(buffer):
                used = self._scratch_used
                offset = used if isinstance(used, int) else self._indices.scalar(Index.of(used))
                self._memory.bases[buffer.name] = self._f.offset(self._scratch, offset, 1, True)
                self._scratch_used += dims.round_up(buffer.bytes, ALIGNMENT)
            case syntax.When():
                self._when(statement)
            case syntax.Check(condition, fault):
                self._check(self._expr(condition), FAULT_CODES[fault])
            case _:
                raise AssertionError(f"unknown statement {statement}")

    def _unrolled(self, loop: syntax.For) -> None:
        start, stop = (self._indices.resolve(bound).offset for bound in (loop.start, loop.stop))
        for iteration in range(start, stop):
            self._indices.unrolled[loop.counter.text] = iteration
            self._block(loop.body)
        self._indices.unrolled.pop(loop.counter.text, None)

    def _serial(self, loop: syntax.For) -> None:
        start, stop = self._indices.resolve(loop.start), self._indices.resolve(loop.stop)
        trips = stop - start
        if trips.high <= 0:
            return
        assigned = {s.register.name for s in statements(loop.body) if isinstance(s, syntax.Assign)}
        slots = [slot for slot in self._registers if slot[0] in assigned]
        first, end = self._indices.scalar(start), self._indices.scalar(stop)
        initial = [self._registers[slot] for slot in slots]
        with self._f.loop(first, end, initial, may_be_empty=trips.low <= 0) as state:
            self._indices.values[loop.counter.text] = state.counter
            self._registers.update(zip(slots, state.carried))
            self._nested(loop.body)
            state.carried = [self._registers[slot] for slot in slots]
        self._registers.update(zip(slots, state.carried))

    def _parallel(self, loop: syntax.For) -> None:
        f, functions, kernel = self._f, self._unit.functions, self._unit.kernel
        name = f"{f.name}.task{len(functions)}"
        task = Function(name, VOID, _PARAMETERS | {"iteration": I64, "previous": I64}, local=True)
        functions.append(task)
        body = _Emitter(self._unit, task, self._scratch_used)
        body._indices.unrolled.update(self._indices.unrolled)
        body._load_sizes([*kernel.sizes, *dict(kernel.derived)])
        body._indices.values[loop.counter.text] = task.parameters[-2]
        body.emit(loop.body)
        self._fork(Value(PTR, f"@{name}"), self._indices.resolve(loop.stop))
        self._memory.forget()
        if any(isinstance(statement, syntax.Check) for statement in statements(loop.body)):
            with f.region() as failed:
                f.leave()
            f.branch(f.call("satura_has_failed", I1, self._context), failed)

    def _fork(self, task: Value, stop: Index) -> None:
        f, count = self._f, self._indices.scalar(stop)
        operands = self._context, task, self._arguments, count
        if stop.is_constant:
            f.call("satura_fork", VOID, *operands)
            return
        self._check(f.binary("icmp slt", count, MAX_TASKS), FAULT_CODES[Fault.OUT_OF_MEMORY])
        with f.region() as alone:  # one task is not worth waking anyone
            own = f"{self._context}, {self._arguments}, {self._scratch}, i64 0, i64 -1"
            f.do(f"call void {task.text}({own})")
        with f.region() as shared:
            f.call("satura_fork", VOID, *operands)
        f.branch(f.binary("icmp eq", count, 1), alone, shared)

    def _when(self, branch: syntax.When) -> None:
        condition = self._expr(branch.condition)
        if condition.truth is not None:
            self._block(branch.then if condition.truth else branch.otherwise)
            return
        before, arms, results = self._registers, [], []
        for block in branch.then, branch.otherwise:
            self._registers = dict(before)
            with self._f.region() as arm:
                self._nested(block)
            arms.append(arm)
            results.append(self._registers)
        self._f.branch(condition, *arms)
        for slot in before:
            arrivals = ((result[slot], arm.last_block) for result, arm in zip(results, arms))
            self._registers[slot] = self._f.merge(*arrivals)

    def _nested(self, block: Block) -> None:
        self._memory.forget()
        self._block(block)
        self._memory.forget()

    def _check(self, condition: Value, code: int) -> None:
        f = self._f
        if condition.truth:
            return
        violated = f.binary("xor", reduce_mask(f, "and", condition), True)
        with f.region() as failed:
            f.call("satura_fail", VOID, self._context, constant(I32, code))
            f.leave()
        f.branch(violated, failed)

    def _expr(self, expr: Expr) -> Value:
        f = self._f
        match expr:
            case syntax.Apply(fn, operands):
                known = self._known_comparison(expr) if fn in _COMPARISONS else None
                return known or emit_apply(f, expr, [*map(self._expr, operands)], self._unit.target)
            case syntax.Name(name):
                return self._indices.values[name]
            case syntax.Literal(value, type):
                return literal(value, type)
            case syntax.Register():
                return self._registers[self._slot(expr)]
            case syntax.Read(buffer, index, type, mask):
                index = self._indices.resolve(index)
                return self._memory.read(buffer, index, type.lanes, self._mask(mask))
            case syntax.Position(index, type):
                return self._position(self._indices.resolve(index), llvm_type(type))
            case syntax.Shuffle(first, second, picks):
                return f.shuffle(self._expr(first), self._expr(second), picks)
            case syntax.MathCall(function, operands, type):
                values = [self._expr(x) for x in operands]
                lanes = ([f.lane(x, lane) for x in values] for lane in range(type.lanes))
                return f.from_lanes([f.call(function, lane[0].type, *lane) for lane in lanes])
            case syntax.Previous():
                return f.parameters[-1]
            case syntax.Entropy():
                return f.call("satura_entropy", I64, self._context)
        raise AssertionError(f"unknown expression {expr}")

    def _position(self, index: Index, type: Type) -> Value:
        lanes = type.lanes if index.varies else 1
        value = self._indices.lanes(index, lanes)
        opcode = "sext" if value.type.bits < type.bits else "trunc"
        value = self._f.cast(opcode, value, vector(type.element, lanes), hoist=True)
        return value if index.varies else self._f.splat(value, type.lanes)

    def _known_comparison(self, expr: syntax.Apply) -> Value | None:
        """The outcome, where ranges decide it: unrolling leaves most tail masks constant."""
        left, right = map(self._as_index, expr.operands)
        if left is None or right is None:
            return None
        gap, holds = left - right, _COMPARISONS[expr.fn]
        stride = gap.lane_stride
        if stride is None:
            return None
        shared = Index(tuple(term for term in gap.terms if term[0].text != LANE), gap.offset)
        least, greatest, outcomes = shared.low, shared.high, []
        for lane in range(expr.type.lanes):
            low, high = least + stride * lane, greatest + stride * lane
            if not holds(low, 0) == holds(high, 0) == holds(min(max(low, 0), high), 0):
                return None
            outcomes.append(holds(low, 0))
        return constants("i1", outcomes)

    def _as_index(self, expr: Expr) -> Index | None:
        if isinstance(expr, syntax.Position):
            return self._indices.resolve(expr.index)
        if isinstance(expr, syntax.Literal) and expr.type.dtype.is_integer:
            return Index.of(int(expr.value))
        return None

    def _mask(self, mask: Expr | None) -> Value | None:
        return self._expr(mask) if mask else None

    def _slot(self, register: syntax.Register) -> Slot:
        return register.name, self._indices.resolve(register.slot).offset
