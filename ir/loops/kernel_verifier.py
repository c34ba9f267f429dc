"""The executable definition of a valid kernel."""

from __future__ import annotations

import re

from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.loops import syntax
from satura.ir.loops.index import LANE, Index
from satura.ir.loops.signatures import check_signature
from satura.ir.loops.syntax import Block, Buffer, Expr, Kernel, Schedule, Statement, VectorType
from satura.ir.loops.text import statement_text
from satura.ir.native import MAX_TASKS
from satura.ir.types import require

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_SIZE = VectorType(DType.I64)

#: What a name stands for: a value's type, a buffer, registers, or a loop's counter.
Meaning = VectorType | Buffer | syntax.Local | syntax.For
Scope = dict[str, Meaning]


def verify_kernel(kernel: Kernel) -> None:
    """Raises InvalidIRError. Whether accesses stay in bounds is for the interpreter to find."""
    require(_IDENTIFIER.fullmatch(kernel.name), f"kernel name {kernel.name!r} is no identifier")
    _KernelVerifier(kernel).verify()


class _KernelVerifier:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._names = {LANE}
        #: What the body of a parallel loop sees too.
        self._shared: dict[str, Meaning] = {}
        self._current: Statement | None = None

    def verify(self) -> None:
        scope: Scope = {}
        try:
            for name in self._kernel.sizes:
                self._declare(scope, name, _SIZE)
            for name, value in self._kernel.derived:
                _index(Index.of(value), 1, scope)
                self._declare(scope, name, _SIZE)
            for buffer in self._kernel.parameters:
                self._declare(scope, buffer.name, buffer)
            self._shared = dict(scope)
            self._block(self._kernel.body, scope)
        except InvalidIRError as error:
            where = f", at `{statement_text(self._current)}`" if self._current else ""
            raise InvalidIRError(f"kernel {self._kernel.name}{where}: {error}") from None

    def _declare(self, scope: Scope, name: str, meaning: Meaning) -> None:
        require(name not in self._names, f"the name {name} is taken")
        if isinstance(meaning, Buffer):
            _index(Index.of(meaning.bytes), 1, scope)
        self._names.add(name)
        scope[name] = meaning

    def _block(self, block: Block, outer: Scope) -> None:
        scope = outer.copy()
        for statement in block:
            self._current = statement
            self._statement(statement, scope)

    def _statement(self, statement: Statement, scope: Scope) -> None:
        match statement:
            case syntax.Let(name, value):
                self._declare(scope, name, _type(value, scope))
            case syntax.Local(name, _, initial):
                _type(initial, scope)
                self._declare(scope, name, statement)
            case syntax.Scratch(buffer):
                self._declare(scope, buffer.name, buffer)
            case syntax.Assign(register, value):
                _expect(value, _type(register, scope), scope)
            case syntax.Write(buffer, index, value, mask):
                _access(buffer, index, _type(value, scope), mask, scope)
            case syntax.Prefetch(buffer, index, level):
                _access(buffer, index, VectorType(buffer.dtype), None, scope)
                require(level in (1, 2), "the cache level must be 1 or 2")
            case syntax.For():
                self._loop(statement, scope)
            case syntax.When(condition, then, otherwise):
                _expect(condition, VectorType(DType.BOOL), scope)
                self._block(then, scope)
                self._block(otherwise, scope)
            case syntax.Check(condition):
                _expect(condition, VectorType(DType.BOOL, condition.type.lanes), scope)
            case _:
                raise AssertionError(f"unknown statement {statement}")

    def _loop(self, loop: syntax.For, scope: Scope) -> None:
        for bound in loop.start, loop.stop:
            _index(bound, 1, scope)
            if loop.schedule is Schedule.UNROLLED:
                require(_is_constant(bound, scope), "the bounds must be constant")
        inner = scope.copy()
        if loop.schedule is Schedule.PARALLEL:
            is_nested = any(_is_counter(x, Schedule.PARALLEL) for x in scope.values())
            require(not is_nested, "parallel loops cannot be nested")
            require(loop.start == Index(), "a parallel loop starts at 0")
            require(loop.stop.low < MAX_TASKS, "there are too many iterations")
            inner = {n: x for n, x in scope.items() if _is_counter(x, Schedule.UNROLLED)}
            inner.update(self._shared)
            _index(loop.stop, 1, inner)
        self._declare(inner, loop.counter.text, loop)
        self._block(loop.body, inner)


