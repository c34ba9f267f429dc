"""Index arithmetic and addresses, each part computed outside the loops that do not change it."""

from __future__ import annotations

from satura.codegen.ssa import Function
from satura.codegen.values import Value, constant, constants, vector
from satura.ir.loops.index import LANE, Atom, Compound, Index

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
            elif isinstance(atom, Compound) and any(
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
        for value, coefficient in self._terms(index, "i64", 1):
            if coefficient < 0:
                value = self._f.binary("mul", value, -1, hoist=True)
            base = self._f.offset(base, value, abs(coefficient) * size, hoist=True)
        return self._f.offset(base, index.offset, size)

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
            rest = f.splat(self._sum(uniform, element, 1), lanes, hoist=True)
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

    def _atom(self, atom: Atom, element: str, lanes: int) -> Value:
        f = self._f
        if not isinstance(atom, Compound):
            return f.cast("trunc", self.values[atom.text], vector(element, lanes), hoist=True)
        left = self._sum(atom.left, element, lanes)
        if atom.function in ("min", "max"):
            right = self._sum(atom.right, element, lanes)
            return f.intrinsic(f"s{atom.function}", left.type, left, right, hoist=True)
        divisor = atom.right.offset
        if atom.left.low >= 0:
            quotient = f.binary("udiv", left, divisor, hoist=True)
        else:  # for a negative x, floor(x / d) is ~(~x / d)
            sign = f.binary("ashr", left, left.type.bits - 1, hoist=True)
            flipped = f.binary("udiv", f.binary("xor", left, sign, hoist=True), divisor, hoist=True)
            quotient = f.binary("xor", flipped, sign, hoist=True)
        if atom.function == "div":
            return quotient
        return f.binary("sub", left, f.binary("mul", quotient, divisor, hoist=True), hoist=True)


def _separate(index: Index) -> tuple[Index, Index]:
    """The part that all lanes share, and the rest."""
    varying = tuple(term for term in index.terms if any(v.varies for v in term[0].variables))
    uniform = tuple(term for term in index.terms if term not in varying)
    return Index(uniform, index.offset), Index(varying)


def _fits_int32(index: Index) -> bool:
    compounds = (atom for atom, _ in index.terms if isinstance(atom, Compound))
    return max(-index.low, index.high) < _INT32_LIMIT and all(
        _fits_int32(atom.left) and _fits_int32(atom.right) for atom in compounds
    )
