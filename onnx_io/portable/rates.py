"""How long ONNX Runtime takes for one node, on one core.

The figures are from `benchmarks/portable/fit.py`, with ONNX Runtime 1.32 on a Zen 3. Only their
ratios decide anything.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from satura.ir import dims
from satura.ir.cost import Value
from satura.ir.types import Ints, TensorType, TupleType, Type

#: In microseconds, as are all results.
NODE = 1.2
FLOPS_PER_MICROSECOND = 68e3
_DEPTHWISE_FLOPS_PER_MICROSECOND = 43e3
#: For weights, and for tensors that are too large for the caches.
_BYTES_PER_MICROSECOND = 19e3
_CACHE_BYTES = 4 << 20
#: Convolutions work on so many channels at once.
_CHANNEL_BLOCK = 8
#: The size assumed for a dimension that is not fixed.
_TYPICAL_EXTENT = 32

#: Nanoseconds for each element. An operator that is not listed takes one pass, which is too
#: little: so it stays as it was written, unless its expansion has been simplified away.
_PASS = 0.13
_PER_ELEMENT = {
    op_type: rate
    for op_types, rate in {
        "Add Sub Mul Max Min Sum Less LessOrEqual Greater GreaterOrEqual Equal": 0.18,
        "LeakyRelu HardSigmoid Pad": 0.2,
        "Round Reciprocal Div QuantizeLinear": 0.28,
        "Floor Ceil Tanh Sigmoid HardSwish BatchNormalization": 0.33,
        "Sqrt Exp PRelu": 0.42,
        "RMSNormalization SimplifiedLayerNormalization": 0.5,
        "Softmax LogSoftmax ArgMax ArgMin com.microsoft.FastGelu com.microsoft.QuickGelu": 0.6,
        "Erf Resize": 0.75,
        "LayerNormalization": 0.9,
        "Gelu com.microsoft.Gelu": 1.0,
        "Sign": 1.2,
        "Log Sin Cos Elu": 2.2,
        "Where": 3.0,  # from 0.9 for a mask to 14 for a random condition
        "com.microsoft.SkipLayerNormalization": 8.0,
        "Pow": 10.0,
        "Softplus": 20.0,
    }.items()
    for op_type in op_types.split()
}
_PER_TAP = 0.08
#: Transposes that move one axis, and the rest. Those take 5 or more; but ONNX Runtime merges
#: consecutive ones itself, so one must not look dearer than two.
_TRANSPOSE, _SHUFFLE = 0.23, 0.45
#: Along other axes than the last. A Softmax swaps its axis with the last, and back.
_REDUCTION_ACROSS, _SOFTMAX_ACROSS = 0.7, 20.0
#: Nanoseconds for each run of adjacent elements, which matter where runs are short.
_PER_RUN, _PER_EXPANDED_RUN = 14.0, 46.0

_FREE = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size"})
_COPIES = frozenset({"Concat", "Expand", "Gather", "Pad", "Slice", "Split", "Transpose"})
_LOOKUPS = frozenset({"Slice", "Gather", "GatherElements", "GatherND"})
_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Less", "Equal"})
#: Those whose multiplications follow from their shapes. Bytes are taken to be as fast as floats.
_PRODUCTS = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul"}
    | {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
)
#: Those whose time depends on their attributes.
WITH_ATTRIBUTES = frozenset(
    {"AveragePool", "Gather", "Gelu", "LogSoftmax", "MaxPool", "Softmax", "Transpose"}
    | {"com.microsoft.MultiHeadAttention"}
)


def work(
    name: str,
    attributes: Mapping[str, Any],
    operands: Sequence[Value],
    result: Type,
    multiplications: dims.Dim = 0,
) -> float:
    """The time of a node, beyond that of starting it. `multiplications` are its expansion's."""
    if name in _FREE:
        return 0.0
    types = [x.type for x in operands if isinstance(x.type, TensorType)]
    results = _tensors(result)
    if not types or not results or len(types) < len(operands):
        return sum(map(one_pass, results))
    read = [] if name in _LOOKUPS else list(zip(operands, types))
    streamed = sum(_bytes(type) for x, type in read if x.is_constant or _is_large(type))
    streamed += sum(_bytes(type) for type in results if _is_large(type))
    shapes, shape = [_extents(x) for x in types], _extents(results[0])
    sizes = [math.prod(_extents(x)) for x in results]
    # The rates of products include their reading.
    is_product = name in _PRODUCTS or multiplications != 0
    sizes_read = [math.prod(_extents(type)) for _, type in read if not is_product]
    elements = max([sum(sizes), *sizes_read])
    if all(x.is_constant for x in operands):  # it is folded when the model is loaded
        return elements * _PASS / 1e3
    nanoseconds = elements * _rate(name, attributes, shapes, shape)
    if name in _COPIES:
        nanoseconds *= results[0].dtype.bytes / 4
    nanoseconds += _runs(name, attributes, shapes, shape)
    products = _products(name, attributes, shapes, shape) if math.prod(shape) else 0
    if name not in _PRODUCTS:
        products += 2 * typical(multiplications) / FLOPS_PER_MICROSECOND
    return nanoseconds / 1e3 + streamed / _BYTES_PER_MICROSECOND + products


def one_pass(type: Type) -> float:
    return sum(math.prod(_extents(x)) * _PASS / 1e3 for x in _tensors(type))


