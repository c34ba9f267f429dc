"""Dynamic models, each with inputs that it must refuse and inputs that it must take."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from satura import InputError, LimitError
from support.expansions import normal
from support.results import model_of, reference


@dataclass(frozen=True)
class Case:
    model: ModelProto
    right: dict
    wrong: dict
    error: type
    #: What the message must hold.
    words: tuple[str, ...]

    @property
    def answer(self):
        return reference(self.model, self.right)[0]


def shaped(**shapes):
    return {name: normal(*shape) for name, shape in shapes.items()}


_PRODUCT = model_of("g (float[m, k] a, float[j, n] b) => (float[m, n] y) { y = MatMul(a, b) }")
_SPREAD = model_of(
    """g (float[1] x, int64[2] shape) => (float[m] y) <int64[1] axes = {1}> {
        spread = Expand(x, shape)
        y = ReduceSum <keepdims = 0> (spread, axes)
    }"""
)

CASES = {
    "no-broadcast": Case(
        model_of("g (float[n] a, float[n] b) => (float[n] y) { [sum] y = Add(a, b) }"),
        shaped(a=[1], b=[3]),
        shaped(a=[2], b=[3]),
        InputError,
        ("'sum'", "dimension 0 of input 'b'", "'a' has shape [2]", "'b' has shape [3]"),
    ),
    "unequal-depths": Case(
        _PRODUCT,
        shaped(a=[2, 3], b=[3, 5]),
        shaped(a=[2, 3], b=[4, 5]),
        InputError,
        ("dimension 1 of input 'a'", "'a' has shape [2, 3]", "'b' has shape [4, 5]"),
    ),
    "large-window": Case(
        model_of(
            "g (float[1, 2, h, w] x) => (float[1, 3, a, b] y) { [conv] y = Conv(x, k) }",
            k=normal(3, 2, 5, 5),
        ),
        shaped(x=[1, 2, 5, 6]),
        shaped(x=[1, 2, 9, 4]),
        InputError,
        ("'conv'", "dimension 3 of input 'x'", "'x' has shape [1, 2, 9, 4]"),
    ),
    "beyond-memory": Case(
        _PRODUCT,
        shaped(a=[2, 0], b=[0, 5]),
        shaped(a=[2**22, 0], b=[0, 2**22]),
        LimitError,
        ("memory", "'a' has shape [4194304, 0]"),
    ),
    "overflow": Case(
        _PRODUCT,
        shaped(a=[2, 3], b=[3, 5]),
        shaped(a=[2**40, 0], b=[0, 2**40]),
        LimitError,
        ("'a' has shape [1099511627776, 0]",),
    ),
    "negative-value": Case(
        _SPREAD,
        {"x": normal(1), "shape": np.array([2, 3])},
        {"x": normal(1), "shape": np.array([-2, 3])},
        InputError,
        ("'spread'", "'shape' is [-2, 3]"),
    ),
    "value-beyond-memory": Case(
        _SPREAD,
        {"x": normal(1), "shape": np.array([2, 3])},
        {"x": normal(1), "shape": np.array([2**44, 3])},
        LimitError,
        ("'shape' is [17592186044416, 3]",),
    ),
}
