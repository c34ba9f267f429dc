"""Dimensions: integers, or canonical polynomials over symbols.

Two dimensions compare equal only if they are equal for every value of their symbols. Unequal
means "not known to be equal", never "known to differ". Symbols are non-negative.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations
from numbers import Integral
from typing import Any, Literal, overload


@dataclass(frozen=True)
class Symbol:
    name: str

    def __str__(self) -> str:
        return self.name if self.name.isidentifier() else repr(self.name)


@dataclass(frozen=True)
class Opaque:
    """A function of two dimensions that no polynomial can express.

    A quotient by zero is zero, and `broadcast` is its right side if its left is 1.
    """

    function: Literal["floordiv", "min", "max", "broadcast"]
    left: Dim
    right: Dim

    # These nest deeply, and are hashed and sorted by their text all the time.
    @cached_property
    def _text(self) -> str:
        return f"{self.function}({self.left}, {self.right})"

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)


Monomial = tuple[Symbol | Opaque, ...]


@dataclass(frozen=True)
class Symbolic:
    """A sum of coefficient * monomial that mentions at least one symbol."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, _NUMBERS) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _NUMBERS) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        def term(monomial: Monomial, coefficient: int) -> str:
            factors = [] if coefficient == 1 and monomial else [str(coefficient)]
            return "*".join([*factors, *map(str, monomial)])

        return " + ".join(term(*pair) for pair in self.terms).replace("+ -", "- ")


Dim = int | Symbolic
Shape = tuple[Dim, ...]

#: The cases of a proof double with each min or max, so none is tried for a longer text.
_LONGEST_PROOF = 400

_NUMBERS = (int, Symbolic, Integral)
_cached = lru_cache(maxsize=1 << 14)


def symbol(name: str) -> Symbolic:
    return of_atom(Symbol(name))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Dim, b: Dim) -> Dim: ...
def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


@overload
def round_up(a: int, unit: int) -> int: ...
@overload
def round_up(a: Dim, unit: int) -> Dim: ...
def round_up(a: Dim, unit: int) -> Dim:
    return ceil_div(a, unit) * unit


def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b is certain."""
    gap = a - b
    return _is_non_negative(gap) if isinstance(gap, Symbolic) else gap >= 0


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is certain."""
    gap = a - b
    return isinstance(gap, int) and gap != 0


