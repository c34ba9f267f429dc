"""The price of a portable model: the time that a runtime such as ONNX Runtime takes for it."""

from __future__ import annotations

import functools
import math

from satura.ir import dims, ops
from satura.ir.cost import Value
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.graph import Node, Op, postorder
from satura.ir.ops import UnaryFn
from satura.ir.types import TensorType, TupleType, Type
from satura.onnx_io.inputs import input_types
from satura.onnx_io.model import Model
from satura.onnx_io.portable.dialect import Call, Dialect, NotPortable
from satura.onnx_io.portable.selection import FINAL, select
from satura.onnx_io.source import source_of

# Round figures for one core of a current server. Only their ratios decide anything.
_NODE = 2.0
_BYTES_PER_MICROSECOND = 20e3
_FLOPS_PER_MICROSECOND = 80e3

# What a node as written is cheaper by, so that nothing is rewritten for no gain.
_FIDELITY = 0.05

# A stored byte costs more than computing it on every run would, so that folding never inflates
# the file. Constants too small to matter to its size are spared that.
_STORED_BYTES_PER_MICROSECOND = 500.0
_NEGLIGIBLE_BYTES = 8 * SMALL_ELEMENTS
_NEGLIGIBLE_SHARE = 1e-3

# The size assumed for a dimension that is not fixed.
_TYPICAL_EXTENT = 32

_FREE = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size"})
_LOOKUPS = frozenset({"Slice", "Gather", "GatherElements", "GatherND"})

# Flops for each element of the result, where those matter beside moving it.
_FLOPS_PER_ELEMENT = {
    **dict.fromkeys(("Div", "Sqrt", "Reciprocal"), 2),
    **dict.fromkeys(("Exp", "Log", "Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Softmax", "Gelu"), 20),
    "Pow": 30,
    "Transpose": 20,
}

# Spelled out, these are several nodes that a runtime fuses into one pass.
_FUSED_FUNCTIONS = (UnaryFn.GELU, UnaryFn.GELU_TANH, UnaryFn.SILU, UnaryFn.HARD_SWISH)


class PortableCost:
    """An `ir.cost.CostModel`, under which whatever `export_graph` cannot write is infinite."""

    def __init__(self, model: Model) -> None:
        inputs = tuple(ops.Input(name, type)() for name, type in input_types(model).items())
        self._dialect = Dialect(dict(model.opsets), inputs)
        self._negligible = max(_NEGLIGIBLE_BYTES, model.weight_bytes * _NEGLIGIBLE_SHARE)
        self._prices: dict[tuple[Op, tuple[Value, ...]], float] = {}

    def constant(self, type: TensorType) -> float:
        if type.bytes <= self._negligible:
            return min(type.bytes / self._negligible, 1) * _FIDELITY
        return type.bytes / _STORED_BYTES_PER_MICROSECOND

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        match op:
            case ops.Input() | ops.Result():
                return 0.0
            case ops.Const() | ops.Folded():
                assert isinstance(result.type, TensorType)
                return self.constant(result.type)
            case ops.Fill() | ops.Iota() | ops.Dims() if is_stored(op()):
                return self.constant(op().tensor)
            case ops.Onnx():
                price = _NODE + _work(op.op_type, [x.type for x in operands], result.type)
                # Cast says the same as CastLike without holding on to a second operand.
                is_faithful = source_of(op).is_spelling and op.op_type != "CastLike"
                return price - _FIDELITY if is_faithful else price + _FIDELITY
        if (op, operands) not in self._prices:
            self._prices[op, operands] = self._primitive(op, operands)
        return self._prices[op, operands]

    def _primitive(self, op: Op, operands: tuple[Value, ...]) -> float:
        node = op(*(ops.Input(f"operand {i}", x.type)() for i, x in enumerate(operands)))
        try:
            calls = self._calls(node)
        except NotPortable:
            return math.inf
        is_fused = isinstance(op, ops.LayerNorm | ops.RMSNorm) or (
            isinstance(op, ops.Unary) and op.fn in _FUSED_FUNCTIONS
        )
        if is_fused and len(calls) > 1:
            work = _work("Gelu", [x.type for x in operands], node.type)
        else:
            work = sum(_work(op_type, [x.type for x in y.inputs], y.type) for op_type, y in calls)
        if isinstance(op, ops.OnnxCall) and op.versions is None:
            work += 2 * _typical(op.work) / _FLOPS_PER_MICROSECOND
        return _NODE * len(calls) + work

    def _calls(self, root: Node) -> list[tuple[str, Node]]:
        def following(node: Node) -> tuple[Node, ...]:
            return node.inputs if isinstance(node.op, FINAL) else (select(self._dialect, node),)

        nodes = postorder([root], following)
        return [(node.op.header.name, node) for node in nodes if isinstance(node.op, Call)]


def is_stored(node: Node) -> bool:
    """Whether a generated constant is written as a weight rather than computed."""
    return node.is_constant and node.tensor.bytes <= _NEGLIGIBLE_BYTES


def _work(op_type: str, operands: list[Type], result: Type) -> float:
    if op_type in _FREE:
        return 0.0
    read = _bytes(result) if op_type in _LOOKUPS else sum(map(_bytes, operands))
    flops = _flops(op_type, operands, result)
    return (read + _bytes(result)) / _BYTES_PER_MICROSECOND + flops / _FLOPS_PER_MICROSECOND


def _flops(op_type: str, operands: list[Type], result: Type) -> float:
    shapes = [x.shape for x in operands if isinstance(x, TensorType)]
    if not isinstance(result, TensorType) or len(shapes) < len(operands):
        return 0.0
    results = _count(result.shape)
    match op_type, shapes:
        case "MatMul", [a, _]:
            return 2 * results * _count(a[-1:])
        case "Gemm", [_, b, *_]:
            return 2 * results * _count(b) / max(_count(result.shape[-1:]), 1)
        case "Conv", [_, weights, *_]:
            return 2 * results * _count(weights[1:])
        case "ConvTranspose", [x, weights, *_]:
            return 2 * _count(x) * _count(weights[1:])
    return results * _FLOPS_PER_ELEMENT.get(op_type, 0)


def _bytes(type: Type) -> float:
    if isinstance(type, TupleType):
        return sum(map(_bytes, type.items))
    return _count(type.shape) * type.dtype.bytes if isinstance(type, TensorType) else 0


def _count(shape: dims.Shape) -> float:
    return math.prod(float(_typical(dim)) for dim in shape)


@functools.lru_cache(maxsize=4096)
def _typical(dim: dims.Dim) -> int:
    if isinstance(dim, int):
        return dim
    try:
        extent = dims.substitute(dim, dict.fromkeys(dims.symbols(dim), _TYPICAL_EXTENT))
    except (ValueError, ZeroDivisionError):  # the model does not allow that size
        return _TYPICAL_EXTENT
    assert isinstance(extent, int)
    return max(extent, 1)
