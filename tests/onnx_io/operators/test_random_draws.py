"""Random operators have the distributions that they promise.

Every bound is over eight standard errors wide.
"""

import numpy as np
import pytest

from support.expansions import interpreted, one_node

DRAWS = 40_000


def draw(*node, **attributes):
    return interpreted(*one_node(*node, **attributes))[0]


def test_uniform():
    x = draw("RandomUniform", shape=[DRAWS], low=-1.0, high=3.0)
    assert -1 <= x.min() < -0.99 < 2.99 < x.max() <= 3
    assert x.mean() == pytest.approx(1, abs=0.05)


def test_normal():
    x = draw("RandomNormalLike", np.zeros(DRAWS), mean=2.0, scale=0.5)
    assert x.dtype == np.float64
    assert (x.mean(), x.std()) == pytest.approx((2, 0.5), abs=0.025)
    assert np.mean(np.abs(x - 2) < 0.5) == pytest.approx(0.683, abs=0.02)


def test_bernoulli():
    x = draw("Bernoulli", np.tile(np.float32([0, 0.2, 1]), (DRAWS, 1)))
    assert not x[:, 0].any() and x[:, 2].all()
    assert x[:, 1].mean() == pytest.approx(0.2, abs=0.02)


def test_multinomial():
    logits = np.float32([[0, -np.inf, np.log(3), -np.inf]])
    counts = np.bincount(draw("Multinomial", logits, sample_size=DRAWS)[0])
    assert len(counts) == 3 and counts[1] == 0
    assert counts[0] / DRAWS == pytest.approx(0.25, abs=0.02)
