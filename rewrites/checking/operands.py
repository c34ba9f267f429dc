"""Proposes operands and attributes that fit an operator, given those that are already bound.

A proposal need only be likely to be well typed: the search discards the ones that are not.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn, Window
from satura.ir.types import Ints, TensorType
from satura.rewrites.checking.leaves import Leaves

_T = TypeVar("_T")


@dataclass
class Site:
    """One operator of a pattern. `arguments` holds None for each that is still unbound."""

    leaves: Leaves
    numbers: Sequence[float]
    names: list[str]
    arguments: list[Any]

    def pick(self, at: int, options: Sequence[_T], role: object = "value") -> _T:
        return self.leaves.choices.pick((self.names[at], role), options)

    def bind(self, at: int, value: Any) -> Any:
        """Gives a variable `value`, unless it has one."""
        if self.arguments[at] is None:
            for other, name in enumerate(self.names):
                if name == self.names[at]:
                    self.arguments[other] = value
        return self.arguments[at]

    def choose(self, at: int, options: Sequence[Any]) -> Any:
        return self.bind(at, self.pick(at, options))

    def tensor(self, at: int, dtype: DType, shape: Shape) -> Node:
        if self.arguments[at] is not None:
            return self.arguments[at]
        type = TensorType(dtype, shape)
        return self.bind(at, self.leaves.tensor(self.names[at], type, self.numbers))

    def first(self, at: int, least_rank: int = 0, floats_only: bool = False) -> Node:
        """An operand whose type nothing else decides."""
        shape = self.leaves.shape(self.names[at], least_rank)
        return self.tensor(at, self.leaves.dtype("", floats_only), shape)

    def beside(self, at: int, other: Node, may_grow: bool = True) -> Node:
        """An operand that broadcasts with `other`."""
        shape = self.leaves.broadcasting(self.names[at], other.shape, may_grow)
        return self.tensor(at, other.dtype, shape)

    def elementwise(self, *positions: int) -> Node:
        bound = [self.arguments[at] for at in positions if self.arguments[at] is not None]
        model = bound[0] if bound else self.first(self.pick(positions[0], positions, "largest"))
        for at in positions:
            self.beside(at, model)
        return model

    def amounts(self, at: int, role: str, count: int, options: Sequence[int]) -> Ints:
        """One number for each axis; often all are the first option."""
        if self.pick(at, (True, False), role):
            return (options[0],) * count
        return tuple(self.pick(at, options, (role, axis)) for axis in range(count))


def _unary(site: Site) -> None:
    if site.choose(0, list(UnaryFn)) is UnaryFn.NOT and site.pick(1, (True, False), "is bool"):
        site.tensor(1, DType.BOOL, site.leaves.shape(site.names[1]))
    site.first(1)


def _binary(site: Site) -> None:
    site.choose(0, [*BinaryFn, *[BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MUL, BinaryFn.DIV] * 2])
    site.elementwise(1, 2)


def _where(site: Site) -> None:
    condition = site.arguments[0]
    if condition is not None and site.arguments[1:] == [None, None]:
        site.tensor(1, site.leaves.dtype(site.names[1]), condition.shape)
    shape = site.leaves.broadcasting(site.names[0], site.elementwise(1, 2).shape)
    site.tensor(0, DType.BOOL, shape)


def _cast(site: Site) -> None:
    site.choose(1, [site.first(0).dtype] * 3 + list(DType))


def _fill(site: Site) -> None:
    site.bind(0, site.leaves.number(site.names[0], site.numbers))
    site.bind(1, site.leaves.dtype(""))
    site.bind(2, site.leaves.broadcasting(site.names[2], site.leaves.shape(site.names[2])))


def _iota(site: Site) -> None:
    site.bind(0, site.leaves.extent(site.names[0], 0))


def _reshape(site: Site) -> None:
    if site.arguments[1] is not None:
        site.tensor(0, site.leaves.dtype(""), _regrouped(site, 0, site.arguments[1]))
    x = site.first(0)
    source = x.inputs[0].shape if isinstance(x.op, ops.Reshape) else x.shape
    site.bind(1, _regrouped(site, 1, site.pick(1, (x.shape, source), "from")))


def _regrouped(site: Site, at: int, shape: Shape) -> Shape:
    """A shape with as many elements: two axes are merged or swapped, or one is split or added."""
    axis = site.pick(at, range(max(len(shape), 1)), "axis")
    before, pair, after = shape[:axis], shape[axis : axis + 2], shape[axis + 2 :]
    options = [pair, (dims.product(pair),), pair[::-1], (1, *pair)]
    if pair and pair[0] == 4:
        options.append((2, 2, *pair[1:]))
    return (*before, *site.pick(at, options, "change"), *after)


def _transpose(site: Site) -> None:
    if (perm := site.arguments[1]) is not None:
        shape = site.leaves.shape(site.names[0], len(perm))
        site.tensor(0, site.leaves.dtype(""), shape[len(shape) - len(perm) :])
    axes = list(range(site.first(0).rank))
    shuffled = random.Random(site.leaves.choices.seed((site.names[1], "order"))).sample(
        axes, len(axes)
    )
    swapped = axes[:-2] + axes[-2:][::-1]
    site.choose(1, [tuple(shuffled)] * 2 + [tuple(swapped)])


def _broadcast(site: Site) -> None:
    x, name = site.arguments[0], site.names[1]
    if site.arguments[1] is None and site.pick(0, (True, False), "comes first"):
        x = site.first(0)
    if x is None:
        shape = site.bind(1, site.leaves.shape(name))
        smaller = site.leaves.broadcasting(site.names[0], shape, may_grow=False)
        site.tensor(0, site.leaves.dtype(""), smaller)
    else:
        may_grow = [n == 1 or not isinstance(n, int) for n in x.shape]  # a symbol may be 1
        grown = (
            site.leaves.extent(name, at) if may_grow[at] else n for at, n in enumerate(x.shape)
        )
        site.bind(1, tuple(grown))


def _slice(site: Site) -> None:
    x = site.first(0, least_rank=1)
    extent = x.shape[site.choose(1, range(x.rank))]
    step = site.choose(4, (1, 1, 1, 2, -1, -2))
    offset = site.pick(2, (0, 0, 0, 1, 2, extent // 2 if isinstance(extent, int) else 1))
    start = site.bind(2, offset if step > 0 else extent - 1 - offset)
    room = (extent - start if step > 0 else start + 1) + abs(step) - 1
    sizes: list[Dim] = [room // abs(step)] * 3 + [1, 1, 2, 0, room // (2 * abs(step))]
    site.choose(3, sizes)


def _concat(site: Site) -> None:
    known = 0 if site.arguments[1] is None else 1
    x = site.first(known, least_rank=1)
    axis = site.choose(2, range(x.rank))
    extent = site.leaves.extent(site.names[1 - known], "joined")
    site.tensor(1 - known, x.dtype, x.tensor.with_dim(axis, extent).shape)


def _pad(site: Site) -> None:
    x = site.first(0)
    site.tensor(1, x.dtype, ())
    unpadded = min(x.rank, site.pick(2, (0, 2), "unpadded"))
    for at in 2, 3:
        site.bind(at, (0,) * unpadded + site.amounts(at, "pad", x.rank - unpadded, (0, 1, 2)))


def _gather(site: Site) -> None:
    site.choose(2, range(site.first(0, least_rank=1).rank))
    shape = site.pick(1, ((), (1,), (2,), (3,), (2, 3)), "shape")
    if site.pick(1, (True, False), "known"):
        random_indices = random.Random(site.leaves.choices.seed((site.names[1], "values")))
        values = random_indices.choices((-2, -1, 0, 1), k=TensorType(DType.I64, shape).size)
        site.bind(1, ops.constant(ops.Dims(tuple(values), shape).evaluate()))
    site.tensor(1, DType.I64, shape)


def _wrap_index(site: Site) -> None:
    site.tensor(0, DType.I64, site.leaves.shape(site.names[0]))
    site.choose(1, (2, 3, 10))


def _scatter(site: Site) -> None:
    site.choose(0, list(Combine))
    data = site.tensor(1, site.leaves.dtype(""), (4, 3))
    if site.pick(2, (True, False, False), "names every row"):
        site.bind(2, ops.Iota(data.shape[0])())
    indices = site.tensor(2, DType.I64, (5,))
    site.tensor(3, data.dtype, (indices.shape[0], data.shape[1]))


def _arg_sort(site: Site) -> None:
    site.first(0, least_rank=1)
    site.choose(1, (False, True))


def _reduce(site: Site) -> None:
    site.choose(0, [*Combine, Combine.SUM, Combine.MEAN])
    rank = site.first(1, least_rank=1).rank
    axis = site.pick(2, range(rank), "axis")
    site.choose(2, [(axis,), (axis,), tuple(range(axis, rank)), tuple(sorted({0, axis}))])


def _cumulative(site: Site) -> None:
    site.choose(0, list(Combine))
    site.choose(2, range(site.first(1, least_rank=1).rank))


def _matmul(site: Site) -> None:
    left, right = 0, 1
    known, other = (left, right) if site.arguments[right] is None else (right, left)
    x, name = site.first(known, least_rank=2), site.names[other]
    inner = x.shape[-1] if known == left else x.shape[-2]
    outer = site.pick(other, (site.leaves.extent("", "outer"),) * 2 + (inner,), "square")
    if site.leaves.choices.chance((name, "own size"), 0.2):
        outer = site.leaves.extent(name, "outer")
    batch = site.pick(other, ((), site.leaves.broadcasting(name, x.shape[:-2])), "batched")
    site.tensor(other, x.dtype, (*batch, *((inner, outer) if known == left else (outer, inner))))


def _byte_matmul(site: Site) -> None:
    a = site.tensor(0, DType.U8, site.leaves.shape(site.names[0], 2))
    site.tensor(1, DType.I8, (a.shape[-1], site.leaves.extent(site.names[1], "outer")))


def choose_window(site: Site, at: int, rank: int, kernel: Ints | None = None) -> Window:
    kernel = kernel or site.amounts(at, "kernel", rank, (1, 2, 3, 3))
    strides = site.amounts(at, "strides", rank, (1, 1, 2))
    dilations = site.amounts(at, "dilations", rank, (1, 1, 2))
    before = site.amounts(at, "before", rank, (0, 1, 2))
    after = site.amounts(at, "after", rank, (0, 1, 2))
    if site.pick(at, (True, False, False, False, False), "tiles"):
        strides, dilations, before, after = kernel, (1,) * rank, (0,) * rank, (0,) * rank
    elif site.pick(at, (True, False), "keeps size"):
        before = tuple((k - 1) * d // 2 for k, d in zip(kernel, dilations))
        after = tuple((k - 1) * d - n for k, d, n in zip(kernel, dilations, before))
    return site.bind(at, Window(kernel, strides, dilations, before, after))


def _convolution(site: Site, transposed: bool = False) -> None:
    x = site.first(0, least_rank=3, floats_only=True)
    given = site.arguments[1] and site.arguments[1].tensor.extents[2:]
    channels, kernel = x.shape[1], choose_window(site, 3, x.rank - 2, given).kernel
    groups = site.choose(4, (1, 1, 2, channels if isinstance(channels, int) else 1))
    outputs = site.pick(1, (channels, channels, groups, 3 * groups), "outputs")
    sizes = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    w = site.tensor(1, x.dtype, (*sizes, *kernel))
    site.tensor(2, x.dtype, (w.shape[1] * groups if transposed else w.shape[0],))


def _pool(site: Site) -> None:
    site.choose(0, (Combine.SUM, Combine.GREATEST))
    choose_window(site, 2, site.first(1, least_rank=3).rank - 2)


def _softmax(site: Site) -> None:
    rank = site.first(0, least_rank=1, floats_only=True).rank
    site.choose(1, [*range(rank), rank - 1])


def _norm(site: Site) -> None:
    x = site.first(0, least_rank=1, floats_only=True)
    *parameters, axis, epsilon = range(1, len(site.arguments))
    for at in parameters:
        site.beside(at, x, may_grow=False)
    site.choose(axis, [*range(x.rank), x.rank - 1])
    around = [x * factor for x in site.numbers if 0 < x < 1 for factor in (0.1, 1, 10)]
    site.choose(epsilon, (1e-5, 1e-5, 1e-6, 1e-12, 0.25, *around))


def _attention(site: Site) -> None:
    known = next((x for x in site.arguments[:3] if x is not None), None)
    model = known or site.first(0, least_rank=2, floats_only=True)
    q, keys, values = site.arguments[:3]
    depth = q.shape[-1] if q else keys.shape[-2] if keys else 3
    length = keys.shape[-1] if keys else values.shape[-2] if values else 5
    q = site.tensor(0, model.dtype, (*model.shape[:-2], 4, depth))
    keys = site.tensor(1, model.dtype, (*model.shape[:-2], depth, length))
    site.tensor(2, model.dtype, (*model.shape[:-2], length, 2))
    site.beside(3, ops.MatMul()(q, keys), may_grow=False)
    *tensors, scale, zero_nan = range(len(site.arguments))
    for keep in tensors[4:]:
        shape = site.leaves.broadcasting(site.names[keep], site.arguments[3].shape, may_grow=False)
        site.tensor(keep, DType.BOOL, shape)
    site.choose(scale, (1.0, 0.25))
    site.choose(zero_nan, (False, True))


PROPOSERS: dict[str, Callable[[Site], object]] = {
    "ArgSort": _arg_sort,
    "Attention": _attention,
    "Binary": _binary,
    "Bitcast": _cast,
    "Broadcast": _broadcast,
    "ByteMatMul": _byte_matmul,
    "Cast": _cast,
    "Concat": _concat,
    "Conv": _convolution,
    "ConvTranspose": lambda site: _convolution(site, transposed=True),
    "Cumulative": _cumulative,
    "Fill": _fill,
    "Gather": _gather,
    "Iota": _iota,
    "LayerNorm": _norm,
    "Load": lambda site: site.first(0),
    "BfloatAttention": _attention,
    "MaskedAttention": _attention,
    "MatMul": _matmul,
    "Pad": _pad,
    "Pool": _pool,
    "RMSNorm": _norm,
    "Reduce": _reduce,
    "Reshape": _reshape,
    "Scatter": _scatter,
    "Slice": _slice,
    "Softmax": _softmax,
    "Transpose": _transpose,
    "Unary": _unary,
    "Where": _where,
    "WrapIndex": _wrap_index,
}
