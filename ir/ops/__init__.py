"""The primitive operators, by family."""

from satura.ir.ops.blocks import BlockMatMul, DequantizeBlocks
from satura.ir.ops.composites import (
    Attention,
    BfloatAttention,
    LayerNorm,
    MaskedAttention,
    RMSNorm,
    Softmax,
)
from satura.ir.ops.control import If, Loop, Size
from satura.ir.ops.detection import PoolRegions, Suppress
from satura.ir.ops.elementwise import (
    Binary,
    BinaryFn,
    Bitcast,
    Cast,
    Saturate,
    Unary,
    UnaryFn,
    Where,
)
from satura.ir.ops.fusion import Buffered, InPlace, Load, Staged, Store, TiledTranspose
from satura.ir.ops.indexing import ArgSort, Gather, Scatter, WrapIndex
from satura.ir.ops.leaves import Const, Dims, Fill, Folded, Input, Iota, Random, constant
from satura.ir.ops.linear import ByteMatMul, MatMul
from satura.ir.ops.named import OnnxCall
from satura.ir.ops.native.channels_last import (
    ByteConv,
    ChannelsLastConv,
    ChannelsLastConvTranspose,
    ChannelsLastPool,
)
from satura.ir.ops.native.packed import (
    ByteDepthwiseConv,
    DepthwiseConv,
    FilterMatrix,
    PanelBlockMatMul,
    PanelConv,
    PanelMatMul,
    Panels,
)
from satura.ir.ops.native.paired import PairedMatMul, PairedMatrix, RowSizes
from satura.ir.ops.native.split import DensePart, SplitConv
from satura.ir.ops.native.strassen import StrassenMatMul, StrassenMatrices
from satura.ir.ops.native.subpixel import PhaseConv, PhaseMatrix
from satura.ir.ops.native.winograd import ByteWinogradConv, WinogradConv, WinogradFilters
from satura.ir.ops.opaque import Onnx, Result
from satura.ir.ops.reductions import Combine, Cumulative, Reduce
from satura.ir.ops.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from satura.ir.ops.windows import Conv, ConvTranspose, Pool, Window

__all__ = [
    "ArgSort",
    "Attention",
    "BfloatAttention",
    "Binary",
    "BinaryFn",
    "Bitcast",
    "BlockMatMul",
    "Broadcast",
    "Buffered",
    "ByteConv",
    "ByteDepthwiseConv",
    "ByteMatMul",
    "ByteWinogradConv",
    "Cast",
    "ChannelsLastConv",
    "ChannelsLastConvTranspose",
    "ChannelsLastPool",
    "Combine",
    "Concat",
    "Const",
    "Conv",
    "ConvTranspose",
    "Cumulative",
    "DensePart",
    "DepthwiseConv",
    "DequantizeBlocks",
    "Dims",
    "Fill",
    "FilterMatrix",
    "Folded",
    "Gather",
    "If",
    "InPlace",
    "Input",
    "Iota",
    "LayerNorm",
    "Load",
    "Loop",
    "MaskedAttention",
    "MatMul",
    "Onnx",
    "OnnxCall",
    "Pad",
    "PairedMatMul",
    "PairedMatrix",
    "PanelBlockMatMul",
    "PanelConv",
    "PanelMatMul",
    "Panels",
    "PhaseConv",
    "PhaseMatrix",
    "Pool",
    "PoolRegions",
    "RMSNorm",
    "Random",
    "Reduce",
    "Reshape",
    "Result",
    "RowSizes",
    "Saturate",
    "Scatter",
    "Size",
    "Slice",
    "Softmax",
    "SplitConv",
    "Staged",
    "Store",
    "StrassenMatMul",
    "StrassenMatrices",
    "Suppress",
    "TiledTranspose",
    "Transpose",
    "Unary",
    "UnaryFn",
    "Where",
    "Window",
    "WinogradConv",
    "WinogradFilters",
    "WrapIndex",
    "constant",
]
