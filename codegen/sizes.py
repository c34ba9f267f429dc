"""The sizes of a program's entry function: where its symbols live, and dimensions as values."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from satura.codegen.indices import floor_quotient
from satura.codegen.ssa import Function
from satura.codegen.values import I1, I64, PTR, Value, constant
from satura.ir import dims
from satura.ir.conditions import Condition, Relation
from satura.ir.dims import Dim


class Sizes:
    def __init__(self, function: Function, names: Iterable[str]) -> None:
        self._f = function
        self._cells = {name: function.effect(PTR, "alloca i64") for name in dict.fromkeys(names)}
        self._known: dict[Dim | dims.Symbol | dims.Opaque, Value] = {}
        #: While a condition is computed, whether each step overflowed.
        self._overflows: list[Value] | None = None
        self._checked: set[Dim | dims.Symbol | dims.Opaque] = set()

    def forget(self) -> None:
        """Ends the reuse of values, as each branch, loop and new value of a symbol must."""
        self._known.clear()
        self._checked.clear()

    def define(self, name: str, value: Value) -> None:
        if dims.Symbol(name) in self._known:
            self.forget()
        self._f.do(f"store {value}, {self._cells[name]}")

    def holds(self, condition: Condition) -> Value:
        f = self._f
        overflows = self._overflows = []
        left, right = self.value(condition.left), self.value(condition.right)
        self._overflows = None
        holds = f.binary(
            "icmp sle" if condition.relation is Relation.AT_MOST else "icmp eq", left, right
        )
        if condition.relation is Relation.BROADCASTS:
            holds = f.binary("or", holds, f.binary("icmp eq", left, 1))
        for overflowed in overflows:
            holds = f.select(overflowed, constant(I1, False), holds)
        return holds

    def value(self, dim: Dim | dims.Symbol | dims.Opaque) -> Value:
        if isinstance(dim, int):
            return constant(I64, dim)
        if self._overflows is not None and dim not in self._checked:
            self._checked.add(dim)
            self._known.pop(dim, None)
        if dim not in self._known:
            self._known[dim] = self._compute(dim)
        return self._known[dim]

    def _compute(self, dim: dims.Symbolic | dims.Symbol | dims.Opaque) -> Value:
        f = self._f
        if isinstance(dim, dims.Symbol):
            return f.effect(I64, f"load i64, {self._cells[dim.name]}")
        if isinstance(dim, dims.Symbolic):
            factors = ([*m] if c == 1 and m else [*m, c] for m, c in dim.terms)
            return self._fold("add", (self._fold("mul", map(self.value, x)) for x in factors))
        left, right = self.value(dim.left), self.value(dim.right)
        if dim.function == "broadcast":
            return f.select(f.binary("icmp eq", left, 1), right, left)
        if dim.function != "floordiv":
            return f.intrinsic(f"s{dim.function}", I64, left, right)
        if not dims.at_least(dim.right, 0):
            sign = f.binary("or", f.binary("ashr", right, 63), 1)
            left, right = f.binary("mul", left, sign), f.binary("mul", right, sign)
        return floor_quotient(f, left, right, True, not dims.at_least(dim.right, 1))

    def _fold(self, opcode: str, values: Iterable[Value]) -> Value:
        def step(a: Value, b: Value) -> Value:
            if self._overflows is not None:
                self._overflows.append(self._f.overflows(f"s{opcode}", a, b))
            return self._f.binary(opcode, a, b)

        return functools.reduce(step, values)
