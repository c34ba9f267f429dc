"""Proposes operands and attributes for the quantized operators of native.egg."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Window
from satura.ir.ops.native.split import remainder_table
from satura.rewrites.checking.operands import Site, choose_window

_LEVELS = tuple(float(level) for level in range(-24, 24, 3))


def _saturate(site: Site) -> None:
    site.tensor(0, DType.F32, site.leaves.shape(site.names[0]))
    site.choose(1, (DType.U8, DType.U8, DType.I8, DType.U16))


def _image(site: Site, rank: int | None = None) -> Node:
    rank = rank or site.pick(0, (1, 2, 2), "spatial rank")
    spatial = (site.pick(0, (3, 4, 5, 6), ("side", axis)) for axis in range(rank))
    channels = site.pick(0, (1, 2, 3, 4, 8, 8), "channels")
    return site.tensor(
        0, DType.U8, (site.leaves.extent(site.names[0], "batch"), *spatial, channels)
    )


def _filters(site: Site, at: int, dtype: DType, *shape: int) -> Node:
    """Large enough for sums of pairs to overflow."""
    random = np.random.default_rng(site.leaves.choices.seed((site.names[at], "values")))
    values = random.normal(0, site.pick(at, (25, 25, 100), "spread"), shape).clip(-128, 127)
    return ops.constant(values.astype(np.int8).astype(dtype.numpy))


def _byte_conv(site: Site) -> None:
    x = _image(site)
    channels, window = x.tensor.extent(-1), choose_window(site, 4, x.rank - 2)
    groups = site.choose(5, (1, 1, 2, channels))
    outputs = groups * site.pick(2, (1, 1, 2, 5), "per group")
    w = site.bind(2, _filters(site, 2, DType.I8, outputs, channels // groups, *window.kernel))
    for at, dtype, shape in (1, DType.U8, ()), (3, DType.I8, w.shape[:1]):
        if site.pick(at, (True, False), "is zero"):
            site.bind(at, ops.Fill(0, dtype, shape)())
        site.tensor(at, dtype, shape)


def _split_conv(site: Site) -> None:
    x = _image(site)
    taps, columns = math.prod(choose_window(site, 3, x.rank - 2).kernel), site.choose(5, (3, 9))
    matrix = _filters(site, 1, DType.I8, site.bind(4, 1), taps * x.tensor.extent(-1), columns)
    run, lanes = site.choose(6, (1, 2)), site.bind(7, 4)
    site.bind(1, ops.Panels(8)(ops.DensePart(run)(matrix)))
    assert isinstance(matrix.op, ops.Const)
    site.bind(2, ops.constant(remainder_table(matrix.op.value, run, lanes)))


def _byte_depthwise(site: Site) -> None:
    x = _image(site)
    channels, (*lines, taps) = x.tensor.extent(-1), choose_window(site, 3, x.rank - 2).kernel
    site.tensor(1, DType.U8, ())
    site.bind(
        2, ops.Panels(channels)(_filters(site, 2, DType.I8, taps, math.prod(lines), channels))
    )


def _byte_winograd(site: Site) -> None:
    channels, outputs = _image(site, rank=2).tensor.extent(-1), site.choose(5, (2, 5))
    before, after = (site.amounts(3, side, 2, (0, 1, 2)) for side in ("before", "after"))
    site.bind(3, Window((3, 3), (1, 1), (1, 1), before, after))
    site.tensor(1, DType.U8, ())
    points = ops.WinogradFilters(site.choose(4, ((2, 2), (2, 4), (4, 4))))
    site.bind(2, ops.Panels(4)(points(_filters(site, 2, DType.I16, outputs, channels, 3, 3))))


def _matrix(site: Site, at: int) -> tuple[tuple[Node, Node, Node], int]:
    """Codes, scales and zero points for the operands from `at` on, and the depth."""
    bits = site.choose(at + 3, (2, 4, 4, 8))
    site.choose(at + 4, ((), (), _LEVELS if bits == 4 else ()))
    depth, rows = site.pick(0, (16, 20, 32), "depth"), site.pick(at, (2, 3, 5), "rows")
    if at and site.arguments[0]:
        depth = site.arguments[0].tensor.extent(-1)
    blocks, name = math.ceil(depth / 16), site.names[at]
    codes = _filters(site, at, DType.U8, rows, 2 * blocks * bits)
    scales = site.leaves.weights(site.names[at + 1], DType.F32, (rows, blocks))
    zeros = site.leaves.weights(
        name, DType.F32, site.pick(at, (scales.tensor.extents, (1, 1)), "zeros")
    )
    return (codes, scales, zeros), depth


def _dequantize(site: Site) -> None:
    parts, depth = _matrix(site, 0)
    for at, part in enumerate(parts):
        site.bind(at, part)
    site.bind(5, depth)


def _block_product(site: Site, is_packed: bool = False) -> None:
    parts, depth = _matrix(site, 1)
    site.tensor(0, DType.F32, (*site.leaves.shape(site.names[0], 1), depth))
    site.choose(6, (False, True))
    for at, part in enumerate(parts, 1):
        site.bind(
            at,
            ops.Panels(4)(ops.Transpose((1, 0))(part))
            if is_packed and part.shape != (1, 1)
            else part,
        )
    if is_packed:
        site.bind(7, parts[0].shape[0])


QUANTIZED_PROPOSERS: dict[str, Callable[[Site], object]] = {
    "BlockMatMul": _block_product,
    "ByteConv": _byte_conv,
    "ByteDepthwiseConv": _byte_depthwise,
    "ByteWinogradConv": _byte_winograd,
    "DequantizeBlocks": _dequantize,
    "PanelBlockMatMul": lambda site: _block_product(site, is_packed=True),
    "Saturate": _saturate,
    "SplitConv": _split_conv,
}
