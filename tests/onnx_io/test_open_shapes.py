"""Random chains of shape arithmetic over open dimensions must stay right at every size."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.expansions import normal
from support.portable import portable, same_answers

SEEDS = range(int(os.environ.get("SATURA_TEST_SEEDS", "25")))
SIZES = [(1, 1, 6), (2, 5, 6), (7, 2, 6), (3, 12, 6)]
END = np.iinfo(np.int64).max


class Chain:
    """Each step takes a tensor of rank 3 with no empty axis to another, as exporters write it."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.opset = self.rng.choice([11, 13, 18])
        self.nodes, self.weights = [], []

    def node(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def extent(self, x, axis):
        return self.node("Gather", self.node("Shape", x), [axis])

    def reshaped(self, x, *extents):
        return self.node("Reshape", x, self.node("Concat", *extents, axis=0))

    def crop(self, x, axis):
        start, end, step = self.rng.choice(
            [(0, 3, 1), (-2, END, 1), (-1, END, 1), (0, END, 2), (-1, -END, -1), (2, -END, -2)]
        )
        return self.node("Slice", x, [start], [end], [axis], [step])

    def crop_to_another_axis(self, x, axis):
        return self.node("Slice", x, [0], self.extent("x", self.rng.randrange(2)), [axis])

    def halve(self, x, axis):
        middle = self.node("Div", self.extent(x, axis), [2])
        halves = [self.node("Slice", x, *cut, [axis]) for cut in ((middle, [END]), ([0], middle))]
        return self.node("Concat", *halves[: self.rng.choice([1, 2])], axis=axis)

    def regroup(self, x, axis):
        first, second = (self.extent(x, i) for i in self.rng.sample(range(3), 2))
        return self.reshaped(x, *self.rng.sample([first, second, [-1]], 3))

    def flatten(self, x, axis):
        return self.node("Reshape", x, self.rng.choice([[0, -1, 1], [1, 0, -1], [-1, 0, 1]]))

    def transpose(self, x, axis):
        return self.node("Transpose", x, perm=self.rng.sample(range(3), 3))

    def join(self, x, axis):
        return self.node("Concat", x, self.node("Neg", self.crop(x, axis)), axis=axis)

    def pad(self, x, axis):
        amounts = [self.rng.randrange(3) * (i % 3 == axis) for i in range(6)]
        return self.node("Pad", x, amounts, mode=self.rng.choice(["constant", "edge"]))

    def tile(self, x, axis):
        return self.node("Tile", x, [1 + (i == axis) for i in range(3)])

    def centre(self, x, axis):
        axes = ([[axis]], {}) if self.opset >= 18 else ([], {"axes": [axis]})
        mean = self.node("ReduceMean", x, *axes[0], **axes[1])
        return self.node("Sub", x, self.node("Expand", mean, self.node("Shape", x)))

    def add_positions(self, x, axis):
        positions = self.node("Range", 0, self.node("Gather", self.node("Shape", x), 2), 1)
        return self.node("Add", x, self.node("Cast", positions, to=TensorProto.FLOAT))

    def scale(self, x, axis):
        return self.node("Mul", x, np.float32(self.rng.choice([1, 0.5, -2])))

    def pick(self, x, axis):
        return self.node("Gather", x, self.rng.choice([[0], [-1], [0, -1]]), axis=axis)

    def pool(self, x, axis):
        op_type = self.rng.choice(["MaxPool", "AveragePool"])
        return self.node(op_type, x, kernel_shape=[3], strides=[2], pads=[1, 1])

    def model(self):
        steps = [
            *(self.crop, self.crop_to_another_axis, self.halve, self.regroup, self.flatten),
            *(self.transpose, self.join, self.pad, self.tile, self.centre, self.add_positions),
            *(self.scale, self.pick, self.pool),
        ]
        x = "x"
        for step in self.rng.choices(steps, k=5):
            x = step(x, self.rng.randrange(3))
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["b", "n", 6])]
        outputs = [onnx.ValueInfoProto(name=name) for name in (x, self.node("Shape", x))]
        graph = helper.make_graph(self.nodes, "chain", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_chain(seed):
    model = Chain(seed).model()
    same_answers(portable(model), model, *({"x": normal(*size)} for size in SIZES), tolerance=1e-4)
