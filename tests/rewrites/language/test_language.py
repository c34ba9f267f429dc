"""The language against egglog and the IR, and its helpers against NumPy."""

import itertools
import math

import numpy as np
import pytest
from egglog import bindings

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Op
from satura.rewrites.helpers import HELPERS, axes, shapes, tensors
from satura.rewrites.language.declarations import (
    FOLDER,
    Variant,
    native_language,
    operators_by_class,
)

OPAQUE = {"Const", "Folded", "If", "Input", "Loop", "Onnx", "OnnxCall", "Size", "Random"}
PERMUTATIONS = list(itertools.permutations(range(3)))
SHAPES = [(12,), (3, 4), (4, 3), (1, 12), (2, 3, 2), (3, 1, 4), (2, 2, 3), (6, 2, 1)]


def test_the_declarations_are_valid_egglog():
    egraph = bindings.EGraph()
    for name in "language.egg", "native.egg":
        egraph.run_program(*egraph.parse_program((FOLDER / name).read_text(), name))
    assert "MatMul" in egraph.freeze().functions


def test_the_language_covers_the_ir():
    classes = [x for x in vars(ops).values() if isinstance(x, type) and issubclass(x, Op)]
    assert {x.__name__ for x in classes if x not in operators_by_class()} == OPAQUE
    variants = [x for x in native_language().names.values() if isinstance(x, Variant)]
    values = {variant.build() for variant in variants if not variant.parameters}
    assert values >= {*DType, *ops.UnaryFn, *ops.BinaryFn, *ops.Combine}


def test_every_helper_is_declared():
    assert HELPERS.keys() <= native_language().names.keys()


def test_permutations():
    x = np.arange(24).reshape(2, 3, 4)
    for p, q in itertools.product(PERMUTATIONS, repeat=2):
        assert np.array_equal(x.transpose(p).transpose(q), x.transpose(shapes.permute(p, q)))
        assert np.array_equal(x.transpose(p).transpose(axes.inverse(p)), x)
    for a, b in itertools.product(range(-3, 3), repeat=2):
        assert x.transpose(axes.swap_axes(3, a, b)).shape == x.swapaxes(a, b).shape
        assert x.transpose(axes.move_axis(3, a, b)).shape == np.moveaxis(x, a, b).shape


def test_keeps_order():
    for shape, perm in itertools.product([(2, 3, 4), (2, 1, 4), (1, 1, 4)], PERMUTATIONS):
        x = np.arange(math.prod(shape)).reshape(shape)
        assert axes.keeps_order(shape, perm) == np.array_equal(x.transpose(perm).ravel(), x.ravel())


def test_reshaped_axis():
    for before, after in itertools.product(SHAPES, repeat=2):
        old, new = np.indices(before).reshape(len(before), -1), np.indices(after)
        for axis in [axis for axis, size in enumerate(before) if size > 1]:
            same = [at for at in range(len(after)) if np.array_equal(new[at].ravel(), old[axis])]
            assert shapes.reshaped_axis(before, after, axis) == (same[0] if same else None)


def test_reshaped_operand():
    assert shapes.reshaped_operand((2, 3, 4), (6, 2, 2), (1, 1, 4)) == (1, 2, 2)
    for before, after in itertools.product(SHAPES, repeat=2):
        for operand in itertools.product(*({1, size} for size in before)):
            if (moved := shapes.reshaped_operand(before, after, operand)) is not None:
                x = np.arange(math.prod(operand)).reshape(operand)
                expected = np.broadcast_to(x, before).reshape(after)
                assert np.array_equal(np.broadcast_to(x.reshape(moved), after), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", DType)
def test_lossless(source):
    if source.is_float:
        bits = np.random.default_rng(0).integers(0, 256, 4096, np.uint8).view(source.numpy)
        values = bits[np.isfinite(bits.astype(np.float64))]
    else:
        least, greatest = source.limits
        values = np.array([least, greatest, greatest - 1], source.numpy)
    for result in DType:
        exact = [x.item() for x in values.astype(result.numpy)] == [x.item() for x in values]
        assert tensors.lossless(source, result) == exact, result
