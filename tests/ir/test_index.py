"""Index arithmetic over run-time sizes, against Python's integers."""

import itertools
import operator
import random

import pytest

from satura.ir.loops.index import Index, Size, Variable, flatten, maximum, minimum, unflatten

N, M = Index.of(Size("n")), Index.of(Size("m"))
ROW, COLUMN = Index.of(Variable("i", 0, N - 1)), Index.of(Variable("j", 0, M - 1))
#: Every iteration of the two loops, for some sizes.
POINTS = [
    {"n": n, "m": m, "i": i, "j": j}
    for n, m in itertools.product((1, 2, 5), (1, 3, 8))
    for i, j in itertools.product({0, n // 2, n - 1}, {0, m // 3, m - 1})
]
FUNCTIONS = [
    *[(f, f) for f in (operator.add, operator.sub, operator.mul)],
    (minimum, min),
    (maximum, max),
]


def leaf(rng):
    name, index = rng.choice([("n", N), ("m", M), ("i", ROW), ("j", COLUMN)])
    scale, offset = rng.choice([1, 1, 2, 4]), rng.choice([0, 0, 1, 3, -1])
    return index * scale + offset, [point[name] * scale + offset for point in POINTS]


def expression(rng, depth):
    """An index, and its value at each point."""
    if not depth:
        return leaf(rng)
    left, lefts = expression(rng, depth - 1)
    if rng.random() < 0.4:
        function, number = rng.choice([operator.floordiv, operator.mod]), rng.choice([2, 3, 4])
        divisor, divisors = rng.choice(
            [(number, [number] * len(POINTS)), (M, [point["m"] for point in POINTS])]
        )
        return function(left, divisor), list(map(function, lefts, divisors))
    right, rights = expression(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(FUNCTIONS)
    return symbolic(left, right), list(map(plain, lefts, rights))


@pytest.mark.parametrize("seed", range(4))
def test_simplifications_and_proofs_hold_at_every_point(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(100):
        (a, a_values), (b, b_values) = expression(rng, rng.randint(1, 3)), expression(rng, 1)
        assert [a.substitute(point) for point in POINTS] == list(map(Index.of, a_values)), a
        assert a.low <= min(a_values) and max(a_values) <= a.high, a
        if a.at_most(b):
            proofs += 1
            assert all(map(operator.le, a_values, b_values)), (a, b)
    assert proofs >= 5


def test_a_position_survives_flattening():
    assert unflatten(flatten((ROW, COLUMN), (N, M)), (N, M)) == (ROW, COLUMN)


def test_a_tile_is_proved_inside_only_with_its_remainder_clipped():
    tile = Index.of(Variable("tile", 0, (N + 7) // 8 - 1))
    whole = Index.of(Variable("row", 0, 7))
    clipped = Index.of(Variable("row", 0, minimum(8, N - 8 * tile) - 1))
    assert (8 * tile + clipped).is_within(N)
    assert not (8 * tile + whole).is_within(N)