@functools.lru_cache(maxsize=4096)
def typical(dim: dims.Dim) -> int:
    if isinstance(dim, int):
        return dim
    try:
        extent = dims.substitute(dim, dict.fromkeys(dims.symbols(dim), _TYPICAL_EXTENT))
    except (ValueError, ZeroDivisionError):  # the model does not allow that size
        return _TYPICAL_EXTENT
    assert isinstance(extent, int)
    return max(extent, 1)


def _rate(name: str, attributes: Mapping[str, Any], shapes: list[Ints], result: Ints) -> float:
    rate, x = _PER_ELEMENT.get(name, _PASS), shapes[0]
    if name == "Transpose":
        perm = attributes.get("perm") or range(len(x))[::-1]
        return _TRANSPOSE if _moves_one_axis([at for at in perm if x[at] != 1]) else _SHUFFLE
    if name == "Gelu" and attributes.get("approximate") == "tanh":
        return _PER_ELEMENT["com.microsoft.FastGelu"]
    if name in ("Softmax", "LogSoftmax") and x:
        later = [n for n in x[attributes.get("axis", -1) % len(x) + 1 :] if n != 1]
        return _SOFTMAX_ACROSS if later[1:] else rate + 2 * _TRANSPOSE * len(later)
    if name.startswith("Reduce") and len(x) == 4 and result in (x[:2], (*x[:2], 1, 1)):
        return rate + _TRANSPOSE  # unlike GlobalAveragePool, it cannot read a convolution's layout
    if name.startswith(("Reduce", "Arg")):
        kept = [n for n in result if n != 1]
        return rate if [n for n in x if n != 1][: len(kept)] == kept else _REDUCTION_ACROSS
    return rate


def _moves_one_axis(perm: list[int]) -> bool:
    rests = ([axis for axis in perm if axis != moved] for moved in perm)
    return not perm or any(rest == sorted(rest) for rest in rests)


def _runs(name: str, attributes: Mapping[str, Any], shapes: list[Ints], result: Ints) -> float:
    """The nanoseconds for finding each run. The first is part of starting the node."""
    x = shapes[0]
    if name == "Gather" and x:
        run = math.prod(x[attributes.get("axis", 0) % len(x) + 1 :])
        return _PER_RUN * max(math.prod(result) / max(run, 1) - 1, 0)
    if name == "Expand":
        return _PER_EXPANDED_RUN * max(math.prod(x) / _common_tail(x, result) - 1, 0)
    if name in _BROADCASTING:
        # A run ends where an operand changes between repeating and advancing.
        aligned = [(1,) * (len(result) - len(shape)) + shape for shape in shapes]
        kinds = [[n == 1 for n in axis] for *axis, whole in zip(*aligned, result) if whole != 1]
        outer = len(kinds)
        while outer and kinds[outer - 1] == kinds[-1]:
            outer -= 1
        return _PER_RUN * max(math.prod([n for n in result if n != 1][:outer]) - 1, 0)
    return 0.0


def _common_tail(a: Ints, b: Ints) -> int:
    size = 1
    for m, n in zip(a[::-1], b[::-1]):
        if m != n:
            break
        size *= m
    return max(size, 1)


def _products(name: str, attributes: Mapping[str, Any], shapes: list[Ints], result: Ints) -> float:
    """The microseconds of a node's sums, where it has many terms for each element."""
    count = math.prod(result)
    match name, shapes:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul", [a, *_]:
            return 2 * count * math.prod(a[-1:]) / FLOPS_PER_MICROSECOND
        case "Gemm", [_, b, *bias]:
            added = count * _PASS / 1e3 * len(bias)
            return 2 * count * math.prod(b) / math.prod(result[-1:]) / FLOPS_PER_MICROSECOND + added
        case "QLinearConv", [x, _, _, weights, *_]:
            return _products("Conv", attributes, [x, weights], result)
        case "Conv" | "ConvInteger", [(_, channels, *_), (outputs, inputs, *kernel), *_]:
            taps = 2 * count / outputs * math.prod(kernel) * dims.round_up(outputs, _CHANNEL_BLOCK)
            if inputs == 1 and channels > 1:
                return taps / _DEPTHWISE_FLOPS_PER_MICROSECOND
            depth = inputs if inputs < _CHANNEL_BLOCK else dims.round_up(inputs, _CHANNEL_BLOCK)
            return taps * depth / FLOPS_PER_MICROSECOND
        case "ConvTranspose", [x, weights, *_]:
            return 2 * math.prod(x) * math.prod(weights[1:]) / FLOPS_PER_MICROSECOND
        case "MaxPool" | "AveragePool", _:
            return count * math.prod(attributes.get("kernel_shape", ())) * _PER_TAP / 1e3
        case "com.microsoft.MultiHeadAttention", [(batch, queries, _), (_, keys, _), *_]:
            scores = batch * queries * keys * attributes.get("num_heads", 1)
            return (scores * _PER_ELEMENT["Softmax"] + 3 * count * _TRANSPOSE) / 1e3
    return 0.0


def _tensors(type: Type) -> list[TensorType]:
    items = type.items if isinstance(type, TupleType) else (type,)
    return [x for x in items if isinstance(x, TensorType)]


def _extents(type: TensorType) -> Ints:
    return tuple(map(typical, type.shape))


def _bytes(type: TensorType) -> int:
    return math.prod(_extents(type)) * type.dtype.bytes


def _is_large(type: TensorType) -> bool:
    return _bytes(type) > _CACHE_BYTES
