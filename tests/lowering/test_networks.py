"""Random networks through the native rules and kernels, against the graph interpreter.

SATURA_TEST_SEEDS widens the search.
"""

import dataclasses
import math
import os
import random

import numpy as np
import pytest

from satura import rewrites
from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.interpreter import interpret
from satura.ir.ops import Combine, UnaryFn
from satura.lowering import NativeCost, lower
from support.kernels import draw
from support.native import TARGETS, run_program, runnable
from support.rewriting import graph_of, tensor

SEEDS = int(os.environ.get("SATURA_TEST_SEEDS", 10))


class Network:
    """Grows a channels-first network, one random layer at a time."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)

    def weights(self, *shape, fan_in=1):
        return ops.constant(self.numbers.standard_normal(shape) / math.sqrt(fan_in), DType.F32)

    def width(self):
        return self.rng.choice([1, 3, 8, 16, 24, 32, 50, 64, 100])

    def window(self, x, kernel=None):
        rng, rank = self.rng, x.rank - 2
        kernel = kernel or rng.choice([1, 1, 2, 3, 3, 3, 5])
        stride, dilation = rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 1, 1, 2])
        span = (kernel - 1) * dilation + 1
        before = rng.choice([0, kernel // 2, kernel // 2])
        after = [max(rng.choice([before, kernel // 2]), span - before - n) for n in x.shape[2:]]
        return ops.Window(*((n,) * rank for n in (kernel, stride, dilation, before)), tuple(after))

    def conv(self, x, groups=1, channels=None, window=None):
        window, inner = window or self.window(x), x.shape[1] // groups
        channels = channels or self.width()
        w = self.weights(channels, inner, *window.kernel, fan_in=inner * math.prod(window.kernel))
        return ops.Conv(window, groups)(x, w, self.weights(channels))

    def pointwise(self, x, channels):
        ones, none = (1,) * (x.rank - 2), (0,) * (x.rank - 2)
        return self.conv(x, 1, channels, ops.Window(ones, ones, ones, none, none))

    def grouped(self, x):
        groups = self.rng.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])
        return self.conv(x, groups, groups * self.rng.choice([1, 2, 5]))

    def inverted_residual(self, x):
        wide = self.activation(self.pointwise(x, 48))
        narrow = self.pointwise(self.activation(self.conv(wide, 48, 48)), x.shape[1])
        return build.add(narrow, x) if narrow.shape == x.shape else narrow

    def upsampling(self, x):
        kernel, channels, rank = self.rng.choice([2, 3, 4]), self.width(), x.rank - 2
        window = ops.Window(*((n,) * rank for n in (kernel, 2, 1, kernel // 3, kernel // 4)))
        w = self.weights(x.shape[1], channels, *window.kernel, fan_in=x.shape[1])
        return (
            ops.ConvTranspose(window, 1)(x, w, self.weights(channels))
            if x.tensor.size < 20000
            else x
        )

    def pool(self, x):
        window = self.window(x, 3)
        fits = window.dilations[0] == 1 and max(window.after) < 3
        return ops.Pool(Combine.GREATEST if fits else Combine.SUM, window)(x)

    def activation(self, x):
        return ops.Unary(self.rng.choice([UnaryFn.RELU, UnaryFn.SILU, UnaryFn.TANH]))(x)

    def gate(self, x):
        mean = ops.Reduce(Combine.MEAN, tuple(range(2, x.rank)))(x)
        return build.mul(x, ops.Unary(UnaryFn.SIGMOID)(self.pointwise(mean, x.shape[1])))

    def dense(self, x):
        return ops.Concat(1)(x, self.pointwise(self.activation(x), self.width()))

    def shuffle(self, x):
        groups = math.gcd(x.shape[1], 4)
        split = ops.Reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))(x)
        return ops.Reshape(x.shape)(ops.Transpose((0, 2, 1, *range(3, split.rank)))(split))

    def tokens(self, x):
        images, channels = x.shape[:2]
        rows = ops.Transpose((0, 2, 1))(ops.Reshape((images, channels, math.prod(x.shape[2:])))(x))
        hidden = self.activation(ops.MatMul()(rows, self.weights(channels, 70, fan_in=channels)))
        normal = ops.LayerNorm(2, 1e-3)(hidden, self.weights(1, 1, 70), self.weights(1, 1, 70))
        rows = build.add(rows, ops.MatMul()(normal, self.weights(70, channels, fan_in=70)))
        return ops.Reshape(x.shape)(ops.Transpose((0, 2, 1))(rows))

    def graph(self):
        rng = self.rng
        spatial = rng.choice([(23, 30), (23, 30), (8, 7), (40, 33), (150,), (4, 6, 5)])
        values = [tensor("x", rng.choice([1, 1, 2]), self.width(), *spatial)]
        layers = [
            self.conv,
            self.conv,
            self.grouped,
            self.inverted_residual,
            self.upsampling,
            self.pool,
        ]
        layers += [self.activation, self.gate, self.dense, self.shuffle, self.tokens]
        for _ in range(rng.randint(2, 5)):
            values.append(rng.choice(layers)(values[-1]))
        return graph_of(values[-1], rng.choice(values[1:]))


def compiled(graph, target, disable=()):
    saturated = rewrites.saturate(graph, rewrites.load_rules(disable=disable), native=target)
    assert not [name for name, rule in saturated.statistics.rules.items() if rule.dropped]
    return lower(rewrites.extract(saturated, NativeCost(target)).graph, target)


def assert_computes(program, graph, target):
    feeds = [draw(x.type, np.random.default_rng(0)) for x in graph.inputs]
    for got, want in zip(run_program(program, feeds, target), interpret(graph, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_network(seed):
    # A small cache and many cores bring the schedules for large tensors within reach of small ones.
    machine = {"l2_bytes": 1 << 16, "cores": 1} if seed % 3 else {"cores": 16}
    target = dataclasses.replace(runnable(TARGETS[seed % 2]), **machine)
    graph = Network(seed).graph()
    assert_computes(compiled(graph, target), graph, target)


def test_rules_alone_decide_on_fusion_and_layout():
    network, target = Network(0), runnable("host")
    relu, x = ops.Unary(UnaryFn.RELU), tensor("x", 1, 32, 12, 12)
    same = ops.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    hidden = relu(network.conv(x, 1, 32, same))
    block = relu(build.add(network.conv(hidden, 1, 32, same), hidden))
    graph = graph_of(ops.Reduce(Combine.MEAN, (2, 3))(block))
    programs = {off: compiled(graph, target, off) for off in ((), ("fusion",), ("layout",))}
    for program in programs.values():
        assert_computes(program, graph, target)
    full, unfused, plain = ([call.kernel.name for call in p.calls()] for p in programs.values())
    assert len(full) <= 4 < len(unfused)
    assert not any(name.startswith("conv") for name in full)
    assert sum(name.startswith("conv") for name in plain) == 2
