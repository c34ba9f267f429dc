"""A small typed builder of LLVM IR text, with structured control flow and value numbering.

No LLVM pass runs on a kernel, so what is built here is what gets compiled. Text is an order of
magnitude quicker to build than `llvmlite.ir` objects.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from satura.codegen.values import I64, VOID, Type, Value, constant, constants, vector


@dataclass
class Region:
    """The body of a function, a loop or an arm, which joins its parent's text when it ends."""

    first_block: str
    last_block: str
    lines: list[str] = field(default_factory=list)
    numbered: list[Hashable] = field(default_factory=list)


@dataclass
class Loop:
    counter: Value
    #: The body reads the carried values here, and replaces them. Afterwards, the final ones.
    carried: list[Value]


class Function:
    def __init__(self, name: str, result: Type, parameters: dict[str, Type], local: bool = False):
        self.name, self._result, self._local = name, result, local
        self.parameters = [Value(type, f"%{name}") for name, type in parameters.items()]
        #: Lines that the module needs for this function's sake.
        self.declarations: set[str] = set()
        self._regions = [Region("entry", "entry")]
        self._numbered: dict[Hashable, Value] = {}
        self._count = 0

    def __str__(self) -> str:
        linkage = "internal" if self._local else "hidden"
        parameters = ", ".join(map(str, self.parameters))
        head = f"define {linkage} {self._result} @{self.name}({parameters}) #0 {{"
        return "\n".join([head, "entry:", *self._regions[0].lines, "}"])

    def do(self, instruction: str) -> None:
        self._regions[-1].lines.append("  " + instruction)

    def effect(self, type: Type, instruction: str) -> Value:
        """An instruction that runs here, even if an equal one ran before."""
        return self._define(type, instruction, len(self._regions) - 1)

    def pure(self, type: Type, instruction: str, depth: int | None = None) -> Value:
        """An instruction that runs once, here or ahead of the loops deeper than `depth`."""
        value = self._numbered.get(instruction)
        if value is None:
            depth = len(self._regions) - 1 if depth is None else depth
            value = self._numbered[instruction] = self._define(type, instruction, depth)
            self._regions[depth].numbered.append(instruction)
        return value

    def once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """Spares building a pure value again, for as long as it is in scope."""
        value = self._numbered.get(key)
        if value is None:
            value = self._numbered[key] = build()
            self._regions[value.depth].numbered.append(key)
        return value

    def binary(self, opcode: str, a: Value, b: Value | float, hoist: bool = False) -> Value:
        """Arithmetic, or a comparison such as "icmp slt". Only what cannot trap may be hoisted."""
        b = b if isinstance(b, Value) else constant(a.type, b)
        type = a.type.of("i1") if opcode[1:4] == "cmp" else a.type
        return self.pure(type, f"{opcode} {a}, {b.text}", max(a.depth, b.depth) if hoist else None)

    def cast(self, opcode: str, x: Value, type: Type, hoist: bool = False) -> Value:
        if x.type is type:
            return x
        return self.pure(type, f"{opcode} {x} to {type}", x.depth if hoist else None)

    def bitcast(self, x: Value, element: str) -> Value:
        lanes = x.type.lanes * x.type.bits // vector(element, 1).bits
        return self.cast("bitcast", x, vector(element, lanes))

    def select(self, condition: Value, a: Value, b: Value, *, hoist: bool = False) -> Value:
        if condition.truth is not None:
            return a if condition.truth else b
        depth = max(condition.depth, a.depth, b.depth) if hoist else None
        return self.pure(a.type, f"select {condition}, {a}, {b}", depth)

    def intrinsic(self, name: str, type: Type, *operands: Value, hoist: bool = False) -> Value:
        """A pure intrinsic. LLVM's parser declares it, and adds the types to its name."""
        depth = max(x.depth for x in operands) if hoist else None
        return self.pure(type, f"call {type} @llvm.{name}({', '.join(map(str, operands))})", depth)

    def overflows(self, operation: str, a: Value, b: Value) -> Value:
        """Whether an operation such as "smul" overflows."""
        pair = f"{{{a.type}, i1}}"
        both = self.effect(a.type, f"call {pair} @llvm.{operation}.with.overflow({a}, {b})")
        return self.effect(a.type.of("i1"), f"extractvalue {pair} {both.text}, 1")

    def call(self, name: str, type: Type, *operands: Value) -> Value:
        """A function of another module, or of the C library."""
        self.declarations.add(f"declare {type} @{name}({', '.join(x.type.text for x in operands)})")
        instruction = f"call {type} @{name}({', '.join(map(str, operands))})"
        if type is VOID:
            self.do(instruction)
            return Value(VOID, "")
        return self.effect(type, instruction)

    def splat(self, x: Value, lanes: int, hoist: bool = False) -> Value:
        if lanes == 1:
            return x
        type = vector(x.type.element, lanes)
        if not x.text.startswith("%"):
            return Value(type, f"splat ({x})", 0, x)
        depth = x.depth if hoist else None
        first = self.pure(type, f"insertelement {type} poison, {x}, i64 0", depth)
        picks = f"<{lanes} x i32> zeroinitializer"
        result = self.pure(type, f"shufflevector {first}, {type} poison, {picks}", depth)
        result.scalar = x
        return result

    def lane(self, x: Value, lane: int) -> Value:
        if x.type.lanes == 1 or x.scalar:
            return x.scalar or x
        return self.pure(vector(x.type.element, 1), f"extractelement {x}, i64 {lane}")

    def from_lanes(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        result = Value(vector(scalars[0].type.element, len(scalars)), "poison")
        for lane, x in enumerate(scalars):
            result = self.pure(result.type, f"insertelement {result}, {x}, i64 {lane}")
        return result

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        lanes = a.type.lanes
        if lanes == 1 or len(picks) == 1:
            return self.from_lanes([self.lane((a, b)[i // lanes], i % lanes) for i in picks])
        type = vector(a.type.element, len(picks))
        return self.pure(type, f"shufflevector {a}, {b}, {constants('i32', picks)}")

    def offset(self, pointer: Value, count: Value | int, size: int, hoist: bool = False) -> Value:
        """`pointer` advanced by `count` items of `size` bytes."""
        if isinstance(count, int):
            if not count:
                return pointer
            count = Value(I64, str(count))
        instruction = f"getelementptr [{size} x i8], {pointer}, {count}"
        depth = max(pointer.depth, count.depth) if hoist else None
        return self.pure(count.type.of("ptr"), instruction, depth)

    def leave(self, result: Value | None = None) -> None:
        """Returns from within a region."""
        self.do(f"ret {result or 'void'}")
        self._begin_block(self._fresh("unreachable"))

    @contextmanager
    def region(self) -> Iterator[Region]:
        """An arm for `branch`, or a part of `repeat`."""
        label = self._fresh("block")
        self._regions.append(Region(label, label))
        yield self._regions[-1]
        for instruction in self._regions.pop().numbered:
            del self._numbered[instruction]

    def branch(self, condition: Value, then: Region, otherwise: Region | None = None) -> None:
        end = self._fresh("join")
        skipped = otherwise.first_block if otherwise else end
        self.do(f"br {condition}, label %{then.first_block}, label %{skipped}")
        for arm in filter(None, (then, otherwise)):
            self._include(arm)
            self.do(f"br label %{end}")
        self._begin_block(end)

    def merge(self, *arrivals: tuple[Value, str]) -> Value:
        """The value that came from the block just left. Merges must open their block."""
        first = arrivals[0][0]
        if all(value.text == first.text for value, _ in arrivals):
            return first
        return self.effect(first.type, _phi(*arrivals))

    def repeat(self, test: Region, condition: Value, body: Region) -> None:
        """Runs `body` for as long as `test` leaves `condition` true."""
        end = self._fresh("done")
        self.do(f"br label %{test.first_block}")
        self._include(test)
        self.do(f"br {condition}, label %{body.first_block}, label %{end}")
        self._include(body)
        self.do(f"br label %{test.first_block}")
        self._begin_block(end)

    @contextmanager
    def loop(
        self, start: Value, stop: Value, initial: Sequence[Value], may_be_empty: bool
    ) -> Iterator[Loop]:
        before, end = self._regions[-1].last_block, self._fresh("done")
        depth = len(self._regions)
        phis = [Value(x.type, "%" + self._fresh("v"), depth) for x in (start, *initial)]
        loop = Loop(phis[0], phis[1:])
        with self.region() as body:
            yield loop
            following = self.binary("add nsw", loop.counter, 1)
            more = self.binary("icmp ne", following, stop)
            self.do(f"br {more}, label %{body.first_block}, label %{end}")
        body.lines[:0] = [
            f"  {phi.text} = {_phi((first, before), (later, body.last_block))}"
            for phi, first, later in zip(phis, (start, *initial), (following, *loop.carried))
        ]
        if may_be_empty:
            entered = self.binary("icmp slt", start, stop)
            self.do(f"br {entered}, label %{body.first_block}, label %{end}")
        else:
            self.do(f"br label %{body.first_block}")
        self._include(body)
        self._begin_block(end)
        if may_be_empty:
            loop.carried = [
                self.merge((first, before), (last, body.last_block))
                for first, last in zip(initial, loop.carried)
            ]
        else:  # they now belong to the enclosing region
            loop.carried = [Value(x.type, x.text, min(x.depth, depth - 1)) for x in loop.carried]

    def _define(self, type: Type, instruction: str, depth: int) -> Value:
        self._count += 1
        name = f"%v{self._count}"
        self._regions[depth].lines.append(f"  {name} = {instruction}")
        return Value(type, name, depth)

    def _include(self, region: Region) -> None:
        self._regions[-1].lines += [f"{region.first_block}:", *region.lines]

    def _begin_block(self, label: str) -> None:
        self._regions[-1].lines.append(f"{label}:")
        self._regions[-1].last_block = label

    def _fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"


def _phi(*arrivals: tuple[Value, str]) -> str:
    sources = ", ".join(f"[{value.text}, %{block}]" for value, block in arrivals)
    return f"phi {arrivals[0][0].type} {sources}"


def module(functions: Sequence[Function]) -> str:
    declarations = sorted(set().union(*(function.declarations for function in functions)))
    return "\n".join([*declarations, *map(str, functions), ""])
