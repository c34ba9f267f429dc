"""Einsum, determinants and Fourier transforms against NumPy."""

import numpy as np
import pytest

from satura.ir.errors import ModelError
from support.expansions import Fixed, assert_outputs, check, interpreted, normal, one_node


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("ba", [(2, 3)]),
        ("aB,Bc,A", [(2, 3), (3, 4), (5,)]),
        ("i,j->ji", [(2,), (3,)]),
        ("iii->i", [(3, 3, 3)]),
        ("iji,jk->k", [(3, 2, 3), (2, 4)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j", [(2, 3, 4, 5), (5,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,ij,ij->j", [(2, 3), (2, 3), (1, 3)]),
        ("abc,cd->", [(2, 3, 4), (4, 5)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    actual = interpreted(*one_node("Einsum", *operands, equation=equation))
    assert_outputs(actual, [np.asarray(np.einsum(equation, *operands))])


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,jk", "names 2 operands"),
        ("ijk", "does not fit rank 2"),
        ("ij->k", "unknown one"),
        ("i1", "not a term"),
        ("ii", "must be equal"),
    ],
)
def test_invalid_equations(equation, message):
    with pytest.raises(ModelError, match=message):
        interpreted(*one_node("Einsum", normal(2, 3), equation=equation))


@pytest.mark.parametrize(
    "x", [normal(2, 3, 5, 5), np.eye(4, dtype="f")[::-1], np.ones((3, 3), "f")]
)
def test_det(x):
    assert_outputs(interpreted(*one_node("Det", x)), [np.asarray(np.linalg.det(x))], 1e-4)


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(upper):
    check("Trilu", normal(2, 4, 5), np.array(-1), upper=upper)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize(("points", "length"), [(7, 7), (7, 12), (12, 5), (1200, 1200)])
def test_dft(points, length):
    x = normal(2, points, 2, dtype=np.float64)
    z = x[..., 0] + 1j * x[..., 1]
    for operand, attributes, expected in [
        (x, {}, as_pairs(np.fft.fft(z, length))),
        (x, {"inverse": 1}, as_pairs(np.fft.ifft(z, length))),
        (x[..., :1], {"onesided": 1}, as_pairs(np.fft.rfft(z.real, length))),
        (x, {"inverse": 1, "onesided": 1}, np.fft.irfft(z, length)[..., None]),
    ]:
        actual = interpreted(*one_node("DFT", operand, Fixed(length), **attributes))
        assert_outputs(actual, [expected], 1e-9)


def test_a_long_prime_length():
    x = normal(1, 10007, 1, dtype=np.float64)
    assert_outputs(interpreted(*one_node("DFT", x)), [as_pairs(np.fft.fft(x[..., 0]))], 1e-9)


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(onesided):
    check("STFT", normal(2, 50, 1), Fixed(7), normal(16), onesided=onesided, tolerance=1e-4)