def _type(expr: Expr, scope: Scope) -> VectorType:
    """The type that `expr` states, once its parts are seen to agree with it."""
    type = expr.type
    require(type.lanes > 0, "a vector needs a lane")
    match expr:
        case syntax.Literal(value):
            low, high = type.dtype.limits
            is_held = type.dtype.is_float or (low <= value <= high and value == int(value))
            require(is_held, f"{type.dtype} cannot hold {value}")
        case syntax.Name(name):
            if scope.get(name) != type:
                raise InvalidIRError(f"no {type} named {name} is visible")
        case syntax.Register():
            _register(expr, scope)
        case syntax.Position(index):
            require(type.dtype in (DType.I32, DType.I64), f"a position cannot be {type}")
            _index(index, type.lanes, scope)
        case syntax.Read(buffer, index, _, mask):
            _access(buffer, index, type, mask, scope)
        case syntax.Apply(fn, operands):
            check_signature(fn, [_type(x, scope) for x in operands], type)
        case syntax.Shuffle(first, second, picks):
            source = _type(first, scope)
            _expect(second, source, scope)
            require(type == VectorType(source.dtype, len(picks)), f"this shuffle is no {type}")
            require(all(0 <= lane < 2 * source.lanes for lane in picks), "a pick names no lane")
        case syntax.MathCall(function, operands):
            require(_IDENTIFIER.fullmatch(function), f"{function!r} is no identifier")
            require(type.dtype is DType.F64 and operands, "library functions map f64 to f64")
            for x in operands:
                _expect(x, type, scope)
        case syntax.Previous():
            in_task = any(_is_counter(x, Schedule.PARALLEL) for x in scope.values())
            require(in_task and type == VectorType(DType.I64), "previous is a parallel loop's i64")
        case syntax.Entropy():
            require(type == VectorType(DType.U64), "entropy is a u64")
        case _:
            raise AssertionError(f"unknown expression {expr}")
    return type


def _expect(expr: Expr, type: VectorType, scope: Scope) -> None:
    if _type(expr, scope) != type:
        raise InvalidIRError(f"expected {type}, found {expr.type}")


def _register(register: syntax.Register, scope: Scope) -> None:
    local, slot = scope.get(register.name), register.slot
    if not isinstance(local, syntax.Local) or local.initial.type != register.type:
        raise InvalidIRError(f"no local {register.type} named {register.name} is visible")
    require(_is_constant(slot, scope), f"slot {slot} is not constant once loops are unrolled")
    require(slot.low >= 0 and slot.high < local.count, f"{register.name} has no slot {slot}")


def _access(
    buffer: Buffer, index: Index, type: VectorType, mask: Expr | None, scope: Scope
) -> None:
    require(scope.get(buffer.name) == buffer, f"buffer {buffer.name} is not visible")
    require(type.dtype is buffer.dtype, f"{buffer.name} holds {buffer.dtype}, not {type.dtype}")
    _index(index, type.lanes, scope)
    if mask:
        _expect(mask, VectorType(DType.BOOL, type.lanes), scope)


def _index(index: Index, lanes: int, scope: Scope) -> None:
    if lanes == 1 and index.varies:
        raise InvalidIRError(f"{index} varies by lane, where a scalar is needed")
    for variable in index.variables:
        meaning = scope.get(variable.text)
        if variable.text != LANE and not isinstance(meaning, syntax.For):
            expected = VectorType(DType.I64, lanes if variable.varies else 1)
            require(meaning == expected, f"no counter or {expected} named {variable} is visible")


def _is_counter(meaning: Meaning | None, schedule: Schedule) -> bool:
    return isinstance(meaning, syntax.For) and meaning.schedule is schedule


def _is_constant(index: Index, scope: Scope) -> bool:
    return all(_is_counter(scope.get(v.text), Schedule.UNROLLED) for v in index.variables)