def minimum(a: Dim, b: Dim) -> Dim:
    return b if at_least(a, b) else a if at_least(b, a) else _commutative("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return a if at_least(a, b) else b if at_least(b, a) else _commutative("max", a, b)


def is_never_one(dim: Dim) -> bool:
    """Whether an axis of this extent is certain not to be one that broadcasts."""
    terms = _terms(dim)
    step = math.gcd(*(c for m, c in terms if m))
    constant = sum(c for m, c in terms if not m)
    return constant != 1 if not step else (constant - 1) % step != 0 or at_least(dim, 2)


def vanishes_with(a: Dim, b: Dim) -> bool:
    """Whether a is certain to be 0 when b is."""
    if a == 0 or (isinstance(b, Symbolic) and _exact_quotient(a, b) is not None):
        return True
    (monomial, _), *others = _terms(b)
    if others or not monomial:
        return False
    if len(monomial) > 1 or sole_atom(b) is None:
        return all(vanishes_with(a, of_atom(atom)) for atom in monomial)
    if name := symbol_name(b):
        with suppress(ValueError):
            return substitute(a, {name: 0}) == 0
    # An axis that is 0 stays so in a broadcast.
    return any(
        _broadcast_parts(b) <= _broadcast_parts(of_atom(atom))
        for factors, _ in _terms(a)
        for atom in factors
        if len(_terms(a)) == 1
    )


def broadcast(a: Dim, b: Dim) -> Dim:
    """The extent of a broadcast axis; ValueError if the two can never be broadcast."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"dimensions {a} and {b} cannot be broadcast together")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    found = _broadcast_parts(a) | _broadcast_parts(b)
    parts = sorted((x for x in found if not any(_is_capped(x, y) for y in found)), key=str)
    if decisive := [part for part in parts if is_never_one(part)]:
        return decisive[0]
    result = parts[0]
    for part in parts[1:]:
        result = of_atom(Opaque("broadcast", result, part))
    return result


def evaluate(dim: Dim, value_of: Callable[[str], int]) -> int:
    """`dim` as a number, whether or not the extents in it can be broadcast."""

    def factor(atom: Symbol | Opaque) -> int:
        if isinstance(atom, Symbol):
            return value_of(atom.name)
        a, b = evaluate(atom.left, value_of), evaluate(atom.right, value_of)
        if atom.function == "floordiv":
            return a // b if b else 0
        return {"min": min(a, b), "max": max(a, b), "broadcast": b if a == 1 else a}[atom.function]

    return sum(c * math.prod(map(factor, m)) for m, c in _terms(dim))


def substitute(dim: Dim, values: Mapping[Any, Dim]) -> Dim:
    """`dim` with the named symbols replaced, and any functions that are keys themselves."""

    def factor(atom: Symbol | Opaque) -> Dim:
        if isinstance(atom, Symbol):
            return values.get(atom.name, of_atom(atom))
        if atom in values:
            return values[atom]
        return FUNCTIONS[atom.function](
            substitute(atom.left, values), substitute(atom.right, values)
        )

    if isinstance(dim, int):
        return dim
    return sum((c * product(map(factor, m)) for m, c in dim.terms), start=0)


@_cached
def symbols(dim: Dim) -> frozenset[str]:
    atoms = {atom for monomial, _ in _terms(dim) for atom in monomial}
    return frozenset().union(
        *({x.name} if isinstance(x, Symbol) else symbols(x.left) | symbols(x.right) for x in atoms)
    )


def atoms(dim: Dim) -> list[Symbol | Opaque]:
    """All that `dim` is made of, in the order of its text."""
    found: list[Symbol | Opaque] = []
    for atom in (atom for monomial, _ in _terms(dim) for atom in monomial):
        found += (
            [atom] if isinstance(atom, Symbol) else [atom, *atoms(atom.left), *atoms(atom.right)]
        )
    return found


def of_atom(atom: Symbol | Opaque) -> Symbolic:
    return Symbolic((((atom,), 1),))


def common_factor(*values: Dim) -> int:
    """The greatest number that is certain to divide them all."""
    return math.gcd(*(c for dim in values for _, c in _terms(dim)))


def symbol_name(dim: Dim) -> str | None:
    """The name of the symbol that `dim` consists of, if it is nothing more."""
    atom = sole_atom(dim)
    return atom.name if isinstance(atom, Symbol) else None


def sole_atom(dim: Dim) -> Symbol | Opaque | None:
    """The atom that `dim` consists of, if it is nothing more."""
    match _terms(dim):
        case (((atom,), 1),):
            return atom
    return None


def to_json(dim: Dim) -> Any:
    """A list of terms, each a coefficient and then its factors."""

    def factor(x: Symbol | Opaque) -> Any:
        return x.name if isinstance(x, Symbol) else [x.function, to_json(x.left), to_json(x.right)]

    return [[c, *map(factor, m)] for m, c in _terms(dim)]


def from_json(terms: Any) -> Dim:
    def factor(x: Any) -> Symbol | Opaque:
        return Symbol(x) if isinstance(x, str) else Opaque(x[0], from_json(x[1]), from_json(x[2]))

    return _polynomial((tuple(map(factor, m)), c) for c, *m in terms)


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Symbolic) else (((), int(dim)),)


@_cached
def _add(a: Symbolic, b: Dim) -> Dim:
    return _polynomial([*a.terms, *_terms(b)])


@_cached
def _multiply(a: Symbolic, b: Dim) -> Dim:
    return _polynomial((m + n, c * d) for m, c in a.terms for n, d in _terms(b))


@_cached
def _is_non_negative(dim: Symbolic) -> bool:
    doubtful = [(m, c) for m, c in dim.terms if c < 0 or not all(map(_non_negative, m))]
    if not doubtful:
        return True
    if len(str(dim)) > _LONGEST_PROOF:
        return False
    # An atom that is a term by itself gives way to its operands, the outermost first.
    atoms = [(m[0], c) for m, c in dim.terms if len(m) == 1 and isinstance(m[0], Opaque)]
    for atom, c in sorted(atoms, key=lambda pair: -len(str(pair[0]))):
        assert isinstance(atom, Opaque)
        rest, left, right = dim - c * of_atom(atom), atom.left, atom.right
        if atom.function in ("min", "max"):
            sides = (at_least(rest + c * side, 0) for side in (left, right))
            return any(sides) if (atom.function == "max") == (c > 0) else all(sides)
        if atom.function == "floordiv" and isinstance(right, int) and right > 0:
            # A whole number that is above -1 is not negative.
            return at_least(right * rest + c * (left - right + 1 if c > 0 else left), 1 - right)
    return False


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        total[tuple(sorted(monomial, key=str))] += coefficient
    kept = [(m, c) for m, c in total.items() if c]
    if not any(m for m, _ in kept):
        return total[()]
    return Symbolic(tuple(sorted(kept, key=lambda t: (-len(t[0]), [*map(str, t[0])]))))


def _commutative(function: Literal["min", "max"], a: Dim, b: Dim) -> Dim:
    return of_atom(Opaque(function, *sorted((a, b), key=str)))


def _is_capped(a: Dim, b: Dim) -> bool:
    """Whether a is min(c, b) for a positive c. If that broadcasts with b at all, it gives b."""
    atom = sole_atom(a)
    if not isinstance(atom, Opaque) or atom.function != "min":
        return False
    return any(x == b and at_least(c, 1) for x, c in permutations((atom.left, atom.right)))


def _broadcast_parts(dim: Dim) -> set[Dim]:
    atom = sole_atom(dim)
    if isinstance(atom, Opaque) and atom.function == "broadcast":
        return _broadcast_parts(atom.left) | _broadcast_parts(atom.right)
    return {dim}


def _non_negative(atom: Symbol | Opaque) -> bool:
    if isinstance(atom, Symbol) or atom.function == "broadcast":
        return True
    sides = at_least(atom.left, 0), at_least(atom.right, 0)
    return any(sides) if atom.function == "max" else all(sides)


@_cached
def _floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return 0
    if isinstance(b, int):
        inexact = [c for m, c in _terms(a) if m and c % b]
        if b > 0 and inexact and max(inexact) < 0:
            return -_floordiv(b - 1 - a, b)  # so that the sign of a rounded-up extent shows
        # The constant is reduced too, so that (n - 1) // 2 + 1 and (n + 1) // 2 are one dimension.
        whole = _polynomial((m, c // b) for m, c in _terms(a) if c % b == 0 or not m)
        rest = a - whole * b
        if isinstance(rest, int):
            return whole + rest // b
        if at_least(b - 1, rest) and at_least(rest, 0):  # so that an empty axis is known to be
            return whole
        (monomial, coefficient), *others = rest.terms
        match monomial, coefficient, [m for m, _ in others if m]:
            case (Opaque("floordiv", left, int(inner)) as atom,), 1, [] if inner > 0 and b > 0:
                return whole + _floordiv(left + (rest - of_atom(atom)) * inner, inner * b)
        return whole + of_atom(Opaque("floordiv", rest, b))
    quotient = _exact_quotient(a, b)
    return of_atom(Opaque("floordiv", a, b)) if quotient is None else quotient


def _exact_quotient(a: Dim, b: Symbolic) -> Dim | None:
    """Polynomial long division; terms are sorted with the highest degree first."""
    divisor, scale = b.terms[0]
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = _terms(a)[0]
        if coefficient % scale or Counter(divisor) - Counter(monomial):
            return None
        left = tuple((Counter(monomial) - Counter(divisor)).elements())
        step = _polynomial([(left, coefficient // scale)])
        quotient, a = quotient + step, a - step * b
    return quotient


FUNCTIONS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": _floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
