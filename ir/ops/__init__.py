"""The primitive operators, by family."""

from satura.ir.ops.composites import Attention, LayerNorm, RMSNorm, Softmax
from satura.ir.ops.control import If, Loop
from satura.ir.ops.elementwise import Binary, BinaryFn, Bitcast, Cast, Unary, UnaryFn, Where
from satura.ir.ops.fusion import Load, Store
from satura.ir.ops.indexing import ArgSort, Gather, Scatter, WrapIndex
from satura.ir.ops.leaves import Const, Dims, Fill, Folded, Input, Iota, Random, constant
from satura.ir.ops.linear import ByteMatMul, MatMul
from satura.ir.ops.opaque import Onnx, Result
from satura.ir.ops.reductions import Combine, Cumulative, Reduce
from satura.ir.ops.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from satura.ir.ops.windows import Conv, ConvTranspose, Pool, Window

__all__ = [
    "ArgSort",
    "Attention",
    "Binary",
    "BinaryFn",
    "Bitcast",
    "Broadcast",
    "ByteMatMul",
    "Cast",
    "Combine",
    "Concat",
    "Const",
    "Conv",
    "ConvTranspose",
    "Cumulative",
    "Dims",
    "Fill",
    "Folded",
    "Gather",
    "If",
    "Input",
    "Iota",
    "LayerNorm",
    "Load",
    "Loop",
    "MatMul",
    "Onnx",
    "Pad",
    "Pool",
    "RMSNorm",
    "Random",
    "Reduce",
    "Reshape",
    "Result",
    "Scatter",
    "Slice",
    "Softmax",
    "Store",
    "Transpose",
    "Unary",
    "UnaryFn",
    "Where",
    "Window",
    "WrapIndex",
    "constant",
]
