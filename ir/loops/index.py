"""Index arithmetic, kept in a canonical form that shows strides and bounds.

An `Index` is a constant plus multiples of atoms. Ranges let divisions cancel, so a chain of
reshapes and transposes usually comes out as a plain strided address. Where extents are known only
at run time, so are ranges: a counter then has bounds that are indices themselves.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from satura.ir import dims
from satura.ir.dims import Dim, Symbolic

Function = Literal["div", "mod", "min", "max", "broadcast"]

_FUNCTIONS: Mapping[Function, Callable[[float, float], float]] = {
    "div": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else a,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}
#: Whole numbers, or NaN for a situation in which a loop has no iteration.
Examples = tuple[float, ...]

#: No size, and no tensor's count of elements, is larger. A program checks that before it runs.
LARGEST = 1 << 47
#: How many atoms one proof may replace by their bounds.
_PROOF_STEPS = 12


class Atom:
    """An integer between `low` and `high`, both included. Its text is its identity."""

    __slots__ = ("_examples", "depth", "high", "low", "text", "variables")

    def __init__(self, text: str, low: int, high: int, parts: Iterable[Index] = ()) -> None:
        self.text, self.low, self.high = text, low, high
        atoms = [atom for part in parts for atom, _ in part.terms]
        self.variables: frozenset[Variable] = frozenset().union(*(x.variables for x in atoms))
        #: Greater than that of each atom that it is made of or bounded by.
        self.depth: int = 1 + max((x.depth for x in atoms), default=0)
        self._examples: Examples | None = None

    @property
    def examples(self) -> Examples:
        """Its values in a few situations that can occur, which refute most false claims at once."""
        if self._examples is None:
            self._examples = self._find_examples()
        return self._examples

    def _find_examples(self) -> Examples:
        raise NotImplementedError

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

    __slots__ = ("least", "most", "varies")

    def __init__(self, name: str, low: IndexLike, high: IndexLike, varies: bool = False) -> None:
        self.least, self.most = Index.of(low), Index.of(high)
        super().__init__(name, self.least.low, self.most.high, (self.least, self.most))
        self.variables = frozenset({self})
        self.varies = varies

    def _find_examples(self) -> Examples:
        ranges = zip(self.least.examples, self.most.examples, (2, 0, 1, 2))
        return tuple(
            lo + (hi - lo) * half // 2 if lo <= hi else math.nan for lo, hi, half in ranges
        )


class Size(Variable):
    """A symbol of the kernel's shapes, which has one value throughout a call."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, 0, LARGEST)
        self.depth = 0

    def _find_examples(self) -> Examples:
        odd = zlib.crc32(self.text.encode()) | 1
        return 300 + odd % 500, 300 + odd % 700, 40 + odd % 900, 1


class Compound(Atom):
    """Floor division or remainder, the least or the greatest of two, or `dims.broadcast`.

    A divisor is never negative, and a quotient by zero is zero.
    """

    __slots__ = ("function", "left", "right")

    def __init__(self, function: Function, left: Index, right: Index, low: int, high: int) -> None:
        if function in ("div", "mod"):
            text = f"({_operand(left)} {'/' if function == 'div' else '%'} {_operand(right)})"
        else:
            text = f"{function}({left}, {right})"
        super().__init__(text, low, high, (left, right))
        self.function, self.left, self.right = function, left, right

    def _find_examples(self) -> Examples:
        pairs = zip(self.left.examples, self.right.examples)
        return tuple(
            _FUNCTIONS[self.function](a, b) if a + b == a + b else math.nan for a, b in pairs
        )


