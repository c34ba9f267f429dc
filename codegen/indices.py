"""Index arithmetic and addresses, each part computed outside the loops that do not change it."""

from __future__ import annotations

import functools

from satura.codegen.ssa import Function
from satura.codegen.values import Type, Value, constant, constants, vector
from satura.ir.loops.index import LANE, Atom, Compound, Index, Product, Variable

#: Leaves room for the inactive lanes, which may run past an index's stated range.
_INT32_LIMIT = 1 << 30


class Indices:
    def __init__(self, function: Function) -> None:
        self._f = function
        #: The counters of the unrolled loops that are open.
        self.unrolled: dict[str, int] = {}
        #: Other counters, and whatever `Let` has bound.
        self.values: dict[str, Value] = {}

    def resolve(self, index: Index) -> Index:
        """`index` with no unrolled counter in it, which the other methods expect."""
        offset, kept = index.offset, []
        for term in index.terms:
            atom, coefficient = term
            if atom.text in self.unrolled:
                offset += coefficient * self.unrolled[atom.text]
            elif not isinstance(atom, Variable) and any(
                v.text in self.unrolled for v in atom.variables
            ):
                return index.substitute(self.unrolled)
            else:
                kept.append(term)
        return Index(tuple(kept), offset)

    def scalar(self, index: Index) -> Value:
        """The int64 value in lane 0."""
        return self._sum(index, "i64", 1)

    def lanes(self, index: Index, lanes: int) -> Value:
        """The value in every lane, as int32 where that is enough: vectors divide those quickly."""
        return self._sum(index, "i32" if lanes > 1 and _fits_int32(index) else "i64", lanes)

    def address(self, base: Value, index: Index, size: int) -> Value:
        """The address of lane 0. The constant comes last, to become a displacement."""
        bound = tuple([self.values.get(x.text) for atom, _ in index.terms for x in atom.variables])
        key = base, index.terms, size, bound
        start = self._f.once(key, lambda: self._advanced(base, index, size))
        return self._f.offset(start, index.offset, size)

    def _advanced(self, base: Value, index: Index, size: int) -> Value:
        terms = self._terms(index, "i64", 1)
        for at, (value, coefficient) in enumerate(terms):
            if at and base.depth < value.depth == terms[-1][0].depth:
                # LLVM's strength reduction then leaves the outer loops' part alone. Trying every
                # way to regroup it took half of the back end's time, and gave the same loops.
                base = self._f.pure(base.type, f"freeze {base}", base.depth)
            if coefficient < 0:
                value = self._f.binary("mul", value, -1, hoist=True)
            base = self._f.offset(base, value, abs(coefficient) * size, hoist=True)
        return base

    def addresses(self, base: Value, index: Index, size: int, lanes: int) -> Value:
        """The address of every lane."""
        uniform, varying = _separate(index)
        if not _fits_int32(varying):
            uniform, varying = Index(), index
        return self._f.offset(self.address(base, uniform, size), self.lanes(varying, lanes), size)

    def _sum(self, index: Index, element: str, lanes: int) -> Value:
        f, type = self._f, vector(element, lanes)
        if lanes == 1:
            rest = constant(type, index.offset)
        else:
            uniform, index = _separate(index)
            rest = self._spread(self.scalar(uniform), type)
        parts: list[Value] = []
        for value, coefficient in self._terms(index, element, lanes):
            parts.append(value if coefficient == 1 else f.binary("mul", value, coefficient, True))
        if not parts or (rest.scalar or rest).text != "0":
            parts.append(rest)
        total = parts[0]
        for part in parts[1:]:
            total = f.binary("add", total, part, hoist=True)
        return total

    def _terms(self, index: Index, element: str, lanes: int) -> list[tuple[Value, int]]:
        """Outermost first, so that partial sums are invariant in as many loops as can be."""
        terms = []
        for atom, coefficient in index.terms:
            if atom.text != LANE:
                terms.append((self._atom(atom, element, lanes), coefficient))
            elif lanes > 1:
                terms.append((constants(element, [coefficient * i for i in range(lanes)]), 1))
        return sorted(terms, key=lambda term: term[0].depth)

    def _spread(self, x: Value, type: Type) -> Value:
        """An int64 in every lane of `type`."""
        scalar = vector(type.element, 1)
        if x.text.startswith("%"):
            return self._f.splat(self._f.cast("trunc", x, scalar, hoist=True), type.lanes, True)
        return self._f.splat(constant(scalar, int(x.text)), type.lanes)

    def _atom(self, atom: Atom, element: str, lanes: int) -> Value:
        f = self._f
        if isinstance(atom, Product):
            factors = (self._sum(Index(((x, 1),)), element, lanes) for x in atom.factors)
            outermost_first = sorted(factors, key=lambda value: value.depth)
            return functools.reduce(lambda a, b: f.binary("mul", a, b, True), outermost_first)
        if not isinstance(atom, Compound):
            return f.cast("trunc", self.values[atom.text], vector(element, lanes), hoist=True)
        left, right = (self._sum(side, element, lanes) for side in (atom.left, atom.right))
        if atom.function in ("min", "max"):
            return f.intrinsic(f"s{atom.function}", left.type, left, right, hoist=True)
        if atom.function == "broadcast":
            return f.select(f.binary("icmp eq", left, 1, hoist=True), right, left, hoist=True)
        quotient = floor_quotient(f, left, right, atom.left.low < 0, atom.right.low <= 0)
        if atom.function == "div":
            return quotient
        return f.binary("sub", left, f.binary("mul", quotient, right, hoist=True), hoist=True)


def floor_quotient(f: Function, a: Value, b: Value, is_signed: bool, may_be_zero: bool) -> Value:
    """a / b rounded down, or 0 where b is 0. It cannot trap, and so may leave any loop."""
    one = constant(b.type, 1)
    divisor = f.intrinsic("smax", b.type, b, one, hoist=True) if may_be_zero else b
    if is_signed:  # for a negative x, floor(x / d) is ~(~x / d)
        sign = f.binary("ashr", a, a.type.bits - 1, hoist=True)
        flipped = f.binary("udiv", f.binary("xor", a, sign, hoist=True), divisor, hoist=True)
        quotient = f.binary("xor", flipped, sign, hoist=True)
    else:
        quotient = f.binary("udiv", a, divisor, hoist=True)
    if not may_be_zero:
        return quotient
    is_zero = f.binary("icmp slt", b, one, hoist=True)
    return f.select(is_zero, constant(a.type, 0), quotient, hoist=True)


def _separate(index: Index) -> tuple[Index, Index]:
    """The part that all lanes share, and the rest."""
    varying = tuple(term for term in index.terms if any(v.varies for v in term[0].variables))
    uniform = tuple(term for term in index.terms if term not in varying)
    return Index(uniform, index.offset), Index(varying)


def _fits_int32(index: Index) -> bool:
    """What all lanes share is computed in 64 bits in any case."""
    atoms = (atom for atom, _ in _separate(index)[1].terms)
    factors = (
        x for atom in atoms for x in (atom.factors if isinstance(atom, Product) else (atom,))
    )
    return max(-index.low, index.high) < _INT32_LIMIT and all(
        _fits_int32(x.left) and _fits_int32(x.right) for x in factors if isinstance(x, Compound)
    )
