"""Value ranges: they hold for every element, and are unknown where nothing bounds a value."""

import random

import numpy as np
import pytest

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import postorder
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.rewrites.helpers.ranges import lower_bound, no_nan, range_of, upper_bound
from satura.rewrites.helpers.registry import Context
from support.rewriting import tensor

X = tensor("x", 64)
BYTES = tensor("b", 64, dtype=DType.U8)


@pytest.mark.parametrize(
    ("node", "facts"),
    [
        (X, (None, None, False)),
        (build.clip(X, -1, 6), (-1, 6, False)),
        (build.mul(X, X), (0, None, False)),
        (build.add(build.mul(build.unary(UnaryFn.SIGMOID, X), -4), 1), (-3, 1, False)),
        (build.div(build.cast(BYTES, DType.F32), 255), (0, 1, True)),
        (build.add(BYTES, 200), (0, 255, True)),
        (build.reduce(Combine.SUM, ops.Softmax(0)(X), [0]), (0, None, False)),
    ],
)
def test_known_ranges(node, facts):
    assert tuple(fact(Context(), node) for fact in (lower_bound, upper_bound, no_nan)) == facts


def random_term(source):
    nodes = [X, BYTES, build.cast(BYTES, DType.F32), build.clip(X, -3, 1e30)]
    while len(nodes) < 16:
        a, b = source.choice(nodes), source.choice(nodes)
        number = np.full(
            64, source.choice([0, 1, 3, 100, -2.5, np.inf][: 4 + 2 * a.dtype.is_float])
        )
        op, operands = source.choice(
            [
                (ops.Unary(source.choice(list(UnaryFn))), [a]),
                (ops.Unary(source.choice(list(UnaryFn)[:9])), [a]),
                (ops.Binary(source.choice(list(BinaryFn)[:9])), [a, b]),
                (ops.Binary(source.choice(list(BinaryFn)[:9])), [a, ops.constant(number, a.dtype)]),
                (ops.Cast(source.choice([DType.F16, DType.F32, DType.I8, DType.I64])), [a]),
            ]
        )
        try:
            nodes.append(op(*operands))
        except InvalidIRError:
            continue
    return nodes


def test_ranges_hold_for_every_element():
    source, rng = random.Random(0), np.random.default_rng(0)
    for _ in range(300):
        special = [np.nan, np.inf, -np.inf, 0, 3e38, -3e38]
        floats = np.array(
            [*special, *rng.standard_normal(58) * 10.0 ** rng.integers(-9, 9, 58)], "f"
        )
        values = {X: floats, BYTES: np.array([0, 255, *rng.integers(256, size=62)], np.uint8)}
        context = Context()
        for node in postorder(random_term(source)):
            if node not in values:
                with np.errstate(all="ignore"):
                    value = node.op.evaluate(*map(values.get, node.inputs))
                    values[node] = value.astype(node.dtype.numpy)
            low, high, may_be_nan = range_of(context, node)
            wide = values[node].astype(np.float64)
            assert not ((wide < low) | (wide > high)).any(), node.op
            assert may_be_nan or not np.isnan(wide).any(), node.op
