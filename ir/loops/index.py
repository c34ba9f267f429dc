"""Index arithmetic, kept in a canonical form that shows strides and bounds.

An `Index` is a constant plus multiples of atoms. Ranges let divisions cancel, so a chain of
reshapes and transposes usually comes out as a plain strided address.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

Function = Literal["div", "mod", "min", "max"]


class Atom:
    """An integer between `low` and `high`, both included. Its text is its identity."""

    __slots__ = ("high", "low", "text", "variables")

    def __init__(self, text: str, low: int, high: int, variables: frozenset[Variable]) -> None:
        self.text, self.low, self.high, self.variables = text, low, high, variables

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


class Variable(Atom):
    """A loop counter, an int64 value bound by `Let`, or the lane.

    One that `varies` has a value of its own in each lane of a vector.
    """

    __slots__ = ("varies",)

    def __init__(self, name: str, low: int, high: int, varies: bool = False) -> None:
        super().__init__(name, low, high, frozenset())
        self.variables = frozenset({self})
        self.varies = varies


class Compound(Atom):
    """Floor division or remainder by a positive constant, or the least or greatest of two."""

    __slots__ = ("function", "left", "right")

    def __init__(self, function: Function, left: Index, right: Index, low: int, high: int) -> None:
        if function in ("min", "max"):
            text = f"{function}({left}, {right})"
        else:
            dividend = left if isinstance(left.sole_atom, Variable) else f"({left})"
            text = f"({dividend} {'/' if function == 'div' else '%'} {right})"
        super().__init__(text, low, high, left.variables | right.variables)
        self.function, self.left, self.right = function, left, right


LANE = "lane"


class Index:
    __slots__ = ("offset", "terms")

    def __init__(self, terms: tuple[tuple[Atom, int], ...] = (), offset: int = 0) -> None:
        self.terms, self.offset = terms, offset

    @staticmethod
    def of(value: IndexLike | Atom) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, Atom):
            return Index((), value.low) if value.low == value.high else Index(((value, 1),))
        return Index((), int(value))

    @staticmethod
    def lane(lanes: int) -> Index:
        """The position within a vector, of which at most `lanes` are active."""
        return Index.of(Variable(LANE, 0, lanes - 1, varies=True))

    @property
    def low(self) -> int:
        return self.offset + sum(c * (a.low if c > 0 else a.high) for a, c in self.terms)

    @property
    def high(self) -> int:
        return self.offset + sum(c * (a.high if c > 0 else a.low) for a, c in self.terms)

    @property
    def sole_atom(self) -> Atom | None:
        plain = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.offset
        return self.terms[0][0] if plain else None

    @property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    @property
    def varies(self) -> bool:
        """Whether the lanes of a vector may differ in it."""
        return any(variable.varies for variable in self.variables)

    def stride(self, name: str) -> int | None:
        """The step that one step of a variable causes, or None if that is no constant."""
        step = 0
        for atom, coefficient in self.terms:
            if atom.text == name:
                step = coefficient
            elif any(variable.text == name for variable in atom.variables):
                return None
        return step

    @property
    def lane_stride(self) -> int | None:
        """The step from each lane to the next, or None if that is no constant."""
        if any(variable.varies and variable.text != LANE for variable in self.variables):
            return None
        return self.stride(LANE)

    def substitute(self, values: Mapping[str, IndexLike]) -> Index:
        """This index with the named variables replaced."""
        result = Index((), self.offset)
        for atom, coefficient in self.terms:
            value: IndexLike = values.get(atom.text, Index(((atom, 1),)))
            if isinstance(atom, Compound) and any(v.text in values for v in atom.variables):
                value = _rebuild(
                    atom.function, atom.left.substitute(values), atom.right.substitute(values)
                )
            result += value * coefficient
        return result

    def __add__(self, other: IndexLike) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other)
        if not self.terms or not other.terms:
            return Index(self.terms or other.terms, self.offset + other.offset)
        return _sum((*self.terms, *other.terms), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        terms = tuple((atom, c * factor) for atom, c in self.terms) if factor else ()
        return Index(terms, self.offset * factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: IndexLike) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, divisor: int) -> Index:
        return self._divmod(divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return self._divmod(divisor)[1]

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """(whole, rest) with self = whole * divisor + rest, and no multiple left in rest."""
        whole = tuple((atom, c // divisor) for atom, c in self.terms if c % divisor == 0)
        rest = tuple((atom, c) for atom, c in self.terms if c % divisor)
        carry = Index(rest, self.offset).low // divisor
        return Index(whole, carry), Index(rest, self.offset - carry * divisor)

    def _divmod(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole, rest
        # (g*a + r) / (g*d) is a / d where 0 <= r < g: this keeps the lane out of divisions.
        for common in sorted({math.gcd(c, divisor) for _, c in rest.terms} - {1}, reverse=True):
            upper, lower = rest._split(common)
            if lower.high < common:
                quotient, remainder = upper._divmod(divisor // common)
                return whole + quotient, remainder * common + lower
        by = Index((), divisor)
        quotient = Index.of(Compound("div", rest, by, rest.low // divisor, rest.high // divisor))
        return whole + quotient, Index.of(Compound("mod", rest, by, 0, divisor - 1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.terms, self.offset) == (other.terms, other.offset)

    def __hash__(self) -> int:
        return hash((self.terms, self.offset))

    def __repr__(self) -> str:
        parts = [atom.text if c == 1 else f"{c}*{atom.text}" for atom, c in self.terms]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts).replace("+ -", "- ")


IndexLike = Index | int


def minimum(a: IndexLike, b: IndexLike) -> Index:
    a, b = Index.of(a), Index.of(b)
    gap = a - b
    if gap.high <= 0 or gap.low >= 0:
        return a if gap.high <= 0 else b
    return Index.of(Compound("min", a, b, min(a.low, b.low), min(a.high, b.high)))


def maximum(a: IndexLike, b: IndexLike) -> Index:
    a, b = Index.of(a), Index.of(b)
    gap = a - b
    if gap.high <= 0 or gap.low >= 0:
        return b if gap.high <= 0 else a
    return Index.of(Compound("max", a, b, max(a.low, b.low), max(a.high, b.high)))


def flatten(position: Sequence[IndexLike], extents: Sequence[int]) -> Index:
    """The row-major offset of a position."""
    offset = Index()
    for coordinate, extent in zip(position, extents, strict=True):
        offset = offset * extent + coordinate
    return offset


def unflatten(offset: IndexLike, extents: Sequence[int]) -> tuple[Index, ...]:
    """The position at a row-major offset, which must lie inside the extents."""
    rest, position = Index.of(offset), []
    outermost = next((axis for axis, extent in enumerate(extents) if extent != 1), 0)
    for axis in reversed(range(len(extents))):
        rest, coordinate = (Index(), rest) if axis == outermost else rest._divmod(extents[axis])
        position.append(coordinate)
    return tuple(reversed(position))


def _rebuild(function: Function, left: Index, right: Index) -> Index:
    if function in ("div", "mod"):
        return left._divmod(right.offset)[function == "mod"]
    return minimum(left, right) if function == "min" else maximum(left, right)


def _sum(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    total: dict[Atom, int] = {}
    for atom, coefficient in terms:
        total[atom] = total.get(atom, 0) + coefficient
    for atom, coefficient in total.items():
        if coefficient and isinstance(atom, Compound) and atom.function == "mod":
            # d * (x / d) + x % d is x.
            quotient = Compound("div", atom.left, atom.right, 0, 0)
            if total.get(quotient) == coefficient * atom.right.offset:
                del total[atom], total[quotient]
                joined = atom.left * coefficient
                return _sum([*total.items(), *joined.terms], offset + joined.offset)
    kept = sorted(((a, c) for a, c in total.items() if c), key=lambda t: (-abs(t[1]), t[0].text))
    return Index(tuple(kept), offset)