class Product(Atom):
    """Two or more atoms that are no products themselves, multiplied."""

    __slots__ = ("factors",)

    def __init__(self, factors: Iterable[Atom]) -> None:
        self.factors = tuple(sorted(factors, key=lambda atom: (-atom.depth, atom.text)))
        low = high = 1
        for atom in self.factors:
            corners = [x * y for x in (low, high) for y in (atom.low, atom.high)]
            low, high = min(corners), max(corners)
        parts = (Index(((atom, 1),)) for atom in self.factors)
        super().__init__("*".join(atom.text for atom in self.factors), low, high, parts)

    def _find_examples(self) -> Examples:
        return tuple(map(math.prod, zip(*(atom.examples for atom in self.factors))))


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
        return _of_dimension(value) if isinstance(value, Symbolic) else Index((), int(value))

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

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def examples(self) -> Examples:
        totals: Examples = (self.offset,) * 4
        for atom, coefficient in self.terms:
            totals = tuple(total + coefficient * x for total, x in zip(totals, atom.examples))
        return totals

    def at_most(self, other: IndexLike) -> bool:
        """Whether self <= other is certain."""
        gap = Index.of(other) - self
        return gap.low >= 0 or (gap.is_open and _is_non_negative(gap, _PROOF_STEPS))

    def is_within(self, extent: IndexLike) -> bool:
        """Whether 0 <= self < extent is certain."""
        return Index().at_most(self) and self.at_most(Index.of(extent) - 1)

    @property
    def is_open(self) -> bool:
        """Whether it depends on a size, so that its range in numbers says little."""
        return any(max(-x.low, x.high) >= LARGEST >> 20 or x.depth > 1 for x in self.variables)

    def step(self, name: str) -> Index | None:
        """What one step of a variable adds, or None if that depends on the variable."""
        step = Index()
        for atom, coefficient in self.terms:
            if any(variable.text == name for variable in atom.variables):
                others = [x for x in _factors(atom) if x.text != name]
                is_linear = len(others) == len(_factors(atom)) - 1
                if not is_linear or any(v.text == name for x in others for v in x.variables):
                    return None
                step += _monomial(others, coefficient)
        return step

    def stride(self, name: str) -> int | None:
        """The step that one step of a variable causes, or None if that is no constant."""
        step = self.step(name)
        return step.offset if step is not None and step.is_constant else None

    @property
    def lane_stride(self) -> int | None:
        """The step from each lane to the next, or None if that is no constant."""
        varying = [(x, c) for x, c in self.terms if any(v.varies for v in x.variables)]
        if not varying:
            return 0
        (atom, coefficient), *others = varying
        return coefficient if atom.text == LANE and not others else None

    def substitute(self, values: Mapping[str, IndexLike]) -> Index:
        """This index with the named variables replaced."""
        result = Index((), self.offset)
        for atom, coefficient in self.terms:
            value = Index.of(values.get(atom.text, Index(((atom, 1),))))
            if not isinstance(atom, Variable) and any(v.text in values for v in atom.variables):
                value = _rebuilt(atom, values)
            result += value * coefficient
        return result

    def __add__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        other = Index.of(other)
        if not self.terms or not other.terms:
            return Index(self.terms or other.terms, self.offset + other.offset)
        return _sum((*self.terms, *other.terms), self.offset + other.offset)

    def __mul__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            terms = tuple((atom, c * other) for atom, c in self.terms) if other else ()
            return Index(terms, self.offset * other)
        other = Index.of(other)
        if not self.terms or not other.terms:
            return other * self.offset if other.terms else self * other.offset
        mixed = [
            (Product((*_factors(a), *_factors(b))), c * d)
            for a, c in self.terms
            for b, d in other.terms
        ]
        plain = (self * other.offset).terms + (other * self.offset).terms
        return _sum((*mixed, *plain), self.offset * other.offset)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: IndexLike) -> Index:
        return self + -other

    def __rsub__(self, other: Dim) -> Index:
        return -self + other

    def __floordiv__(self, divisor: IndexLike) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: IndexLike) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: IndexLike) -> tuple[Index, Index]:
        """For a positive divisor. With one of zero, both are arbitrary."""
        by = Index.of(divisor)
        return self._by_number(by.offset) if by.is_constant else self._by_size(by)

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """(whole, rest) with self = whole * divisor + rest, and no multiple left in rest."""
        whole = tuple((atom, c // divisor) for atom, c in self.terms if c % divisor == 0)
        rest = tuple((atom, c) for atom, c in self.terms if c % divisor)
        low = Index(rest, self.offset).low
        carry = (low if abs(low) < LARGEST >> 20 else self.offset) // divisor
        return Index(whole, carry), Index(rest, self.offset - carry * divisor)

    def _by_number(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._split(divisor)
        if rest.is_within(divisor):
            return whole, rest
        # (g*a + r) / (g*d) is a / d where 0 <= r < g: this keeps the lane out of divisions.
        for common in sorted({math.gcd(c, divisor) for _, c in rest.terms} - {1}, reverse=True):
            upper, lower = rest._split(common)
            if lower.is_within(common):
                quotient, remainder = upper._by_number(divisor // common)
                return whole + quotient, remainder * common + lower
        by = Index((), divisor)
        quotient = Index.of(Compound("div", rest, by, rest.low // divisor, rest.high // divisor))
        return whole + quotient, Index.of(Compound("mod", rest, by, 0, divisor - 1))

    def _by_size(self, divisor: Index) -> tuple[Index, Index]:
        whole, rest = Index(), self
        leading, scale = max(divisor.terms, key=lambda term: len(_factors(term[0])))
        needed = Counter(_factors(leading))
        for atom, coefficient in self.terms:
            factors = Counter(_factors(atom))
            if coefficient % scale == 0 and needed <= factors and (atom, coefficient) in rest.terms:
                part = _monomial(list((factors - needed).elements()), coefficient // scale)
                if len((smaller := rest - part * divisor).terms) < len(rest.terms):
                    whole, rest = whole + part, smaller
        if rest == Index() or rest.is_within(divisor):
            return whole, rest
        remainder = Compound("mod", rest, divisor, 0, divisor.high - 1)
        return whole + _quotient(rest, divisor), Index.of(remainder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.terms, self.offset) == (other.terms, other.offset)

    def __hash__(self) -> int:
        return hash((self.terms, self.offset))

    def __repr__(self) -> str:
        parts = [atom.text if c == 1 else f"{c}*{atom.text}" for atom, c in self.terms]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts).replace("+ -", "- ")


IndexLike = Index | Dim


def minimum(a: IndexLike, b: IndexLike) -> Index:
    a, b = Index.of(a), Index.of(b)
    if (is_less := a.at_most(b)) or b.at_most(a):
        return a if is_less else b
    return Index.of(Compound("min", a, b, min(a.low, b.low), min(a.high, b.high)))


def maximum(a: IndexLike, b: IndexLike) -> Index:
    a, b = Index.of(a), Index.of(b)
    if (is_less := a.at_most(b)) or b.at_most(a):
        return b if is_less else a
    return Index.of(Compound("max", a, b, max(a.low, b.low), max(a.high, b.high)))


def flatten(position: Sequence[IndexLike], extents: Sequence[IndexLike]) -> Index:
    """The row-major offset of a position."""
    offset = Index()
    for coordinate, extent in zip(position, extents, strict=True):
        offset = offset * extent + coordinate
    return offset


def unflatten(offset: IndexLike, extents: Sequence[IndexLike]) -> tuple[Index, ...]:
    """The position at a row-major offset, which must lie inside the extents."""
    rest, position = Index.of(offset), []
    outermost = next((axis for axis, extent in enumerate(extents) if extent != 1), 0)
    for axis in reversed(range(len(extents))):
        rest, coordinate = (Index(), rest) if axis == outermost else divmod(rest, extents[axis])
        position.append(coordinate)
    return tuple(reversed(position))


def _operand(index: Index) -> str:
    return (
        str(index) if index.is_constant or isinstance(index.sole_atom, Variable) else f"({index})"
    )


def _factors(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


def _monomial(factors: Sequence[Atom], coefficient: int) -> Index:
    if not factors:
        return Index((), coefficient)
    return Index(((factors[0] if len(factors) == 1 else Product(factors), coefficient),))


def _quotient(left: Index, right: Index) -> Index:
    return Index.of(Compound("div", left, right, min(left.low, 0), max(left.high, 0)))


@functools.lru_cache(maxsize=1 << 14)
def _of_dimension(dim: Symbolic) -> Index:
    def factor(atom: dims.Symbol | dims.Opaque) -> Index:
        if isinstance(atom, dims.Symbol):
            return Index.of(Size(atom.name))
        left, right = Index.of(atom.left), Index.of(atom.right)
        if atom.function != "floordiv":
            return _combined(atom.function, left, right)
        if right.low < 0:
            sign = maximum(minimum(right, 1), -1)
            left, right = left * sign, right * sign
        return left // right if right.is_constant else _quotient(left, right)

    return sum((math.prod(map(factor, m), start=Index((), c)) for m, c in dim.terms), Index())


def _combined(function: Function, left: Index, right: Index) -> Index:
    if function in ("div", "mod"):
        return divmod(left, right)[function == "mod"]
    if function == "broadcast":
        return Index.of(Compound(function, left, right, 0, max(left.high, right.high)))
    return minimum(left, right) if function == "min" else maximum(left, right)


def _rebuilt(atom: Atom, values: Mapping[str, IndexLike]) -> Index:
    if isinstance(atom, Compound):
        return _combined(atom.function, atom.left.substitute(values), atom.right.substitute(values))
    return math.prod((Index.of(x).substitute(values) for x in _factors(atom)), start=Index((), 1))


def _sum(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    total: dict[Atom, int] = {}
    for atom, coefficient in terms:
        total[atom] = total.get(atom, 0) + coefficient
    for atom, coefficient in total.items():
        for at, factor in enumerate(factors := _factors(atom) if coefficient else ()):
            if isinstance(factor, Compound) and factor.function == "mod":
                # d * (x / d) + x % d is x.
                scale = _monomial(factors[:at] + factors[at + 1 :], coefficient)
                quotient = Index(((Compound("div", factor.left, factor.right, 0, 0), 1),))
                partners = (quotient * factor.right * scale).terms
                if all(total.get(partner) == c for partner, c in partners):
                    gone, joined = {atom, *dict(partners)}, factor.left * scale
                    kept = [term for term in total.items() if term[0] not in gone]
                    return _sum([*kept, *joined.terms], offset + joined.offset)
    kept = sorted(((a, c) for a, c in total.items() if c), key=lambda t: (-abs(t[1]), t[0].text))
    return Index(tuple(kept), offset)


def _is_non_negative(index: Index, steps: int) -> bool:
    """Replaces the deepest atom by whichever of its bounds makes `index` least, and goes on."""
    if index.low >= 0:
        return True
    if not steps or not index.terms or any(value < 0 for value in index.examples):
        return False
    atom = max((x for term, _ in index.terms for x in _factors(term)), key=lambda x: x.depth)
    scale, rest = Index(), Index((), index.offset)
    for term, coefficient in index.terms:
        factors = list(_factors(term))
        if atom in factors:
            factors.remove(atom)
            scale += _monomial(factors, coefficient)
        else:
            rest += _monomial(factors, coefficient)
    if isinstance(atom, Size) or scale.low < 0 < scale.high:
        return False

    def holds_at(bound: IndexLike) -> bool:
        return _is_non_negative(scale * bound + rest, steps - 1)

    rises = scale.low >= 0
    if isinstance(atom, Variable):
        return holds_at(atom.least if rises else atom.most)
    assert isinstance(atom, Compound)
    left, right = atom.left, atom.right
    if atom.function == "div" and (right.is_constant or not rises):
        # Times the divisor, the index is whole, so being above minus the divisor is enough.
        dividend = left - right + 1 if rises else left
        slacks = (right - 1,) if right.is_constant else (right - 1, Index())
        return any(_is_non_negative(scale * dividend + rest * right + x, steps - 1) for x in slacks)
    if atom.function in ("div", "mod"):
        return holds_at(atom.low if rises else right - 1)
    needs_both = atom.function == "broadcast" or rises == (atom.function == "min")
    return (all if needs_both else any)(map(holds_at, (left, right)))
