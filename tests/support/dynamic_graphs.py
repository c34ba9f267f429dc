"""Builds random ONNX models in which any axis may be dynamic, and inputs of many sizes for them.

A dynamic extent is a name here. Equal names are equal extents as long as the inputs' are.
"""

import itertools

import numpy as np
from onnx import TensorProto, helper

from support import random_graphs as fixed
from support.random_graphs import Builder

CHANNELS = (1, 2, 3, 4, 8, 16, 17, 32, 48)
#: The inputs' axes. Each None becomes a number.
LAYOUTS = (
    *[("b", "n", None), ("b", None, "h", "w")] * 3,
    *[("n", None), ("b", None, "n", None), ("b", None, "n")] * 2,
    *[("n", "m"), ("b", "n", "m"), (1, "n", None), (1, None, "h", "w")],
)
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")


class DynamicBuilder(Builder):
    def __init__(self, seed):
        super().__init__(seed)
        self._numbers = itertools.count()

    def fresh(self):
        return f"d{next(self._numbers)}"

    def add(self, op_type, inputs, shape, results=1, **attributes):
        names = [f"v{next(self._numbers)}" for _ in range(results)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        if shape is not None:
            self.shapes[names[0]] = tuple(shape)
        return names[0]

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def broadcastable(self, shape):
        kept = [self.pick((1, n, n)) if is_fixed(n) else 1 for n in shape]
        return kept[self.random.integers(len(kept) + 1) :]

    def extent(self, x, axis):
        return self.add("Shape", [x], None, start=axis, end=axis + 1)

    def like(self, shape, but=None):
        """A value of this shape, whatever its extent along the axis `but`."""
        wanted = replaced(shape, but, 0)
        alike = (x for x, other in self.shapes.items() if len(other) == len(shape))
        return self.pick([x for x in alike if replaced(self.shapes[x], but, 0) == wanted])

    def body(self, inputs, make):
        """A subgraph of the nodes that `make` adds. It gives the outputs, with their types."""
        outer, self.nodes, self.shapes = (self.nodes, self.shapes), [], dict(self.shapes)
        outputs = [declared(self.add("Identity", [x], None), *type) for x, *type in make()]
        graph = helper.make_graph(self.nodes, "body", inputs, outputs)
        self.nodes, self.shapes = outer
        return graph


def is_fixed(extent):
    return isinstance(extent, int)


def replaced(shape, axis, extent):
    return tuple(extent if i == axis else n for i, n in enumerate(shape))


def declared(name, rank, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, [None] * rank)


def swapped(b, x, rank):
    return b.add("Transpose", [x], None, perm=[*range(rank - 2), rank - 1, rank - 2])


def dense(b, x, shape):
    if is_fixed(depth := shape[-1]):
        columns = b.pick(CHANNELS)
        result = (*shape[:-1], columns)
        if len(shape) == 2 and b.pick((False, True)):
            operands = [x, b.weight(columns, depth, fan_in=depth), b.weight(columns)]
            b.add("Gemm", operands, result, transB=1)
        else:
            b.add("MatMul", [x, b.weight(depth, columns, fan_in=depth)], result)


def product(b, x, shape):
    """Of two computed values, over either of their last axes."""
    if (rank := len(shape)) < 2:
        return
    if b.pick((False, True)):
        y = b.like(shape, but=rank - 2)
        found = b.add("MatMul", [x, swapped(b, y, rank)], None)
        result = (*shape[:-1], b.shapes[y][-2])
    else:
        y = b.like(shape, but=rank - 1)
        found = b.add("MatMul", [swapped(b, x, rank), y], None)
        result = (*shape[:-2], shape[-1], b.shapes[y][-1])
    b.add("Mul", [found, b.constant(0.1)], result)


def attention(b, x, shape):
    if (rank := len(shape)) < 3:
        return
    keys = b.like(shape, but=rank - 2)
    if b.pick((False, True)):  # as a cache is extended
        keys = b.add("Concat", [keys, x], None, axis=rank - 2)
    scores = b.add("MatMul", [x, swapped(b, keys, rank)], None)
    scores = b.add("Mul", [scores, b.constant(0.05)], None)
    if b.pick((False, True)):
        sides = [b.extent(scores, rank - 2), b.extent(scores, rank - 1)]
        hidden = b.add("Expand", [b.constant(-1e4), b.add("Concat", sides, None, axis=0)], None)
        mask = b.add("Trilu", [hidden, b.constant(1, np.int64)], None)
        scores = b.add("Add", [scores, mask], None)
    b.add("MatMul", [b.add("Softmax", [scores], None), keys], shape)


def window(b, shape):
    """Attributes, and the extents that they leave."""
    spatial, size, stride = len(shape) - 2, b.pick((1, 2, 3, 3, 3, 5)), b.pick((1, 1, 2))
    pad = size // 2 if any(map(is_fixed, shape[2:])) else b.pick((0, size // 2, size // 2))
    extents = [
        (n + 2 * pad - size) // stride + 1
        if is_fixed(n)
        else (n if (stride, size) == (1, 2 * pad + 1) else f"({n}+{2 * pad - size})/{stride}")
        for n in shape[2:]
    ]
    attributes = {"kernel_shape": [size], "strides": [stride], "pads": [pad, pad]}
    return {name: values * spatial for name, values in attributes.items()}, extents


def conv(b, x, shape):
    if len(shape) not in (3, 4) or not is_fixed(shape[1]):
        return
    attributes, extents = window(b, shape)
    groups, kernel = b.pick((1, 1, shape[1])), attributes["kernel_shape"]
    filters, depth = b.pick(CHANNELS) if groups == 1 else groups, shape[1] // groups
    weights, bias = (filters, depth, *kernel), b.pick(([], [b.weight(filters)]))
    if op_type := b.pick((None,) * 6 + ("ConvTranspose",)):
        weights, extents = (shape[1], filters // groups, *kernel), [b.fresh() for _ in kernel]
    operands = [x, b.weight(*weights, fan_in=depth * np.prod(kernel)), *bias]
    b.add(op_type or "Conv", operands, (shape[0], filters, *extents), group=groups, **attributes)


def pool(b, x, shape):
    if len(shape) in (3, 4):
        attributes, extents = window(b, shape)
        if b.pick((False, False, True)):
            op_type = b.pick(("GlobalAveragePool", "GlobalMaxPool"))
            b.add(op_type, [x], (*shape[:2], *[1] * len(extents)))
        else:
            b.add(b.pick(("MaxPool", "AveragePool")), [x], (*shape[:2], *extents), **attributes)


def upsample(b, x, shape):
    if len(shape) == 4:
        result = (*shape[:2], *(2 * n if is_fixed(n) else f"2*{n}" for n in shape[2:]))
        mode = b.pick(("nearest", "linear"))
        b.add("Resize", [x, "", b.constant([1, 1, 2, 2])], result, mode=mode)


def norm(b, x, shape):
    if is_fixed(shape[-1]):
        fixed.layer_norm(b, x, shape)
    elif len(shape) >= 2 and is_fixed(shape[1]):
        fixed.batch_norm(b, x, shape)


def instance_norm(b, x, shape):
    """The image is padded first, since an empty one crashes ONNX Runtime."""
    if (spatial := len(shape) - 2) > 0 and is_fixed(n := shape[1]):
        padded = b.add("Pad", [x, b.ints(*[0] * (len(shape) + 2), *[1] * spatial)], None)
        result = (*shape[:2], *(m + 1 if is_fixed(m) else f"({m}+1)" for m in shape[2:]))
        b.add("InstanceNormalization", [padded, b.weight(n), b.weight(n)], result, epsilon=0.1)


def reduce(b, x, shape):
    axis, keep = b.axis(shape), len(shape) <= 2 or b.pick((False, True, True))
    result = (*shape[:axis], *[1] * keep, *shape[axis + 1 :])
    reduced = b.add(b.pick(REDUCTIONS), [x, b.ints(axis)], None, keepdims=int(keep))
    bounded = b.add("Tanh", [b.add("Mul", [reduced, b.constant(0.2)], None)], result)
    if keep and b.pick((False, True)):
        b.add("Sub", [x, bounded], shape)


def running_sum(b, x, shape):
    scaled = b.add("Mul", [x, b.constant(0.1)], None)
    b.add("CumSum", [scaled, b.constant(b.axis(shape), np.int64)], shape, reverse=b.pick((0, 1)))


def transpose(b, x, shape):
    perm = list(map(int, b.random.permutation(len(shape))))
    b.add("Transpose", [x], [shape[axis] for axis in perm], perm=perm)


def reshape(b, x, shape):
    """Splits the last axis or joins two, by a shape that is computed as exporters do."""
    extents, last = [b.extent(x, axis) for axis in range(len(shape))], shape[-1]
    if is_fixed(last) and len(shape) < 4 and b.pick((False, True)):
        heads = b.pick([n for n in CHANNELS if last % n == 0])
        extents[-1] = b.ints(heads, b.pick((-1, last // heads)))
        result = (*shape[:-1], heads, last // heads)
    elif len(shape) > 2:
        at = b.axis(shape[1:])
        m, n = shape[at : at + 2]
        extents[at : at + 2] = [b.pick((b.ints(-1), b.add("Mul", extents[at : at + 2], None)))]
        result = (
            *shape[:at],
            m * n if is_fixed(m) and is_fixed(n) else f"{m}*{n}",
            *shape[at + 2 :],
        )
    else:
        return
    target = b.add("Concat", extents, None, axis=0)
    allowzero = 0 if b.pick((False, True)) else int(not reads_minus_one(b, extents))
    y = b.add("Reshape", [x, target], result, allowzero=allowzero)
    if b.pick((False, False, True)):
        y = b.add("Tanh", [y], None)
        b.add("Reshape", [y, b.add("Shape", [x], None)], shape, allowzero=b.pick((0, 1)))


def reads_minus_one(b, names):
    return any(-1 in np.frombuffer(x.raw_data, np.int64) for x in b.weights if x.name in names)


def slice_(b, x, shape):
    axis, step = b.axis(shape), b.pick((1, 1, 1, 2, -1))
    start, end = b.pick((0, 1, -1, -3)), b.pick((10**6 * step, 10**6 * step, -1, 2))
    if is_fixed(shape[axis]) and not (count := len(range(shape[axis])[start:end:step])):
        return
    bounds = list(map(b.ints, (start, end, axis, step)))
    if not is_fixed(shape[axis]):
        count = b.fresh()
        if b.pick((False, True)):
            bounds[b.pick((0, 1))] = b.add("Div", [b.extent(x, axis), b.ints(2)], None)
    elif step < 0 and start < -shape[axis]:  # ONNX clamps this start to 0, and Python to before it
        return
    b.add("Slice", [x, *bounds], replaced(shape, axis, count))


def gather(b, x, shape):
    axis, indices = b.axis(shape), b.pick(((0,), (-1,), (0, -1, 0)))
    b.add("Gather", [x, b.ints(*indices)], replaced(shape, axis, len(indices)), axis=axis)


def concat(b, x, shape):
    axis = b.axis(shape)
    y = b.like(shape, but=axis)
    m, n = shape[axis], b.shapes[y][axis]
    total = m + n if is_fixed(m) and is_fixed(n) else f"({m}+{n})"
    b.add("Concat", [x, y][:: b.pick((1, -1))], replaced(shape, axis, total), axis=axis)


def pad(b, x, shape):
    axis, before, after = b.axis(shape), b.pick((0, 1, 2)), b.pick((0, 1))
    amounts, n = b.ints(before, after), shape[axis]
    if not is_fixed(n) and b.pick((False, True)):  # up to a multiple of 4
        rest = b.add("Mod", [b.add("Neg", [b.extent(x, axis)], None), b.ints(4)], None)
        amounts = b.add("Concat", [b.ints(before), rest], None, axis=0)
    result = replaced(shape, axis, n + before + after if is_fixed(n) else b.fresh())
    operands = [x, amounts, b.constant(b.pick((0, 0, 1))), b.ints(axis)]
    b.add("Pad", operands, result, mode=b.pick(("constant", "constant", "edge")))


def positions(b, x, shape):
    axis = b.axis(shape)
    count = b.add("Squeeze", [b.extent(x, axis)], None)
    steps = b.add("Range", [b.constant(0, np.int64), count, b.constant(1, np.int64)], None)
    waves = b.add("Sin", [b.add("Cast", [steps], None, to=TensorProto.FLOAT)], None)
    if after := len(shape) - 1 - axis:
        waves = b.add("Unsqueeze", [waves, b.ints(*range(1, after + 1))], None)
    b.add("Add", [x, waves], shape)


def are_high(b, x, axes):
    """The limit is one that no constant of a graph meets, so that rounding does not decide."""
    total = b.add("ReduceSum", [x, b.ints(*axes)], None, keepdims=0, noop_with_empty_axes=1)
    return b.add("Greater", [total, b.constant(0.1234)], None)


def non_zero(b, x, shape):
    axis = b.axis(shape)
    found = b.add("NonZero", [are_high(b, x, set(range(len(shape))) - {axis})], None)
    indices = b.add("Squeeze", [found, b.ints(0)], None)
    b.add("Gather", [x, indices], replaced(shape, axis, b.fresh()), axis=axis)


def top_k(b, x, shape):
    axis = b.axis(shape)
    count = b.add("Min", [b.extent(x, axis), b.ints(3)], None)
    kept = min(shape[axis], 3) if is_fixed(shape[axis]) else b.fresh()
    b.add("TopK", [x, count], replaced(shape, axis, kept), results=2, axis=axis)


def stepped(b, x, shape, steps):
    """The value after one of `steps`, which is `x` itself if that does not apply."""
    b.shapes[x] = b.shapes.pop(x, shape)
    b.pick(steps)(b, x, shape)
    return list(b.shapes)[-1]


SAME_SHAPE = (fixed.unary, fixed.with_constant, fixed.binary, fixed.softmax, attention, norm)


def branch(b, x, shape):
    if b.pick((False, True)):
        condition = are_high(b, x, range(len(shape)))
    else:
        condition = b.add("Greater", [b.extent(x, b.axis(shape)), b.ints(2)], None)
    shapes = []

    def side():
        y = stepped(b, x, shape, (*SAME_SHAPE, slice_, concat, pad, dense, non_zero))
        shapes.append(b.shapes[y])
        return [(y, len(shape))]

    sides = {name: b.body([], side) for name in ("then_branch", "else_branch")}
    b.add("If", [condition], [m if m == n else b.fresh() for m, n in zip(*shapes)], **sides)


def loop(b, x, shape):
    """It runs up to three times. Its value keeps its shape or grows, and may be stacked."""
    rank, axis, kind = len(shape), b.axis(shape), b.pick(("same", "grows", "stacks"))
    counter, going, value = b.fresh(), b.fresh(), b.fresh()
    inputs = [
        declared(counter, 0, TensorProto.INT64),
        declared(going, 0, TensorProto.BOOL),
        declared(value, rank),
    ]

    def step():
        if kind == "grows":
            y = b.add("Concat", [b.add("Tanh", [value], None), x], None, axis=axis)
        else:
            y = b.add("Tanh", [stepped(b, value, shape, SAME_SHAPE)], None)
        return [(going, 0, TensorProto.BOOL), *[(y, rank)] * (1 + (kind == "stacks"))]

    count = b.add("Min", [b.extent(x, b.axis(shape)), b.ints(3)], None)
    operands = [b.add("Squeeze", [count], None), b.constant(True, bool), x]
    result = replaced(shape, axis, b.fresh()) if kind == "grows" else shape
    body = b.body(inputs, step)
    b.add("Loop", operands, result, results=len(body.output) - 1, body=body)
    if kind == "stacks":
        b.add("ReduceSum", [b.nodes[-1].output[1], b.ints(0)], shape, keepdims=0)


STEPS = (
    *[fixed.unary, fixed.with_constant, fixed.binary, dense, conv] * 3,
    *[attention, norm, pool, reduce, reshape, transpose, slice_, concat] * 2,
    *(fixed.clip, fixed.softmax, product, upsample, running_sum, gather, pad, positions),
    *(instance_norm, non_zero, top_k, branch, loop),
)


def random_dynamic_model(seed, steps=7):
    """`x` and `y` are declared alike, and `past` has an axis of its own."""
    b = DynamicBuilder(seed)
    shape = tuple(n or b.pick(CHANNELS) for n in b.pick(LAYOUTS))
    last = max(axis for axis, n in enumerate(shape) if not is_fixed(n))
    inputs = {"past": replaced(shape, last, "p"), "y": shape, "x": shape}
    b.shapes.update(inputs)
    while len(b.shapes) < len(inputs) + steps:
        names = list(b.shapes)
        x = b.pick((*names[-1:] * 4, b.pick(names)))
        b.pick(STEPS)(b, x, b.shapes[x])

    read = names_read(b.nodes)
    results = [x for x in b.shapes if x not in read and x not in inputs]
    graph = helper.make_graph(
        live(b.nodes, results),
        "random",
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, n) for x, n in inputs.items()],
        [declared(x, len(b.shapes[x])) for x in results],
    )
    read = names_read(graph.node)
    graph.initializer.extend(x for x in b.weights if x.name in read)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def names_read(nodes):
    inner = (x.g.node for node in nodes for x in node.attribute)
    return {x for node in nodes for x in node.input}.union(*map(names_read, inner))


def live(nodes, results):
    needed, kept = set(results), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed |= names_read([node])
    return kept[::-1]


def feeds_at_many_sizes(model, seed):
    """All sizes 1, each size 0, small, awkward and larger ones, and a `y` that is unlike `x`."""
    random = np.random.default_rng(seed)
    shapes = {
        x.name: [dim.dim_param or dim.dim_value for dim in x.type.tensor_type.shape.dim]
        for x in model.graph.input
    }
    names = sorted({n for shape in shapes.values() for n in shape if not is_fixed(n)})

    def sizes(*choices):
        return {x: int(random.choice((1, 2, 3) if x == "b" else choices)) for x in names}

    def feeds(usual, **of_y):
        def draw(name, shape):
            known = usual | of_y if name == "y" else usual
            return random.standard_normal([known.get(n, n) for n in shape], np.float32)

        return {name: draw(name, shape) for name, shape in shapes.items()}

    yield feeds(dict.fromkeys(names, 1))
    yield feeds(dict.fromkeys(names, 0))
    for name in names:
        yield feeds(sizes(4, 5, 6) | {name: 0})
        yield feeds(sizes(5, 6, 7) | {name: 1})
        yield feeds(sizes(5, 6, 7), **{name: 1})
        yield feeds(sizes(5, 6, 7) | {name: 1}, **{name: 5})
        yield feeds(sizes(5, 6, 7), **{name: 4})
        yield feeds(sizes(3, 5, 8) | {name: int(random.choice((33, 64, 67, 131)))})
    for _ in range(4):
        yield feeds(sizes(*range(1, 9)))
        yield feeds(sizes(9, 13, 15, 16, 17, 23))
