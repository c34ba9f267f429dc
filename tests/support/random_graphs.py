"""Builds random ONNX models out of the operators that rules match most.

Every step is continuous and keeps values moderate, so rounding never becomes a large difference.
"""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

EXTENTS = (1, 2, 3, 4, 5, 8, 16, 17)
MOST_ELEMENTS = 20_000
UNARY = ("Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", "HardSwish", "Softplus", "Identity")


class Builder:
    """Axis 0 is the batch, which no step mixes with another, so that it can be dynamic."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.shapes = [], [], {}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, value, dtype=np.float32):
        name = f"c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weight(self, *shape, fan_in=1):
        return self.constant(self.random.standard_normal(shape) / math.sqrt(fan_in))

    def positive(self, *shape):
        return self.constant(self.random.uniform(0.5, 2, shape))

    def add(self, op_type, inputs, shape, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = tuple(shape)
        return name

    def axis(self, shape):
        return int(self.random.integers(1, len(shape)))

    def broadcastable(self, shape):
        """A shape without the batch axis, with some axes dropped or of extent 1."""
        kept = [self.pick((1, extent, extent)) for extent in shape[1:]]
        return kept[self.random.integers(len(kept) + 1) :]


def unary(b, x, shape):
    b.add(b.pick(UNARY), [x], shape)


def with_constant(b, x, shape):
    op_type, other = b.pick(("Add", "Sub", "Mul", "Div")), b.broadcastable(shape)
    if op_type == "Div":
        b.add(op_type, [x, b.positive(*other)], shape)
        return
    uniform = b.constant(np.full(other, b.pick((0, 1, -1, 0.5))))
    operands = [x, b.pick((uniform, b.weight(*other), b.weight(*other)))]
    b.add(op_type, operands[:: b.pick((1, -1))], shape)


def binary(b, x, shape):
    def fits(other):
        return len(other) == len(shape) and all(m in (1, n) for m, n in zip(other, shape))

    y = b.pick([name for name, other in b.shapes.items() if fits(other)])
    b.add(b.pick(("Add", "Add", "Sub", "Mul", "Max", "Min")), [x, y][:: b.pick((1, -1))], shape)


def clip(b, x, shape):
    low, high = (b.pick(("", b.constant(b.random.normal(mean)))) for mean in (-1, 1))
    b.add("Clip", [x, low, high], shape)


def matmul(b, x, shape):
    columns = b.pick(EXTENTS)
    b.add("MatMul", [x, b.weight(shape[-1], columns, fan_in=shape[-1])], (*shape[:-1], columns))


def attention(b, x, shape):
    if len(shape) >= 3:
        perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = b.add("MatMul", [x, b.add("Transpose", [x], None, perm=perm)], None)
        scaled = b.add("Mul", [scores, b.constant(0.3 / shape[-1])], None)
        b.add("MatMul", [b.add("Softmax", [scaled], (*shape[:-1], shape[-2])), x], shape)


def conv(b, x, shape):
    if len(shape) < 3:
        return
    groups = b.pick((1, 1, shape[1]))
    filters = groups * b.pick(EXTENTS if groups == 1 else (1, 1, 2))
    size, stride, spatial = b.pick((1, 3, 3)), b.pick((1, 1, 2)), len(shape) - 2
    depth = shape[1] // groups
    weights = b.weight(filters, depth, *[size] * spatial, fan_in=depth * size**spatial)
    b.add(
        "Conv",
        [x, weights, *b.pick(([], [b.weight(filters)]))],
        (shape[0], filters, *((n - 1) // stride + 1 for n in shape[2:])),
        group=groups,
        pads=[size // 2] * 2 * spatial,
        strides=[stride] * spatial,
    )


def pool(b, x, shape):
    if (spatial := len(shape) - 2) > 0:
        window = {"kernel_shape": [3] * spatial, "pads": [1] * 2 * spatial}
        b.add(b.pick(("MaxPool", "AveragePool")), [x], shape, **window)


def batch_norm(b, x, shape):
    n = shape[1]
    b.add("BatchNormalization", [x, b.weight(n), b.weight(n), b.weight(n), b.positive(n)], shape)


def layer_norm(b, x, shape):
    n = shape[-1]
    b.add("LayerNormalization", [x, b.weight(n), b.weight(n)], shape, epsilon=0.1)


def softmax(b, x, shape):
    b.add("Softmax", [x], shape, axis=b.axis(shape))


def reduce(b, x, shape):
    axis, keep = b.axis(shape), len(shape) == 2 or b.pick((False, True))
    result = (*shape[:axis], *[1] * keep, *shape[axis + 1 :])
    op_type = b.pick(("ReduceSum", "ReduceMean", "ReduceMax"))
    b.add(op_type, [x, b.ints(axis)], result, keepdims=int(keep))


def transpose(b, x, shape):
    perm = [0, *map(int, 1 + b.random.permutation(len(shape) - 1))]
    b.add("Transpose", [x], [shape[axis] for axis in perm], perm=perm)


def reshape(b, x, shape):
    rest, extents = math.prod(shape[1:]), []
    for _ in range(b.pick((0, 1, 2))):
        extents.append(b.pick([n for n in EXTENTS if rest % n == 0]))
        rest //= extents[-1]
    b.add("Reshape", [x, b.ints(0, *extents, rest)], (shape[0], *extents, rest))


def slice_(b, x, shape):
    axis, step = b.axis(shape), b.pick((1, 1, 2, -1))
    start, end = int(b.random.integers(shape[axis])), 10**6 * step
    count = len(range(shape[axis])[start:end:step])
    operands = [x, *map(b.ints, (start, end, axis, step))]
    b.add("Slice", operands, (*shape[:axis], count, *shape[axis + 1 :]))


def gather(b, x, shape):
    axis, count = b.axis(shape), b.pick((1, 3))
    indices = b.ints(*b.random.integers(-shape[axis], shape[axis], count))
    b.add("Gather", [x, indices], (*shape[:axis], count, *shape[axis + 1 :]), axis=axis)


def concat(b, x, shape):
    axis = b.axis(shape)
    y = b.pick([name for name, other in b.shapes.items() if other == shape])
    b.add("Concat", [x, y], (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]), axis=axis)


def pad(b, x, shape):
    before, after = ([0, *b.random.integers(0, 2, len(shape) - 1)] for _ in range(2))
    result = [int(sum(parts)) for parts in zip(shape, before, after)]
    b.add("Pad", [x, b.ints(*before, *after), b.constant(b.pick((0, 0, 1)))], result)


STEPS = (
    *[unary, with_constant, with_constant, binary, matmul, conv, transpose] * 2,
    *(clip, attention, pool, batch_norm, layer_norm, softmax, reduce),
    *(reshape, slice_, gather, concat, pad),
)


def random_model(seed, dynamic_batch=False, nodes=12):
    """A model, and inputs for it."""
    b = Builder(seed)
    shape = (b.pick((1, 2, 3)), *(b.pick(EXTENTS) for _ in range(b.pick((1, 2, 3, 3)))))
    feeds = {name: b.random.standard_normal(shape).astype(np.float32) for name in ("x", "y")}
    b.shapes.update(dict.fromkeys(feeds, shape))
    while len(b.nodes) < nodes:
        usable = [name for name, shape in b.shapes.items() if math.prod(shape) <= MOST_ELEMENTS]
        x = b.pick((usable[-1], usable[-1], usable[-1], b.pick(usable)))
        b.pick(STEPS)(b, x, b.shapes[x])

    def declared(name):
        batch, *rest = b.shapes[name]
        extents = ["batch" if dynamic_batch else batch, *rest]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, extents)

    read = {name for node in b.nodes for name in node.input}
    outputs = [declared(name) for name in b.shapes if name not in read and name not in feeds]
    weights = [weight for weight in b.weights if weight.name in read]
    graph = helper.make_graph(b.nodes, "random", list(map(declared, feeds)), outputs, weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    ), feeds
