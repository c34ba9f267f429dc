"""Symbolic dimensions against Python's integers."""

import itertools
import operator
import random

import pytest

from satura.ir import dims

A, B = dims.symbol("a"), dims.symbol("b")
SIZES = [{"a": a, "b": b} for a, b in itertools.product([0, 1, 2, 7, 12], repeat=2)]


def expression(rng, depth):
    """A random dimension, and a function that computes it on plain integers."""
    if not depth:
        leaf = rng.choice(["a", "b", rng.randint(-3, 6)])
        return dims.symbol(leaf) if leaf in SIZES[0] else leaf, lambda sizes: sizes.get(leaf, leaf)
    (left, f), (right, g) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    divisor = rng.choice([-2, 2, 3, 4])
    symbolic, plain = rng.choice(
        [
            *((op, op) for op in (operator.add, operator.sub, operator.mul)),
            (dims.minimum, min),
            (dims.maximum, max),
            (lambda x, _: x // divisor,) * 2,
            (lambda x, y: x // (y * y + 1),) * 2,
        ]
    )
    return symbolic(left, right), lambda sizes: plain(f(sizes), g(sizes))


def test_arithmetic_and_its_certainties_hold_for_every_size():
    rng = random.Random(0)
    for _ in range(600):
        (x, f), (y, g) = expression(rng, 3), expression(rng, 1)
        assert [dims.substitute(x, sizes) for sizes in SIZES] == list(map(f, SIZES))
        assert not dims.at_least(x, y) or all(f(sizes) >= g(sizes) for sizes in SIZES)
        assert not dims.vanishes_with(x, y) or all(g(sizes) or not f(sizes) for sizes in SIZES)
        assert not dims.differ(x, y) or all(f(sizes) != g(sizes) for sizes in SIZES)


def test_equal_expressions_are_one_dimension():
    assert (A + B) * (A - B) == A * A - B * B
    assert A * B * 12 // (B * 4) == 3 * A
    assert (A - 1) // 2 + 1 == (A + 1) // 2
    assert A - A == 0 and isinstance(A - A, int)


def test_quotients_stay_short_and_show_their_sign():
    assert ((A + 1) // 2 + 1) // 2 == (A + 3) // 4
    assert dims.round_up(A, 4) == A + -A % 4
    assert dims.at_least(-A % 4, 0) and dims.at_least(3, A % 4) and not dims.at_least(2, A % 4)
    assert dims.at_least(A, A // 2) and dims.at_least(512, dims.minimum(A, 512))


def test_two_unknowns_are_neither_equal_nor_different():
    assert A != B
    assert not dims.differ(A, B) and not dims.at_least(A, B)


def test_broadcasting():
    assert [dims.broadcast(*pair) for pair in ((A, 1), (1, A), (A, 5), (A, A))] == [A, A, 5, A]
    assert dims.broadcast(dims.broadcast(A, B), A) == dims.broadcast(B, A)
    assert dims.substitute(dims.broadcast(A, B), {"a": 1, "b": 0}) == 0
    assert dims.broadcast(dims.minimum(A, 512), A) == A
    assert dims.broadcast(dims.minimum(A, B), A) != A  # with a = 1 and b = 0, it is 0
    with pytest.raises(ValueError):
        dims.broadcast(2, 3)
