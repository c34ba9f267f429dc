"""Random networks on hard data: our error is bounded by ONNX Runtime's, both against float64.

SATURA_TEST_SEEDS widens the search.
"""

import os

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

import satura
from support.results import reference

SEEDS = int(os.environ.get("SATURA_TEST_SEEDS", 16))
#: The factor that docs/numerics.md gives.
FACTOR = 64
ORIGIN = 1e5


class Network:
    """Grows an ONNX graph, and beside it a float64 function. Channels are axis 1."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants, self.steps = np.random.default_rng(seed), [], [], []
        self.shape = self.choice([(96, 128), (96, 128), (1, 32, 20, 20)])
        self.rank, self.channels, self.last = len(self.shape), self.shape[1], "x"

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def add(self, op_type, function, *constants, **attributes):
        names = [f"c{len(self.constants) + i}" for i in range(len(constants))]
        self.constants += map(numpy_helper.from_array, constants, names)
        inputs, self.last = [self.last, *names], f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [self.last], **attributes))
        self.steps.append(lambda x: function(x, *constants))

    def per_channel(self, values):
        return np.float32(values).reshape(1, -1, *[1] * (self.rank - 2))

    def weights(self, *shape):
        """[outputs, inputs, ...], of a kind that a shortcut may get wrong."""
        w = self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        kind = self.choice(["dense"] * 3 + ["ignoring", "unequal", "huge", "differences"])
        if kind == "ignoring":
            w[::2, :4] = 0
        if kind == "unequal":
            w = (w.T * 10 ** self.rng.uniform(-4, 4, len(w))).T
        if kind == "huge":
            w.flat[5] = -1e9
        if kind == "differences":
            centre = (np.eye(*shape[:2]) - np.eye(*shape[:2], 1)).reshape(*shape[:2], -1)
            w = np.pad(centre, [(0, 0), (0, 0), (w[0, 0].size // 2,) * 2]).reshape(shape)
        return np.float32(w)

    def layer(self):
        inputs, self.channels = self.channels, self.choice([64, 96])
        if self.rank == 2:
            return self.add("MatMul", np.matmul, self.weights(self.channels, inputs).T.copy())
        side = self.choice([1, 3, 3])

        def convolve(x, w):
            return np.einsum(
                "nchwij,mcij->nmhw", sliding_window_view(x, w.shape[2:], (2, 3)), w, optimize=True
            )

        return self.add("Conv", convolve, self.weights(self.channels, inputs, side, side))

    def centre(self):
        self.add("Sub", np.subtract, self.per_channel([ORIGIN] * self.channels))

    def shift(self):
        self.add("Add", np.add, self.per_channel(self.rng.standard_normal(self.channels)))

    def scale(self):
        self.add("Mul", np.multiply, self.per_channel(self.rng.uniform(0.1, 3, self.channels)))

    def relu(self):
        self.add("Relu", lambda x: np.maximum(x, 0))

    def model(self):
        if self.rng.random() < 0.3:
            self.centre()
        for _ in range(self.rng.integers(1, 3)):
            for _ in range(self.rng.integers(3)):
                self.choice([self.shift, self.scale, self.relu])()
            self.layer()
        self.choice([self.shift, self.scale])()
        if self.rank == 4 and self.rng.random() < 0.3:
            self.add("GlobalAveragePool", lambda x: x.mean((2, 3), keepdims=True))
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        y = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, [None] * self.rank)
        graph = helper.make_graph(self.nodes, "g", [x], [y], self.constants)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])

    def exact(self, x):
        x = x.astype(np.float64)
        for step in self.steps:
            x = step(x)
        return x

    def samples(self):
        rng, x = self.rng, self.rng.standard_normal(self.shape)
        places = (self.shape[0], 1, *self.shape[2:])
        features = self.per_channel(np.arange(self.shape[1]) < 4)
        yield x
        yield x + ORIGIN
        yield x * (1 + 1e6 * features)
        yield np.where((rng.random(places) < 0.02) & (features > 0), -1e20, x)
        yield x * 10 ** rng.uniform(-6, 6, places)
        yield x * self.per_channel(10 ** rng.uniform(-6, 6, self.shape[1]))
        yield x * (rng.random(places) < 0.1)


def sizes(x):
    """The size of each channel and of each position, so that large ones hide no small ones."""
    squares = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1) ** 2
    return np.sqrt([*squares.mean(0), *(squares.mean(1) if squares.shape[1] > 1 else ())])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_both_forms_err_within_a_factor_of_onnx_runtime(seed):
    network = Network(seed)
    model = network.model()
    result = satura.optimize(model, verify=False)
    for number, x in enumerate(map(np.float32, network.samples())):
        feeds, exact = {"x": x}, network.exact(x)
        allowed = FACTOR * (sizes(reference(model, feeds)[0] - exact) + 2**-24 * sizes(exact))
        for (got,) in result.session().run(None, feeds), reference(result.onnx, feeds):
            assert np.all(sizes(got - exact) <= allowed), number
