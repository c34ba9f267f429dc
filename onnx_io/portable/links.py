"""The neighbours that ONNX Runtime fuses when it loads a model, and what that does to their prices.

A link belongs to the value between two nodes. Extraction chooses each node by itself, so a link
prices both sides: the reader as if it were fused, and any writer that would prevent that dearer.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from enum import Enum

from satura.ir import ops
from satura.ir.cost import Value
from satura.ir.dtypes import DType
from satura.ir.graph import Op
from satura.ir.ops import BinaryFn, Combine
from satura.ir.types import TensorType, Type
from satura.onnx_io.portable import rates

#: A convolution applies these to its results as it stores them. It takes a BatchNormalization
#: into its weights too, but that keeps its price, so that it is folded for every runtime.
_ABSORBED = frozenset({"Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"})
#: After these, the next node can still be absorbed.
_PASSING = ("Add", "BatchNormalization")
#: A node that is absorbed still makes the model longer.
_GONE = rates.NODE / 8


class Link(Enum):
    #: From a convolution to its only reader.
    CONVOLVED = "convolved"
    #: From an Add to a LayerNorm. Those become a SkipLayerNormalization, which is far slower.
    SKIP = "skip"
    #: From a Pow to a mean. A norm that is spelled out is recognised only with its Pow.
    SQUARE = "square"


def link_of(
    type: Type,
    writers: Collection[tuple[Op, tuple[Hashable, ...]]],
    readers: Collection[Op],
    consumers: int,
) -> Link | None:
    if not isinstance(type, TensorType) or type.dtype not in (DType.F32, DType.F16):
        return None
    names = {_name(op): links for op, links in writers}
    has_mean = any(isinstance(x, ops.Reduce) and x.combine is Combine.MEAN for x in readers)
    if "Pow" in names and has_mean:
        return Link.SQUARE
    if type.dtype is DType.F16:  # each node is run in float32, between Casts
        return None
    if "Add" in names and type.rank == 3 and all(isinstance(n, int) for n in type.shape[1:]):
        # A norm that is spelled out reads its operand twice.
        is_normalized = any(isinstance(x, ops.LayerNorm) for x in readers)
        if is_normalized and consumers <= 1 + has_mean:
            return Link.SKIP
    passes = any(Link.CONVOLVED in names.get(name, ()) for name in _PASSING)
    return Link.CONVOLVED if consumers <= 1 and ("Conv" in names or passes) else None


def linked(price: float, name: str, operands: Sequence[Value], result: Value) -> float:
    """The `price` of a node by itself, corrected for its neighbours."""
    is_convolved = any(x.link is Link.CONVOLVED for x in operands)
    if is_convolved and name in _ABSORBED:
        return _GONE
    if is_convolved and name in ("Slice", "Split"):  # out of the convolution's layout, and back
        return price + 4 * rates.one_pass(operands[0].type)
    if result.link is Link.CONVOLVED and name != "Conv" and not is_convolved:
        return price + 3 * rates.one_pass(result.type)  # the reader, and two changes of layout
    if result.link is Link.SQUARE and name == "Pow":
        return rates.NODE + rates.one_pass(result.type)
    if result.link is Link.SKIP and name == "Add" and all(x.type == result.type for x in operands):
        fused, alone = (
            rates.work(x, {}, [result], result.type)
            for x in ("com.microsoft.SkipLayerNormalization", "LayerNormalization")
        )
        return rates.NODE + fused - alone
    return price


def _name(op: Op) -> str:
    match op:
        case ops.Binary(BinaryFn.ADD | BinaryFn.POW as fn):
            return fn.value
        case ops.Onnx(op_type):
            return op_type
    return op.name
