"""The expressions that an arena's offsets become."""

from satura.ir import dims
from satura.lowering.arena import _highest


def test_the_highest_of_many_unrelated_ends_can_be_evaluated():
    sizes = {f"n{i}": i * 37 % 1001 for i in range(1001)}
    assert dims.evaluate(_highest(map(dims.symbol, sizes)), sizes.__getitem__) == 1000
